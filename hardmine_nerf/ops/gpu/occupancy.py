"""Scans of the occupancy grid, whose cell count is a multiple of every block's."""

import triton.language as tl

from hardmine_nerf.ops.gpu.jit import Pointer, kernel, random_bits, uniform


@kernel
def mark_due_cells(
    densities: Pointer,
    threshold: tl.float32,
    occupied_period: tl.int32,
    empty_period: tl.int32,
    turn: tl.int32,
    due: Pointer,
    BLOCK: tl.constexpr,
) -> None:
    """Eight cells in a row share their phase."""
    cell = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    density, phase = tl.load(densities + cell), random_bits((cell // 8).to(tl.int64), tl.zeros((), tl.int64)) + turn
    period = tl.where(density >= threshold, occupied_period, empty_period)
    tl.store(due + cell, ((phase & (period - 1) == 0) & (density >= 0)).to(tl.uint8))


@kernel
def place_probes(
    cells: Pointer, count: tl.int32, side: tl.int32, turn: tl.int32, positions: Pointer, BLOCK: tl.constexpr
) -> None:
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    cell = tl.load(cells + index, index < count, 0)
    rest = cell.to(tl.int32)
    for axis in tl.static_range(3):
        within = uniform(cell * 3 + axis, turn.to(tl.int64))
        tl.store(positions + index * 3 + axis, (rest % side + within) / side, index < count)
        rest = rest // side


@kernel
def pack_cells(densities: Pointer, threshold: tl.float32, bits: Pointer, BLOCK: tl.constexpr) -> None:
    group, lanes = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), tl.arange(0, 8)[None, :]
    occupied = tl.load(densities + group[:, None] * 8 + lanes) >= threshold
    tl.store(bits + group, tl.sum(occupied.to(tl.int32) << lanes, 1).to(tl.uint8))
