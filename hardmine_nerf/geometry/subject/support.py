"""The table, floor or wall that a subject stands on."""

import numpy as np
from jaxtyping import Bool, Float

from hardmine_nerf.geometry.subject.record import Plane, Points

_TRIALS, _MOST_POINTS = 1500, 3000
_THICKNESS = 0.025
"""In radii of the space that the photos frame."""
_LEAST_SHARE, _CAMERAS_IN_FRONT = 0.12, 0.85


def find_plane(points: Points, cameras: Points, radius: float) -> tuple[Plane, Bool[np.ndarray, " points"]] | None:
    """The largest that has the cameras on one side, by RANSAC (Fischler and Bolles 1981), with its inliers."""
    if len(points) < 30:
        return None
    generator, thickness = np.random.default_rng(0), _THICKNESS * radius
    some = points[:: len(points) // _MOST_POINTS + 1]
    first, second, third = some[generator.integers(len(some), size=(3, _TRIALS))]
    normals = np.cross(second - first, third - first)
    normals /= np.linalg.norm(normals, axis=1, keepdims=True).clip(min=1e-20)
    offsets = (normals * first).sum(1, keepdims=True)
    sides = normals @ cameras.T - offsets
    one_sided = np.maximum((sides > thickness).mean(1), (sides < -thickness).mean(1)) >= _CAMERAS_IN_FRONT
    shares = (np.abs(normals @ some.T - offsets) < thickness).mean(1) * one_sided
    if shares.max() < _LEAST_SHARE:
        return None
    normal, offset = normals[shares.argmax()], float(offsets[shares.argmax(), 0])
    for _ in range(3):
        inliers = np.abs(points @ normal - offset) < thickness
        normal, offset = _fitted(points[inliers], cameras)
    return Plane(normal, offset), inliers


def _fitted(points: Points, cameras: Points) -> tuple[Float[np.ndarray, " 3"], float]:
    middle, normal = points.mean(0, dtype=float), np.linalg.eigh(np.cov(points.T))[1][:, 0]
    normal = normal if np.median((cameras - middle) @ normal) > 0 else -normal
    return normal, float(middle @ normal)
