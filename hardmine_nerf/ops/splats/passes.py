"""The kernels that go over a picture's bins: to draw it, to backpropagate its gradient, or to learn from a photo."""

from typing import NamedTuple

import numpy as np

from hardmine_nerf.ops.cpu.runtime.jit import kernel, routine
from hardmine_nerf.ops.cpu.runtime.simd import claim, read
from hardmine_nerf.ops.splats.binning import sort_by_depth
from hardmine_nerf.ops.splats.blending import (
    DEPTH,
    PLANES,
    RED,
    TILE,
    TO_COME,
    TRANSMITTANCE,
    blend,
    blend_backward,
    tiles_within,
)
from hardmine_nerf.ops.splats.loss import TileLoss, score_tiles
from hardmine_nerf.ops.splats.projection import BIN


class Bins(NamedTuple):
    width: int
    height: int
    min_transmittance: float
    """A tile is finished once all its pixels have less."""
    footprints: np.ndarray
    starts: np.ndarray
    order: np.ndarray
    """The fullest first, so that the threads finish together."""
    entries: np.ndarray
    # Each thread has a row of these.
    spare: np.ndarray
    masks: np.ndarray
    digits: np.ndarray
    pixels: np.ndarray


@routine
def _blend_bin(bins: Bins, turn: int, worker: int) -> tuple[int, int, int, slice]:
    """Returns the bin's corner, its tiles, and which entries were drawn."""
    which, across = bins.order[turn], -(-bins.width // BIN)
    left, top, first = which % across * BIN, which // across * BIN, bins.starts[which]
    entries, tiles = bins.entries[first : bins.starts[which + 1]], tiles_within(bins.width - left, bins.height - top)
    sort_by_depth(entries, bins.spare[worker][: len(entries)], bins.digits[worker])
    pixels, masks = bins.pixels[worker], bins.masks[worker]
    used = blend(bins.footprints, entries, left, top, tiles, bins.min_transmittance, pixels, masks)
    return left, top, tiles, slice(first, first + used)


@routine
def _place(x: int, y: int) -> int:
    return (y // TILE * 8 + x // TILE) * PLANES + y % TILE * TILE + x % TILE


@kernel
def draw(
    counters: np.ndarray, worker: int, bins: Bins, colours: np.ndarray, opacities: np.ndarray, depths: np.ndarray
) -> None:
    pixels = bins.pixels[worker]
    while True:
        turn = claim(counters, 0, 1)
        if turn >= len(bins.order):
            return
        left, top, _, _ = _blend_bin(bins, turn, worker)
        for y in range(top, min(top + BIN, bins.height)):
            for x in range(left, min(left + BIN, bins.width)):
                own = _place(x - left, y - top)
                for channel in range(3):
                    colours[y, x, channel] = read(pixels, own + RED + 16 * channel)
                opacity = opacities[y, x] = np.float32(1) - read(pixels, own + TRANSMITTANCE)
                depths[y, x] = read(pixels, own + DEPTH) / max(opacity, np.float32(1e-12))


@kernel
def backpropagate(
    counters: np.ndarray, worker: int, bins: Bins, by_colours: np.ndarray, by_opacities: np.ndarray, pairs: np.ndarray
) -> None:
    pixels = bins.pixels[worker]
    while True:
        turn = claim(counters, 0, 1)
        if turn >= len(bins.order):
            return
        left, top, tiles, drawn = _blend_bin(bins, turn, worker)
        for y in range(top, top + BIN):
            for x in range(left, left + BIN):
                own, inside = _place(x - left, y - top), x < bins.width and y < bins.height
                to_come = -by_opacities[y, x] * pixels[own + TRANSMITTANCE] if inside else 0.0
                for channel in range(3):
                    gradient = by_colours[y, x, channel] if inside else 0.0
                    to_come += gradient * pixels[own + RED + 16 * channel]
                    pixels[own + RED + 16 * channel] = gradient
                pixels[own + TO_COME] = to_come
        blend_backward(bins.footprints, bins.entries[drawn], left, top, tiles, pixels, bins.masks[worker], pairs)


@kernel
def learn(
    counters: np.ndarray,
    worker: int,
    bins: Bins,
    photo: np.ndarray,
    corner: tuple[int, int],
    loss: TileLoss,
    pairs: np.ndarray,
    sums: np.ndarray,
) -> None:
    """The picture is whole tiles, and lies at `corner` in the photo. `sums` gets each bin's loss and squared error."""
    pixels = bins.pixels[worker]
    while True:
        turn = claim(counters, 0, 1)
        if turn >= len(bins.order):
            return
        left, top, tiles, drawn = _blend_bin(bins, turn, worker)
        scores = score_tiles(pixels, tiles, photo, corner[0] + left, corner[1] + top, loss, bins.digits[worker])
        chosen, sums[turn, 0], sums[turn, 1] = scores
        blend_backward(bins.footprints, bins.entries[drawn], left, top, chosen, pixels, bins.masks[worker], pairs)
