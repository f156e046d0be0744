"""Plain arithmetic that tensors and kernels' scalars can share, and the constants that all backends agree on."""

from typing import TypeVar

import numpy as np
from torch import Tensor

Value = TypeVar("Value", float, Tensor)
Count = TypeVar("Count", float, np.ndarray)
Whole = TypeVar("Whole", int, Tensor)

MAX_LOG_DENSITY = 15.0
HUBER_DELTA = 0.1
LAST_SPACING = 1.999
"""Where a contracted ray ends: a thousand scene radii away."""
LAST_POSITION = 1 - 2.0**-20
"""Keeps a point on the far face of the unit cube inside its last cell."""
SEEN_WEIGHT = 0.1
"""A sample with a greater rendering weight keeps its cell occupied."""
THRESHOLD_ROUNDS = 8
"""Newton steps to find the score above which a sample is always kept."""


def harmonics(x: Value, y: Value, z: Value) -> tuple[Value, ...]:
    """The 16 real spherical harmonics of degree 0 to 3 of a unit vector, with tiny-cuda-nn's order and signs."""
    xx, yy, zz = x * x, y * y, z * z
    return (
        0.28209479 * (xx + yy + zz),
        -0.48860251 * y,
        0.48860251 * z,
        -0.48860251 * x,
        1.09254843 * x * y,
        -1.09254843 * y * z,
        0.31539157 * (3 * zz - 1),
        -1.09254843 * x * z,
        0.54627422 * (xx - yy),
        -0.59004359 * y * (3 * xx - yy),
        2.89061144 * x * y * z,
        -0.45704580 * y * (5 * zz - 1),
        0.37317633 * z * (5 * zz - 3),
        -0.45704580 * x * (5 * zz - 1),
        1.44530572 * z * (xx - yy),
        -0.59004359 * x * (xx - 3 * yy),
    )


def stratum_mark(index: Whole, count: int, total: int, bits: Whole) -> Whole:
    """A whole number below `total`, even within the `index`-th of `count` equal parts, given 32 random bits."""
    within = ((bits >> 16) * total + (((bits & 0xFFFF) * total) >> 16)) >> 16
    return (index * total + within) // count


def bias_correction(betas: tuple[float, float], steps: Count) -> Count:
    """The factor on Adam's rate that makes up for moments that began at zero (Kingma and Ba 2015, Section 2)."""
    return (1 - betas[1] ** steps) ** 0.5 / (1 - betas[0] ** steps)
