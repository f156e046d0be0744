"""Triangulates sparse points from posed photos, for a capture that brings none."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int, UInt8
from torch import Tensor

from hardmine_nerf.geometry.pixel_table import thumbnail
from hardmine_nerf.geometry.points import PointCloud, SeenPoints
from hardmine_nerf.ops.interface import PATCH, PixelTable
from hardmine_nerf.ops.reference.pixels import pixel_rays

_SIDE, _FEATURES = 512, 800
_MOST_REFERENCES = 36
_NEIGHBOUR_RANKS = (1, 2, 3, 5, 9)
"""Near views match well, and farther ones give parallax."""
_MOST_BITS = 64
"""By which two descriptors of one point differ, of 256."""
_MISS_PIXELS, _LEAST_PARALLAX_PIXELS, _AGREEMENT = 2.0, 8.0, 0.06
_LEAST_POINTS = 50
_THREADS = 3
"""OpenCV releases the GIL, and has two thirds of the work."""


class _Features(NamedTuple):
    origins: Float[Tensor, "features 3"]
    directions: Float[Tensor, "features 3"]
    descriptors: UInt8[np.ndarray, "features 32"]
    pixel_angle: float


def find_points(table: PixelTable) -> list[SeenPoints] | None:
    """A corner becomes a point if its matches in two other views give it one depth. None if few do."""
    views = len(table.poses)
    references = torch.linspace(0, views - 1, min(views, _MOST_REFERENCES)).round().long().tolist()
    groups = [[view, *_neighbours(table.poses, view).tolist()] for view in references]
    if len(groups[0]) < 3:
        return None
    used = sorted({view for group in groups for view in group})
    with ThreadPoolExecutor(_THREADS) as pool:
        features = dict(zip(used, pool.map(partial(_features, table), used), strict=True))
        found = list(pool.map(lambda group: _agreed_points(*(features[view] for view in group)), groups))
    cloud = PointCloud(torch.cat(found))
    return [SeenPoints(cloud)] * views if len(cloud.positions) >= _LEAST_POINTS else None


def _agreed_points(own: _Features, *others: _Features) -> Float[Tensor, "points 3"]:
    depths = torch.stack([_depths(own, other) for other in others], 1)
    votes = ((depths[:, :, None] / depths[:, None]).log().abs() < _AGREEMENT).sum(2)
    most = votes.amax(1, keepdim=True)
    depth = depths.where(votes == most, torch.nan).nanmean(1, keepdim=True)
    return (own.origins + depth * own.directions)[most[:, 0] >= 2]


def _neighbours(poses: Float[Tensor, "views 3 4"], view: int) -> Int[Tensor, " neighbours"]:
    apart = (poses[:, :, 3] - poses[view, :, 3]).norm(dim=1)
    turned = (poses[:, :, 2] - poses[view, :, 2]).norm(dim=1)
    order = (apart / apart.median().clamp(min=1e-12) + 2 * turned).argsort(stable=True)
    return order[[rank for rank in _NEIGHBOUR_RANKS if rank < len(poses)]]


def _features(table: PixelTable, view: int) -> _Features:
    import cv2

    width, height = table.lenses[view, 3:].tolist()
    stride = min(1 << max((max(width, height) // _SIDE).bit_length() - 2, 0), PATCH)
    grey = cv2.cvtColor(thumbnail(table, view, stride).contiguous().numpy(), cv2.COLOR_RGBA2GRAY)
    scale = _SIDE / max(width, height)
    size = max(round(width * scale), 1), max(round(height * scale), 1)
    grey = cv2.resize(grey, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC)
    orb: Any = cv2.ORB.create(_FEATURES, scaleFactor=1.4, nlevels=3, edgeThreshold=16, fastThreshold=7)
    corners, descriptors = orb.detectAndCompute(grey, None)
    pixels = torch.tensor([corner.pt for corner in corners]).view(-1, 2)
    columns, rows = ((pixels + 0.5) / scale - 0.5).T
    origins, directions = pixel_rays(table, torch.full((len(pixels),), view), columns, rows)
    middle = torch.tensor([[width / 2 - 0.5, width / 2 + 0.5], [height / 2, height / 2]])
    pixel_angle = float(pixel_rays(table, torch.tensor([view, view]), *middle)[1].diff(dim=0).norm()) / min(scale, 2)
    return _Features(origins, directions, descriptors, pixel_angle)


def _depths(own: _Features, other: _Features) -> Float[Tensor, " features"]:
    """Along each of the own rays, to where the ray of its best match crosses it. NaN where it doesn't."""
    import cv2

    if len(own.origins) == 0 or len(other.origins) == 0:
        return torch.full((len(own.origins),), torch.nan)
    bits, best = cv2.batchDistance(own.descriptors, other.descriptors, cv2.CV_32S, normType=cv2.NORM_HAMMING, K=1)
    match = torch.from_numpy(best[:, 0]).long()
    baselines, directions = other.origins[match] - own.origins, other.directions[match]
    normals = torch.linalg.cross(own.directions, directions)
    parallax = normals.norm(dim=1)
    depths, other_depths = (
        (torch.linalg.cross(baselines, each) * normals).sum(1) / parallax**2 for each in (directions, own.directions)
    )
    misses = (baselines * normals).sum(1).abs() / parallax
    crosses = misses < _MISS_PIXELS * own.pixel_angle * depths.minimum(other_depths)
    sound = crosses & (parallax > _LEAST_PARALLAX_PIXELS * own.pixel_angle) & torch.from_numpy(bits[:, 0] < _MOST_BITS)
    return depths.where(sound, torch.nan)
