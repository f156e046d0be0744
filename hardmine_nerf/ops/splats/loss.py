"""The loss of one bin against a photo, while its pixels are still in the cache."""

from typing import NamedTuple

import numpy as np

from hardmine_nerf.ops.cpu.runtime.jit import inline, routine
from hardmine_nerf.ops.cpu.runtime.simd import (
    absolute,
    fill16,
    load4,
    load16,
    lowest_bit,
    store,
    sum_lanes,
    to_float,
    where,
)
from hardmine_nerf.ops.cpu.runtime.vector_math import Vec, clamp
from hardmine_nerf.ops.noise import random_bits, uniform
from hardmine_nerf.ops.splats.blending import ERROR, PLANES, RED, TILE, TO_COME, TRANSMITTANCE
from hardmine_nerf.ops.splats.blocks import Triple

IGNORED = 0xFF
"""A photo's pixel is RGBA in one word, lowest byte first, with its colour times its alpha. So none has this value."""
SSIM_C1, SSIM_C2 = 0.01**2, 0.03**2


class TileLoss(NamedTuple):
    gains: Triple = (1.0, 1.0, 1.0)
    """The photo's exposure, as factors on the splats' colours."""
    huber_delta: float = 0.02
    ssim_weight: float = 0.0
    easy_loss: float = 0.0
    """A tile with a lower mean loss is backpropagated only by a chance in proportion, and weighs more if it is."""
    seed: int = 0
    """Of those chances, and of each tile's background colour."""


@inline
def _mean(values: Vec) -> Vec:
    return fill16(sum_lanes(values)) * (1 / 16)


@inline
def _dissimilarity(drawn: Vec, wanted: Vec) -> tuple[Vec, Vec]:
    """1 - SSIM (Wang et al. 2004, equation 13) with the tile as its window, and its gradient times 16.

    The photo is shifted against the tiles at every step, so all windows of this size get their turn.
    """
    drawn_mean, wanted_mean = _mean(drawn), _mean(wanted)
    x, y, bias = drawn - drawn_mean, wanted - wanted_mean, drawn_mean - wanted_mean
    per_contrast = 1.0 / (_mean(x * x + y * y) + SSIM_C2)
    per_light = 1.0 / (drawn_mean * drawn_mean + wanted_mean * wanted_mean + SSIM_C1)
    structure, light = _mean((x - y) * (x - y)) * per_contrast, bias * bias * per_light
    by_structure, by_light = (x - y - structure * x) * per_contrast, (bias - light * drawn_mean) * per_light
    return structure + light - structure * light, 2.0 * (by_structure * (1.0 - light) + by_light * (1.0 - structure))


@routine
def score_tiles(
    pixels: np.ndarray, tiles: int, photo: np.ndarray, left: int, top: int, loss: TileLoss, scratch: np.ndarray
) -> tuple[int, float, float]:
    """Readies the tiles for the backward pass. The bin's corner is at (`left`, `top`) in the photo.

    Returns the tiles to backpropagate, and the sums of the loss and of the squared error, over pixels and channels.
    """
    chosen, total, squares = 0, 0.0, 0.0
    while tiles:
        tile, tiles = lowest_bit(tiles), tiles & (tiles - 1)
        own, corner = tile * PLANES, (top + TILE * (tile >> 3)) * photo.shape[1] + left + TILE * (tile & 7)
        for line in range(TILE):
            store(scratch, TILE * line, load4(photo, corner + line * photo.shape[1]))
        words, light, noise = (
            load16(scratch, 0),
            load16(pixels, own + TRANSMITTANCE),
            random_bits(2 * corner, loss.seed),
        )
        ignored, clear = words == IGNORED, 1.0 - to_float(words >> 24 & 255) * (1 / 255)
        losses = errors = to_come = fill16(0.0)
        for channel in range(3):
            plane, gain, background = own + RED + 16 * channel, loss.gains[channel], (noise >> 8 * channel & 255) / 255
            drawn = load16(pixels, plane) * gain + light * background
            wanted = to_float(words >> 8 * channel & 255) * (1 / 255) + clear * background
            # A white pixel says only that the scene is at least that bright.
            counts = where(ignored, fill16(0.0), 1.0) * where((wanted > 0.999) & (drawn > 1.0), fill16(0.0), 1.0)
            seen = where(ignored, 0.0, wanted) + counts * (drawn - wanted)
            error = counts * (drawn - wanted)
            slope = clamp(error * (1 / loss.huber_delta), -1.0, 1.0)
            unlike, by_unlike = _dissimilarity(seen, where(ignored, 0.0, wanted))
            losses = losses + absolute(slope * (error - slope * (loss.huber_delta / 2))) + unlike * loss.ssim_weight
            gradient = counts * (slope + by_unlike * loss.ssim_weight)
            errors, to_come = errors + error * error, to_come + gradient * drawn
            store(pixels, plane, gradient * gain)
        own_loss = sum_lanes(losses)
        total, squares = total + own_loss, squares + sum_lanes(errors)
        chance = min(own_loss / (48 * loss.easy_loss), 1.0) if loss.easy_loss else 1.0
        if uniform(2 * corner + 1, loss.seed) < chance:
            chosen |= 1 << tile
            for plane in range(own + RED, own + RED + 48, 16):
                store(pixels, plane, load16(pixels, plane) * (1 / chance))
            store(pixels, own + TO_COME, to_come * (1 / chance))
            store(pixels, own + ERROR, losses * (1 / chance))
    return chosen, total, squares
