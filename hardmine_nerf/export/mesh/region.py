"""The level box that a mesh is cut to, and the warp that spends its cells, triangles and texels near the middle."""

import itertools
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from hardmine_nerf.geometry.poses import Similarity

Points = Float[np.ndarray, "points 3"]


class Region(NamedTuple):
    frame: Similarity
    """From scene coordinates to the box's, in which y is up."""
    low: Float[np.ndarray, " 3"]
    high: Float[np.ndarray, " 3"]
    contracted: bool
    """Whether cells grow with the distance beyond 1, as Mip-NeRF 360's do. Each axis is warped alone, by asinh."""

    def warp(self, boxed: Points) -> Points:
        return np.arcsinh(boxed) if self.contracted else boxed

    def unwarp(self, warped: Points) -> Points:
        return np.sinh(warped) if self.contracted else warped

    def stretch(self, warped: Points) -> Float[np.ndarray, " points"]:
        """The longest that a unit step there is in scene coordinates."""
        return (np.cosh(np.abs(warped).max(-1)) if self.contracted else np.ones(len(warped))) / self.frame.scale

    def to_warped(self, points: Points) -> Points:
        return self.warp(self.frame.points(points))

    def to_scene(self, warped: Points) -> Points:
        return self.frame.inverse().points(self.unwarp(warped))

    def holds(self, points: Points) -> Bool[np.ndarray, " points"]:
        boxed = self.frame.points(points)
        return ((boxed >= self.low) & (boxed <= self.high)).all(-1)

    def corners(self) -> Float[Tensor, "8 3"]:
        boxed = np.array(list(itertools.product(*zip(self.low, self.high, strict=True))))
        return torch.from_numpy(self.frame.inverse().points(boxed)).float()
