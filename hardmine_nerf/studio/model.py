"""The hash-grid field as a Nerfstudio model."""

from dataclasses import dataclass, field
from typing import Any

import torch
from nerfstudio.cameras.camera_optimizers import CameraOptimizer, CameraOptimizerConfig
from nerfstudio.cameras.cameras import Cameras
from torch import Tensor

from hardmine_nerf.geometry.space import SceneSpace
from hardmine_nerf.ops.interface import Backend
from hardmine_nerf.radiance.corrections import PoseMode
from hardmine_nerf.radiance.renderer import RenderOutputs, render
from hardmine_nerf.radiance.scene import Scene
from hardmine_nerf.radiance.settings import SceneSettings
from hardmine_nerf.studio.base_model import BaseModel, BaseModelConfig
from hardmine_nerf.studio.data.dataset import CaptureDataset
from hardmine_nerf.studio.data.trained_photos import TrainedPhotos
from hardmine_nerf.studio.eval.bands import bands
from hardmine_nerf.studio.eval.exposures import ViewExposures
from hardmine_nerf.training.parts import Parts


@dataclass
class PoseRefinementConfig:
    """Learns a small correction to each training pose."""

    mode: PoseMode = "off"
    """SO3xR3 learns a rotation and a translation apart, SE3 as one screw motion."""


@dataclass
class HardmineModelConfig(SceneSettings, BaseModelConfig):
    """The field. A setting left out takes the value tuned for the kind of scene."""

    _target: type = field(default_factory=lambda: HardmineModel)
    camera_optimizer: PoseRefinementConfig = field(default_factory=PoseRefinementConfig)
    learn_exposure: bool | None = None
    """Learn each training image's exposure and white balance. On if the scene is unbounded."""

    def __post_init__(self) -> None:
        SceneSettings.__post_init__(self)
        BaseModelConfig.__post_init__(self)


class _CorrectedCameras(CameraOptimizer):
    """Shows our corrections to the viewer and ns-export, which look for Nerfstudio's class."""

    def __init__(self, parts: Parts, rows: list[int | None]) -> None:
        """`rows` has each training camera's row in the corrections, if it has one."""
        super().__init__(CameraOptimizerConfig(), len(rows), "cpu")
        self.config = CameraOptimizerConfig(mode=parts.corrections.poses.mode)
        self._parts, self._rows = parts, torch.tensor([-1 if row is None else row for row in rows])

    def forward(self, indices: Tensor) -> Tensor:
        motions = self._parts.corrections.poses.motions()
        motions = torch.cat([motions, torch.eye(4)[None, :3].to(motions)])[self._rows[indices.cpu()]]
        return motions * motions.new_tensor([1, 1, 1, self._parts.scene.space.radius])


class ExposedModel(BaseModel):
    """Renders the capture's own views at their exposures."""

    exposures: ViewExposures | None = None

    @torch.no_grad()
    def get_outputs_for_camera(self, camera: Cameras, obb_box: Any = None, compact: bool = False) -> dict[str, Tensor]:
        return self.exposed(super().get_outputs_for_camera(camera, obb_box, compact), camera)

    def exposed(self, outputs: dict[str, Tensor], camera: Cameras) -> dict[str, Tensor]:
        """In place."""
        if self.exposures is None or (gains := self.exposures.gains(camera)) is None:
            return outputs

        def expose(rgb: Tensor, opacities: Tensor) -> Tensor:
            background = (1 - opacities) * self._background().to(rgb)
            return ((rgb - background) * gains.to(rgb) + background).clamp(0, 1)

        for rows in bands(*outputs["rgb"].shape[:2]):
            outputs["rgb"][rows] = expose(outputs["rgb"][rows], outputs["accumulation"][rows])
        return outputs


class HardmineModel(ExposedModel):
    config: HardmineModelConfig

    def build(self, space: SceneSpace, background: Tensor, backend: Backend, seed: int) -> None:
        """The pipeline calls this once it has seen the capture, which Nerfstudio doesn't show to a model."""
        self.background = background
        self.build_parts(Scene(self.config, space, backend, seed), self.num_train_data)

    @property
    def space(self) -> SceneSpace:
        return self.scene.space

    def build_parts(self, scene: Scene, views: int) -> None:
        self.hold(Parts.around(scene, views, self.config.camera_optimizer.mode))

    def hold(self, parts: Parts) -> None:
        self.parts = parts
        self.scene, self.corrections, self.hardness = self.parts
        self.to(self.device)

    def show_corrections(self, train: CaptureDataset, evaluated: CaptureDataset, photos: TrainedPhotos) -> None:
        """Follows the scene's preset, so it is called again once a checkpoint has brought its own."""
        asked, interpolates = self.config.learn_exposure, self.scene.preset.interpolates_exposure
        self.corrections.exposures.enabled = interpolates and self.scene.space.contracted if asked is None else asked
        rows = photos.rows(len(self.corrections.log_gains()), train, evaluated)
        self.exposures = ViewExposures(self.corrections, [train, evaluated], rows) if interpolates else None
        self.camera_optimizer = _CorrectedCameras(self.parts, rows[: len(train)])

    def render_rays(
        self, origins: Tensor, directions: Tensor, nears: Tensor | None, fars: Tensor | None
    ) -> RenderOutputs:
        return render(self.scene, origins, directions, nears, fars)

    def more_outputs(self, rendered: RenderOutputs) -> dict[str, Tensor]:
        return {"hard_samples": (self.hardness.at(rendered.positions()) * rendered.opacities)[:, None]}
