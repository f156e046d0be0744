"""Scans of the occupancy grid."""

import numpy as np

from hardmine_nerf.ops.cpu.marching import to_unit_cube
from hardmine_nerf.ops.cpu.runtime.jit import inline, kernel
from hardmine_nerf.ops.cpu.runtime.simd import (
    claim,
    fill4,
    fill8,
    lane,
    load8,
    lowest_bit,
    mask_bits,
    prefetch,
    read,
    store,
    truncate,
)
from hardmine_nerf.ops.cpu.runtime.vector_math import exp, maximum, minimum
from hardmine_nerf.ops.formulas import MAX_LOG_DENSITY, SEEN_WEIGHT
from hardmine_nerf.ops.interface import COARSE_CELLS, Probing, Rays, Samples
from hardmine_nerf.ops.noise import random_bits, uniform


@inline
def _any_in_rows_around(bits: np.ndarray, side: int, z: int, y: int, group: int) -> int:
    """The union of that byte of the nine rows around a row."""
    union = 0
    for slab in (max(z - 1, 0), z, min(z + 1, side - 1)):
        for row in (max(y - 1, 0), y, min(y + 1, side - 1)):
            union |= read(bits, (slab * side + row) * (side >> 3) + group)
    return union


@kernel
def list_cells(
    counters: np.ndarray,
    worker: int,
    densities: np.ndarray,
    bits: np.ndarray,
    probing: Probing,
    cells: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Lists each slab's due cells in its own row of `cells`, and fades the firm ones. Eight cells share their phase."""
    side, firm, (often, seldom) = len(densities), np.float32(probing.firm), probing.periods
    while True:
        z = claim(counters, 0, 1)
        if z >= side:
            return
        count, listed = np.int64(0), cells[z]
        for y in range(side):
            window = 0  # The bits of the groups before, here and after.
            for x in range(-8, side, 8):
                window = window >> 8 | (_any_in_rows_around(bits, side, z, y, x // 8 + 1) << 16 if x + 8 < side else 0)
                if x < 0:
                    continue
                first = (z * side + y) * side + x
                values, phase = load8(densities, first), random_bits(first >> 3, np.int64(0)) + probing.turn
                near = window >> 7 | window >> 8 | window >> 9
                due = near * (phase & (often - 1) == 0) | ~near * (phase & (seldom - 1) == 0)
                due &= mask_bits(values >= 0.0) & ~mask_bits(values > firm)
                store(densities, first, minimum(values, maximum(values * probing.fade, firm)))
                while due:
                    listed[count] = first + lowest_bit(due)
                    count, due = count + 1, due & due - 1
        counts[z] = count


@kernel
def place_probes(
    counters: np.ndarray,
    worker: int,
    listed: np.ndarray,
    ends: np.ndarray,
    turn: int,
    cells: np.ndarray,
    positions: np.ndarray,
) -> None:
    """Joins the slabs' lists, which end at `ends`."""
    side = len(listed)
    while True:
        z = claim(counters, 0, 1)
        if z >= side:
            return
        start = ends[z - 1] if z else 0
        for index in range(start, ends[z]):
            cell = cells[index] = np.int64(listed[z, index - start])
            y, x = divmod(np.uint32(cell - z * side * side), np.uint32(side))
            for axis, whole in enumerate((np.int64(x), np.int64(y), z)):
                positions[index, axis] = (whole + uniform(cell * 3 + axis, turn)) / side


@kernel
def mark_cells(
    densities: np.ndarray, contracted: bool, rays: Rays, samples: Samples, weights: np.ndarray, scratch: np.ndarray
) -> None:
    """In three passes without branches, so that the cells' cache misses overlap."""
    side, seen, cells, count = len(densities), scratch[0], scratch[1], 0
    for sample in range(len(weights)):
        seen[count] = sample
        count += weights[sample] > SEEN_WEIGHT
    for index in range(count):
        ray, distance = np.uint32(read(samples.ray_indices, seen[index])), read(samples.distances, seen[index])
        origin, direction = rays.origins[ray], rays.directions[ray]
        x, y, z = to_unit_cube(
            contracted,
            fill8(origin[0] + distance * direction[0]),
            fill8(origin[1] + distance * direction[1]),
            fill8(origin[2] + distance * direction[2]),
        )
        cells[index] = lane((truncate(z * side) * side + truncate(y * side)) * side + truncate(x * side), 0)
        prefetch(densities, cells[index])
    for index in range(count):
        found = lane(exp(minimum(fill4(read(samples.logits, 4 * seen[index] + 3)), MAX_LOG_DENSITY)), 0)
        known = read(densities, cells[index])
        densities.flat[np.uint32(cells[index])] = max(known, found) if known >= 0 else known


@kernel
def pack_cells(densities: np.ndarray, threshold: float, bits: np.ndarray, coarse: np.ndarray) -> None:
    """Sets the bits, and marks the `coarse` cells (zero so far) that hold any."""
    resolution = len(densities)
    fine, group = resolution // COARSE_CELLS, 0
    for z in range(resolution):
        for y in range(resolution):
            row = coarse[z // fine, y // fine]
            for x in range(0, resolution, 8):
                bits[group] = occupied = mask_bits(load8(densities, group * 8) >= threshold)
                group += 1
                while occupied:
                    row[np.uint32(x + lowest_bit(occupied)) // np.uint32(fine)] = 1
                    occupied &= occupied - 1
