"""Matches two images' features by a matrix product, which is far quicker than COLMAP's index for so few."""

import numpy as np
from scipy.spatial import KDTree

from hardmine_nerf.posing.sfm.features import Features

_DISTINCT, _PLAUSIBLE = 0.8, 0.92
"""Lowe's ratio, of the distances to the nearest and the second nearest descriptor."""
_LEAST_COSINE = 0.76
_NEIGHBOURS, _SHARED_NEIGHBOURS = 10, 3
_BLOCK = 256


def match(one: Features, other: Features, eager: bool) -> np.ndarray:
    """(matches, 2) indices of features that are each other's nearest, and distinctly so both ways.

    An `eager` match need only be plausible, if the matches around it agree: Bian et al. 2017, "GMS".
    """
    if min(len(one.pixels), len(other.pixels)) < 2:
        return np.zeros((0, 2), np.uint16)
    first, second = (each.descriptors.astype(np.float32) / 512 for each in (one, other))
    nearest, ratios = _nearest(first, second)
    rows = np.flatnonzero(ratios < (limit := _PLAUSIBLE if eager else _DISTINCT))
    back, back_ratios = _nearest(second[nearest[rows]], first)
    mutual = (back == rows) & (back_ratios < limit)
    rows, kept = rows[mutual], np.maximum(ratios[rows], back_ratios)[mutual] < _DISTINCT
    if eager and len(rows) > 2 * _NEIGHBOURS:
        kept |= are_coherent(one.pixels[rows], other.pixels[nearest[rows]])
    return np.stack([rows, nearest[rows]], 1)[kept].astype(np.uint16)


def _nearest(queries: np.ndarray, among: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """In blocks that stay in the cache."""
    nearest, ratios = np.zeros(len(queries), int), np.ones(len(queries))
    for start in range(0, len(queries), _BLOCK):
        block = slice(start, start + _BLOCK)
        cosines = queries[block] @ among.T
        nearest[block] = cosines.argmax(1)
        at = np.arange(len(cosines)), nearest[block]
        best, cosines[at] = cosines[at], -1
        squares = (1 - best).clip(min=1e-4) / (1 - cosines.max(1)).clip(min=1e-4)
        ratios[block] = np.where(best > _LEAST_COSINE, np.sqrt(squares), 1)
    return nearest, ratios


def are_coherent(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Whether each match keeps some of its neighbours. That asks nothing of the lens or the motion."""
    before, after = (KDTree(pixels).query(pixels, _NEIGHBOURS + 1)[1] for pixels in (starts, ends))
    return (before[:, :, None] == after[:, None]).sum((1, 2)) > _SHARED_NEIGHBOURS
