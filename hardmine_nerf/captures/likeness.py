"""A perceptual hash: 256 bits that match a renamed, resized or re-encoded photo, and can't rebuild it."""

from functools import cache
from pathlib import Path

import numpy as np
import torch

from hardmine_nerf.captures.images import grey_thumbnail
from hardmine_nerf.ops.noise import uniform

HASH_BYTES = 32
_SIDE = 32
_MOST_DIFFERENT_BITS = 20
"""Re-encoding changes a few. Other photos of the same scene differ in a hundred or so."""


def photo_hash(path: Path) -> bytes:
    """The signs of random projections of its thumbnail's gradients (SimHash: Charikar 2002, section 3)."""
    grey = grey_thumbnail(path, _SIDE)
    edges = np.concatenate([np.diff(grey, axis=axis).ravel() for axis in (0, 1)])
    return np.packbits(_planes() @ edges > 0).tobytes()


def find_alike(wanted: list[bytes], own: list[bytes]) -> dict[int, int]:
    """For each wanted hash that has a match, the index of the nearest by Hamming distance."""
    if not wanted:
        return {}
    ones, others = (np.unpackbits(np.frombuffer(b"".join(each), np.uint8)) * 2.0 - 1 for each in (wanted, own))
    different = (8 * HASH_BYTES - ones.reshape(len(wanted), -1) @ others.reshape(len(own), -1).T) / 2
    return {index: int(row.argmin()) for index, row in enumerate(different) if row.min() <= _MOST_DIFFERENT_BITS}


@cache
def _planes() -> np.ndarray:
    return uniform(torch.arange(8 * HASH_BYTES * 2 * _SIDE * (_SIDE - 1)), 0).view(8 * HASH_BYTES, -1).numpy() - 0.5
