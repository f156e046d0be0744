"""Tells the subject's surface from the rest by a minimum cut (Boykov and Jolly 2001).

Depth alone won't do. A field heaps a plain floor into hills, and hangs a plain sky as a cloud, and either may touch the
subject. But their outlines can't be seen in the pictures, they leave the frame, and no change of colour parts them from
the floor.
"""

from functools import reduce
from itertools import product

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import ndimage
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order, maximum_flow

from hardmine_nerf.geometry.subject.depth_views import DepthView
from hardmine_nerf.geometry.subject.grid import Grid
from hardmine_nerf.geometry.subject.record import Cells

_JUMP = 0.04
"""A depth that is less than its neighbour's by this share lies on an outline."""
_VISIBLE_CONTRAST, _TEXTURE_WEIGHT = 0.12, 0.3
_LOOSE, _STEADY = 0.45, 0.75
"""The shares of the views that frame a cell, beside the best-framed one: too few for a subject, and enough."""
_COLOUR_SIGMA, _LEAST_TIE, _TIE = 0.05, 0.03, 0.5
_COLOUR_WEIGHT, _COLOUR_BINS = 1.0, 24
_FICKLE, _FICKLE_WEIGHT = (0.1, 0.25), 0.8
"""A cloud shows each camera another colour. These are standard deviations over the views."""
_EVIDENCE_WEIGHT, _LOOSE_WEIGHT, _FOREIGN, _BARRED = 4.0, 0.5, -0.3, -100
_UNITS = 100
"""The solver takes whole numbers."""
_NEIGHBOURS = [step for step in product((-1, 0, 1), repeat=3) if step > (0, 0, 0)]


def subject_cells(surface: Cells, grid: Grid, views: list[DepthView], framed: np.ndarray, barred: Cells) -> Cells:
    """`framed` is for each cell of the `surface`. The `barred` ones are known to be no part of the subject."""
    cells = np.argwhere(surface)
    nodes = np.zeros(surface.shape, np.int32)
    nodes[surface] = np.arange(len(cells)) + 1
    sums = reduce(np.add, (_sums(view, grid, nodes, len(cells) + 1) for view in views))
    sums = _with_neighbours(sums[:, 1:], ends := _pairs(nodes, cells))
    (evidence, squares), colours = np.split(sums[1:] / sums[0].clip(min=0.1), [2])
    fickleness = np.interp(squares - (colours**2).sum(0), np.square(_FICKLE), (0, 1))

    steadiness = np.interp(framed / framed.max(initial=1e-9), (_LOOSE, _STEADY), (0, 1))
    leaning = _EVIDENCE_WEIGHT * np.minimum(evidence, evidence * steadiness) - _LOOSE_WEIGHT * (1 - steadiness) ** 2
    leaning -= _FICKLE_WEIGHT * fickleness
    leaning[barred[surface]] = _BARRED
    leaning += _COLOUR_WEIGHT * steadiness * _affinity(colours, leaning.clip(min=0), leaning < _FOREIGN)
    differences = ((colours[:, ends[0]] - colours[:, ends[1]]) ** 2).sum(0)
    ties = _TIE * (np.exp(-differences / (2 * _COLOUR_SIGMA**2)) + _LEAST_TIE)
    chosen = surface.copy()
    chosen[surface] = _minimum_cut(leaning, ends, ties)
    return chosen


def _sums(view: DepthView, grid: Grid, nodes: Int[np.ndarray, "x y z"], count: int) -> Float[np.ndarray, "6 count"]:
    """Over the pixels that fall on each node: of 1, the evidence, their mean colour's square, and the colour."""
    at, rows = grid.values_at(nodes, view.points.reshape(-1, 3)), view.colours.reshape(-1, 3).T
    pixels, evidence, *rgb = (np.bincount(at, each, count) for each in (None, _evidence(view).ravel(), *rows))
    return np.stack([pixels, evidence, np.square(rgb).sum(0) / pixels.clip(min=1), *rgb])


def _evidence(view: DepthView) -> Float[np.ndarray, "across up"]:
    """From -1 to 1. A visible outline and texture speak for an object, and an outline that can't be seen against."""
    on_outline = ndimage.maximum_filter(view.depths, 3) > (1 + _JUMP) * view.depths
    visible = (view.contrasts() / _VISIBLE_CONTRAST - 1).clip(-1, 1)
    return np.where(on_outline, visible, _TEXTURE_WEIGHT * visible.clip(min=0))


def _affinity(colours: Float[np.ndarray, "3 nodes"], own: np.ndarray, foreign: np.ndarray) -> np.ndarray:
    """From 0 to 1: how much more usual each colour is on the subject than off it, by those weights.

    It keeps a plain part whose outline hardly shows. It never counts against one, as walls are white and so are cups.
    """
    bins = np.ravel_multi_index(tuple((colours * _COLOUR_BINS).astype(int)), shape := (_COLOUR_BINS,) * 3, mode="clip")
    on, off = (
        ndimage.gaussian_filter(np.bincount(bins, each, _COLOUR_BINS**3).reshape(shape) / max(each.sum(), 1), 0.7)
        for each in (own, foreign)
    )
    return ((on - off) / (on + off + 1e-4)).clip(min=0).ravel()[bins]


def _pairs(nodes: Int[np.ndarray, "x y z"], cells: Int[np.ndarray, "nodes 3"]) -> Int[np.ndarray, "2 pairs"]:
    padded = np.pad(nodes, 1)
    others = np.stack([padded[tuple((cells + 1 + step).T)] for step in _NEIGHBOURS], 1)
    return np.stack([others.nonzero()[0], others[others > 0] - 1])


def _with_neighbours(sums: Float[np.ndarray, "rows nodes"], ends: Int[np.ndarray, "2 pairs"]) -> np.ndarray:
    """A little of them, for the cells on which few pixels fell."""
    links = csr_array((np.full(ends.shape[1], 0.05), tuple(ends)), (sums.shape[1],) * 2)
    return sums + sums @ links + sums @ links.T


def _minimum_cut(
    leaning: Float[np.ndarray, " nodes"], ends: Int[np.ndarray, "2 pairs"], ties: Float[np.ndarray, " pairs"]
) -> Bool[np.ndarray, " nodes"]:
    """The nodes on the side to which a positive `leaning` draws them."""
    nodes, source, sink = np.arange(len(leaning)), len(leaning), len(leaning) + 1
    tails = np.concatenate([*ends, np.where(leaning > 0, source, nodes)]).astype(np.int32)
    heads = np.concatenate([*ends[::-1], np.where(leaning > 0, nodes, sink)]).astype(np.int32)
    capacities = np.rint(_UNITS * np.concatenate([ties, ties, np.abs(leaning)])).astype(np.int32)
    graph = csr_array((capacities, (tails, heads)), (sink + 1,) * 2)
    spare = graph - maximum_flow(graph, source, sink).flow
    return np.isin(nodes, breadth_first_order(spare > 0, source, return_predecessors=False))
