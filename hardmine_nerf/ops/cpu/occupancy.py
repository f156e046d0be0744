"""Scans of the occupancy grid."""

import numpy as np

from hardmine_nerf.ops.cpu.marching import to_unit_cube
from hardmine_nerf.ops.cpu.runtime.jit import kernel
from hardmine_nerf.ops.cpu.runtime.simd import (
    fill4,
    fill8,
    lane,
    load8,
    lowest_bit,
    mask_bits,
    prefetch,
    read,
    truncate,
)
from hardmine_nerf.ops.cpu.runtime.vector_math import exp, minimum
from hardmine_nerf.ops.formulas import MAX_LOG_DENSITY, SEEN_WEIGHT
from hardmine_nerf.ops.interface import COARSE_CELLS, Rays, Samples
from hardmine_nerf.ops.noise import random_bits, uniform


@kernel
def list_cells(densities: np.ndarray, threshold: float, periods: tuple[int, int], turn: int, cells: np.ndarray) -> int:
    """Eight cells in a row share their phase. Returns how many cells were listed."""
    count = 0
    for group in range(densities.size // 8):
        phase = random_bits(group, 0) + turn
        occupied_due, empty_due = phase & (periods[0] - 1) == 0, phase & (periods[1] - 1) == 0
        if occupied_due or empty_due:
            values = load8(densities, group * 8)
            occupied, visible = mask_bits(values >= threshold), mask_bits(values >= 0.0)
            due = visible & (occupied * occupied_due | ~occupied * empty_due)
            while due:
                cells[count] = group * 8 + lowest_bit(due)
                due &= due - 1
                count += 1
    return count


@kernel
def place_probes(cells: np.ndarray, resolution: int, turn: int, positions: np.ndarray) -> None:
    for index in range(len(cells)):
        rest = np.uint32(cells[index])
        for axis in range(3):
            positions[index, axis] = (
                rest % np.uint32(resolution) + uniform(cells[index] * 3 + axis, turn)
            ) / resolution
            rest = np.uint32(rest // np.uint32(resolution))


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
