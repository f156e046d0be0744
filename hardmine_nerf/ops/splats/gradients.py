"""From the sums over a block's pairs to the gradient by its splats: the way back through the projection."""

import numpy as np

from hardmine_nerf.ops.cpu.runtime.jit import inline, kernel, routine
from hardmine_nerf.ops.cpu.runtime.simd import (
    absolute,
    claim,
    fill8,
    fill16,
    lane,
    load16,
    lowest_bit,
    read,
    sqrt,
    store,
    where,
)
from hardmine_nerf.ops.cpu.runtime.vector_math import exp
from hardmine_nerf.ops.formulas import harmonics
from hardmine_nerf.ops.splats import blending as by
from hardmine_nerf.ops.splats import projection as at
from hardmine_nerf.ops.splats.blending import PAIR
from hardmine_nerf.ops.splats.blocks import HARMONICS, LANES, LOG_SCALE, MEAN, OPACITY, QUAT, Viewpoint
from hardmine_nerf.ops.splats.interface import MAX_OPACITY
from hardmine_nerf.ops.splats.projection import FOOTPRINT, Vec3, dot, mixed, row, rows3, scaled, set_row, times

BLOCKS_PER_CLAIM = 128
SUMS, GRADIENTS, BASIS = range(3)
"""A thread's scratch is three blocks of 16 rows. The gradients stand where their parameters do, with two exceptions:
that by a turn about the splat's own axes takes the quaternion's last three rows, and that by its colour the
first harmonic's."""


@routine
def gather_sums(words: np.ndarray, lanes: int, block: int, pairs: np.ndarray, scratch: np.ndarray) -> None:
    """It leaves the pairs zero, as the next backward pass writes only those that draw."""
    for which in range(by.G_BLUE + 1):
        set_row(scratch, SUMS, which, fill8(0.0))
    while lanes:
        own, lanes = lowest_bit(lanes), lanes & (lanes - 1)
        first, total = (block * LANES + own) * FOOTPRINT, fill16(0.0)
        across = read(words, first + at.RIGHT) - read(words, first + at.LEFT)
        down, start = read(words, first + at.BOTTOM) - read(words, first + at.TOP), read(words, first + at.FIRST_PAIR)
        for pair in range(start, start + across * down):
            total = total + load16(pairs, pair * PAIR)
            store(pairs, pair * PAIR, fill16(0.0))
        for which in range(by.G_BLUE + 1):
            scratch[SUMS, which, own] = lane(total, which)


@inline
def _harmonics_gradient(direction: Vec3, weights: np.ndarray) -> Vec3:
    """Of the sum of `formulas.harmonics`, each times its row of the block BASIS, up to a multiple of the direction."""
    x, y, z = direction
    (w1, w2, w3), (w4, w5, w6), (w7, w8, w9) = (
        rows3(weights, BASIS, 1),
        rows3(weights, BASIS, 4),
        rows3(weights, BASIS, 7),
    )
    (w10, w11, w12), (w13, w14, w15) = rows3(weights, BASIS, 10), rows3(weights, BASIS, 13)
    xy, xx_yy, high = x * y, x * x - y * y, 0.45704580 * (5 * z * z - 1)
    by_x = 1.09254843 * (w4 * y - w7 * z + w8 * x) - 0.48860251 * w3 - 1.77013077 * (2 * w9 * xy + w15 * xx_yy)
    by_y = 1.09254843 * (w4 * x - w5 * z - w8 * y) - 0.48860251 * w1 - 1.77013077 * (w9 * xx_yy - 2 * w15 * xy)
    by_z = 0.48860251 * w2 - 1.09254843 * (w5 * y + w7 * x) + 1.89234942 * w6 * z + 2.89061144 * w10 * xy
    return (
        by_x + 2.89061144 * z * (w10 * y + w14 * x) - w13 * high,
        by_y + 2.89061144 * z * (w10 * x - w14 * y) - w11 * high,
        by_z - 4.5704580 * z * (w11 * y + w13 * x) + 1.11952899 * w12 * (5 * z * z - 1) + 1.44530572 * w14 * xx_yy,
    )


@inline
def _through_colour(splats: np.ndarray, block: int, offset: Vec3, scratch: np.ndarray) -> Vec3:
    """Writes the gradient by the colour, and the harmonics' values. Returns the gradient by the mean."""
    per_length = 1.0 / sqrt(dot(offset, offset))
    direction = scaled(offset, per_length)
    shown, sums = at.colours(splats, block, direction), rows3(scratch, SUMS, by.G_RED)
    by_colour = (
        where(shown[0] > 0.0, sums[0], 0.0),
        where(shown[1] > 0.0, sums[1], 0.0),
        where(shown[2] > 0.0, sums[2], 0.0),
    )
    for channel in range(3):
        set_row(scratch, GRADIENTS, HARMONICS + channel, by_colour[channel])
    for index in range(1, 16):
        used = HARMONICS + 3 * index < splats.shape[1]
        set_row(
            scratch, BASIS, index, dot(by_colour, rows3(splats, block, HARMONICS + 3 * index)) if used else fill8(0.0)
        )
    by_direction = _harmonics_gradient(direction, scratch)
    for index, values in enumerate(harmonics(*direction)):
        set_row(scratch, BASIS, index, values)
    return mixed(by_direction, per_length, direction, 0.0 - dot(by_direction, direction) * per_length)


