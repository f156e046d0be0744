"""Renders splats as `frames.py` renders a field."""

import numpy as np
import torch
from torch import Tensor

from hardmine_nerf.export.frames import FieldRenderer, Frame, intrinsics_of
from hardmine_nerf.export.splat_scene import SplatScene
from hardmine_nerf.geometry.staging import looking_at
from hardmine_nerf.ops.splats.interface import PinholeCamera
from hardmine_nerf.ops.splats.render import splat_renderer


class SplatRenderer:
    def __init__(self, scene: SplatScene) -> None:
        self._draw, self._background, self.stage = splat_renderer(scene.splats), scene.background, scene.stage
        self._opening_view = scene.position, scene.target

    def opening_pose(self) -> Tensor:
        return looking_at(*self._opening_view, self.stage.up)

    def render(self, pose: Tensor, intrinsics: np.ndarray, width: int, height: int) -> Frame:
        (fx, _, cx), (_, fy, cy) = intrinsics[:2].tolist()
        image = self._draw(PinholeCamera(pose.float(), fx, fy, cx, cy, width, height))
        colours = image.colours.addcmul(1 - image.opacities[..., None], torch.tensor(self._background))
        return Frame(colours.clamp_(0, 1).numpy(), image.depths.numpy(), image.opacities.numpy())


def depth_seen(renderer: FieldRenderer | SplatRenderer, pose: Tensor) -> float:
    """The median over the middle of the picture."""
    _, depth, opacity = renderer.render(pose, intrinsics_of(renderer.stage.tan_half_fov / 2, 32, 32), 32, 32)
    return float(np.median(np.where(opacity > 0.5, depth, np.inf)))
