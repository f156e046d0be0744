"""A box of cubic cells, turned any way in the world."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from hardmine_nerf.geometry.poses import Similarity
from hardmine_nerf.geometry.subject.record import Plane, Points


class Grid(NamedTuple):
    to_cells: Similarity
    shape: tuple[int, ...]

    @staticmethod
    def around(points: Points, rotation: Float[np.ndarray, "3 3"], margin: float, cells: int) -> "Grid":
        """It has `cells` along its longest side. The `margin` is a share of the points' longest extent."""
        turned = points @ rotation.T
        low, high = turned.min(0), turned.max(0)
        margin *= (high - low).max()
        scale = cells / ((high - low).max() + 2 * margin)
        shape = np.ceil((high - low + 2 * margin) * scale).astype(int)
        return Grid(Similarity(rotation, (low - margin) @ rotation, scale), tuple(shape))

    def world(self, cells: Float[np.ndarray, "... 3"]) -> Points:
        return self.to_cells.inverse().points(cells)

    def values_at(self, values: Int[np.ndarray, "x y z"], points: Points) -> Int[np.ndarray, " points"]:
        """Zero outside the grid, and for NaN."""
        at = np.nan_to_num(self.to_cells.points(points), nan=-1).clip(-1, self.shape) + 1.5
        return np.pad(values, 1)[tuple(at.astype(int).T)]

    def layer(self, support: Plane | None, cells_above: float) -> int:
        """The first along y that lies so far above the support."""
        return 0 if support is None else max(int(np.ceil(support.moved(self.to_cells).offset + cells_above)), 0)
