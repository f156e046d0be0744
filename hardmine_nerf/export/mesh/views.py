"""The pinhole views that a mesh is made from, with their photos where there are any. All are in scene coordinates."""

import math
from typing import NamedTuple

import cv2
import numpy as np
import torch
from jaxtyping import Float, UInt8
from torch import Tensor

from hardmine_nerf.geometry.space import SceneSpace
from hardmine_nerf.geometry.training_cameras import TrainingCameras
from hardmine_nerf.ops.splats.interface import PinholeCamera
from hardmine_nerf.radiance.scene import Scene
from hardmine_nerf.splats.lenses import pixel_directions
from hardmine_nerf.splats.photos import Photos, targets_of_photos

_PHOTO_PIXELS = 150_000_000
"""Of all photos together. Larger ones are halved until they fit."""
_WIDEST_TAN_HALF_FOV, _NOMINAL_FOCAL = 1.2, 1000.0


class View(NamedTuple):
    camera: PinholeCamera
    photo: UInt8[np.ndarray, "height width 4"] | None = None
    """Premultiplied RGBA. A masked pixel has some red and no alpha, as `ops.splats.loss.IGNORED` has."""
    gains: tuple[float, float, float] = (1.0, 1.0, 1.0)
    """The photo's exposure, against the mean."""

    def masked(self, camera: PinholeCamera) -> np.ndarray:
        """Which pixels training ignored, at the size of a `resized` camera."""
        if self.photo is None:
            return np.zeros((camera.height, camera.width), bool)
        small = cv2.resize(self.photo, (camera.width, camera.height), interpolation=cv2.INTER_NEAREST_EXACT)
        return small[..., 0] > small[..., 3]

    def around(self, corners: Float[Tensor, "corners 3"]) -> "View | None":
        """The part that shows a convex body, if any does."""
        camera = self.camera
        pixels, depths = project(camera, corners)
        if (depths <= 0).any():
            return self if (depths > 0).any() else None
        size = pixels.new_tensor([camera.width, camera.height])
        left, top = pixels.amin(0).clamp(min=0).minimum(size).floor().int().tolist()
        right, bottom = pixels.amax(0).clamp(min=0).minimum(size).ceil().int().tolist()
        if min(right - left, bottom - top) < 4:
            return None
        camera = camera._replace(cx=camera.cx - left, cy=camera.cy - top, width=right - left, height=bottom - top)
        return View(camera, None if self.photo is None else self.photo[top:bottom, left:right], self.gains)


def views_of_photos(photos: Photos, scene: Scene, count: int) -> list[View]:
    chosen = most_varied(torch.stack([view.pose for view in photos.views]), count)
    photos, views = Photos([photos.views[index] for index in chosen], photos.log_gains[chosen]), []
    for target in targets_of_photos(photos, scene, _PHOTO_PIXELS / max(len(chosen), 32)):
        camera = target.levels[0].camera
        pose = _in_scene(camera.pose, scene.space)
        views.append(View(camera._replace(pose=pose), target.levels[0].rgba(), target.gains))
    return views


def views_of_cameras(cameras: TrainingCameras, space: SceneSpace, count: int) -> list[View]:
    return views_without_photos(_in_scene(cameras.poses.cpu(), space), cameras.tan_half_fovs, count)


def views_without_photos(
    poses: Float[Tensor, "views 3 4"], tan_half_fovs: Float[Tensor, "views 2"], count: int
) -> list[View]:
    views = []
    for pose, tangents in zip(poses.float(), tan_half_fovs.tolist(), strict=True):
        width, height = (math.ceil(2 * _NOMINAL_FOCAL * min(each, _WIDEST_TAN_HALF_FOV)) for each in tangents)
        views.append(View(PinholeCamera(pose, _NOMINAL_FOCAL, _NOMINAL_FOCAL, width / 2, height / 2, width, height)))
    return [views[index] for index in most_varied(poses, count)]


def _in_scene(poses: Float[Tensor, "... 3 4"], space: SceneSpace) -> Float[Tensor, "... 3 4"]:
    return torch.cat([poses[..., :3], space.to_scene(poses[..., 3])[..., None]], -1)


def most_varied(poses: Float[Tensor, "views 3 4"], count: int) -> list[int]:
    """Farthest-point sampling, by position and direction."""
    positions = poses[:, :, 3] - poses[:, :, 3].mean(0)
    places = torch.cat([positions / positions.norm(dim=1).median().clamp(min=1e-9), poses[:, :, 2]], 1)
    chosen, gaps = [], torch.full((len(poses),), torch.inf)
    for _ in range(min(count, len(poses))):
        chosen.append(int(gaps.argmax()))
        gaps = gaps.minimum((places - places[chosen[-1]]).norm(dim=1))
        gaps[chosen[-1]] = -1
    return sorted(chosen)


def resized(camera: PinholeCamera, pixels: float) -> PinholeCamera:
    zoom = math.sqrt(pixels / (camera.width * camera.height))
    width, height = max(round(camera.width * zoom), 2), max(round(camera.height * zoom), 2)
    x, y = width / camera.width, height / camera.height
    return PinholeCamera(camera.pose, camera.fx * x, camera.fy * y, camera.cx * x, camera.cy * y, width, height)


def project(camera: PinholeCamera, points: Float[Tensor, "points 3"]) -> tuple[Tensor, Tensor]:
    """Columns and rows from the picture's corner, and depths along the optical axis."""
    rotation, position = camera.world_to_camera()
    matrix = torch.from_numpy(intrinsics_matrix(camera)) @ rotation
    # With the points along the last axis, each coordinate is contiguous.
    projected = torch.addmm((-matrix @ position).float()[:, None], matrix.float(), points.T)
    return (projected[:2] / projected[2].clamp(min=1e-6)).T, projected[2]


def directions_of(camera: PinholeCamera) -> Float[Tensor, "height width 3"]:
    return pixel_directions(camera, torch.arange(camera.width), torch.arange(camera.height)[:, None])


def intrinsics_matrix(camera: PinholeCamera) -> Float[np.ndarray, "3 3"]:
    return np.array([[camera.fx, 0, camera.cx], [0, camera.fy, camera.cy], [0, 0, 1]])
