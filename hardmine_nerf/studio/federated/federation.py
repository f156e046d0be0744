"""Joins the capture, the clients and the global model."""

import re
import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from hardmine_nerf import checkpoints
from hardmine_nerf.captures.views import View
from hardmine_nerf.federated import partition
from hardmine_nerf.federated.alignment import frame_check
from hardmine_nerf.federated.alignment.agreement import Agreement, agree
from hardmine_nerf.federated.coordinator import Coordinator, as_bytes, as_tensor
from hardmine_nerf.federated.plan import Plan, ResumeState
from hardmine_nerf.federated.schedule import progress_at, rounds_to_extend
from hardmine_nerf.federated.settings import FederationSettings
from hardmine_nerf.federated.sources import OwnFolder, Source
from hardmine_nerf.federated.transport.base import Fault, LocalTransport, Transport
from hardmine_nerf.federated.transport.ray_transport import RayTransport
from hardmine_nerf.federated.wire.traffic import Traffic
from hardmine_nerf.geometry.pixel_table import table_bytes
from hardmine_nerf.geometry.poses import Similarity
from hardmine_nerf.geometry.space import SceneSpace
from hardmine_nerf.migration.checkpoints import migrate_pipeline
from hardmine_nerf.ops.backends import BackendName, choose_backend
from hardmine_nerf.radiance.fingerprint import Fingerprint
from hardmine_nerf.radiance.metrics import mse_to_psnr
from hardmine_nerf.settings import InputError
from hardmine_nerf.studio.base_pipeline import BasePipeline, BasePipelineConfig
from hardmine_nerf.studio.datamanager import available_memory, run_seed
from hardmine_nerf.studio.errors import say
from hardmine_nerf.studio.federated import own_captures
from hardmine_nerf.studio.federated.datamanager import (
    CoordinatorDataManager,
    CoordinatorDataManagerConfig,
    NoCaptureConfig,
)
from hardmine_nerf.studio.federated.model import GlobalModel
from hardmine_nerf.training.budget import Budget

_FIRST_TIMED_STEPS = 8
_COPIES_PER_CLIENT = 4.3
"""Of the model: its own, the global one, two moments, and its grids."""


@dataclass
class BaseFederatedPipelineConfig(FederationSettings, BasePipelineConfig):
    datamanager: CoordinatorDataManagerConfig = field(default_factory=CoordinatorDataManagerConfig)


