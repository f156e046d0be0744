"""Walks rays from one occupied sample to the next, testing up to 64 steps at a time.

A tile's rays each hold a slot: a column of `lines` (float32) and of `cursors` (int64), whose rows are named below.
"""

import numpy as np

from hardmine_nerf.ops.cpu.network import TILE
from hardmine_nerf.ops.cpu.runtime.jit import inline, routine
from hardmine_nerf.ops.cpu.runtime.simd import (
    absolute,
    fill8,
    gather_bytes,
    load8,
    lowest_bit,
    mask_bits,
    sqrt,
    store,
    truncate,
    where,
)
from hardmine_nerf.ops.cpu.runtime.vector_math import LANE_NUMBERS, Vec, maximum, minimum
from hardmine_nerf.ops.formulas import LAST_POSITION, LAST_SPACING
from hardmine_nerf.ops.interface import COARSE_CELLS, Marching, Occupancy, Rays

# The ray is PIVOT + y * AXIS, at distance PIVOT_DISTANCE + y * REACH, where y is the unwarped spacing.
PIVOT, AXIS, PIVOT_DISTANCE, REACH, FIRST_SPACING, TRANSMITTANCE, SPACING, DISTANCE, DELTA, LINE_ROWS = (
    0,
    3,
    6,
    7,
    8,
    9,
    10,
    11,
    12,
    13,
)
# A block is 8 steps and a stretch is 8 blocks. The mask holds the stretch's occupied steps that are not yet visited.
RAY, STEPS, STRETCH, STEP_MASK, KEPT, CURSOR_ROWS = range(6)
STRETCH_STEPS = 64


@inline
def _warp(y: float) -> float:
    return y if abs(y) <= 1 else np.copysign(2 - 1 / abs(y), y)


@inline
def start_ray(marching: Marching, rays: Rays, ray: int, lines: np.ndarray, cursors: np.ndarray, slot: int) -> None:
    origin, direction = rays.origins[ray], rays.directions[ray]
    pivot_distance = -(origin[0] * direction[0] + origin[1] * direction[1] + origin[2] * direction[2])
    near, far, miss = rays.nears[ray], rays.fars[ray], np.float32(0)
    for axis in range(3):
        pivot = origin[axis] + pivot_distance * direction[axis]
        lines[PIVOT + axis, slot] = pivot
        miss += pivot * pivot
        if not marching.contracted:
            inverse = np.float32(1) / (direction[axis] if abs(direction[axis]) > 1e-9 else np.float32(1e-9))
            middle = -origin[axis] * inverse
            near, far = max(near, middle - abs(inverse)), min(far, middle + abs(inverse))
    reach = max(np.sqrt(miss), np.float32(1)) if marching.contracted else np.float32(1)
    first, last = np.float64((near - pivot_distance) / reach), np.float64((far - pivot_distance) / reach)
    if marching.contracted:
        first, last = _warp(first), min(_warp(last), LAST_SPACING)
    first += rays.offsets[ray] * marching.step_size
    for axis in range(3):
        lines[AXIS + axis, slot] = direction[axis] * reach
    lines[PIVOT_DISTANCE, slot], lines[REACH, slot] = pivot_distance, reach
    lines[FIRST_SPACING, slot], lines[TRANSMITTANCE, slot] = first, 1
    cursors[RAY, slot], cursors[STRETCH, slot] = ray, -STRETCH_STEPS
    # No ray spans more than 4; the test also turns away rays that are not finite.
    cursors[STEPS, slot] = (
        int((last - first) / marching.step_size) + 1 if 0 < last - first <= 4 and miss < np.inf else 0
    )
    cursors[STEP_MASK, slot] = cursors[KEPT, slot] = 0


@inline
def _unwarp(contracted: bool, spacing: Vec) -> Vec:
    if not contracted:
        return spacing
    size = minimum(absolute(spacing), LAST_SPACING)
    return where(size > 1.0, where(spacing > 0.0, fill8(1.0), -1.0) / (2.0 - size), spacing)


@inline
def to_unit_cube(contracted: bool, x: Vec, y: Vec, z: Vec) -> tuple[Vec, Vec, Vec]:
    factor = fill8(0.5)
    if contracted:
        inverse = 1.0 / maximum(maximum(absolute(x), absolute(y)), maximum(absolute(z), 1.0))
        factor = (0.5 - 0.25 * inverse) * inverse
    return (
        minimum(maximum(x * factor + 0.5, 0.0), LAST_POSITION),
        minimum(maximum(y * factor + 0.5, 0.0), LAST_POSITION),
        minimum(maximum(z * factor + 0.5, 0.0), LAST_POSITION),
    )


