"""A far shell of splats behind a scene with surroundings, so that no viewer's own background shows through it.

It is added after refining. Splats that could lean on it would not become opaque themselves.
"""

import math

import numpy as np
import torch
from torch.nn.functional import normalize

from hardmine_nerf.ops.splats.interface import Splats
from hardmine_nerf.ops.splats.loss import IGNORED
from hardmine_nerf.splats.lenses import pixel_directions
from hardmine_nerf.splats.seeding import round_splats
from hardmine_nerf.splats.targets import Target

MOST_SPLATS, _SPACINGS, _OPACITY = 600, 0.75, 0.998
_BEYOND_FILMED = math.radians(35)
_LEAST_DISTANCE = 12
"""In the cameras' greatest distance from their middle."""
_MOST_VIEWS, _SAMPLES_PER_SIDE, _SHARPNESS = 100, 12, 150.0
_MOST_CLEAR = 0.02


def has_surroundings(targets: list[Target]) -> bool:
    """False if the pictures show that part of the view is empty, as alpha and the masks of a lone object do."""
    levels = [target.levels[-1] for target in targets[:: -(-len(targets) // _MOST_VIEWS)]]
    return bool(
        np.mean([(level.rgba()[..., 3] < 128)[level.words != IGNORED].mean() for level in levels]) < _MOST_CLEAR
    )


def backdrop(splats: Splats, targets: list[Target], count: int) -> Splats:
    """At most `count`, around the directions that were filmed, in the mean colour that was seen that way."""
    directions, colours = [], []
    for levels, gains, _ in targets[:: -(-len(targets) // _MOST_VIEWS)]:
        camera = levels[-1].camera
        columns, rows = (
            torch.linspace(0.05, 0.95, _SAMPLES_PER_SIDE).mul(size).long() for size in (camera.width, camera.height)
        )
        rgba = torch.from_numpy(levels[-1].rgba())[rows[:, None], columns]
        opaque = rgba[..., 3] > 127
        directions.append(normalize(pixel_directions(camera, columns, rows[:, None])[opaque], dim=1))
        colours.append(rgba[opaque][:, :3] / rgba[opaque][:, 3:] / torch.tensor(gains))
    shell = spiral(count)
    cosines = shell @ torch.cat(directions).T
    kept = (cosines > math.cos(_BEYOND_FILMED)).any(1)
    positions = torch.stack([target.levels[0].camera.pose[:, 3] for target in targets])
    middle = positions.mean(0)
    farthest = float(np.quantile((splats.means - middle).norm(dim=1).numpy(), 0.999))
    radius = max(1.5 * farthest, _LEAST_DISTANCE * float((positions - middle).norm(dim=1).max()))
    sigmas = torch.full((int(kept.sum()), 1), _SPACINGS * radius * math.sqrt(4 * math.pi / max(count, 1)))
    mixed = (_SHARPNESS * cosines[kept]).softmax(1) @ torch.cat(colours)
    return round_splats(middle + radius * shell[kept], sigmas, _OPACITY, mixed)


def spiral(count: int) -> torch.Tensor:
    """Even points on a sphere: a Fibonacci lattice."""
    heights, angles = 1 - (2 * torch.arange(count) + 1) / count, torch.arange(count) * math.pi * (3 - math.sqrt(5))
    radii = (1 - heights**2).sqrt()
    return torch.stack([radii * angles.cos(), radii * angles.sin(), heights], 1)