class BaseFederatedPipeline(BasePipeline):
    """With `test_mode` "val" it can `connect` and train. Otherwise it only holds the global model."""

    config: BaseFederatedPipelineConfig
    datamanager: CoordinatorDataManager
    model: GlobalModel
    warms_up = True
    capture_record = None
    """Each client has its own, in the federation's state."""

    def __init__(self, config: BaseFederatedPipelineConfig, device: str | torch.device, **kwargs: Any) -> None:
        super().__init__(config, device, **kwargs)
        self.model.background = self.datamanager.train_dataset.background()
        self.budget, self.seed = Budget(), run_seed()
        self.run_id = secrets.randbits(63)
        """Not from the seed: it tells this run's client states from those of a run with the same name."""
        self.rounds = config.rounds
        """More than the flag says, once a run is extended by seconds."""
        self.runs_folder: Path
        """Where this method's runs on this capture are kept."""
        self.transport: Transport | None = None
        self._fingerprints: dict[int, tuple] = {}
        self._placements: list[Similarity] = []
        """From each client's frame to the common one, if anchors gave them."""
        self.coordinator: Coordinator
        self.agreement: Agreement

    @property
    def client_backend(self) -> BackendName:
        raise NotImplementedError

    def make_plan(self, resumed: bool) -> Plan:
        """A resumed run's model is already loaded. A new one's has to be built for the agreement."""
        raise NotImplementedError

    def shared_out_views(self) -> list[View]:
        return self.datamanager.train_dataset.views()

    def connect(self, state: dict[str, Any] | None, cpu_only: bool = False, client_states: Path | None = None) -> None:
        """Starts the clients, for a new run or for one that `federation_state` saved."""
        config = self.config
        if state is not None:
            self.seed, self.run_id = state["seed"], state["run_id"]
        sources = self._sources()
        anchors = own_captures.list_anchors(config.anchors) if config.anchors and state is None else None
        if config.transport == "ray":
            self.transport = RayTransport(sources, self.client_backend, config.ray_address, cpu_only, say)
        else:
            # A backend of their own, as the viewer renders while they train.
            self.transport = LocalTransport(sources, choose_backend(self.client_backend, _say_warnings, self.device))
        opening = [Traffic() for _ in sources]
        if state is None:
            self._meet_clients(self.transport, anchors, opening)
        else:
            saved = state["agreement"]
            self.agreement = Agreement(SceneSpace(*saved[0]), as_bytes(saved[1]), *saved[2:])
            if len(sources) != len(self.agreement.views) or any(
                isinstance(source, list) and len(source) != views
                for source, views in zip(sources, self.agreement.views, strict=True)
            ):
                raise checkpoints.mismatch(f"it had clients with {self.agreement.views} images")
            frames = state["frames"]
            placements = [Similarity(np.array(rotation), np.array(centre), scale) for rotation, centre, scale in frames]
            self._place(self.transport, placements)
        self._fingerprint_clients(self.transport, state["captures"] if state else {})
        plan = self.make_plan(resumed=state is not None)
        self._check_memory(plan)
        self.coordinator = Coordinator(config, plan, self.transport, self.agreement.views, self.seed, say)
        self.coordinator.traffic = opening
        if state is not None:
            self.coordinator.load_state_dict(state["coordinator"])
            self.budget.steps, self.budget.seconds = state["steps"], state["seconds"]
            self.coordinator.look_for_client_states(client_states)
            self.rounds = self._rounds_after_resuming(state)
        self.datamanager.look_at(self.agreement.space)
        self.model.follow(self.coordinator, self.progress(), self.budget.steps)
        say(f"{len(sources)} clients hold {', '.join(map(str, self.agreement.views))} images.")

    def disconnect(self) -> None:
        if self.transport is not None:
            self.transport.close()
            self.transport = None

    def federation_state(self) -> dict[str, Any]:
        space, cells, *counts = self.agreement
        return {
            "seed": self.seed,
            "run_id": self.run_id,
            "agreement": (tuple(space), as_tensor(cells), *counts),
            "coordinator": self.coordinator.state_dict(),
            "steps": self.budget.steps,
            "seconds": self.budget.seconds,
            "rounds": self.rounds,
            "max_seconds": self.budget.max_seconds,
            "captures": self._fingerprints,
            "frames": [(each.rotation.tolist(), each.centre.tolist(), each.scale) for each in self._placements],
        }

    def progress(self) -> float:
        return progress_at(self.coordinator.round, self.rounds, self.warms_up)

    def rounds_left(self) -> int:
        out_of_time = self.budget.max_seconds is not None and self.budget.seconds >= self.budget.max_seconds
        return 0 if out_of_time else self.rounds - self.coordinator.round

    def play_round(self) -> dict[str, float]:
        """Returns the round's metrics. Bytes are means over all clients."""
        config, coordinator, budget = self.config, self.coordinator, self.budget
        clients = coordinator.admit()  # Loading doesn't count as training.
        start, end = self.progress(), progress_at(coordinator.round + 1, self.rounds, self.warms_up)
        total = self.rounds * config.local_steps
        steps = round(end * total) - round(start * total)
        if budget.max_seconds is not None:
            pace = budget.steps / budget.seconds if budget.steps else None
            steps = round((end * budget.max_seconds - budget.seconds) * pace) if pace else _FIRST_TIMED_STEPS
        before, steps, played = self._mean_bytes(), max(steps, 1), coordinator.round
        earlier = ResumeState(self.model.reached, budget.steps) if self.model.reached > start else None
        with budget.clock():
            coordinator.play_round(clients, steps, start, end, earlier, self.rounds - played)
        budget.steps += steps * (coordinator.round - played)
        self.model.follow(coordinator, self.progress(), budget.steps)
        after = self._mean_bytes()
        return {
            **{f"round_{name}": after[name] - before[name] for name in after},
            **{f"total_{name}": value for name, value in after.items()},
            "image_file_bytes": sum(self.agreement.file_bytes) / len(self.agreement.views),
            **{f"client_{client}_psnr": mse_to_psnr(each.error) for client, each in coordinator.deliveries.items()},
            "clients_averaged": len(coordinator.uploads) * (coordinator.round - played),
        }

    def load_pipeline(self, loaded_state: dict[str, Any], step: int) -> None:
        self.load_whole(migrate_pipeline(loaded_state))
        self.datamanager.look_at(self.model.space)

    def get_average_image_metrics(self, data_loader: Iterable, *more: Any, **named: Any) -> dict[str, float]:
        """Without the views that a client has trained on, if there are others."""
        names = map(own_captures.view_name, self.datamanager.eval_dataset.image_filenames)
        trained = [name in self.model.trained_views for name in names]
        if all(trained):
            say("Warning: the clients have trained on every eval view.")
        elif any(trained):
            say(f"Leaving out {sum(trained)} of the {len(trained)} eval views, as the clients have trained on them.")
            data_loader = (pair for pair in data_loader if not trained[pair[1]["image_idx"]])
        return super().get_average_image_metrics(data_loader, *more, **named)

    def _meet_clients(self, transport: Transport, anchors: list[Path] | None, traffic: list[Traffic]) -> None:
        config, manager = self.config, self.config.datamanager
        has_data = config.client_folders and not isinstance(manager.dataparser, NoCaptureConfig)
        if anchors:
            data = Path(manager.data) if has_data else None
            self._place(transport, own_captures.find_placements(transport, anchors, data, config.deadline, traffic))
        if config.compares_frames and transport.size > 1:
            for client in frame_check.check_frames(transport, config.model.space, config.deadline, traffic):
                say(f"Client {client}'s views have too little in common with the others' to confirm its frame.")
        with_prior = getattr(config.model, "geometry_prior", False) is not False
        self.agreement = agree(transport, config.model.space, config.deadline, with_prior, traffic)
        if has_data and (photos := self.datamanager.eval_photos()):
            self.model.trained_views = own_captures.find_trained_views(transport, photos, config.deadline, traffic)

    def _place(self, transport: Transport, placements: list[Similarity]) -> None:
        self._placements = placements
        if placements:
            own_captures.place_clients(transport, placements, self.config.deadline)

    def _fingerprint_clients(self, transport: Transport, saved: dict[int, tuple]) -> None:
        """One that fails to answer is left to the rounds, which go on without it."""
        everyone: dict[int, tuple] = dict.fromkeys(range(transport.size), ())
        self._fingerprints = dict(saved)
        for client, answer in transport.ask("fingerprint", everyone, max(self.config.deadline, 600)).items():
            if not isinstance(answer, Fault):
                if found := answer.difference(Fingerprint(*saved.get(client, answer))):
                    raise checkpoints.mismatch(f"client {client} trained with another {found[1]} for one of its views")
                self._fingerprints[client] = tuple(answer)

    def _rounds_after_resuming(self, state: dict[str, Any]) -> int:
        limit, before, played = self.budget.max_seconds, state["max_seconds"], self.coordinator.round
        if limit is None:
            return self.config.rounds
        rounds = max(self.config.rounds, state["rounds"])
        extended = limit > before if before else played >= rounds
        return rounds_to_extend(played, rounds, self.budget.seconds / limit, self.warms_up) if extended else rounds

    def _mean_bytes(self) -> dict[str, float]:
        traffic = self.coordinator.traffic
        return {f"bytes_{way}": sum(vars(each)[way] for each in traffic) / len(traffic) for way in vars(traffic[0])}

    def _sources(self) -> list[Source]:
        config, manager = self.config, self.config.datamanager
        if not config.client_folders:
            views = self.shared_out_views()
            self.datamanager.check_memory(table_bytes([view.lens for view in views]))
            return list(partition.split(views, config.partition, config.clients))
        places = map(node_and_folder, config.client_folders)
        return [OwnFolder(folder, node, manager.camera_res_scale_factor, manager.masks) for node, folder in places]

    def _check_memory(self, plan: Plan) -> None:
        needed = len(self.agreement.views) * _COPIES_PER_CLIENT * plan.shape.dense_bytes
        if self.config.ray_address is None and needed > available_memory():
            raise InputError(
                f"{len(self.agreement.views)} clients need {needed / 1e9:.1f} GB, and {available_memory() / 1e9:.1f} "
                "GB is free. Lower --pipeline.clients or --pipeline.model.log2-hashmap-size"
            )


def _say_warnings(line: str) -> None:
    if line.startswith("Warning"):
        say(line)


def node_and_folder(written: str) -> tuple[str | None, Path]:
    match = re.fullmatch(r"(\d+\.\d+\.\d+\.\d+):(.+)", written)
    return (match[1], Path(match[2])) if match else (None, Path(written))
