"""Small depth maps from the training cameras, and what they say of the cells of a grid."""

from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Float

from hardmine_nerf.geometry.subject.record import Points

Caster = Callable[[Float[np.ndarray, " 3"], Float[np.ndarray, "rays 3"]], Float[np.ndarray, "rays 4"]]
"""From an origin and unit directions to colours, and the distances of the first surfaces, which may be infinite."""

_SURELY_EMPTY = 8
"""A cell that so many views see through, and none sees, is asked about no further."""


class Window(NamedTuple):
    """A part of a camera's picture. Its corners are slopes: to the right and upward, over the depth."""

    pose: Float[np.ndarray, "3 4"]
    low: Float[np.ndarray, " 2"]
    high: Float[np.ndarray, " 2"]

    def project(self, points: Points) -> tuple[Float[np.ndarray, "2 points"], Float[np.ndarray, " points"]]:
        """Slopes, and depths along the optical axis. What lies behind the camera is far off the picture."""
        pose = self.pose.astype(points.dtype)
        local = pose[:, :3].T @ points.T - (pose[:, 3] @ pose[:, :3])[:, None]
        return local[:2] / np.maximum(-local[2], 1e-9 * np.abs(local[:2]).max(initial=1e-9)), -local[2]

    def shows(self, points: Points) -> Bool[np.ndarray, " points"]:
        slopes = self.project(points)[0].T
        return ((slopes > self.low) & (slopes < self.high)).all(1)

    def around(self, points: Points) -> "Window | None":
        slopes = self.project(points)[0]
        low, high = np.maximum(slopes.min(1), self.low), np.minimum(slopes.max(1), self.high)
        return Window(self.pose, low, high) if (low < high).all() else None


class DepthView(NamedTuple):
    window: Window
    depths: Float[np.ndarray, "across up"]
    """Along the optical axis."""
    points: Float[np.ndarray, "across up 3"]
    """NaN where nothing is met."""
    colours: Float[np.ndarray, "across up 3"]

    @staticmethod
    def cast(caster: Caster, window: Window, pixels: int) -> "DepthView":
        pose, low, high = window
        counts = np.ceil((high - low) * np.sqrt(pixels / (high - low).prod())).astype(int)
        x, y = np.meshgrid(*map(_centres, low, high, counts), indexing="ij")
        directions = np.stack([x, y, -np.ones_like(x)], 2) @ pose[:, :3].T
        lengths = np.linalg.norm(directions, axis=2)
        met = caster(pose[:, 3], (directions / lengths[..., None]).reshape(-1, 3)).reshape(*counts, 4)
        depths = met[..., 3] / lengths
        points = pose[:, 3] + np.where(np.isfinite(depths), depths, np.nan)[..., None] * directions
        return DepthView(window, depths.astype(np.float32), points.astype(np.float32), met[..., :3].astype(np.float32))

    def contrasts(self) -> Float[np.ndarray, "across up"]:
        """The range of the colours around each pixel. The same difference shows more in the dark."""
        ranges = cv2.morphologyEx(self.colours, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
        return ranges.max(2) / (0.5 + self.colours.mean(2))

    def off_centre(self) -> Float[np.ndarray, "across up"]:
        """Of each pixel: 0 in the middle of the window, and 1 on its frame."""
        return np.maximum.outer(*(np.abs(_centres(-1, 1, count)) for count in self.depths.shape))

    def gaps(self, points: Points) -> Float[np.ndarray, " points"]:
        """How far each lies in front of the surface that its pixel shows. NaN off the window."""
        (x, y), depths = self.window.project(points)
        (left, bottom), (right, top) = self.window.low.tolist(), self.window.high.tolist()
        across, up = self.depths.shape
        columns = ((x - left) * (across / (right - left)) + 1).clip(0, across + 1).astype(np.int32)
        rows = ((y - bottom) * (up / (top - bottom)) + 1).clip(0, up + 1).astype(np.int32)
        return np.pad(self.depths, 1, constant_values=np.nan).ravel()[columns * (up + 2) + rows] - depths


def count_votes(views: list[DepthView], centres: Points, slack: float) -> tuple[np.ndarray, np.ndarray]:
    """For each point, how many views see a surface within `slack` of it, and how many see through it."""
    hits, misses = np.zeros((2, len(centres)), np.int16)
    live, centres = np.arange(len(centres)), centres.astype(np.float32)
    for start in range(0, len(views), _SURELY_EMPTY // 2):
        points, counts = centres[live], np.zeros((2, len(live)), np.int16)
        for view in views[start : start + _SURELY_EMPTY // 2]:
            gaps = view.gaps(points)
            counts[0] += np.abs(gaps) <= slack
            counts[1] += gaps > slack
        hits[live] += counts[0]
        misses[live] += counts[1]
        live = live[misses[live] < _SURELY_EMPTY * (1 + hits[live])]
    return hits, misses


def _centres(low: float, high: float, count: int) -> Float[np.ndarray, " count"]:
    return low + (np.arange(count) + 0.5) * (high - low) / count
