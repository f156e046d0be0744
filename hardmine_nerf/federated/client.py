"""One holder of photos. Its methods are all that a coordinator can ask of it, in this process or on another machine."""

import time
from pathlib import Path
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from hardmine_nerf.captures.likeness import find_alike, photo_hash
from hardmine_nerf.federated.alignment.anchor_rays import Anchor
from hardmine_nerf.federated.alignment.probes import Probe, Prober
from hardmine_nerf.federated.alignment.tiles import Matches
from hardmine_nerf.federated.client_states import ClientStates
from hardmine_nerf.federated.plan import Order, Plan, Reply, Trainee
from hardmine_nerf.federated.sources import ClientDataManager, OwnFolder, Source
from hardmine_nerf.federated.wire import codec, messages
from hardmine_nerf.federated.wire.messages import Kind, Values
from hardmine_nerf.geometry.cameras import axes_spread
from hardmine_nerf.geometry.depth_maps import PatchDepths
from hardmine_nerf.geometry.object_masks import holds_rays, object_hull
from hardmine_nerf.geometry.space import Point, SceneSpace, SpaceKind, fit_space
from hardmine_nerf.geometry.visibility import carve, seen_cells
from hardmine_nerf.ops.backends import choose_backend, limited_torch_threads
from hardmine_nerf.ops.interface import Backend
from hardmine_nerf.radiance.fingerprint import Fingerprint
from hardmine_nerf.radiance.occupancy import FIRST_RESOLUTION, subdivided
from hardmine_nerf.settings import InputError
from hardmine_nerf.training.depth_prior import DepthPrior

_KEPT_RESIDUAL = 0.5
"""In a row that a download moves. The other clients have learned some of the same."""
_PULL = 0.12
"""The share of a residual that each exchange undoes, as FedProx's proximal term does (Li et al. 2020).

What never earns a place in an upload is mostly noise, which would add up to specks in the air.
"""


class Survey(NamedTuple):
    """What a client tells of its capture. No single pose is in it."""

    views: int
    file_bytes: int
    space: SceneSpace
    """The one that it would choose alone."""
    certainty: Float[Tensor, "3 3"]
    """How well its cameras fix that space's centre, in each direction."""


