"""The global model of a federation, which the viewer can swap for a client's."""

from dataclasses import dataclass, field
from typing import Any

import torch
from nerfstudio.viewer.viewer_elements import ViewerDropdown
from torch import Tensor

from hardmine_nerf.federated.coordinator import Coordinator
from hardmine_nerf.federated.grid import LOG2_TABLE_SIZE, renderable, shape_of, values_of
from hardmine_nerf.federated.wire import messages
from hardmine_nerf.federated.wire.messages import Shape, Values, as_bytes, as_tensor
from hardmine_nerf.geometry.space import SceneSpace
from hardmine_nerf.ops.interface import Backend
from hardmine_nerf.radiance.corrections import ViewCorrections
from hardmine_nerf.radiance.occupancy import FIRST_RESOLUTION
from hardmine_nerf.radiance.renderer import RenderOutputs, render
from hardmine_nerf.radiance.scene import Scene
from hardmine_nerf.radiance.settings import Preset
from hardmine_nerf.studio.base_model import BaseModel
from hardmine_nerf.studio.data.dataset import CaptureDataset
from hardmine_nerf.studio.data.trained_photos import TrainedPhotos
from hardmine_nerf.studio.eval.exposures import ViewExposures
from hardmine_nerf.studio.model import ExposedModel, HardmineModelConfig

_GLOBAL = "global"


class GlobalModel(BaseModel):
    """A client's model is the global one as it was before the last exchange, with that client's update."""

    def populate_modules(self) -> None:
        super().populate_modules()
        self.shown = ViewerDropdown("Shown model", _GLOBAL, [_GLOBAL])
        self._download, self._uploads, self._progress = b"", dict[int, bytes](), 0.0
        self._prepared: tuple[str, Any] | None = None
        self.steps = 0
        """Of all clients together, on which its marching step depends."""
        self.trained_views: list[str] = []
        """The eval views that some client has trained on."""
        self.log_gains = torch.zeros(0, 3)
        """Of the training views, if the coordinator dealt them out itself."""

    @property
    def reached(self) -> float:
        """The furthest progress of its training."""
        return self._progress

    def federated_values(self) -> tuple[Shape, Values]:
        """The live parameters."""
        raise NotImplementedError

    def prepare(self, values: Values, progress: float) -> Any:
        """Makes what `render_rays` renders from. It is kept until the values or the choice of model change."""
        raise NotImplementedError

    def follow(self, coordinator: Coordinator, progress: float) -> None:
        with self.lock:
            self.steps = coordinator.team_steps
            for own, averaged in zip(self.federated_values()[1], coordinator.model, strict=True):
                own.copy_(averaged)
            # A resumed coordinator has no uploads yet, and the checkpoint's still stand.
            download = coordinator.broadcast.downloads[-1] if coordinator.uploads else self._download
            self._remember(download, coordinator.uploads or self._uploads, max(progress, self._progress))

    def prepared(self) -> Any:
        choice = self.shown.value
        if self._prepared is None or self._prepared[0] != choice:
            shape, values = self.federated_values()
            if upload := {f"client {client}": each for client, each in self._uploads.items()}.get(choice):
                values = Values(*(part.clone() for part in values))
                messages.read(self._download, shape).add_to(values, -1)
                messages.read(upload, shape).add_to(values)
            self._prepared = (choice, self.prepare(values, self._progress))
        return self._prepared[1]

    def get_extra_state(self) -> dict[str, Any]:
        uploads = {client: as_tensor(upload) for client, upload in self._uploads.items()}
        state = {"download": as_tensor(self._download), "uploads": uploads, "progress": self._progress}
        return {**state, "steps": self.steps, "trained_views": self.trained_views, "log_gains": self.log_gains}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        uploads = {client: as_bytes(upload) for client, upload in state["uploads"].items()}
        self.steps, self.trained_views, self.log_gains = state["steps"], state["trained_views"], state["log_gains"]
        self._remember(as_bytes(state["download"]), uploads, state["progress"])

    def _remember(self, download: bytes, uploads: dict[int, bytes], progress: float) -> None:
        self._download, self._uploads, self._progress, self._prepared = download, uploads, progress, None
        self.shown.set_options([_GLOBAL, *(f"client {client}" for client in sorted(uploads))])


@dataclass
class FederatedModelConfig(HardmineModelConfig):
    """The field. A setting left out takes the value tuned for the kind of scene."""

    _target: type = field(default_factory=lambda: FederatedModel)

    def preset(self, space: SceneSpace | None, on_gpu: bool) -> Preset:
        table = self.log2_hashmap_size or LOG2_TABLE_SIZE
        return super().preset(space, on_gpu)._replace(log2_hashmap_size=table)


class FederatedModel(GlobalModel, ExposedModel):
    config: FederatedModelConfig
    allowed: Tensor

    def build(self, space: SceneSpace, backend: Backend, allowed: Tensor | None = None) -> None:
        with self.lock:
            self.scene, self._prepared = Scene(self.config, space, backend, 0), None
            everywhere = torch.ones((FIRST_RESOLUTION,) * 3, dtype=torch.bool)
            self.register_buffer("allowed", everywhere if allowed is None else allowed)
            self.to(self.device)

    @property
    def space(self) -> SceneSpace:
        return self.scene.space

    def federated_values(self) -> tuple[Shape, Values]:
        return shape_of(self.scene.field.layout), values_of(self.scene.field)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        if (saved := state_dict.get(f"{prefix}allowed")) is not None:
            self.allowed = self.allowed.new_empty(saved.shape)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    def show_exposures(self, train: CaptureDataset, evaluated: CaptureDataset, photos: TrainedPhotos) -> None:
        if len(self.log_gains):
            rows = photos.rows(len(self.log_gains), train, evaluated)
            self.exposures = ViewExposures(ViewCorrections.of_gains(self.log_gains), [train, evaluated], rows)

    def prepare(self, values: Values, progress: float) -> Scene:
        return renderable(self.scene, values, self.allowed, progress, self.steps)

    def render_rays(
        self, origins: Tensor, directions: Tensor, nears: Tensor | None, fars: Tensor | None
    ) -> RenderOutputs:
        return render(self.prepared(), origins, directions, nears, fars)