@routine
def find_gradients(splats: np.ndarray, block: int, view: Viewpoint, scratch: np.ndarray) -> None:
    """From the block SUMS to the blocks GRADIENTS and BASIS. A splat that isn't visible may get anything."""
    offset, slope_x, slope_y, depth = at.seen_from(splats, block, view)
    scales, across, down, ahead = at.projected_axes(splats, block, view, slope_x, slope_y, depth)
    xs, ys = times(across, scales), times(down, scales)
    e_dx, e_dy, f_dy, _ = at.whitening(xs, ys, view.blur)
    (g, g_e, g_f), (g_ee, g_ef, g_ff) = rows3(scratch, SUMS, by.G), rows3(scratch, SUMS, by.G_EE)

    # With (e, f) = M (dx, dy), the gradient by the covariance is -2 M^T [g_ee g_ef; g_ef g_ff] M.
    by_xx, by_xy = -2.0 * e_dx * e_dx * g_ee, -2.0 * e_dx * (e_dy * g_ee + f_dy * g_ef)
    by_yy = -2.0 * (e_dy * e_dy * g_ee + 2.0 * e_dy * f_dy * g_ef + f_dy * f_dy * g_ff)
    by_across = times(mixed(xs, 2.0 * by_xx, ys, 2.0 * by_xy), scales)
    by_down = times(mixed(xs, 2.0 * by_xy, ys, 2.0 * by_yy), scales)
    for axis in range(3):
        one, other = (axis + 1) % 3, (axis + 2) % 3
        turn = by_across[one] * across[other] - by_across[other] * across[one]
        set_row(scratch, GRADIENTS, QUAT + 1 + axis, turn + by_down[one] * down[other] - by_down[other] * down[one])
        set_row(scratch, GRADIENTS, LOG_SCALE + axis, by_across[axis] * across[axis] + by_down[axis] * down[axis])

    by_slope_x = -2.0 * e_dx * g_e - where(absolute(slope_x) < view.x_limit, dot(by_across, ahead) / depth, 0.0)
    by_slope_y = -2.0 * (e_dy * g_e + f_dy * g_f) - where(
        absolute(slope_y) < view.y_limit, dot(by_down, ahead) / depth, 0.0
    )
    by_x, by_y = by_slope_x * view.fx / depth, by_slope_y * view.fy / depth
    by_z = 0.0 - by_x * slope_x - by_y * slope_y - (dot(by_across, across) + dot(by_down, down)) / depth
    by_mean = _through_colour(splats, block, offset, scratch)
    for axis in range(3):
        by_position = by_x * view.right[axis] + by_y * view.down[axis] + by_z * view.forward[axis]
        set_row(scratch, GRADIENTS, MEAN + axis, by_position + by_mean[axis])

    clear = 1.0 / (1.0 + exp(row(splats, block, OPACITY)))
    set_row(scratch, GRADIENTS, OPACITY, where(clear > 1 - MAX_OPACITY, 0.0 - g * clear, 0.0))


@kernel
def write_gradients(
    counters: np.ndarray,
    worker: int,
    splats: np.ndarray,
    view: Viewpoint,
    words: np.ndarray,
    visible: np.ndarray,
    pairs: np.ndarray,
    scratches: np.ndarray,
    gradients: np.ndarray,
) -> None:
    """`gradients` has the splats' layout, with that by a turn about their own axes as a quaternion whose w is 0."""
    scratch = scratches[worker]
    while True:
        first = claim(counters, 0, BLOCKS_PER_CLAIM)
        if first >= len(splats):
            return
        for block in range(first, min(first + BLOCKS_PER_CLAIM, len(splats))):
            gather_sums(words, np.int64(visible[block]), block, pairs, scratch)
            find_gradients(splats, block, view, scratch)
            drawn = row(scratch, SUMS, by.WEIGHT) > 0.0
            for which in range(splats.shape[1]):
                if which < HARMONICS:
                    value = fill8(0.0) if which == QUAT else row(scratch, GRADIENTS, which)
                else:
                    index, channel = divmod(which - HARMONICS, 3)
                    value = row(scratch, GRADIENTS, HARMONICS + channel) * row(scratch, BASIS, index)
                set_row(gradients, block, which, where(drawn, value, 0.0))
