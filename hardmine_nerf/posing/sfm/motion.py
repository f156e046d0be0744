"""Whether the camera moved, from the matches alone. Given none that did, a mapper invents depth and fits it well."""

import numpy as np
from numpy.polynomial.polynomial import polyval
from numpy.typing import ArrayLike
from scipy.optimize import least_squares

from hardmine_nerf.posing.request import Fault, Pair
from hardmine_nerf.posing.sfm.graph import Cameras, ViewGraph
from hardmine_nerf.posing.sfm.lenses import SQUAREST_SPHERE, make_camera
from hardmine_nerf.posing.sfm.two_view import spaced, thinned

_PAIRS, _MATCHES, _FEWEST_MATCHES = 24, 200, 30
_FIXED_PIXELS, _CELLS, _FIXED_CELLS, _FIXED_PAIRS = 1.5, 8, 0.25, 0.7
_SHAKE = 0.03
"""Of the longer side. A view that shifts no further is held still by hand."""
_PARALLAX_PIXELS, _PARALLAX_NOISES = 1.0, 6
"""Less than either is no parallax. Noise alone leaves about four times the median error of a pair's geometry."""
_LEAST_PARALLAX, _AMPLE_PARALLAX = 1.5, 2.5
"""Times that, for a capture to be taken at all, and without a warning."""
_LONGEST_FOCAL = 2.5
"""Of the longer side. With a longer one, a turn looks like a step along a flat wall."""


def motion_fault(graph: ViewGraph, cameras: Cameras) -> Fault | None:
    matched = [pair for pair, matches in graph.matches.items() if len(matches) >= _FEWEST_MATCHES]
    fixed = [pair for pair in matched if _has_fixed_background(graph, pair)]
    if len(fixed) > _FIXED_PAIRS * len(matched):
        return "turntable" if _something_moves(graph, fixed) else "still"
    pairs = _wide_pairs(graph)
    if not pairs:
        return None
    ends = [graph.ends(pair, thinned(graph.links[pair].matches, _MATCHES)) for pair in pairs]
    allowed = np.array([max(_PARALLAX_PIXELS, _PARALLAX_NOISES * graph.links[pair].noise) for pair in pairs])
    turns, focals = np.transpose([_after_turn(graph, cameras, *each) for each in zip(pairs, ends, strict=True)])
    turns /= allowed
    shifts = [np.median(graph.shifts(pair, graph.matches[pair])) / graph.sizes[pair[0]].max() for pair in pairs]
    if _most(shifts) < _SHAKE and np.median(turns) < 1:
        return "turntable" if _something_moves(graph, matched) else "still"
    if _most(turns) < _LEAST_PARALLAX and np.median(focals) < 0.8 * _LONGEST_FOCAL:
        return "panorama"
    return "shallow" if _most(turns) < _AMPLE_PARALLAX else None


def _has_fixed_background(graph: ViewGraph, pair: Pair) -> bool:
    """What stays put is spread over the image, as no logo or date stamp is."""
    matches = graph.matches[pair]
    pixels = graph.ends(pair, matches[graph.shifts(pair, matches) < _FIXED_PIXELS])[0]
    cells = np.unique((_CELLS * pixels / graph.sizes[pair[0]]).astype(int), axis=0)
    return len(cells) >= _FIXED_CELLS * _CELLS**2


def _something_moves(graph: ViewGraph, pairs: list[Pair]) -> bool:
    """Whether, in a fair share of the pairs, matches move against the rest, and as their neighbours do."""
    moving = 0
    for pair in (sample := [pairs[index] for index in spaced(len(pairs), _PAIRS)]):
        start, end = graph.ends(pair, graph.matches[pair])
        flow = end - start - np.median(end - start, axis=0)
        moved = thinned(np.c_[start / 10, flow][np.linalg.norm(flow, axis=1) > 4], _MATCHES)
        moving += ((np.linalg.norm(moved[:, None] - moved, axis=2) < 3).sum(1) > 3).sum() >= 10
    return moving > len(sample) / 4


