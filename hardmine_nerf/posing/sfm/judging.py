"""Holds a model against the matches. Its own errors prove nothing: it drops what it can't explain."""

from collections import Counter
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components

from hardmine_nerf.posing.request import Absence, Fault, Pair
from hardmine_nerf.posing.sfm.graph import ViewGraph
from hardmine_nerf.posing.sfm.matching import are_coherent
from hardmine_nerf.posing.sfm.models import Model, placed
from hardmine_nerf.posing.sfm.two_view import MAX_ERROR, epipolar_errors, spaced, thinned

_PAIRS, _MATCHES, _STRONG_LINK = 60, 100, 50
_FEWEST_POINTS, _FEWEST_FEATURES = 8, 100
_EXPLAINED = 0.5
"""The share of its matches that a link, or an image, needs on its side."""
_CONTRADICTED_LINKS, _MISFIT = 0.12, 3.0
"""Each is a reason to doubt a model. Sound ones have none of the first, and up to 1.7 of the second."""
_UNEXPLAINED = ((1.5, 0.25), (3.0, 0.12))
"""Pixels, and the share of matches that may be further off. Sound models have up to 0.09 and 0.05."""
_LEAST_NOISE = 0.15


class Agreement(NamedTuple):
    """Of the poses with one link."""

    matches: int
    explained: float
    """The share of them."""
    misfit: float
    """Their median error, over that which the pair's own geometry leaves."""


def agreements(graph: ViewGraph, model: Model) -> dict[Pair, Agreement]:
    images, found = placed(model), {}
    for pair, link in graph.links.items():
        if images.issuperset(pair):
            errors = _errors(graph, model, pair, link.matches)
            misfit = float(np.median(errors)) / max(link.noise, _LEAST_NOISE)
            found[pair] = Agreement(len(link.matches), float((errors < MAX_ERROR).mean()), misfit)
    return found


def drop_doubtful(graph: ViewGraph, model: Model) -> set[int]:
    """Takes out the images that few points hold, or that most of their matches speak against, and gives them."""
    links, dropped = agreements(graph, model), set[int]()
    # A point that only two images see says nothing of how far apart they are.
    tracks = [point.track.elements for point in model.points3D.values() if point.track.length() > 2]
    held = Counter(element.image_id for track in tracks for element in track)
    while placed(model):
        totals = np.zeros((len(graph), 2))
        for pair, link in links.items():
            if dropped.isdisjoint(pair):
                totals[list(pair)] += link.matches * np.array([link.explained, 1])
        shares = {
            image: totals[image, 0] / max(totals[image, 1], 1) * (held[image] >= _FEWEST_POINTS)
            for image in placed(model)
        }
        if shares[worst := min(shares, key=shares.__getitem__)] >= _EXPLAINED:
            break
        model.deregister_frame(worst)
        dropped.add(worst)
    return dropped


def model_fault(graph: ViewGraph, model: Model) -> tuple[Fault | None, float]:
    """Also how grave it is: over 1 counts."""
    links = [link for link in agreements(graph, model).values() if link.matches >= _STRONG_LINK]
    if not links:
        return None, 0
    misfit = max(float(np.median([link.misfit for link in links])) / _MISFIT, _unexplained(graph, model))
    contradiction = float(np.mean([link.explained < _EXPLAINED for link in links])) / _CONTRADICTED_LINKS
    gravity = max(misfit, contradiction)
    return "misfit" if misfit > 1 else "contradiction" if contradiction > 1 else None, gravity


def _unexplained(graph: ViewGraph, model: Model) -> float:
    """Over its limit, in a usual pair. Of the matches before verification, which a wrong lens would have thinned."""
    images, shares = placed(model), []
    pairs = [
        pair for pair, link in graph.links.items() if images.issuperset(pair) and len(link.matches) >= _STRONG_LINK
    ]
    for pair in (pairs[index] for index in spaced(len(pairs), _PAIRS)):
        matches = graph.moving(pair)
        if len(matches := matches[are_coherent(*graph.ends(pair, matches))]):
            errors = _errors(graph, model, pair, matches)
            shares.append([(errors > pixels).mean() / limit for pixels, limit in _UNEXPLAINED])
    return float(np.median(shares, axis=0).max()) if shares else 0


def _errors(graph: ViewGraph, model: Model, pair: Pair, matches: np.ndarray) -> np.ndarray:
    one, other = (model.images[image] for image in pair)
    pose = other.cam_from_world() * one.cam_from_world().inverse()
    return epipolar_errors([one.camera, other.camera], graph.ends(pair, thinned(matches, _MATCHES)), pose)


def largest_group(graph: ViewGraph) -> int:
    """The number of images that strong links join. A mapper with the right lens places them all."""
    return int(np.bincount(connected_components(graph.strengths() >= 2 * _STRONG_LINK)[1]).max())


def absences(graph: ViewGraph, images: set[int], dropped: set[int]) -> dict[str, Absence]:
    """For each image but these."""
    strengths = graph.strengths()

    def cause(image: int) -> Absence:
        if image in dropped:
            return "inconsistent"
        if len(graph.pixels[image]) < _FEWEST_FEATURES:
            return "featureless"
        if strengths[image].max() < _STRONG_LINK / 2:
            return "unmatched"
        return "separate" if images and strengths[image, list(images)].max() < _STRONG_LINK / 2 else "weak"

    return {shot.name: cause(image) for image, shot in enumerate(graph.shots) if image not in images}
