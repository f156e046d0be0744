"""Fuses depth maps into a truncated signed distance (Curless and Levoy 1996), finely only near their surfaces."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from scipy import ndimage
from torch import Tensor

from hardmine_nerf.export.mesh.depths import DepthMap
from hardmine_nerf.export.mesh.region import Points, Region
from hardmine_nerf.export.mesh.views import project

_BLOCK = 4
_MOST_CELLS = 24_000_000
_TRUNCATION_CELLS = 3.0
_HIDDEN_WEIGHT = 0.03
"""A view's vote that what it can't see is solid, against a vote of 1 for what it sees through."""
_LEAST_INCIDENCE = 0.15
_POINTS_PER_CHUNK = 1 << 15


class Volume(NamedTuple):
    region: Region
    origin: Float[np.ndarray, " 3"]
    cell: float
    """These two are warped."""
    distances: Float[np.ndarray, "x y z"]
    """From -1 inside to 1 outside."""
    support: Float[np.ndarray, "x y z"]
    """The weight of the views that saw a surface nearby."""

    def warped(self, indices: Points) -> Points:
        return self.origin + self.cell * indices


def cell_for(region: Region, points: Points, surface_cells: float) -> float:
    """The side at which about that many cells hold a surface. It is counted coarsely, where noise adds little."""
    extent = region.warp(region.high) - region.warp(region.low)
    coarse = extent.max() / 40
    cells, counts = np.unique((region.to_warped(points) // coarse).astype(int), axis=0, return_counts=True)
    area = max((counts > 1).sum(), len(cells) / 2) * coarse**2
    return max(math.sqrt(area / surface_cells), (extent.prod() / _MOST_CELLS) ** (1 / 3))


def fuse(maps: list[DepthMap], region: Region, cell: float, show: Callable[[float], None]) -> Volume:
    low, high = region.warp(region.low), region.warp(region.high)
    blocks = np.ceil(((high - low) / cell + 1) / _BLOCK).astype(int)
    scans = [(each, _padded(each)) for each in maps]

    def evaluate(indices: Points, side: float) -> np.ndarray:
        warped = low + cell * indices
        points, truncations = region.to_scene(warped), _TRUNCATION_CELLS * side * region.stretch(warped)
        return _votes(scans, torch.from_numpy(points).float(), torch.from_numpy(truncations).float()).numpy()

    middles = np.indices(blocks).reshape(3, -1).T * _BLOCK + (_BLOCK - 1) / 2
    coarse = np.concatenate([evaluate(chunk, 2 * cell) for chunk in _chunks(middles, _POINTS_PER_CHUNK)])
    coarse = coarse.reshape(*blocks, 2)
    inside, supported = coarse[..., 0] < 0, coarse[..., 1] > 0
    crossed = (ndimage.maximum_filter(inside, 3) != ndimage.minimum_filter(inside, 3)) & supported
    # A part that is thinner than a block changes no sign.
    struck = np.zeros(blocks, int)
    for each in maps:
        points = each.points().numpy()
        places = (region.to_warped(points[region.holds(points)]) - low) / (cell * _BLOCK)
        np.add.at(struck, tuple(places.astype(int).T), 1)
    near = np.argwhere(crossed | (struck > 2) | (ndimage.binary_dilation(struck > 8) & supported))

    coarse[..., 0], coarse[..., 1] = np.where(inside, -1, 1), 0
    fine = np.tile(coarse[:, None, :, None, :, None], (1, _BLOCK, 1, _BLOCK, 1, _BLOCK, 1)).reshape(*blocks * _BLOCK, 2)
    offsets, chunks = np.indices((_BLOCK,) * 3).reshape(3, -1).T, _chunks(near, _POINTS_PER_CHUNK // _BLOCK**3)
    for done, chunk in enumerate(chunks):
        indices = (chunk[:, None] * _BLOCK + offsets).reshape(-1, 3)
        fine[tuple(indices.T)] = evaluate(indices, cell)
        show(done / len(chunks))
    x, y, z = np.ceil((high - low) / cell).astype(int) + 1
    return Volume(region, low, cell, fine[:x, :y, :z, 0], fine[:x, :y, :z, 1])


def _chunks(rows: np.ndarray, size: int) -> list[np.ndarray]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def _padded(scan: DepthMap) -> Float[Tensor, "2 pixels"]:
    """Depths and incidences, in a border of unknown pixels."""
    planes = torch.stack([scan.depths, scan.incidences().clamp(min=_LEAST_INCIDENCE)])
    return torch.nn.functional.pad(planes, (1, 1, 1, 1)).flatten(1)


def _pixel_indices(scan: DepthMap, points: Tensor) -> tuple[Int[Tensor, " points"], Tensor]:
    (pixels, depths), width, height = project(scan.camera, points), scan.camera.width, scan.camera.height
    columns, rows = pixels.T.add_(1)
    indices = rows.clamp_(0, height + 1).floor_().mul_(width + 2).add_(columns.clamp_(0, width + 1).floor_())
    return indices.mul_(depths.sign().clamp_(min=0)).int(), depths


def _votes(scans: list[tuple[DepthMap, Tensor]], points: Tensor, truncations: Tensor) -> Float[Tensor, "points 2"]:
    total, weight, support = torch.zeros(3, len(points))
    for scan, (seen_depths, seen_incidences) in scans:
        indices, depths = _pixel_indices(scan, points)
        seen = seen_depths.index_select(0, indices)
        if not seen.max():
            continue
        incidences = seen_incidences.index_select(0, indices)
        gaps = (seen - depths).div_(truncations)
        # Behind its surface, a view's vote fades over another two truncations.
        trust = (gaps * 0.5).add_(1.5).clamp_(0, 1)
        through = (gaps * 0.5).sub_(0.5).clamp_(0, 1)
        weights = torch.lerp(incidences, torch.ones(()), through).mul_(trust).add_(_HIDDEN_WEIGHT).mul_(seen.sign())
        total.addcmul_(weights, gaps.clamp_(-1, 1))
        weight += weights
        support.addcmul_(weights, trust.sub_(through))
    return torch.stack([(total + 1e-6) / (weight + 1e-6), support], 1)
