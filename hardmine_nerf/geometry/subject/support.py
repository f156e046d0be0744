"""The table, floor or wall that a subject stands on."""

import numpy as np
from jaxtyping import Float

from hardmine_nerf.geometry.subject.depth_views import DepthView
from hardmine_nerf.geometry.subject.record import Plane, Points

PERIPHERY = 0.5
"""Of a picture, from its middle to its frame. What lies beyond is mostly not the subject."""

_TRIALS, _POINTS = 1500, 3000
_REACH, _THICKNESS, _LEAST_TABLE_HEIGHT = 2.5, 0.025, 0.4
"""In radii of the space that the photos frame."""
_LEAST_SHARE, _CAMERAS_IN_FRONT, _PARALLEL = 0.08, 0.85, 0.99
_FULL_CONTRAST = 0.08


def find_support(views: list[DepthView], centre: Float[np.ndarray, " 3"], radius: float) -> Plane | None:
    """The plane with the most texture in the pictures' periphery, by RANSAC (Fischler and Bolles 1981).

    A field's depth is only right where there is texture: of a plain floor, at its joints, specks and shadows.
    """
    points = np.concatenate([view.points[view.off_centre() > PERIPHERY] for view in views])
    contrasts = np.concatenate([view.contrasts()[view.off_centre() > PERIPHERY] for view in views])
    near = np.linalg.norm(points - centre, axis=1) < _REACH * radius
    if near.sum() < 30:
        return None
    generator, thickness = np.random.default_rng(0), _THICKNESS * radius
    chances = contrasts[near].clip(1e-3, _FULL_CONTRAST).astype(float) ** 2
    points = generator.choice(points[near], _POINTS, p=chances / chances.sum())
    cameras = np.stack([view.window.pose[:, 3] for view in views])
    first, second, third = points[generator.integers(_POINTS, size=(3, _TRIALS))]
    normals = np.cross(second - first, third - first)
    normals /= np.linalg.norm(normals, axis=1, keepdims=True).clip(min=1e-20)
    offsets = (normals * first).sum(1, keepdims=True)
    signs = np.sign(normals @ cameras.mean(0)[:, None] - offsets)
    normals, offsets = signs * normals, signs * offsets
    one_sided = (normals @ cameras.T - offsets > thickness).mean(1) >= _CAMERAS_IN_FRONT
    gaps = np.abs(normals @ points.T - offsets)
    shares = (gaps < thickness).mean(1) * one_sided
    if shares[best := shares.argmax()] < _LEAST_SHARE:
        return None
    # A small table shows less than the floor around it. Unlike a slice through lumps, it has nothing just beside it.
    drops = (normals @ centre - offsets[:, 0]) / radius
    tables = shares * (normals @ normals[best] > _PARALLEL) * (drops > 0) * (drops < drops[best] - _LEAST_TABLE_HEIGHT)
    tables *= shares > (gaps < 4 * thickness).mean(1) / 2
    best = tables.argmax() if tables.max() > _LEAST_SHARE / 2 else best
    plane = Plane(normals[best], float(offsets[best, 0]))
    for _ in range(3):
        plane = _fitted(points[np.abs(plane.heights(points)) < thickness], cameras)
    return plane


def _fitted(points: Points, cameras: Points) -> Plane:
    middle, normal = points.mean(0, dtype=float), np.linalg.eigh(np.cov(points.T))[1][:, 0]
    normal = normal if np.median((cameras - middle) @ normal) > 0 else -normal
    return Plane(normal, float(middle @ normal))
