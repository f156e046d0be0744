"""Bins points by their direction from a camera, and not by pixel, so that no lens has to be inverted."""

from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor

from hardmine_nerf.geometry.pixel_table import patch_rays, patches_of
from hardmine_nerf.ops.interface import PATCH, PixelTable

_MOST_CELLS = 48
"""Along a view's longer side."""

Grid = Float[Tensor, "1 1 down across"]


def _angles(local: Float[Tensor, "points 3"]) -> Float[Tensor, "2 points"]:
    """Camera-space directions in the azimuthal equidistant projection, which holds a whole panorama too."""
    x, y, z = local.T.contiguous()
    sideways = (x * x + y * y).sqrt().clamp(min=1e-12)
    return torch.stack([x, y]) * (torch.atan2(sideways, -z) / sideways)


class _Bins(NamedTuple):
    low: Float[Tensor, "2 1"]
    size: float
    across: int
    down: int

    @staticmethod
    def around(angles: Float[Tensor, "2 patches"], cells: float) -> "_Bins":
        """With a rim, as points just out of view say much about its edge."""
        low, high = angles.aminmax(dim=1, keepdim=True)
        size = float((high - low).max()) / max(cells, 1) or 0.3
        across, down = ((high - low)[:, 0] / size + 4).long().tolist()
        return _Bins(low - 1.5 * size, size, across, down)

    def cells(self, angles: Float[Tensor, "2 points"]) -> Int[Tensor, " points"]:
        """All that is outside gets one more cell after the last."""
        x, y = ((angles - self.low) / self.size).floor()
        inside = (x >= 0) & (x < self.across) & (y >= 0) & (y < self.down)
        return (y * self.across + x).where(inside, self.across * self.down).long()


class BinnedView(NamedTuple):
    pose: Float[Tensor, "3 4"]
    bins: _Bins
    patches: slice
    cells: Int[Tensor, " patches"]

    @staticmethod
    def of(table: PixelTable, view: int) -> "BinnedView | None":
        """None if its mask leaves it no patch."""
        own, pose = patches_of(table, view), table.poses[view]
        if own.start == own.stop:
            return None
        angles = _angles(patch_rays(table, own)[1] @ pose[:, :3])
        bins = _Bins.around(angles, min(_MOST_CELLS, int(table.lenses[view, 3:].max()) / PATCH))
        return BinnedView(pose, bins, own, bins.cells(angles))

    def locate(self, positions: Float[Tensor, "points 3"]) -> tuple[Int[Tensor, " points"], Float[Tensor, " points"]]:
        """Their cells, and their distances."""
        local = (positions - self.pose[:, 3]) @ self.pose[:, :3]
        return self.bins.cells(_angles(local)), local.norm(dim=1)

    def nearest(self, positions: Float[Tensor, "points 3"]) -> Grid:
        """The inverse distance of each cell's nearest point, or 0."""
        (cells, distances), bins = self.locate(positions), self.bins
        inverse = distances.reciprocal().nan_to_num(0, 0)
        grid = inverse.new_zeros(bins.across * bins.down + 1)
        return grid.scatter_reduce_(0, cells, inverse, "amax")[:-1].view(1, 1, bins.down, -1)
