"""The hash encoding of a tile of positions, and its gradients by the table and the positions."""

import numpy as np

from hardmine_nerf.ops.cpu.network import TILE
from hardmine_nerf.ops.cpu.runtime.jit import inline, kernel, routine
from hardmine_nerf.ops.cpu.runtime.simd import (
    claim,
    fill4,
    load4,
    load8,
    prefetch,
    read,
    store,
    to_float,
    truncate,
    where,
)
from hardmine_nerf.ops.cpu.runtime.vector_math import sum4
from hardmine_nerf.ops.interface import RowGradient
from hardmine_nerf.ops.layout import FEATURES, HASH_PRIMES, FieldLayout

CORNERS = 8 * TILE
"""The size of one level's [corner, sample] block of rows or weights."""
_, _PRIME_Y, _PRIME_Z = HASH_PRIMES

LEVEL = np.dtype([("scale", np.float32), ("side", np.int32), ("rows", np.int32), ("first_row", np.int32)])


def level_records(layout: FieldLayout) -> np.ndarray:
    return np.array([tuple(level) for level in layout.levels], LEVEL)


@routine
def _find_corners(
    level: np.record, positions: np.ndarray, first: int, count: int, rows: np.ndarray, weights: np.ndarray, at: int
) -> None:
    """Writes a block of rows, counted within the level, and of trilinear weights. `positions` is [3, samples]."""
    stride = positions.shape[1]
    scale, side, size = level.scale, level.side, level.rows
    y_factor, z_factor = (np.int64(side), np.int64(side) * side) if side else (_PRIME_Y, _PRIME_Z)
    for sample in range(0, count, 8):
        x = load8(positions, first + sample) * scale + 0.5
        y = load8(positions, first + sample + stride) * scale + 0.5
        z = load8(positions, first + sample + 2 * stride) * scale + 0.5
        i, j, k = truncate(x), truncate(y), truncate(z)
        x, y, z = x - to_float(i), y - to_float(j), z - to_float(k)
        j, k = j * y_factor, k * z_factor
        for corner in range(8):
            a = i + (corner & 1)
            b = j + y_factor if corner & 2 else j
            c = k + z_factor if corner & 4 else k
            if side:
                row = a + b + c
                row = where(row < size, row, row - size)
            else:
                row = (a ^ b ^ c) & (size - 1)
            weight = (x if corner & 1 else 1.0 - x) * ((y if corner & 2 else 1.0 - y) * (z if corner & 4 else 1.0 - z))
            store(rows, at + corner * TILE + sample, row)
            store(weights, at + corner * TILE + sample, weight)


@routine
def encode(
    levels: np.ndarray,
    table: np.ndarray,
    positions: np.ndarray,
    count: int,
    rows: np.ndarray,
    weights: np.ndarray,
    activations: np.ndarray,
    inputs: int,
) -> None:
    """Fills the tile's [TILE, inputs] block. `rows` and `weights` are scratch for two levels' corners."""
    zero = np.int64(0)  # Numba would compile the routine again for a literal.
    _find_corners(levels[0], positions, zero, count, rows, weights, zero)
    for index in range(len(levels)):
        now, upcoming = (index & 1) * CORNERS, min(index + 1, len(levels) - 1)
        if upcoming > index:
            _find_corners(levels[upcoming], positions, zero, count, rows, weights, CORNERS - now)
        part, next_part = table[levels[index].first_row :], table[levels[upcoming].first_row :]
        for sample in range(count):
            if upcoming > index:  # The next level's rows are on their way from memory while this one's are summed.
                for corner in range(8):
                    prefetch(next_part, np.int64(read(rows, CORNERS - now + corner * TILE + sample)) * FEATURES)
            total = fill4(0.0)
            for corner in range(8):
                at = now + corner * TILE + sample
                total = total + load4(part, np.int64(read(rows, at)) * FEATURES) * read(weights, at)
            store(activations, sample * inputs + index * FEATURES, total)
    for column in range(len(levels) * FEATURES, inputs, FEATURES):
        for sample in range(count):
            store(activations, sample * inputs + column, fill4(0.0))


@inline
def _corners_of(block: np.ndarray, at: int) -> tuple[int, ...]:
    """All eight at once. Under the mitigation of Spectre v4, a load waits for the address of every earlier store."""
    return (
        read(block, at),
        read(block, at + TILE),
        read(block, at + 2 * TILE),
        read(block, at + 3 * TILE),
        read(block, at + 4 * TILE),
        read(block, at + 5 * TILE),
        read(block, at + 6 * TILE),
        read(block, at + 7 * TILE),
    )


