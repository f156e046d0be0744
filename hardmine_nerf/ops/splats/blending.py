"""Blends one bin's splats front to back (Kerbl et al. 2023, equation 3), and sends its pixels' gradients back to them.

A bin is 8 x 8 tiles of 4 x 4 pixels, so any set of its tiles is one 64-bit mask. A splat visits the tiles that its
ellipse touches and that light still reaches, in a single loop. The bin's pixels stay in the first-level cache.
"""

import numpy as np

from hardmine_nerf.ops.cpu.runtime.jit import inline, routine
from hardmine_nerf.ops.cpu.runtime.simd import (
    fill8,
    fill16,
    load8,
    load16,
    low_bytes,
    lowest_bit,
    mask_bits,
    prefetch,
    read,
    sqrt,
    store,
    sum_each,
    truncate,
    where,
)
from hardmine_nerf.ops.cpu.runtime.vector_math import LANE_NUMBERS, Vec, clamp, maximum
from hardmine_nerf.ops.splats import projection as at
from hardmine_nerf.ops.splats.projection import BIN, FOOTPRINT, LAST_POWER

TILE, TILES = 4, 64
# A tile's planes of 16 pixels. For the backward pass, the colours give way to the loss's gradient by them, and the
# depth to that gradient dotted with all that is still to be blended.
TRANSMITTANCE, RED, GREEN, BLUE, DEPTH, ERROR, PLANES = range(0, 112, 16)
TO_COME = DEPTH
# A pair's sums over its pixels. With g the gradient by the power, and e and f the terms that are squared in it:
G, G_E, G_F, G_EE, G_EF, G_FF, WEIGHT, BLAME, G_RED, G_GREEN, G_BLUE = range(11)
PAIR = 16

_PIXEL_X, _PIXEL_Y = (np.float32(0.5) + each.astype(np.float32) for each in np.divmod(np.arange(16), TILE)[::-1])
_TILE_X, _TILE_Y = (TILE * each.astype(np.float32) for each in np.divmod(np.arange(TILES), 8)[::-1])
_SPLAT = 0xFFFFFFFF
_PREFETCH_AHEAD = 12


@inline
def _alpha(power: Vec) -> Vec:
    """exp(-power) within 1.5e-6, as the eighth power of a minimax polynomial; and 0 where viewers draw nothing."""
    root = 0.999999825 + power * (
        -0.124996618 + power * (0.00780354655 + power * (-3.18146863e-4 + power * 7.87605e-6))
    )
    root = root * root
    root = root * root
    return where(power < LAST_POWER, root * root, 0.0)


@inline
def _touched_tiles(footprints: np.ndarray, first: int, left: np.float32, top: np.float32) -> int:
    """Each lane finds how far the ellipse reaches to either side within one row of tiles."""
    e_dy, f_dy = read(footprints, first + at.E_DY), read(footprints, first + at.F_DY)
    reach, rightmost = LAST_POWER - fill8(read(footprints, first + at.PEAK)), read(footprints, first + at.RIGHTMOST_DY)
    upper = load8(LANE_NUMBERS, 0) * TILE + 0.5 + (top - read(footprints, first + at.Y))
    lower = upper + (TILE - 1)
    nearest, left_dy, right_dy = (
        clamp(0.0, upper, lower),
        clamp(-rightmost, upper, lower),
        clamp(rightmost, upper, lower),
    )
    left_e = sqrt(maximum(reach - (left_dy * f_dy) * (left_dy * f_dy), 0.0))
    right_e = sqrt(maximum(reach - (right_dy * f_dy) * (right_dy * f_dy), 0.0))
    in_tiles = np.float32(1 / TILE) / read(footprints, first + at.E_DX)
    centre = fill8(read(footprints, first + at.X) - left) * (1 / TILE)
    begin = truncate(clamp(centre - (left_e + left_dy * e_dy) * in_tiles + 0.49 / TILE, 0.0, 8.0))
    end = truncate(clamp(centre + (right_e - right_dy * e_dy) * in_tiles + (1 - 0.49 / TILE), 0.0, 8.0))
    return low_bytes(where((nearest * f_dy) * (nearest * f_dy) < reach, ((1 << end) - 1) & (-1 << begin), 0))


