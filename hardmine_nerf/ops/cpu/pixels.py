"""Draws training pixels and makes their rays."""

import numpy as np

from hardmine_nerf.ops.cpu.runtime.jit import inline, kernel
from hardmine_nerf.ops.cpu.runtime.simd import claim, lane, load8, prefetch, read
from hardmine_nerf.ops.formulas import stratum_mark
from hardmine_nerf.ops.interface import PATCH, Batch, PixelTable
from hardmine_nerf.ops.noise import random_bits, uniform

_RAYS_PER_CLAIM = 128
_PREFETCH_AHEAD = 8


@inline
def _find_patches(cumulative: np.ndarray, marks: np.ndarray, patches: np.ndarray) -> None:
    """Binary searches side by side, so that their cache misses overlap."""
    for ray in range(len(marks)):
        patches[ray] = 0
    size = len(cumulative)
    while size > 1:
        half = size >> 1
        for ray in range(len(marks)):
            patches[ray] += half * (read(cumulative, patches[ray] + half - 1) <= marks[ray])
        size -= half


@inline
def _make_ray(table: PixelTable, view: int, column: int, row: int, batch: Batch, ray: int) -> None:
    lens, pose = table.lenses[view], table.poses[view]
    x, y = column * lens[1] / max(lens[3] - 1, 1), row * lens[2] / max(lens[4] - 1, 1)
    i, j = min(int(x), lens[1] - 1), min(int(y), lens[2] - 1)
    above = (lens[0] + j * (lens[1] + 1) + i) * 8
    below = above + (lens[1] + 1) * 8
    top = load8(table.lattice, above) * (1 - x + i) + load8(table.lattice, above + 8) * (x - i)
    bottom = load8(table.lattice, below) * (1 - x + i) + load8(table.lattice, below + 8) * (x - i)
    local = top * (1 - y + j) + bottom * (y - j)
    origin, direction, squares = batch.rays.origins[ray], batch.rays.directions[ray], np.float32(0)
    for axis in range(3):
        a, b, c = pose[axis, 0], pose[axis, 1], pose[axis, 2]
        origin[axis] = a * lane(local, 0) + b * lane(local, 1) + c * lane(local, 2) + pose[axis, 3]
        direction[axis] = a * lane(local, 4) + b * lane(local, 5) + c * lane(local, 6)
        squares += direction[axis] * direction[axis]
    shrink = np.float32(1) / np.sqrt(squares)
    for axis in range(3):
        direction[axis] *= shrink


@kernel
def draw_rays(
    counters: np.ndarray, worker: int, table: PixelTable, cumulative: np.ndarray, near: float, seed: int, batch: Batch
) -> None:
    """An empty `cumulative` stands for equal weights. `batch.views` holds the search's marks in between."""
    count = len(batch.patches)
    total = cumulative[-1] if len(cumulative) else len(table.corners)
    while True:
        first = claim(counters, 0, _RAYS_PER_CLAIM)
        if first >= count:
            return
        end = min(first + _RAYS_PER_CLAIM, count)
        for index in range(first, end):
            batch.patches[index] = batch.views[index] = stratum_mark(index, count, total, random_bits(3 * index, seed))
        if len(cumulative):
            _find_patches(cumulative, batch.views[first:end], batch.patches[first:end])
        for upcoming in range(first, end + _PREFETCH_AHEAD):
            if upcoming < end:
                patch = read(batch.patches, upcoming)
                prefetch(table.pixels, (patch * PATCH * PATCH + (random_bits(3 * upcoming + 1, seed) & 255)) * 4)
                prefetch(table.usable, patch * PATCH * PATCH // 8)
                prefetch(table.corners, patch * 3)
            if upcoming < first + _PREFETCH_AHEAD:
                continue
            ray = upcoming - _PREFETCH_AHEAD
            # The lowest byte picks the pixel, and the others are the background.
            patch, bits = batch.patches[ray], random_bits(3 * ray + 1, seed)
            pixel, corner = bits & 255, table.corners[patch]
            usable = table.usable[patch, pixel >> 3] >> (pixel & 7) & 1
            batch.views[ray] = corner[0]
            _make_ray(table, corner[0], corner[1] + pixel % PATCH, corner[2] + pixel // PATCH, batch, ray)
            batch.rays.nears[ray], batch.rays.fars[ray] = near, np.inf if usable else near
            batch.rays.offsets[ray], batch.targets.loss_weights[ray] = uniform(3 * ray + 2, seed), usable
            for channel in range(4):
                batch.targets.pixels[ray, channel] = table.pixels[patch, pixel, channel]
            for channel in range(3):
                batch.targets.backgrounds[ray, channel] = (bits >> 8 * (channel + 1) & 255) / 255
