"""Takes the field's bumps out of a surface, and keeps its edges and small parts.

The normals are denoised, and the vertices are then fitted to them. Neither step shrinks a round shape.
"""

import numpy as np
from jaxtyping import Float
from scipy import sparse
from scipy.sparse.linalg import cg

from hardmine_nerf.export.mesh.surfaces import Surface, unit

Vectors = Float[np.ndarray, "vertices 3"]

_DIFFUSION_STEPS = (3, 9, 30, 90)
"""Each about doubles the scale, from one edge to seven."""
_JUDGED_AT, _THRESHOLDS = (2, 2, 3, 3), (4.0, 3.5, 2.5, 1.8)
"""A scale's detail stays where that of a coarser scale is this many times the noise: edges show at both, pits don't."""
_MOST_NOISE = 0.08
"""In radians. What is rougher all over is taken to be so."""
_FIRMEST = 6.0
_RELAXATIONS = 4


def smoothed(surface: Surface, anchor: float) -> Surface:
    """`anchor` is how firmly a vertex is held where it was, against an edge's pull."""
    incidence = surface.incidence()
    shared_faces = incidence @ incidence.T
    links, on_rim = shared_faces.sign(), (shared_faces == 1).sum(1) > 0
    averaging = sparse.csr_matrix(links.multiply(1 / links.sum(1)[:, None]), dtype=np.float32)
    surface = _relaxed(surface, averaging, on_rim)
    normals, reliability = _denoised(surface.vertex_normals().astype(np.float32), averaging)
    edges = sparse.triu(links, 1).nonzero()
    for _ in range(2):
        surface = surface._replace(vertices=_fitted(surface.vertices, normals, anchor * reliability, *edges))
        surface = _relaxed(surface, averaging, on_rim)
    return surface


def _relaxed(surface: Surface, averaging: sparse.csr_matrix, fixed: np.ndarray) -> Surface:
    """Slides the vertices along the surface, since marching cubes leaves slivers, which would fold."""
    vertices, normals = surface.vertices, unit(averaging @ surface.vertex_normals())
    for _ in range(_RELAXATIONS):
        slides = (averaging @ vertices - vertices) * ~fixed[:, None]
        vertices = vertices + slides - _dot(slides, normals)[:, None] * normals
    return surface._replace(vertices=vertices)


def _denoised(normals: Vectors, averaging: sparse.csr_matrix) -> tuple[Vectors, np.ndarray]:
    """Wavelet shrinkage across scales (Sendur and Selesnick 2002), with diffusion over the surface as its filter.

    It also gives a factor for each vertex's anchor, which is high on a clean surface, an edge or a small part.
    """
    details, strengths = [], []
    for steps in _DIFFUSION_STEPS:
        coarser = unit(_diffused(normals, averaging, steps))
        details.append(normals - coarser)
        strengths.append(np.sqrt(_diffused(_dot(details[-1], details[-1]), averaging, steps // 3 + 3)))
        normals = coarser
    noise = np.median(strengths[1]).clip(1e-3, _MOST_NOISE)
    for detail, scale, threshold in zip(details, _JUDGED_AT, _THRESHOLDS, strict=True):
        odds = (strengths[scale] / (threshold * noise)) ** 6
        normals = normals + detail * (odds / (1 + odds))[:, None]
    standing_out = (strengths[-1] / (_THRESHOLDS[2] * noise)).clip(max=2)
    return unit(normals), min((_MOST_NOISE / noise) ** 2, _FIRMEST) * (1 + standing_out**4)


def _diffused(values: np.ndarray, averaging: sparse.csr_matrix, steps: int) -> np.ndarray:
    for _ in range(steps):
        values = averaging @ values
    return values


def _fitted(vertices: Vectors, normals: Vectors, anchors: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> Vectors:
    """Moves the vertices along the normals until the edges lie across them, by least squares (Nehab et al. 2005)."""
    across = unit(normals[starts] + normals[ends])
    slopes = np.concatenate([_dot(across, normals[starts]), -_dot(across, normals[ends])])
    places = np.tile(np.arange(len(starts)), 2), np.concatenate([starts, ends])
    system = sparse.csr_matrix((slopes, places), (len(starts), len(vertices)))
    rises = system.T @ _dot(across, vertices[ends] - vertices[starts])
    moves = cg(system.T @ system + sparse.diags(anchors), rises, rtol=1e-3, maxiter=300)[0]
    return vertices + moves[:, None] * normals


def _dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", first, second)
