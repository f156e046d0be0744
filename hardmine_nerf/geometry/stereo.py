"""Triangulates sparse points from posed photos, by matching patches along epipolar lines.

The corners are spread evenly. The strongest ones all lie on the subject, and a floor without points gets its depth.
"""

import math
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn.functional import normalize, pad

from hardmine_nerf.geometry.pixel_table import thumbnail
from hardmine_nerf.geometry.points import PointCloud, SeenPoints
from hardmine_nerf.ops.interface import PATCH, PixelTable
from hardmine_nerf.ops.reference.pixels import pixel_rays

_SIDE, _CORNERS, _CORNER_SPACING = 400, 1200, 6
_MOST_REFERENCES = 40
_NEIGHBOUR_RANKS = (1, 2, 3, 5, 9)
"""Near views match well, and farther ones give parallax."""
_MISS_PIXELS, _LEAST_PARALLAX_PIXELS, _AGREEMENT = 2.0, 8.0, 0.03
_CHANCE_CORRELATION, _LEAST_EVIDENCE = 0.5, 0.65
"""A depth's evidence is its matches' correlations, each less that of chance: two good ones do, or three fair ones."""
_COMPANIONS, _SAME_SURFACE = 6, 0.15
_LEAST_POINTS = 50
_THREADS = 3
"""OpenCV and the matrix products release the GIL."""

_OFFSETS = np.stack(np.meshgrid(*[np.linspace(-10, 10, 9, dtype=np.float32)] * 2)).reshape(2, -1)
_WINDOW = np.exp(-np.square(_OFFSETS).sum(0) / (2 * 7**2))
_SHADING = np.linalg.qr(np.vstack([_WINDOW, _WINDOW * _OFFSETS]).T)[0]
_TO_DESCRIPTOR = torch.from_numpy(np.diag(_WINDOW) @ (np.eye(len(_WINDOW)) - _SHADING @ _SHADING.T)).float()
"""Windows a patch, and takes out its mean and its slope, which any two patches of a lit wall have in common."""


class _Corners(NamedTuple):
    grey: Float[np.ndarray, "height width"]
    pixels: Float[np.ndarray, "corners 2"]
    origins: Float[Tensor, "corners 3"]
    directions: Float[Tensor, "corners 3"]
    pose: Float[Tensor, "3 4"]
    pixel_angle: float


def find_points(table: PixelTable) -> list[SeenPoints] | None:
    """A corner becomes a point if its matches in other views give it one depth. None if few do."""
    views = len(table.poses)
    references = torch.linspace(0, views - 1, min(views, _MOST_REFERENCES)).round().long().tolist()
    groups = [[view, *_neighbours(table.poses, view).tolist()] for view in references]
    if len(groups[0]) < 3:
        return None
    used = sorted({view for group in groups for view in group})
    with ThreadPoolExecutor(_THREADS) as pool:
        corners = dict(zip(used, pool.map(partial(_find_corners, table), used), strict=True))
        found = list(pool.map(lambda group: _agreed_points(*(corners[view] for view in group)), groups))
    cloud = PointCloud(torch.cat([positions for positions, _ in found]))
    if len(cloud.positions) < _LEAST_POINTS:
        return None
    seen_by = torch.cat(
        [torch.tensor(group).where(matched, -1) for group, (_, matched) in zip(groups, found, strict=True)]
    )
    return [SeenPoints(cloud, (seen_by == view).nonzero()[:, 0]) for view in range(views)]


def _neighbours(poses: Float[Tensor, "views 3 4"], view: int) -> Int[Tensor, " neighbours"]:
    apart = (poses[:, :, 3] - poses[view, :, 3]).norm(dim=1)
    turned = (poses[:, :, 2] - poses[view, :, 2]).norm(dim=1)
    order = (apart / apart.median().clamp(min=1e-12) + 2 * turned).argsort(stable=True)
    return order[[rank for rank in _NEIGHBOUR_RANKS if rank < len(poses)]]


