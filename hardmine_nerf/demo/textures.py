"""The colours of the generated scenes' materials, their sky and their landscape."""

import numpy as np

from hardmine_nerf.demo.raytracer import Array, Texture, column

IVORY, NAVY, TEAL = column(0.85, 0.80, 0.68), column(0.01, 0.04, 0.20), column(0.01, 0.27, 0.28)
CORAL, GOLD, _HAZE = column(0.75, 0.07, 0.04), column(0.95, 0.62, 0.18), column(0.80, 0.78, 0.74)


def mix(a: Array, b: Array, weight: Array) -> Array:
    return a + (b - a) * np.clip(weight, 0, 1)


def swirl(points: Array) -> Array:
    """Smooth pseudo-noise in about [-1.75, 1.75]."""
    x, y, z = points
    coarse = np.sin(x + 1.7 * np.sin(1.3 * y + z))
    return coarse + 0.5 * np.sin(2.3 * y + 2 * coarse - 1.9 * z) + 0.25 * np.sin(4.1 * x + 5.3 * z - 3.7 * y)


def plain(colour: Array) -> Texture:
    return lambda points: colour


def inlaid_wood(points: Array) -> Array:
    x, y, _ = points
    radius = np.sqrt(x * x + y * y)
    grain = 0.5 + 0.5 * np.sin(42 * y + 3.5 * swirl(points * column(1.6, 3.5, 3)))
    wood = mix(column(0.66, 0.36, 0.13), column(0.40, 0.17, 0.05), grain * grain)
    border = mix(NAVY, IVORY, 0.5 + 4 * np.sin(24 * np.arctan2(y, x)) * np.sign(radius - 1.0))
    return np.where(radius < 0.94, wood, np.where(radius < 1.06, border, column(0.20, 0.07, 0.03)))


def marble(points: Array) -> Array:
    veins = np.abs(np.sin(5 * points[0] + 7 * points[2] + 2.2 * swirl(6 * points)))
    return mix(IVORY, TEAL, 2.2 * veins)


def porcelain(points: Array) -> Array:
    x, y, z = points
    waves = np.sin(34 * z + 1.6 * np.sin(8 * np.arctan2(y, x)))
    return mix(IVORY, column(0.02, 0.09, 0.48), 4 * waves)


def checks(points: Array) -> Array:
    return mix(IVORY, CORAL, np.floor(points / 0.14 + 0.5).sum(axis=0) % 2)


def spiral(points: Array) -> Array:
    x, y, z = points
    return mix(column(0.90, 0.52, 0.03), column(0.16, 0.03, 0.22), 0.5 + 4 * np.sin(26 * z + 2 * np.arctan2(y, x)))


def peel(points: Array) -> Array:
    return mix(column(0.90, 0.20, 0.01), column(0.95, 0.33, 0.02), 0.5 + 0.4 * swirl(14 * points))


def sky(directions: Array) -> Array:
    height = directions[2]
    clouds = np.clip(swirl(directions * column(3, 3, 7)) - 0.2, 0, 1)
    above = mix(mix(_HAZE, column(0.16, 0.36, 0.80), 2.5 * height), column(1, 1, 1), clouds)
    return np.where(height > 0, above, mix(_HAZE, column(0.16, 0.17, 0.14), -4 * height))


def landscape(origins: Array, directions: Array) -> Array:
    """The sky at infinity, over a patchwork plain far below that fades into haze before it can alias."""
    distance = (origins[2] + 5) / np.maximum(-directions[2], 1e-3)
    ground = origins + distance * directions
    fields = mix(column(0.07, 0.17, 0.05), column(0.42, 0.36, 0.14), 0.5 + 0.6 * swirl(0.8 * ground))
    return np.where(directions[2] > 0, sky(directions), mix(fields, _HAZE, distance / 70 - 0.1))