def _wide_pairs(graph: ViewGraph) -> list[Pair]:
    """For each image, the strong link over which its view shifts most. Those may all see one wall, so also others."""
    widest: dict[int, tuple[float, Pair]] = {}
    for pair, link in graph.links.items():
        if len(link.matches) >= _FEWEST_MATCHES:
            shift = float(np.median(graph.shifts(pair, link.matches)))
            widest.update({image: max(widest.get(image, (0, pair)), (shift, pair)) for image in pair})
    strong = [pair for pair, link in graph.links.items() if len(link.matches) >= _FEWEST_MATCHES]
    kinds = sorted({pair for _, pair in widest.values()}), strong
    return sorted({pairs[index] for pairs in kinds for index in spaced(len(pairs), _PAIRS // 2)})


def _after_turn(graph: ViewGraph, cameras: Cameras, pair: Pair, ends: list[np.ndarray]) -> tuple[float, float]:
    """The pixels of parallax that the best rotation leaves, under any zoom and distortion, and its focal length."""
    if any(cameras[image].is_spherical() for image in pair):
        return _after_spherical_turn([cameras[image] for image in pair], ends), 0
    if (size := graph.sizes[pair[0]])[0] >= SQUAREST_SPHERE * size[1]:
        # A 360° camera that turns only shifts its image, which any lens explains. At 2:1, that is the likely cause.
        parallax = _after_spherical_turn([make_camera(0, "360", size, 1)] * 2, ends)
        if parallax < _PARALLAX_PIXELS:
            return parallax, 0 if abs(size[0] / size[1] - 2) < 0.02 else _LONGEST_FOCAL
    sides = [graph.sizes[image].max() for image in pair]
    places = [(each - graph.sizes[image] / 2) / side for image, each, side in zip(pair, ends, sides, strict=True)]

    def residuals(lens: np.ndarray) -> np.ndarray:
        """With the division model: Fitzgibbon 2001."""
        focal, zoom, *bends = lens
        rays = [
            np.c_[xy, length * polyval((xy**2).sum(1) / length**2, (1, *bends))]
            for xy, length in zip(places, (focal, focal * zoom), strict=True)
        ]
        units = (each / np.linalg.norm(each, axis=1, keepdims=True) for each in rays)
        return (_turn_residuals(*units) * focal * max(zoom, 1) * sides[0]).ravel()

    bounds = (0.15, 0.3, -0.5, -0.1), (_LONGEST_FOCAL, 3.3, 0.1, 0.05)
    found = least_squares(residuals, (0.8, 1, 0, 0), bounds=bounds, loss="soft_l1", ftol=1e-2, max_nfev=20)
    return _most(np.linalg.norm(found.fun.reshape(-1, 3), axis=1)), found.x[0]


def _after_spherical_turn(cameras: Cameras, ends: list[np.ndarray]) -> float:
    rays = [camera.cam_ray_from_img(each) for camera, each in zip(cameras, ends, strict=True)]
    return _most(np.linalg.norm(_turn_residuals(*rays), axis=1)) * max(each.width for each in cameras) / (2 * np.pi)


def _turn_residuals(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Kabsch's rotation, weighted again so that wrong matches don't pull it."""
    weights = np.ones((len(first), 1))
    for _ in range(3):
        left, _, right = np.linalg.svd((weights * first).T @ second)
        residuals = np.nan_to_num(first @ (left * (1, 1, np.linalg.det(left @ right))) @ right - second)
        lengths = np.linalg.norm(residuals, axis=1, keepdims=True)
        weights = 1 / (lengths + lengths.mean() / 4 + 1e-9) ** 2
    return residuals


def _most(values: ArrayLike) -> float:
    """What four in five stay under."""
    return float(np.quantile(np.asarray(values), 0.8, method="nearest"))
