"""What the viewer, ns-eval, ns-render and ns-export need of a model, given a way to render rays."""

import sys
import threading
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
import tyro
from nerfstudio.cameras.cameras import Cameras
from nerfstudio.cameras.rays import RayBundle
from nerfstudio.model_components import renderers
from nerfstudio.models.base_model import Model, ModelConfig
from torch import Tensor

from hardmine_nerf.geometry.space import SceneSpace
from hardmine_nerf.geometry.staging import Stage
from hardmine_nerf.geometry.training_cameras import TrainingCameras
from hardmine_nerf.migration.configs import migrate_model_settings
from hardmine_nerf.radiance.metrics import mse_to_psnr
from hardmine_nerf.radiance.pictures import picture_renderer
from hardmine_nerf.radiance.renderer import RenderOutputs
from hardmine_nerf.settings import require_ranges
from hardmine_nerf.studio.eval.bands import bare_rays, render_in_bands
from hardmine_nerf.studio.eval.metrics import ImageScorer
from hardmine_nerf.studio.eval.pictures import eval_pictures


@dataclass
class BaseModelConfig(ModelConfig):
    eval_num_rays_per_chunk: int = 1 << 15
    """Rays rendered at a time."""
    plain_outputs: tyro.conf.Suppress[bool] = False
    """Render only colour, opacity and depth, which is faster."""
    enable_collider: tyro.conf.Suppress[bool] = False
    collider_params: tyro.conf.Suppress[dict[str, float] | None] = None
    loss_coefficients: tyro.conf.Suppress[dict[str, float]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require_ranges(self, "pipeline.model.", eval_num_rays_per_chunk=(1, 1 << 24))

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Runs when config.yml is read."""
        self.__dict__.update(migrate_model_settings(state))


class BaseModel(Model):
    def populate_modules(self) -> None:
        super().populate_modules()
        self.background = torch.ones(3)
        self.lock = threading.Lock()
        """Held while rendering."""
        self.scorer = ImageScorer()

    def render_rays(
        self, origins: Tensor, directions: Tensor, nears: Tensor | None, fars: Tensor | None
    ) -> RenderOutputs:
        raise NotImplementedError

    @property
    def space(self) -> SceneSpace:
        raise NotImplementedError

    @torch.no_grad()
    def stage(self, cameras: TrainingCameras) -> Stage:
        with self.lock:
            return cameras.stage(
                self.space, picture_renderer(partial(self.render_rays, nears=None, fars=None), self.device)
            )

    def more_outputs(self, rendered: RenderOutputs) -> dict[str, Tensor]:
        """Each is [rays, 1], from 0 to 1."""
        return {}

    def get_param_groups(self) -> dict[str, list[torch.nn.Parameter]]:
        """None: our learners have their own optimizers."""
        return {}

    def get_outputs_for_camera(self, camera: Cameras, obb_box: Any = None, compact: bool = False) -> dict[str, Tensor]:
        return render_in_bands(self, camera, obb_box, bare_rays, compact)

    def get_outputs(self, ray_bundle: RayBundle) -> dict[str, Tensor]:
        # The viewer cancels a render by raising from a trace function, which could leave the lock held or a kernel
        # running. A context manager would itself be open to that.
        tracer = sys.gettrace()
        sys.settrace(None)
        try:
            return self._render(ray_bundle)
        finally:
            sys.settrace(tracer)

    def _render(self, ray_bundle: RayBundle) -> dict[str, Tensor]:
        origins, directions = (part.reshape(-1, 3) for part in (ray_bundle.origins, ray_bundle.directions))
        nears, fars = (None if ends is None else ends.reshape(-1) for ends in (ray_bundle.nears, ray_bundle.fars))
        with self.lock:
            rendered = self.render_rays(origins, directions, nears, fars)
            opacities = rendered.opacities[:, None]
            outputs = {
                "rgb": (rendered.colours + (1 - opacities) * self._background()).clamp(0, 1),
                "accumulation": opacities,
                "depth": rendered.depths[:, None],
            }
            if not self.config.plain_outputs:
                outputs |= {"normals": (rendered.normals() * 0.5 + 0.5).clamp(0, 1), **self.more_outputs(rendered)}
        return {name: values.view(*ray_bundle.shape, values.shape[-1]) for name, values in outputs.items()}

    def _background(self) -> Tensor:
        """A crop box brings its own."""
        override = renderers.BACKGROUND_COLOR_OVERRIDE
        return (self.background if override is None else override).to(self.device)

    def get_rgba_image(self, outputs: dict[str, Tensor], output_name: str = "rgb") -> Tensor:
        alpha, colours = outputs["accumulation"], outputs[output_name]
        if output_name == "rgb":
            colours = ((colours - (1 - alpha) * self._background().to(colours)) / alpha.clamp(min=1e-6)).clamp(0, 1)
        return torch.cat([colours.expand(*alpha.shape[:-1], 3), alpha], -1)

    def get_metrics_dict(self, outputs: dict[str, Tensor], batch: dict[str, Tensor]) -> dict[str, float]:
        return {"psnr": mse_to_psnr(float(self.get_loss_dict(outputs, batch)["rgb_loss"]))}

    def get_loss_dict(
        self, outputs: dict[str, Tensor], batch: dict[str, Tensor], metrics_dict: Any = None
    ) -> dict[str, Tensor]:
        """For evaluation only; the training loss comes from the learner."""
        return {"rgb_loss": (outputs["rgb"] - batch["image"].to(self.device)).square().mean()}

    def get_image_metrics_and_images(
        self, outputs: dict[str, Tensor], batch: dict[str, Tensor]
    ) -> tuple[dict[str, float], dict[str, Tensor]]:
        return self.scorer(outputs["rgb"], batch), dict(eval_pictures({**outputs}, batch["image"]))