@inline
def tiles_within(width: int, height: int) -> int:
    """Those of a bin with a pixel in its first `width` columns and `height` rows."""
    tiles = 0
    for tile_row in range(min(-(-height // TILE), 8)):
        tiles |= (1 << min(-(-width // TILE), 8)) - 1 << 8 * tile_row
    return tiles


@routine
def blend(
    footprints: np.ndarray,
    entries: np.ndarray,
    left: int,
    top: int,
    lit: int,
    min_transmittance: float,
    pixels: np.ndarray,
    masks: np.ndarray,
) -> int:
    """Draws on the tiles in `lit`. Returns how many entries it used, and gives each a mask of those it drew on."""
    corner_x, corner_y, dark = np.float32(left), np.float32(top), np.float32(min_transmittance)
    for tile in range(0, TILES * PLANES, PLANES):
        store(pixels, tile + TRANSMITTANCE, fill16(1.0))
        for plane in (RED, GREEN, BLUE, DEPTH):
            store(pixels, tile + plane, fill16(0.0))
    # In a loop of their own, which has no branch to mispredict, the masks of several splats are found at once.
    for index in range(len(entries)):
        prefetch(footprints, (read(entries, min(index + _PREFETCH_AHEAD, len(entries) - 1)) & _SPLAT) * FOOTPRINT)
        masks[index] = _touched_tiles(footprints, (read(entries, index) & _SPLAT) * FOOTPRINT, corner_x, corner_y)
    for index in range(len(entries)):
        if not lit:
            return index
        tiles = masks[index] = read(masks, index) & lit
        first = (read(entries, index) & _SPLAT) * FOOTPRINT
        e_dx, e_dy, f_dy = (
            read(footprints, first + at.E_DX),
            read(footprints, first + at.E_DY),
            read(footprints, first + at.F_DY),
        )
        dx = load16(_PIXEL_X, 0) + (corner_x - read(footprints, first + at.X))
        dy = load16(_PIXEL_Y, 0) + (corner_y - read(footprints, first + at.Y))
        first_e, first_f, peak = dx * e_dx + dy * e_dy, dy * f_dy, read(footprints, first + at.PEAK)
        red, green = read(footprints, first + at.RED), read(footprints, first + at.GREEN)
        blue, depth = read(footprints, first + at.BLUE), read(footprints, first + at.DEPTH)
        while tiles:
            tile, tiles = lowest_bit(tiles), tiles & (tiles - 1)
            x, y, own = fill16(read(_TILE_X, tile)), fill16(read(_TILE_Y, tile)), tile * PLANES
            e, f = first_e + x * e_dx + y * e_dy, first_f + y * f_dy
            light = load16(pixels, own + TRANSMITTANCE)
            weight = light * _alpha(peak + f * f + e * e)
            store(pixels, own + TRANSMITTANCE, light - weight)
            store(pixels, own + RED, load16(pixels, own + RED) + weight * red)
            store(pixels, own + GREEN, load16(pixels, own + GREEN) + weight * green)
            store(pixels, own + BLUE, load16(pixels, own + BLUE) + weight * blue)
            store(pixels, own + DEPTH, load16(pixels, own + DEPTH) + weight * depth)
            lit ^= np.int64(mask_bits(light - weight > dark) == 0) << tile
    return len(entries)


@routine
def blend_backward(
    footprints: np.ndarray,
    entries: np.ndarray,
    left: int,
    top: int,
    chosen: int,
    pixels: np.ndarray,
    masks: np.ndarray,
    pairs: np.ndarray,
) -> None:
    """Over the `chosen` tiles. It also runs front to back, and writes the row of each pair that drew on one."""
    corner_x, corner_y, words, zero = np.float32(left), np.float32(top), footprints.view(np.int32), fill8(0.0)
    for tile in range(0, TILES * PLANES, PLANES):
        store(pixels, tile + TRANSMITTANCE, fill16(1.0))
    for index in range(len(entries)):
        tiles = read(masks, index) & chosen
        if not tiles:
            continue
        first = (read(entries, index) & _SPLAT) * FOOTPRINT
        e_dx, e_dy, f_dy = (
            read(footprints, first + at.E_DX),
            read(footprints, first + at.E_DY),
            read(footprints, first + at.F_DY),
        )
        dx = load8(_PIXEL_X, 0) + (corner_x - read(footprints, first + at.X))
        dy = load8(_PIXEL_Y, 0) + (corner_y - read(footprints, first + at.Y))
        first_e, first_f, peak = dx * e_dx + dy * e_dy, dy * f_dy, read(footprints, first + at.PEAK)
        red, green, blue = (
            read(footprints, first + at.RED),
            read(footprints, first + at.GREEN),
            read(footprints, first + at.BLUE),
        )
        g_sum = g_e = g_f = g_ee = g_ef = g_ff = weights = blame = g_red = g_green = g_blue = zero
        while tiles:
            tile, tiles = lowest_bit(tiles), tiles & (tiles - 1)
            x, y = fill8(read(_TILE_X, tile)), fill8(read(_TILE_Y, tile))
            e, f = first_e + x * e_dx + y * e_dy, first_f + y * f_dy
            # Half a tile at a time, or the sums would not fit in AVX2's registers.
            for half in range(2):
                own = tile * PLANES + 8 * half
                alpha, light = _alpha(peak + f * f + e * e), load8(pixels, own + TRANSMITTANCE)
                weight = light * alpha
                by_red, by_green, by_blue = (
                    load8(pixels, own + RED),
                    load8(pixels, own + GREEN),
                    load8(pixels, own + BLUE),
                )
                added = weight * (by_red * red + by_green * green + by_blue * blue)
                to_come = load8(pixels, own + TO_COME) - added
                store(pixels, own + TRANSMITTANCE, light - weight)
                store(pixels, own + TO_COME, to_come)
                g = to_come * (alpha / (1.0 - alpha)) - added
                ge, gf = g * e, g * f
                g_sum, g_e, g_f = g_sum + g, g_e + ge, g_f + gf
                g_ee, g_ef, g_ff = g_ee + ge * e, g_ef + ge * f, g_ff + gf * f
                weights, blame = weights + weight, blame + weight * load8(pixels, own + ERROR)
                g_red, g_green, g_blue = g_red + weight * by_red, g_green + weight * by_green, g_blue + weight * by_blue
                e, f = e + (e_dy + e_dy), f + (f_dy + f_dy)
        across = read(words, first + at.RIGHT) - read(words, first + at.LEFT)
        within = (top // BIN - read(words, first + at.TOP)) * across + left // BIN - read(words, first + at.LEFT)
        pair = (read(words, first + at.FIRST_PAIR) + within) * PAIR
        store(pairs, pair, sum_each(g_sum, g_e, g_f, g_ee, g_ef, g_ff, weights, blame))
        store(pairs, pair + 8, sum_each(g_red, g_green, g_blue, zero, zero, zero, zero, zero))
