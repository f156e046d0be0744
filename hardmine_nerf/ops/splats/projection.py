"""From splats to their footprints in a picture, a block at a time (Kerbl et al. 2023, equations 5 and 6)."""

import math

import numpy as np

from hardmine_nerf.ops.cpu.runtime.jit import inline, kernel
from hardmine_nerf.ops.cpu.runtime.simd import (
    bits_as_float,
    claim,
    fill8,
    load8,
    lowest_bit,
    mask_bits,
    read,
    sqrt,
    store,
    truncate,
)
from hardmine_nerf.ops.cpu.runtime.vector_math import Vec, clamp, exp, log, maximum
from hardmine_nerf.ops.formulas import harmonics
from hardmine_nerf.ops.splats.blocks import HARMONICS, LANES, LOG_SCALE, MEAN, OPACITY, QUAT, Viewpoint
from hardmine_nerf.ops.splats.interface import MAX_OPACITY, MIN_ALPHA

BIN = 32
"""Pixels along the side of a bin, which one thread draws."""
LAST_POWER, FIRST_POWER = -math.log(MIN_ALPHA), -math.log(MAX_OPACITY)

# A footprint's row. At (dx, dy) from its centre, alpha is exp(-power), where
# power = PEAK + (E_DX * dx + E_DY * dy)^2 + (F_DY * dy)^2. The last five columns are integers.
X, Y, E_DX, E_DY, F_DY, PEAK, RED, GREEN, BLUE, DEPTH, RIGHTMOST_DY, LEFT, RIGHT, TOP, BOTTOM, FIRST_PAIR = range(16)
FOOTPRINT = 16

Vec3 = tuple[Vec, Vec, Vec]


@inline
def row(blocks: np.ndarray, block: int, which: int) -> Vec:
    return load8(blocks, (block * blocks.shape[1] + which) * LANES)


@inline
def set_row(blocks: np.ndarray, block: int, which: int, value: Vec) -> None:
    store(blocks, (block * blocks.shape[1] + which) * LANES, value)


@inline
def rows3(blocks: np.ndarray, block: int, first: int) -> Vec3:
    return row(blocks, block, first), row(blocks, block, first + 1), row(blocks, block, first + 2)


@inline
def dot(a: Vec3, b: Vec3) -> Vec:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inline
def scaled(a: Vec3, factor: Vec) -> Vec3:
    return a[0] * factor, a[1] * factor, a[2] * factor


@inline
def mixed(a: Vec3, a_factor: Vec, b: Vec3, b_factor: Vec) -> Vec3:
    return a[0] * a_factor + b[0] * b_factor, a[1] * a_factor + b[1] * b_factor, a[2] * a_factor + b[2] * b_factor


@inline
def times(a: Vec3, b: Vec3) -> Vec3:
    return a[0] * b[0], a[1] * b[1], a[2] * b[2]


@inline
def seen_from(splats: np.ndarray, block: int, view: Viewpoint) -> tuple[Vec3, Vec, Vec, Vec]:
    """The offset from the camera along the world's axes, and x/z, y/z and z along the camera's."""
    x, y, z = rows3(splats, block, MEAN)
    offset = x - view.position[0], y - view.position[1], z - view.position[2]
    depth = dot(offset, view.forward)
    return offset, dot(offset, view.right) / depth, dot(offset, view.down) / depth, depth


@inline
def own_axes(splats: np.ndarray, block: int) -> tuple[Vec3, Vec3, Vec3]:
    w, (x, y, z) = row(splats, block, QUAT), rows3(splats, block, QUAT + 1)
    two = 2.0 / (w * w + x * x + y * y + z * z)
    return (
        (1.0 - two * (y * y + z * z), two * (x * y + w * z), two * (x * z - w * y)),
        (two * (x * y - w * z), 1.0 - two * (x * x + z * z), two * (y * z + w * x)),
        (two * (x * z + w * y), two * (y * z - w * x), 1.0 - two * (x * x + y * y)),
    )


@inline
def along(axes: tuple[Vec3, Vec3, Vec3], direction: Vec3) -> Vec3:
    return dot(axes[0], direction), dot(axes[1], direction), dot(axes[2], direction)


