"""Small pictures of a scene in its world, and the stage that they and its cameras give."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from hardmine_nerf.geometry.staging import Stage
from hardmine_nerf.geometry.surfaces import PictureRenderer
from hardmine_nerf.geometry.training_cameras import TrainingCameras, pinhole_rays
from hardmine_nerf.ops.backends import limited_torch_threads
from hardmine_nerf.radiance.renderer import RenderOutputs, render
from hardmine_nerf.radiance.scene import Scene


def picture_renderer(render_rays: Callable[[Tensor, Tensor], RenderOutputs], device: torch.device) -> PictureRenderer:
    def picture(pose: Tensor, intrinsics: np.ndarray, width: int, height: int) -> list[Tensor]:
        origins, directions = pinhole_rays(pose, torch.from_numpy(intrinsics), width, range(height))
        colours, opacities, distances, *_ = render_rays(origins.to(device), directions.to(device))
        parts = colours.cpu(), distances.cpu() / directions.norm(dim=1), opacities.cpu()
        return [part.unflatten(0, (height, width)) for part in parts]

    return picture


def stage_of(scene: Scene, cameras: TrainingCameras) -> Stage:
    """In the field's world."""
    with limited_torch_threads(scene.backend.name):
        return cameras.stage(scene.space, picture_renderer(partial(render, scene), scene.backend.device))
