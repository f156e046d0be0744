"""What is known of a subject: its cells, and the plane that it stands on."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy import ndimage

from hardmine_nerf.geometry.poses import Similarity

Points = Float[np.ndarray, "points 3"]
Cells = Bool[np.ndarray, "x y z"]


class Plane(NamedTuple):
    normal: Float[np.ndarray, " 3"]
    """Of unit length, towards the cameras."""
    offset: float

    def heights(self, points: Points) -> Float[np.ndarray, " points"]:
        return points @ self.normal.astype(points.dtype) - float(self.offset)

    def moved(self, move: Similarity) -> "Plane":
        normal = move.rotation @ self.normal
        return Plane(normal, float(move.points(self.offset * self.normal) @ normal))


@dataclass(frozen=True)
class Subject:
    to_cells: Similarity
    """From the world to a grid in which cell (i, j, k) has its centre at (i, j, k). y is the support's normal."""
    solid: Cells
    """Its surface and its inside, with the space beside it that no camera saw through."""
    reach: Cells
    """The solid with a margin, as a field's surface is soft. It has none towards the support or a neighbour."""
    seen: Cells
    """Where cameras saw its surface."""
    support: Plane | None
    """The table, floor or wall, if there is one."""
    is_lone: bool = False
    """Whether the field holds nothing else, as the photos' alpha or masks had already cut it out."""

    @property
    def cell_size(self) -> float:
        return 1 / self.to_cells.scale

    def contains(self, points: Points) -> Bool[np.ndarray, " points"]:
        """Whether points of the world are on, in or right beside the subject, and above its support."""
        cells = np.rint(self.to_cells.points(points)).astype(np.int32)
        # The grid's outermost cells are empty.
        inside = self.reach.ravel()[np.ravel_multi_index(tuple(cells.T), self.solid.shape, mode="clip")]
        return inside if self.support is None else inside & (self.support.heights(points) > 0)

    def points_of(self, cells: Cells) -> Points:
        return self.to_cells.inverse().points(np.argwhere(cells))

    @cached_property
    def shell(self) -> Points:
        """The centres of the solid's outermost cells."""
        return self.points_of(self.solid & ~ndimage.binary_erosion(self.solid))

    def corners(self) -> Float[np.ndarray, "8 3"]:
        """Of the grid, which holds all that it `contains`."""
        return self.to_cells.inverse().points(np.array(list(product(*((0, side - 1) for side in self.solid.shape)))))

    def moved(self, move: Similarity) -> "Subject":
        """The same subject in the frame that `move` leads to."""
        rotation, centre, scale = self.to_cells
        to_cells = Similarity(rotation @ move.rotation.T, move.points(centre), scale / move.scale)
        return replace(self, to_cells=to_cells, support=self.support and self.support.moved(move))
