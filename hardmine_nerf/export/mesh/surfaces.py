"""From a signed distance to triangles, by marching cubes (Lewiner et al. 2003). Vertices are warped."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import ndimage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from skimage.measure import marching_cubes

from hardmine_nerf.export.mesh.fusion import Volume

BLUR_CELLS = 0.7
_LEAST_SUPPORT = 0.1
_CRUMB_SHARE, _GAP_SHARE = 0.001, 0.005
"""Of all the triangles."""
_OFF_ZERO = 1e-3
"""Keeps vertices off the grid's nodes, where several would coincide."""


class Surface(NamedTuple):
    vertices: Float[np.ndarray, "vertices 3"]
    faces: Int[np.ndarray, "faces 3"]

    def only(self, kept: Bool[np.ndarray, " faces"] | Int[np.ndarray, " kept"]) -> "Surface":
        used, faces = np.unique(self.faces[kept], return_inverse=True)
        return Surface(self.vertices[used], faces.reshape(-1, 3))

    def area_vectors(self) -> Float[np.ndarray, "faces 3"]:
        """Along the normals."""
        first, second, third = self.vertices[self.faces.T]
        return np.cross(second - first, third - first) / 2

    def areas(self) -> Float[np.ndarray, " faces"]:
        return np.linalg.norm(self.area_vectors(), axis=1)

    def vertex_normals(self) -> Float[np.ndarray, "vertices 3"]:
        sums = self.incidence() @ self.area_vectors()
        return unit(np.where(np.linalg.norm(sums, axis=1, keepdims=True) > 1e-20, sums, (0, 1, 0)))

    def incidence(self) -> coo_array:
        """[vertices, faces], with a 1 where a face has the vertex."""
        places = self.faces.ravel(), np.arange(len(self.faces)).repeat(3)
        return coo_array((np.ones(self.faces.size, np.float32), places), (len(self.vertices), len(self.faces))).tocsr()

    def pieces(self) -> Int[np.ndarray, " faces"]:
        """Connected faces share a number."""
        links = self.faces[:, :2].ravel(), self.faces[:, 1:].ravel()
        graph = coo_array((np.ones(len(links[0]), bool), links), (len(self.vertices),) * 2)
        return connected_components(graph, directed=False)[1][self.faces[:, 0]]

    def piece_sizes(self) -> Int[np.ndarray, " faces"]:
        pieces = self.pieces()
        return np.bincount(pieces)[pieces]


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.sqrt(np.einsum("...i,...i", vectors, vectors)).clip(min=1e-30)[..., None]


def seen_surface(volume: Volume) -> Surface:
    """Only where a view saw it, so it is open at the back. Small gaps, as a reflection leaves, stay closed."""
    surface = zero_level(ndimage.gaussian_filter(volume.distances, BLUR_CELLS))
    support = ndimage.map_coordinates(volume.support, surface.vertices.T, order=1)
    kept = (support[surface.faces] > _LEAST_SUPPORT).all(1)
    kept[~kept] = surface.only(~kept).piece_sizes() < _GAP_SHARE * kept.sum()
    surface = surface.only(kept)
    surface = surface.only(surface.piece_sizes() > _CRUMB_SHARE * len(surface.faces))
    return surface._replace(vertices=volume.warped(surface.vertices))


def zero_level(distances: Float[np.ndarray, "x y z"]) -> Surface:
    """In cells."""
    if min(distances.shape) < 2 or not distances.min() < 0 < distances.max():
        return Surface(np.zeros((0, 3)), np.zeros((0, 3), int))
    vertices, faces = marching_cubes(np.copysign(np.abs(distances).clip(min=_OFF_ZERO), distances), 0)[:2]
    return Surface(vertices.astype(float), faces.astype(int))
