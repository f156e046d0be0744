"""Where the crop box starts, and whether a box holds anything. Both ask the model along a few thousand rays."""

from typing import Any, NamedTuple

import torch
from jaxtyping import Float
from nerfstudio.cameras.rays import RayBundle
from nerfstudio.data.scene_box import OrientedBox
from torch import Tensor
from torch.nn.functional import normalize
from viser.transforms import SO3

from hardmine_nerf.geometry.staging import Stage, level_axes

Points = Float[Tensor, "points 3"]
Triple = tuple[float, ...]

_RAYS, _PASSES, _FEWEST_POINTS = 4096, 16, 50
_REACH = 1.2
"""In radii of the stage's box, which a close-up's subject overhangs."""
_LEAST_CIRCLED = 0.1
"""The share of the surfaces that is in an orbit's centre. Cameras in a room may circle mere air."""
_MIDDLE, _BACKGROUND = 0.6, 1.5
"""Without an orbit, the subject is in this part of the photos, and within this many times their usual distance."""
_OUTLIERS, _MARGIN, _THINNEST = 0.01, 0.1, 0.2


class Box(NamedTuple):
    centre: Triple
    rotation: Triple
    """Roll, pitch and yaw."""
    scale: Triple


def roll_pitch_yaw(rotation: SO3) -> Triple:
    angles = rotation.as_rpy_radians()
    return float(angles.roll), float(angles.pitch), float(angles.yaw)


def subject_box(model: Any, stage: Stage) -> Box:
    """Level, and square to the opening view. It is the stage's own box while the field has no surface."""
    right, up, back = level_axes(stage.up, stage.opening_camera()[:, 2])
    axes = torch.stack([right, -back, up], 1)
    points, _ = _surface_points(model, *_rays_in_photos(stage, 1))
    circled, outliers = (points - stage.centre).abs().amax(1) < _REACH * stage.radius, 0.0
    if stage.subject is not None and circled.double().mean() > _LEAST_CIRCLED:
        points = points[circled]
    else:
        points, distances = _surface_points(model, *_rays_in_photos(stage, _MIDDLE))
        points, outliers = points[distances <= _BACKGROUND * distances.nanmedian()], _OUTLIERS
    centre, scale = stage.centre, torch.full((3,), 2 * stage.radius)
    if len(points) >= _FEWEST_POINTS:
        low, high = (points @ axes).quantile(points.new_tensor([outliers, 1 - outliers]), 0)
        centre, scale = axes @ (low + high) / 2, (high - low) * (1 + 2 * _MARGIN)
        scale = scale.clamp(min=_THINNEST * float(scale.max()))
    parts = centre, roll_pitch_yaw(SO3.from_matrix(axes.numpy())), scale
    return Box(*(tuple(round(float(value), 4) for value in part) for part in parts))


def holds_surface(model: Any, stage: Stage, box: OrientedBox) -> bool:
    """Rays are also aimed at the box, as those spread over the photos would miss a small one."""
    origins, directions = _rays_in_photos(stage, 1)
    rotation, centre, scale = box.R.double(), box.T.double(), box.S.double()
    targets = centre + (_uniform(3) * scale / 2) @ rotation.T
    for first in range(_PASSES):  # The first usually settles it, which spares a slow model seconds.
        some = slice(first, None, _PASSES)
        aims = torch.cat([directions[some], (targets - origins)[some]])
        points, _ = _surface_points(model, origins[some].repeat(2, 1), aims)
        if (((points - centre) @ rotation).abs() < scale / 2).all(1).any():
            return True
    return False


def _uniform(columns: int) -> Tensor:
    """From -1 to 1. The global generator is training's."""
    return 2 * torch.rand(_RAYS, columns, generator=torch.Generator().manual_seed(0), dtype=torch.float64) - 1


def _rays_in_photos(stage: Stage, part: float) -> tuple[Points, Points]:
    poses = stage.poses[torch.arange(_RAYS) * len(stage.poses) // _RAYS]
    offsets = (poses[:, :, :2] @ (part * stage.tan_half_fov * _uniform(2))[..., None])[..., 0]
    return poses[:, :, 3], offsets - poses[:, :, 2]


def _surface_points(model: Any, origins: Points, directions: Points) -> tuple[Points, Float[Tensor, " points"]]:
    """Where the rays terminate, if they do, and at what distance."""
    directions, zeros = normalize(directions, dim=1), torch.zeros(1, len(origins), 1)
    rays = RayBundle(origins[None].float(), directions[None].float(), zeros, camera_indices=zeros.long())
    outputs = model.get_outputs_for_camera_ray_bundle(rays)
    solid, distances = outputs["accumulation"].flatten() > 0.5, outputs["depth"].flatten().double()
    return (origins + distances[:, None] * directions)[solid], distances[solid]