@inline
def _cells(marching: Marching, lines: np.ndarray, slot: int, steps: Vec, resolution: int) -> Vec:
    """The cells at eight step numbers along one ray."""
    along = _unwarp(marching.contracted, steps * marching.step_size + lines[FIRST_SPACING, slot])
    x, y, z = to_unit_cube(
        marching.contracted,
        along * lines[AXIS, slot] + lines[PIVOT, slot],
        along * lines[AXIS + 1, slot] + lines[PIVOT + 1, slot],
        along * lines[AXIS + 2, slot] + lines[PIVOT + 2, slot],
    )
    return (
        truncate(z * resolution) * (resolution * resolution)
        + truncate(y * resolution) * resolution
        + truncate(x * resolution)
    )


@inline
def _occupied_steps(
    marching: Marching, occupancy: Occupancy, lines: np.ndarray, slot: int, stretch: int, steps: int, cells: np.ndarray
) -> int:
    """Finding the cells and testing them are two loops: as one, its chain is too long for a core to overlap blocks."""
    lanes = load8(LANE_NUMBERS, 0)
    starts = lanes * 8.0 + stretch
    blocks = mask_bits(starts < steps)
    # A block can be ruled out from its middle only if it reaches no farther than the next coarse cell.
    if not marching.contracted and 3.5 * marching.step_size < 2 / COARSE_CELLS:
        coarse = _cells(marching, lines, slot, starts + 3.5, np.int64(COARSE_CELLS))
        blocks &= mask_bits(gather_bytes(occupancy.nearby, coarse) > 0)
    left, at = blocks, 0
    while left:
        store(cells, at, _cells(marching, lines, slot, lanes + (stretch + 8 * lowest_bit(left)), occupancy.resolution))
        left, at = left & left - 1, at + 8
    found = at = 0
    while blocks:
        own = load8(cells, at)
        found |= mask_bits((gather_bytes(occupancy.bits, own >> 3) >> (own & 7)) & 1 > 0) << 8 * lowest_bit(blocks)
        blocks, at = blocks & blocks - 1, at + 8
    return found if steps - stretch >= STRETCH_STEPS else found & ~(-1 << steps - stretch)


@inline
def advance(
    marching: Marching, occupancy: Occupancy, lines: np.ndarray, cursors: np.ndarray, slot: int, cells: np.ndarray
) -> bool:
    """Moves the slot's SPACING to its next step in an occupied cell, if there is one. `cells` is scratch."""
    step_mask, stretch, steps = cursors[STEP_MASK, slot], cursors[STRETCH, slot], cursors[STEPS, slot]
    while step_mask == 0:
        stretch += STRETCH_STEPS
        if stretch >= steps:
            return False
        step_mask = _occupied_steps(marching, occupancy, lines, slot, stretch, steps, cells)
    cursors[STRETCH, slot], cursors[STEP_MASK, slot] = stretch, step_mask & (step_mask - 1)
    lines[SPACING, slot] = lines[FIRST_SPACING, slot] + (stretch + lowest_bit(step_mask)) * marching.step_size
    return True


@inline
def _points(contracted: bool, lines: np.ndarray, slot: int, spacing: Vec) -> tuple[Vec, Vec, Vec]:
    """One position on each of eight rays."""
    along = _unwarp(contracted, spacing)
    return to_unit_cube(
        contracted,
        along * load8(lines, AXIS * TILE + slot) + load8(lines, PIVOT * TILE + slot),
        along * load8(lines, (AXIS + 1) * TILE + slot) + load8(lines, (PIVOT + 1) * TILE + slot),
        along * load8(lines, (AXIS + 2) * TILE + slot) + load8(lines, (PIVOT + 2) * TILE + slot),
    )


@routine
def place_samples(marching: Marching, lines: np.ndarray, count: int, positions: np.ndarray) -> None:
    """Turns each slot's SPACING into a position, a DISTANCE and a DELTA."""
    for slot in range(0, count, 8):
        spacing = load8(lines, SPACING * TILE + slot)
        point = _points(marching.contracted, lines, slot, spacing)
        for axis in range(3):
            store(positions, axis * TILE + slot, point[axis])
        distance = _unwarp(marching.contracted, spacing) * load8(lines, REACH * TILE + slot)
        store(lines, DISTANCE * TILE + slot, distance + load8(lines, PIVOT_DISTANCE * TILE + slot))
        delta = fill8(marching.step_size)
        if marching.contracted:
            a = _points(marching.contracted, lines, slot, spacing - 0.5 * marching.step_size)
            b = _points(marching.contracted, lines, slot, spacing + 0.5 * marching.step_size)
            x, y, z = b[0] - a[0], b[1] - a[1], b[2] - a[2]
            delta = 4.0 * sqrt(x * x + y * y + z * z)
        store(lines, DELTA * TILE + slot, delta)
