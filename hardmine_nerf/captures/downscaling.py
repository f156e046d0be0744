"""Chooses the size that photos are trained at, and the copy of each to read."""

from pathlib import Path

from hardmine_nerf.captures.images import stored_size
from hardmine_nerf.captures.record import Copies, Frame

MAX_SIDE = 1600


def automatic_factor(first: Frame, in_memory: bool) -> int:
    """Halves until the first photo fits. Without `in_memory`, only as far as it has downscaled copies."""
    factor = min(first.images, default=1)
    side = factor * max(stored_size(first.image) if first.images else first.camera.size)
    while side / factor > MAX_SIDE and (in_memory or 2 * factor in first.images):
        factor *= 2
    return factor


def nearest_copy(copies: Copies, factor: int) -> tuple[Path, float]:
    """The smallest that is large enough, or else the largest, and how many times too large it is."""
    own = max((each for each in copies if each <= factor), default=min(copies))
    return copies[own], factor / own
