"""Pairs that order and GPS suggest. They only add to those that look alike, so a wrong hint costs a little time."""

import numpy as np

from hardmine_nerf.posing.request import Pair
from hardmine_nerf.posing.shot import Shot

_FRAME_OFFSETS, _PHOTO_OFFSETS = (1, 2, 3, 5, 8), (1,)
_NEIGHBOURS = 8
_EARTH_METRES = 6_371_000
_LEAST_SPREAD_METRES = 30
"""Within a smaller area, a phone's GPS is mostly noise."""


def suggested_pairs(shots: list[Shot]) -> list[Pair]:
    return sorted(_in_order(shots) | _near_by_gps(shots))


def _in_order(shots: list[Shot]) -> set[Pair]:
    return {
        (one, one + offset)
        for one, shot in enumerate(shots)
        for offset in (_PHOTO_OFFSETS if shot.clip is None else _FRAME_OFFSETS)
        if one + offset < len(shots) and shots[one + offset].clip == shot.clip
    }


def _near_by_gps(shots: list[Shot]) -> set[Pair]:
    """On a sphere, as any flat map shears or tears somewhere."""
    fixes = {index: shot.gps[:2] for index, shot in enumerate(shots) if shot.gps}
    if not fixes:
        return set()
    indices, (north, east) = list(fixes), np.radians(list(fixes.values())).T
    places = np.stack([np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)], 1)
    apart = _EARTH_METRES * np.linalg.norm(places[:, None] - places, axis=2)
    if np.median(apart) < _LEAST_SPREAD_METRES:
        return set()
    nearest = enumerate(apart.argsort(1, kind="stable")[:, : _NEIGHBOURS + 1])
    return {(indices[min(i, j)], indices[max(i, j)]) for i, row in nearest for j in row if i != j}
