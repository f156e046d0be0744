"""Random numbers as a function of a key and a seed.

Every backend and thread count draws the same numbers, and a run's random state is just its seed and step.
The arithmetic works alike on Python integers, int64 arrays and tensors, and inside kernels.
"""

from typing import TypeVar

import numpy as np
from torch import Tensor

Key = TypeVar("Key", int, np.ndarray, Tensor)


def scramble(bits: Key) -> Key:
    # The multipliers are those of the public-domain "lowbias32" integer hash.
    bits = bits & 0xFFFFFFFF
    bits = ((bits ^ (bits >> 16)) * 0x7FEB352D) & 0xFFFFFFFF
    bits = ((bits ^ (bits >> 15)) * 0x846CA68B) & 0xFFFFFFFF
    return bits ^ (bits >> 16)


def random_bits(key: Key, seed: int) -> Key:
    """32 random bits. They also serve as the seed of another stream."""
    return scramble(scramble(key) + scramble(seed + 0x9E3779B9))


def uniform(key, seed):  # type: ignore[no-untyped-def]  # int gives float, and Tensor gives Tensor
    """A number strictly between 0 and 1, exact in float32."""
    return ((random_bits(key, seed) >> 9) + 0.5) * 2.0**-23
