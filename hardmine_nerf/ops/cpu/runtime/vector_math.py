"""Elementary functions of vectors."""

from typing import Any

import numpy as np

from hardmine_nerf.ops.cpu.runtime.jit import inline
from hardmine_nerf.ops.cpu.runtime.simd import bits_as_float, float_as_bits, lane, to_float, truncate, where

Vec = Any
"""A `simd.Vector` value; these exist only inside kernels."""

LANE_NUMBERS = np.arange(8, dtype=np.float32)


@inline
def maximum(a: Vec, b: Vec) -> Vec:
    """Gives `b` where `a` is NaN."""
    return where(a > b, a, b)


@inline
def minimum(a: Vec, b: Vec) -> Vec:
    """Gives `b` where `a` is NaN."""
    return where(a < b, a, b)


@inline
def clamp(x: Vec, low: Vec, high: Vec) -> Vec:
    """Gives `low` where `x` is NaN."""
    return minimum(maximum(x, low), high)


@inline
def sum3(v: Vec) -> np.float32:
    return lane(v, 0) + lane(v, 1) + lane(v, 2)


@inline
def sum4(v: Vec) -> np.float32:
    return sum3(v) + lane(v, 3)


@inline
def exp(x: Vec) -> Vec:
    """Within a few float32 roundings between -60 and 60, and constant beyond. NaN stays NaN."""
    x = where(x < -60.0, -60.0, where(x > 60.0, 60.0, x))
    # x = n ln 2 + r, where n + 127 is positive, so that truncating it rounds, and is the exponent field of 2^n.
    exponent = truncate(maximum(x, -60.0) * 1.44269504 + 127.5)
    n = to_float(exponent - 127)
    r = x - n * 0.693359375 + n * 2.12194440e-4
    series = 1.0 + r * (1.0 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720))))))
    return series * bits_as_float(exponent << 23)


@inline
def log(x: Vec) -> Vec:
    """Within a few float32 roundings, for positive and finite `x`."""
    # x = 2^n m, with m between the roots of a half and of two, and ln m = 2 artanh((m - 1) / (m + 1)).
    n = (float_as_bits(x * 1.41421356) >> 23) - 127
    m = bits_as_float(float_as_bits(x) - (n << 23))
    r = (m - 1.0) / (m + 1.0)
    square = r * r
    return to_float(n) * 0.69314718 + r * (2.0 + square * (2 / 3 + square * (2 / 5 + square * (2 / 7))))
