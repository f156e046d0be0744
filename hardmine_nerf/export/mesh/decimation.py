"""Fewer triangles for the same shape."""

import numpy as np
import open3d
from manifold3d import Manifold, Mesh64
from scipy.spatial import KDTree

from hardmine_nerf.export.mesh.surfaces import Surface

_RIM_WEIGHT = 10.0
_FIRST_TOLERANCE, _MOST_TRIES, _FULL_ENOUGH = 1e-4, 12, 0.9
_APART = 2e-5
"""Of the size. Nearer vertices could become one in float32, or when a slicer welds them."""


def decimated(surface: Surface, triangles: int) -> Surface:
    """By quadric errors (Garland and Heckbert 1997). It is fast, but may pinch a surface."""
    if len(surface.faces) <= triangles:
        return surface
    vectors = open3d.utility.Vector3dVector(surface.vertices), open3d.utility.Vector3iVector(surface.faces)
    mesh = open3d.geometry.TriangleMesh(*vectors).simplify_quadric_decimation(triangles, boundary_weight=_RIM_WEIGHT)
    mesh.remove_degenerate_triangles().remove_duplicated_triangles()
    surface = Surface(np.array(mesh.vertices), np.array(mesh.triangles))
    return surface.only(surface.area_vectors().any(1))


def decimated_solid(surface: Surface, triangles: int, has_base: bool) -> Surface:
    """It stays closed and manifold. With a base, it is cut flat at y = 0."""
    solid = Manifold(Mesh64(np.ascontiguousarray(surface.vertices), np.ascontiguousarray(surface.faces, np.uint64)))
    size = float(np.ptp(surface.vertices, axis=0).max())

    def finished(solid: Manifold) -> Manifold:
        return solid.trim_by_plane((0, 1, 0), 0) if has_base else solid

    # Manifold takes a tolerance and no count. On a curved surface, the one falls as the other rises.
    tolerance, best = _FIRST_TOLERANCE * size, finished(solid)
    for _ in range(_MOST_TRIES if best.num_tri() > triangles else 0):
        tried = finished(solid.simplify(tolerance))
        if best.num_tri() > triangles or best.num_tri() < tried.num_tri() <= triangles:
            best = tried
        if _FULL_ENOUGH * triangles <= best.num_tri() <= triangles:
            break
        tolerance *= np.clip(tried.num_tri() / (0.95 * triangles), 0.3, 10)
    mesh = best.to_mesh64()
    return _with_vertices_apart(Surface(np.array(mesh.vert_properties), np.array(mesh.tri_verts, int)), _APART * size)


def _with_vertices_apart(surface: Surface, gap: float) -> Surface:
    """Where the surface touches itself, two vertices can share a place. They move level, so the base stays flat."""
    vertices, generator = surface.vertices.copy(), np.random.default_rng(0)
    while len(pairs := KDTree(vertices).query_pairs(gap, output_type="ndarray")):
        vertices[pairs[:, 1]] += generator.normal(0, gap, (len(pairs), 3)) * (1, 0, 1)
    return surface._replace(vertices=vertices)