def _find_corners(table: PixelTable, view: int) -> _Corners:
    import cv2

    width, height = table.lenses[view, 3:].tolist()
    stride = min(1 << max((max(width, height) // _SIDE).bit_length() - 2, 0), PATCH)
    grey = cv2.cvtColor(thumbnail(table, view, stride).contiguous().numpy(), cv2.COLOR_RGBA2GRAY)
    scale = min(_SIDE / max(width, height), 2)
    size = max(round(width * scale), 1), max(round(height * scale), 1)
    grey = cv2.resize(grey, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC)
    grey = cv2.GaussianBlur(grey.astype(np.float32), (0, 0), 1)
    found = cv2.goodFeaturesToTrack(grey, _CORNERS, 1e-5, _CORNER_SPACING, blockSize=5)
    pixels = np.zeros((0, 2), np.float32) if found is None else found.reshape(-1, 2)
    columns, rows = torch.from_numpy((pixels + 0.5) / scale - 0.5).T
    origins, directions = pixel_rays(table, torch.full((len(pixels),), view), columns, rows)
    middle = torch.tensor([[width / 2 - 0.5, width / 2 + 0.5], [height / 2, height / 2]])
    pixel_angle = float(pixel_rays(table, torch.tensor([view, view]), *middle)[1].diff(dim=0).norm()) / scale
    return _Corners(grey, pixels, origins, directions, table.poses[view], pixel_angle)


def _agreed_points(own: _Corners, *others: _Corners) -> tuple[Float[Tensor, "points 3"], Bool[Tensor, "points views"]]:
    """And which of these views see each."""
    if len(own.pixels) == 0:
        return torch.zeros(0, 3), torch.zeros(0, 1 + len(others), dtype=torch.bool)
    descriptors = _descriptors(own, own)
    matches = (_match(own, descriptors, other) for other in others)
    depths, correlations = (torch.stack(each, 1) for each in zip(*matches, strict=True))
    agree = (depths[:, :, None] / depths[:, None]).log().abs() < _AGREEMENT
    evidence, best = (agree * (correlations[:, None] - _CHANCE_CORRELATION)).sum(2).max(1)
    matched = agree[torch.arange(len(best)), best]
    depth = depths.where(matched, torch.nan).nanmean(1)
    kept = (evidence >= _LEAST_EVIDENCE).nonzero()[:, 0]
    kept = kept[_accompanied(own.directions[kept], depth[kept])]
    return (own.origins + depth[:, None] * own.directions)[kept], pad(matched[kept], (1, 0), value=True)


def _descriptors(corners: _Corners, like: _Corners) -> Float[Tensor, "corners values"]:
    """Unit vectors whose products are correlations, of patches that are turned and sized as in the view `like`."""
    import cv2

    across, up = (like.pose[:, 0] @ corners.pose[:, :2]).tolist()
    roll, zoom = math.atan2(-up, across), like.pixel_angle / (corners.pixel_angle or math.inf)
    turn = np.array([[math.cos(roll), -math.sin(roll)], [math.sin(roll), math.cos(roll)]], np.float32)
    x, y = corners.pixels.T[:, :, None] + (zoom * turn @ _OFFSETS)[:, None]
    patches = cv2.remap(corners.grey, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
    return normalize(torch.from_numpy(patches) @ _TO_DESCRIPTOR, dim=1, eps=1)  # Blank patches match nothing.


def _match(own: _Corners, descriptors: Tensor, other: _Corners) -> tuple[Tensor, Tensor]:
    """The distance along each own ray to its best match's, or NaN if they don't cross, and the match's correlation."""
    if len(other.pixels) == 0:
        return torch.full((len(own.pixels),), torch.nan), torch.zeros(len(own.pixels))
    planes = normalize(torch.linalg.cross(own.directions, (other.pose - own.pose)[None, :, 3]), dim=1)
    misses = planes @ (other.directions.T / (_MISS_PIXELS * own.pixel_angle))
    scores = misses.abs_().floor_().addmm_(descriptors, _descriptors(other, own).T, beta=-1)
    match = torch.from_numpy(scores.numpy().argmax(1))  # NumPy's is several times faster.
    correlations = scores[torch.arange(len(match)), match]
    baselines, directions = other.origins[match] - own.origins, other.directions[match]
    normals = torch.linalg.cross(own.directions, directions)
    parallax = normals.norm(dim=1)
    depths, other_depths = (
        (torch.linalg.cross(baselines, each) * normals).sum(1) / parallax**2 for each in (directions, own.directions)
    )
    sound = (depths.minimum(other_depths) > 0) & (parallax > _LEAST_PARALLAX_PIXELS * own.pixel_angle)
    sound &= ((own.directions * directions).sum(1) > 0) & (correlations > _CHANCE_CORRELATION)
    return depths.where(sound, torch.nan), correlations


def _accompanied(directions: Float[Tensor, "points 3"], depths: Float[Tensor, " points"]) -> Bool[Tensor, " points"]:
    """Whether one of the points nearest in the picture has a like depth. Matches that agree by chance stand alone."""
    nearest = (directions @ directions.T).topk(min(_COMPANIONS + 1, len(depths))).indices
    return ((depths[nearest] / depths[:, None]).log().abs() < _SAME_SURFACE).sum(1) > 1
