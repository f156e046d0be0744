"""Which pairs of images are matched."""

from itertools import combinations

import numpy as np

from hardmine_nerf.posing.shot import Shot

_OFFSETS = (1, 2, 3, 5, 8)
_KEY_FRAMES = 15
_NEIGHBOURS = 12
_METRES_PER_DEGREE = 111_000
_LEAST_SPREAD_METRES = 30
"""Within a smaller area, a phone's GPS is mostly noise."""


def pairs_in_sequence(count: int) -> list[tuple[int, int]]:
    """Frames and their next few. Keyframes are also matched with each other, for loop closure."""
    near = {(first, first + offset) for offset in _OFFSETS for first in range(count - offset)}
    keys = np.linspace(0, count - 1, max(_KEY_FRAMES, count // 6)).round().astype(int).tolist()
    return sorted(near | set(combinations(sorted(set(keys)), 2)))


def pairs_of_photos(shots: list[Shot]) -> list[tuple[int, int]]:
    """Each with its nearest by GPS, or else with all."""
    if any(shot.gps is None for shot in shots):
        return list(combinations(range(len(shots)), 2))
    north, east = np.array([shot.gps[:2] for shot in shots if shot.gps]).T
    positions = _METRES_PER_DEGREE * np.c_[east * np.cos(np.radians(north.mean())), north]
    apart = np.linalg.norm(positions[:, None] - positions, axis=2)
    if np.median(apart) < _LEAST_SPREAD_METRES:
        return list(combinations(range(len(shots)), 2))
    nearest = apart.argsort(1, kind="stable")[:, : _NEIGHBOURS + 1].tolist()
    return sorted(
        {(min(one, other), max(one, other)) for one, row in enumerate(nearest) for other in row if one != other}
    )