class Client:
    """Error feedback (Stich et al. 2018, arXiv:1809.07599, Algorithm 1), with the residual kept in the local model.

    So what an upload had no room for goes on training, and can be sent later.
    """

    def __init__(self, index: int, source: Source, backend: Backend) -> None:
        self.index, self.data, self.backend = index, ClientDataManager(source), backend
        self._states = ClientStates(index)
        self._plan: Plan
        self._trainee: Trainee
        self._global: Values
        self._sent: Tensor
        """The global table with its own uploads added, in the rows that no download has had since."""
        self._prober: Prober | None = None
        self._exchange = 0
        """The one that `_global` is the start of."""

    def anchors(self, hashes: list[bytes]) -> dict[int, Anchor]:
        """Theirs are the only poses that leave a client."""
        assert isinstance(self.data.source, OwnFolder)
        return self.data.source.anchors(hashes)

    def open(self, source: Source) -> None:
        self.data = ClientDataManager(source)

    def trains_on(self, hashes: list[bytes]) -> list[int]:
        return list(find_alike(hashes, [photo_hash(view.file.image) for view in self.data.views]))

    def survey(self, kind: SpaceKind) -> Survey:
        table, depths = self.data.pixel_table, self.data.depths(kind)
        certainty = axes_spread(table.poses.double()) if depths is None else torch.eye(3, dtype=torch.float64)
        return Survey(len(table.poses), self.data.file_bytes, fit_space(table, kind, depths=depths), certainty)

    def prober(self, kind: SpaceKind) -> Prober:
        backend = self.backend
        if backend.name == "torch":  # As for the published method's MLPs. The probe would take minutes on it.
            backend = choose_backend("auto", lambda _: None, backend.device)
        with limited_torch_threads(backend.name):
            return Prober(self.data.pixel_table, self.data.depths(kind), self.survey(kind).space, backend)

    def probe(self, kind: SpaceKind) -> Probe:
        self._prober = self.prober(kind)
        return self._prober.probe

    def compare(self, probes: list[Probe]) -> list[Matches]:
        prober, self._prober = self._prober, None
        assert prober is not None
        return [prober.compare(probe) for probe in probes]

    def fingerprint(self) -> Fingerprint:
        return Fingerprint.of(self.data.pixel_table).summary()

    def space_around(self, kind: SpaceKind, centre: Point) -> SceneSpace:
        return fit_space(self.data.pixel_table, kind, centre, self.data.depths(kind))

    def outline(self, space: SceneSpace, with_prior: bool) -> bytes:
        """The cells that its cameras see, those that they see to be empty, and those outside its masks' visual hull."""
        table = space.table_to_scene(self.data.pixel_table)
        depths = self._depths_in(space)
        prior = DepthPrior.of(self.data.pixel_table, depths, space.radius) if with_prior and space.contracted else None
        seen = seen_cells(table, space.contracted, FIRST_RESOLUTION, prior.clear_distances(table) if prior else None)
        nothing, hull = torch.zeros_like(seen), object_hull(table, space, seen, depths)
        empty = nothing if space.contracted else seen & ~carve(table, seen)
        return messages.write_cells(torch.stack([seen, empty, nothing if hull is None else ~hull]))

    def fine_hull(self, space: SceneSpace, cells: bytes) -> bytes:
        """The parts of those cells that lie within its masks' visual hull, at the last resolution."""
        candidates = subdivided(messages.read_cells(cells, *(FIRST_RESOLUTION,) * 3))
        depths = self._depths_in(space)
        hull = object_hull(space.table_to_scene(self.data.pixel_table), space, candidates, depths)
        return messages.write_cells(candidates if hull is None else hull)

    def fits_in(self, space: SceneSpace, cells: bytes, side: int) -> bool:
        """Whether those cells leave room for all that its photos show."""
        table = space.table_to_scene(self.data.pixel_table)
        return holds_rays(messages.read_cells(cells, side, side, side), table, space)

    def join(self, plan: Plan, saved: Path | None, saved_round: int, log_gains: Tensor | None = None) -> int:
        """Goes on from its own saved state, if it finds one. Returns the exchange whose global model it holds."""
        depths = self._depths_in(plan.space)
        self._plan, self._trainee = plan, plan.trainee(self.data.pixel_table, self.backend, self.index, depths)
        self._global, self._exchange = plan.first_values(), 0
        self._sent = self._global.table.clone()
        if log_gains is not None and self._trainee.exposure:
            self._trainee.exposure.log_gains.vectors.copy_(log_gains)
        try:
            if saved and (state := self._states.load(saved, saved_round)):
                self._trainee.load_state_dict(state["trainee"])
                self._global, self._exchange = Values(*state["global"]), state["exchange"]
                self._sent.copy_(state["sent"])
        except (InputError, RuntimeError, KeyError):
            # Damaged, or of other photos. The coordinator reports a client that starts afresh.
            return self.join(plan, None, 0, log_gains)
        return self._exchange

    def train(self, order: Order) -> Reply:
        plan, trainee = self._plan, self._trainee
        for download in order.downloads:
            self._receive(messages.read(download, plan.shape))
        if self._exchange != order.exchange:
            raise RuntimeError(f"it holds the model of exchange {self._exchange}, not {order.exchange}")
        if trainee.exposure:
            trainee.exposure.move_mean_to(order.log_gain)
        if plan.codec.codec == "sparse":
            trainee.values.table.lerp_(self._sent.to(self.backend.device), _PULL)
        start = time.perf_counter()
        importance = trainee.train(order.steps, order.start, order.end, order.earlier, order.team_steps)
        seconds = time.perf_counter() - start
        own, base = Values(*(part.cpu() for part in trainee.values)), Values(self._sent, self._global.weights)
        upload = codec.encode_upload(plan.codec, plan.shape, order.exchange, own, base, importance, order.most_bytes)
        if plan.codec.codec == "dense":
            self._drop_residual()
        else:
            # Its own rows stay as they are, as no download may bring them back. The networks always come back.
            update = messages.read(upload, plan.shape)
            update.add_to(Values(self._sent, base.weights.clone()))
            trainee.values.weights.sub_(update.values.weights.to(self.backend.device))
        return Reply(upload, seconds, trainee.error, trainee.exposure.mean() if trainee.exposure else None)

    def log_gains(self) -> Float[Tensor, "views 3"] | None:
        return self._trainee.exposure.log_gains.vectors.cpu().clone() if self._trainee.exposure else None

    def save(self, folder: Path, round: int) -> str | None:
        """Says why, if it can't."""
        state = {"trainee": self._trainee.state_dict(), "global": tuple(self._global), "sent": self._sent}
        return self._states.save(folder, round, {**state, "exchange": self._exchange})

    def discard(self, folder: Path) -> None:
        self._states.discard(folder)

    def _depths_in(self, space: SceneSpace) -> PatchDepths | None:
        return self.data.depths("unbounded") if space.contracted else None

    def _receive(self, update: messages.Update) -> None:
        if update.exchange < self._exchange:  # It got this one in an exchange whose deadline it then missed.
            return
        if update.kind == Kind.WHOLE_MODEL:
            self._global = update.values
        elif update.exchange == self._exchange:
            update.add_to(self._global)
        else:
            return
        self._exchange = update.exchange + 1
        if update.rows is None:
            self._drop_residual()
            return
        own, rows = self._trainee.values, update.rows.to(self.backend.device)
        moved = self._global.table.index_select(0, update.rows)
        residual = own.table.index_select(0, rows).cpu() - self._sent.index_select(0, update.rows)
        self._sent.index_copy_(0, update.rows, moved)
        own.table.index_copy_(0, rows, moved.add_(residual, alpha=_KEPT_RESIDUAL).to(rows.device))
        own.weights.add_(update.values.weights.to(own.weights.device))

    def _drop_residual(self) -> None:
        for mine, shared in zip(self._trainee.values, self._global, strict=True):
            mine.copy_(shared)
        self._sent.copy_(self._global.table)
