"""ns-render's paths take their roll from the photos, and its spiral from the world's axes. These stand upright."""

import sys
from collections.abc import Callable
from typing import Any

import torch
from nerfstudio.cameras.camera_paths import get_interpolated_camera_path, get_spiral_path
from nerfstudio.cameras.cameras import Cameras

from hardmine_nerf.geometry.gravity import STEEP, turned, upright_turns
from hardmine_nerf.geometry.staging import Stage, Vector, looking_at


def stand_paths_upright(flags: Any, stage: Callable[[], Stage]) -> None:
    """`stage` is asked when the path is made, which is after the checkpoint is loaded."""

    def interpolated(cameras: Cameras, **named: Any) -> Cameras:
        return get_interpolated_camera_path(upright_cameras(cameras, stage().up), **named)

    def spiral(camera: Cameras, **named: Any) -> Cameras:
        start = upright_cameras(camera, up := stage().up)
        path, first = get_spiral_path(start, **named), start.camera_to_worlds[0].cpu().double()
        up = first[:, 1] if abs(first[:, 2] @ up) > STEEP else up
        poses = [looking_at(pose[:, 3], pose[:, 3] - pose[:, 2], up) for pose in path.camera_to_worlds.cpu().double()]
        path.camera_to_worlds = torch.stack(poses).to(path.camera_to_worlds)
        return path

    if type(flags).__name__ in ("RenderInterpolated", "SpiralRender"):
        vars(sys.modules[type(flags).__module__]).update(
            get_interpolated_camera_path=interpolated, get_spiral_path=spiral
        )


def upright_cameras(cameras: Cameras, up: Vector) -> Cameras:
    """Those of the same photos, turned upright."""
    poses = cameras.camera_to_worlds
    turns = upright_turns(poses.cpu().double(), up).to(poses.device)
    if not turns.any():
        return cameras
    lens = cameras.fx, cameras.fy, cameras.cx, cameras.cy, cameras.width, cameras.height
    for turn in range(3):
        fx, fy, cx, cy, width, height = lens
        further = fy, fx, cy, width - cx, height, width
        lens = tuple(new.where(turns[:, None] > turn, old) for new, old in zip(further, lens, strict=True))
    return Cameras(turned(poses, turns), *lens, camera_type=cameras.camera_type)