@inline
def _assign_slots(rows: np.ndarray, at: int, count: int, slots: np.ndarray, base: int, used: int) -> int:
    """Writes each corner's place in the list to the third block of `rows`. No address here waits for `slots`."""
    for sample in range(count):
        own = _corners_of(rows, at + sample)
        for corner in range(8):
            row = np.uint32(own[corner])
            slot = min(np.int64(np.uint32(slots[row] - base)), used)
            slots[row] = base + slot
            used += slot == used
            rows[np.uint64(2 * CORNERS + corner * TILE + sample)] = slot
    return used


@kernel
def scatter(
    counters: np.ndarray,
    worker: int,
    levels: np.ndarray,
    positions: np.ndarray,
    gradients: np.ndarray,
    count: int,
    rows: np.ndarray,
    weights: np.ndarray,
    slots: np.ndarray,
    first_slot: int,
    result: RowGradient,
) -> None:
    """Sums the encodings' gradients [levels, samples, 4] into one list of touched rows a level.

    One thread takes a whole level, so there are no atomics and the sums are the same on every run. `slots` holds each
    row's place in the lists, counted on from `first_slot`. All that it holds must be lower, and so needs no clearing.
    """
    rows, weights, slots = rows[worker], weights[worker], slots[worker]
    while True:
        taken = claim(counters, 0, 1)
        if taken >= len(levels):
            return
        index = len(levels) - 1 - taken  # Fine levels take longest, so they go first.
        level, touched, sums, own = levels[index], result.rows[index], result.values[index], gradients[index]
        first_row, base, used = level.first_row, first_slot + taken * len(touched), np.int64(0)
        now = np.int64(0)
        _find_corners(level, positions, now, min(TILE, count), rows, weights, now)
        for first in range(0, count, TILE):
            size, ahead, known = min(TILE, count - first), CORNERS - now, used
            _find_corners(level, positions, first + TILE, min(TILE, count - first - TILE), rows, weights, ahead)
            used = _assign_slots(rows, now, size, slots, base, known)
            for slot in range(known, used):
                store(sums, slot * FEATURES, fill4(0.0))
            for sample in range(size):
                for corner in range(0, 8, 2):
                    prefetch(slots, np.int64(read(rows, ahead + corner * TILE + sample)))
                prefetch(sums, (used + 8 * sample) * FEATURES)
                prefetch(sums, (used + 8 * sample + 4) * FEATURES)
                gradient, places = load4(own, (first + sample) * FEATURES), _corners_of(rows, 2 * CORNERS + sample)
                for corner in range(8):
                    at, slot = now + corner * TILE + sample, np.int64(places[corner])
                    touched[np.uint64(slot)] = first_row + read(rows, at)
                    store(sums, slot * FEATURES, load4(sums, slot * FEATURES) + gradient * read(weights, at))
            now = ahead
        result.counts[index] = used


@kernel
def position_gradients(
    counters: np.ndarray,
    worker: int,
    levels: np.ndarray,
    positions: np.ndarray,
    gradients: np.ndarray,
    count: int,
    rows: np.ndarray,
    weights: np.ndarray,
    table: np.ndarray,
    result: np.ndarray,
) -> None:
    """Adds to `result` [samples, 3]."""
    rows, weights = rows[worker], weights[worker]
    while True:
        first = claim(counters, 0, TILE)
        if first >= count:
            return
        size = min(TILE, count - first)
        for index in range(len(levels)):
            part = table[levels[index].first_row :]
            _find_corners(levels[index], positions, first, size, rows, weights, np.int64(0))
            for sample in range(size):
                for corner in range(8):
                    prefetch(part, np.int64(read(rows, corner * TILE + sample)) * FEATURES)
            for sample in range(size):
                gradient = load4(gradients[index], (first + sample) * FEATURES) * levels[index].scale
                for axis in range(3):
                    slope = fill4(0.0)
                    for corner in range(8):
                        if corner >> axis & 1:
                            # The weights at the two ends of an edge add up to the edge's bilinear weight.
                            high, low = corner * TILE + sample, (corner - (1 << axis)) * TILE + sample
                            rise = load4(part, np.int64(read(rows, high)) * FEATURES) - load4(
                                part, np.int64(read(rows, low)) * FEATURES
                            )
                            slope = slope + rise * (read(weights, high) + read(weights, low))
                    result[first + sample, axis] += sum4(slope * gradient)
