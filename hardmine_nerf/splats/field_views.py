"""Targets rendered by the field itself: a few beside the photos, or all, if those are gone or never were here."""

import math
import time
from collections.abc import Iterator

import numpy as np
import torch
from jaxtyping import Float, UInt8
from torch import Tensor

from hardmine_nerf.geometry.training_cameras import TrainingCameras
from hardmine_nerf.ops.splats.interface import PinholeCamera
from hardmine_nerf.radiance.corrections.poses import cross_matrices
from hardmine_nerf.radiance.renderer import render
from hardmine_nerf.radiance.scene import Scene
from hardmine_nerf.splats.lenses import pixel_directions
from hardmine_nerf.splats.photos import near_plane
from hardmine_nerf.splats.targets import Target, make_target
from hardmine_nerf.training.budget import Budget

_TIME_SHARE, _RAYS_PER_STEP = 0.45, 5000
_WANTED_VIEWS, _FEWEST_VIEWS, _MOST_VIEWS = 90, 8, 600
_FEWEST_PIXELS, _MOST_PIXELS = 32 * 32, 500_000
_WIDEST_SLOPE, _MARGIN = 1.2, 1.08
_JITTER = 0.35
"""Of a camera's position, as a share of the way to its neighbours."""
_STEPS_PER_GUIDE, _SECONDS_PER_GUIDE, _GUIDE_PIXELS = 80, 2.0, 25_000
_GUIDE_TRANSLATION, _GUIDE_ROTATION = 0.06, 0.12
"""Standard deviations: in the usual distance to what the cameras show, and in radians."""
_BLUR = 0.1
"""The field is sampled at points, and viewers draw larger pictures than these."""
_RAYS_PER_CHUNK = 1 << 15


def targets_of_field(
    scene: Scene, cameras: TrainingCameras, budget: Budget, generator: torch.Generator
) -> Iterator[Target]:
    """Near the training cameras but off their path, in as many rays as the rest of the budget affords."""
    rays = (budget.step_limit - budget.steps) * _RAYS_PER_STEP
    if budget.max_seconds:
        rays = min(rays, _TIME_SHARE * (budget.max_seconds - budget.seconds) * _rays_per_second(scene, cameras))
    # The field holds nothing finer than its cells.
    resolved = float(cameras.tan_half_fovs.clamp(max=_WIDEST_SLOPE).prod(1).median())
    resolved *= (scene.space.viewing_distance * scene.preset.max_res) ** 2
    pixels = max(min(rays / _WANTED_VIEWS, resolved, _MOST_PIXELS), _FEWEST_PIXELS)
    count = min(max(int(rays / pixels), _FEWEST_VIEWS), _MOST_VIEWS)
    poses = cameras.poses.cpu().float()
    apart, order = _spread(poses, scene, count)
    for view in order:
        pose = poses[view].clone()
        pose[:, 3] += _JITTER * apart * torch.randn(3, generator=generator) / math.sqrt(3)
        camera = _camera(pose, cameras.tan_half_fovs[view], pixels, scene)
        yield make_target(camera, _rendered(scene, camera), None, (1.0, 1.0, 1.0), _MOST_PIXELS)


def guides_of_field(scene: Scene, targets: list[Target], budget: Budget, generator: torch.Generator) -> list[Target]:
    """Small views well off the cameras' path. They keep the splats from looking right only where the photos were."""
    count = int(
        min(budget.step_limit / _STEPS_PER_GUIDE, (budget.max_seconds or math.inf) / _SECONDS_PER_GUIDE, _MOST_VIEWS)
    )
    guides, reach = [], _GUIDE_TRANSLATION * scene.space.viewing_distance * scene.space.radius
    for index in range(count):
        own = targets[index * len(targets) // count].levels[0].camera
        moves = torch.randn(2, 3, generator=generator)
        turned = torch.linalg.matrix_exp(cross_matrices(_GUIDE_ROTATION * moves[:1])[0]) @ own.pose[:, :3]
        pose = torch.column_stack([turned, own.pose[:, 3] + reach * moves[1]])
        pixels = min(_GUIDE_PIXELS, own.width * own.height)
        camera = _camera(pose, torch.tensor([own.width / own.fx, own.height / own.fy]) / 2, pixels, scene)
        rgba = _rendered(scene, camera)
        # Where a scene with surroundings is clear, the field merely saw nothing.
        known = rgba[..., 3] > 240 if scene.space.contracted else None
        guides.append(make_target(camera, rgba, known, (1.0, 1.0, 1.0), pixels)._replace(shrink=own.fx / camera.fx))
    return guides


def _spread(poses: Float[Tensor, "views 3 4"], scene: Scene, count: int) -> tuple[float, list[int]]:
    """The usual distance between neighbours, and `count` views, of which each is the least like those before it."""
    places = torch.cat([poses[:, :, 3] / (scene.space.viewing_distance * scene.space.radius), poses[:, :, 2]], 1)
    order, gaps = [], torch.full((len(poses),), torch.inf)
    for _ in range(min(count, len(poses))):
        order.append(int(gaps.argmax()))
        gaps = gaps.minimum((places - places[order[-1]]).norm(dim=1))
    between = torch.cdist(poses[order, :, 3], poses[order, :, 3]).fill_diagonal_(torch.inf).amin(1)
    return float(between.median().nan_to_num(posinf=0)), [order[index % len(order)] for index in range(count)]


def _camera(pose: Tensor, tan_half_fovs: Tensor, pixels: float, scene: Scene) -> PinholeCamera:
    across, down = (tan_half_fovs * _MARGIN).clamp(max=_WIDEST_SLOPE).tolist()
    focal = math.sqrt(pixels / (4 * across * down))
    width, height = math.ceil(2 * across * focal), math.ceil(2 * down * focal)
    return PinholeCamera(pose, focal, focal, width / 2, height / 2, width, height, near_plane(scene), _BLUR)


def _rendered(scene: Scene, camera: PinholeCamera) -> UInt8[np.ndarray, "height width 4"]:
    """Premultiplied."""
    directions = pixel_directions(camera, torch.arange(camera.width), torch.arange(camera.height)[:, None])
    parts = []
    for chunk in directions.view(-1, 3).to(scene.backend.device).split(_RAYS_PER_CHUNK):
        outputs = render(scene, camera.pose[:, 3].to(chunk).expand_as(chunk), chunk)
        parts.append(torch.cat([outputs.colours, outputs.opacities[:, None]], 1).cpu())
    rgba = (torch.cat(parts).clamp(0, 1) * 255).round().byte().view(camera.height, camera.width, 4).numpy()
    return rgba.clip(max=rgba[..., 3:])


def _rays_per_second(scene: Scene, cameras: TrainingCameras) -> float:
    views = torch.linspace(0, len(cameras.poses) - 1, 4).long().tolist()
    start, rays = time.perf_counter(), 0
    for view in views:
        camera = _camera(cameras.poses[view].cpu().float(), cameras.tan_half_fovs[view], 12_000, scene)
        rays += _rendered(scene, camera)[..., 0].size
    return rays / (time.perf_counter() - start)