@inline
def projected_axes(
    splats: np.ndarray, block: int, view: Viewpoint, slope_x: Vec, slope_y: Vec, depth: Vec
) -> tuple[Vec3, Vec3, Vec3, Vec3]:
    """The scales, and how far a unit step along each own axis moves in x and y, in pixels, and in depth."""
    axes, logs = own_axes(splats, block), rows3(splats, block, LOG_SCALE)
    ahead, x_zoom, y_zoom = along(axes, view.forward), view.fx / depth, view.fy / depth
    across = mixed(along(axes, view.right), x_zoom, ahead, clamp(0.0 - slope_x, -view.x_limit, view.x_limit) * x_zoom)
    down = mixed(along(axes, view.down), y_zoom, ahead, clamp(0.0 - slope_y, -view.y_limit, view.y_limit) * y_zoom)
    return (exp(logs[0]), exp(logs[1]), exp(logs[2])), across, down, ahead


@inline
def whitening(xs: Vec3, ys: Vec3, blur: float) -> tuple[Vec, Vec, Vec, Vec3]:
    """E_DX, E_DY and F_DY of the footprint of three scaled axes, and its covariance as xx, xy, yy."""
    xx, xy, yy = dot(xs, xs) + blur, dot(xs, ys), dot(ys, ys) + blur
    # The variance along a row of pixels. As a difference, it could round to less than the blur.
    e_dx = sqrt(0.5 / maximum(xx - xy * xy / yy, blur))
    return e_dx, 0.0 - e_dx * xy / yy, sqrt(0.5 / yy), (xx, xy, yy)


@inline
def colours(splats: np.ndarray, block: int, direction: Vec3) -> Vec3:
    """Before they are clamped."""
    basis, red, green, blue = harmonics(*direction), fill8(0.5), fill8(0.5), fill8(0.5)
    for index in range((splats.shape[1] - HARMONICS) // 3):
        (r, g, b), factor = rows3(splats, block, HARMONICS + 3 * index), basis[index]
        red, green, blue = red + r * factor, green + g * factor, blue + b * factor
    return red, green, blue


@inline
def _bins_covered(centre: Vec, reach: Vec, size: int) -> tuple[Vec, Vec]:
    """The first, and the one after the last."""
    count = (size + BIN - 1) // BIN
    first, last = (centre - reach + 0.5) * (1 / BIN), (centre + reach - 0.5) * (1 / BIN)
    return truncate(clamp(first, 0.0, count)), truncate(clamp(last + 1.0, 0.0, count))


@kernel
def project(
    counters: np.ndarray,
    worker: int,
    splats: np.ndarray,
    view: Viewpoint,
    footprints: np.ndarray,
    visible: np.ndarray,
    counts: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Sets a bit in `visible` for each footprint that it writes, and counts them by chunk of blocks and by bin."""
    own, words, chunks = scratch[worker], footprints.view(np.int32), len(counts)
    while True:
        chunk = claim(counters, 0, 1)
        if chunk >= chunks:
            return
        counts[chunk] = 0
        for block in range(len(splats) * chunk // chunks, len(splats) * (chunk + 1) // chunks):
            offset, slope_x, slope_y, depth = seen_from(splats, block, view)
            visible[block] = 0
            if not mask_bits(depth > view.near):
                continue
            scales, across, down, _ = projected_axes(splats, block, view, slope_x, slope_y, depth)
            e_dx, e_dy, f_dy, (xx, xy, yy) = whitening(times(across, scales), times(down, scales), view.blur)
            peak = maximum(log(1.0 + exp(0.0 - row(splats, block, OPACITY))), FIRST_POWER)
            x, y, reach = slope_x * view.fx + view.cx, slope_y * view.fy + view.cy, 2.0 * (LAST_POWER - peak)
            left, right = _bins_covered(x, sqrt(reach * xx), view.width)
            top, bottom = _bins_covered(y, sqrt(reach * yy), view.height)
            lanes = visible[block] = mask_bits((depth > view.near) & (left < right) & (top < bottom))
            if not lanes:
                continue
            red, green, blue = colours(splats, block, scaled(offset, 1.0 / sqrt(dot(offset, offset))))
            shape = x, y, e_dx, e_dy, f_dy, peak
            colour = maximum(red, 0.0), maximum(green, 0.0), maximum(blue, 0.0)
            box = bits_as_float(left), bits_as_float(right), bits_as_float(top), bits_as_float(bottom)
            for column, values in enumerate(shape + colour + (depth, xy * sqrt(reach / xx)) + box):
                store(own, column * LANES, values)
            while lanes:
                lane, lanes = lowest_bit(lanes), lanes & (lanes - 1)
                splat = block * LANES + lane
                for column in range(FIRST_PAIR):
                    footprints[splat, column] = read(own, column * LANES + lane)
                for bin_row in range(words[splat, TOP], words[splat, BOTTOM]):
                    for bin_column in range(words[splat, LEFT], words[splat, RIGHT]):
                        counts[chunk, bin_row, bin_column] += 1
