"""The hash encoding, and its gradients by the table and the positions.

The launch grid's second axis is the level, so that one level's rows stay in the cache while its programs run.
`levels` holds each level's side, rows and first row.
"""

import triton
import triton.language as tl

from hardmine_nerf.ops.gpu.jit import Block, Pointer, kernel, wave_range
from hardmine_nerf.ops.layout import HASH_PRIMES

_PRIME_Y, _PRIME_Z = map(tl.constexpr, HASH_PRIMES[1:])


@triton.jit
def _cell(coordinates: Pointer, present: Block, scale: Block) -> tuple[Block, Block]:
    """The lower vertex along one axis, and the share of the way to the next."""
    scaled = tl.load(coordinates, present, 0.0) * scale + 0.5
    vertex = scaled.to(tl.int32)
    return vertex.to(tl.uint32), scaled - vertex.to(tl.float32)


@triton.jit
def _row(level: Pointer, i: Block, j: Block, k: Block) -> Block:
    side, rows = tl.load(level).to(tl.uint32), tl.load(level + 1).to(tl.uint32)
    dense = i + side * (j + side * k)
    hashed = (i ^ (j * _PRIME_Y) ^ (k * _PRIME_Z)) & (rows - 1)
    return tl.where(side > 0, tl.where(dense < rows, dense, dense - rows), hashed).to(tl.int32) + tl.load(level + 2)


@triton.jit
def _share(fraction: Block, UPPER: tl.constexpr) -> Block:
    return (2 * UPPER - 1) * fraction + (1 - UPPER)


@kernel
def encode(
    table: Pointer,
    levels: Pointer,
    scales: Pointer,
    positions: Pointer,
    wave_sizes: Pointer,
    wave: tl.int32,
    capacity: tl.int32,
    encodings: Pointer,
    INPUTS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    level, features = tl.program_id(1), tl.arange(0, 4)[None, :]
    scale = tl.load(scales + level)
    begin, end = wave_range(wave_sizes, wave, capacity)
    for first in range(begin + tl.program_id(0) * BLOCK, end, tl.num_programs(0) * BLOCK):
        entry = first + tl.arange(0, BLOCK)
        i, x = _cell(positions + entry * 3, entry < end, scale)
        j, y = _cell(positions + entry * 3 + 1, entry < end, scale)
        k, z = _cell(positions + entry * 3 + 2, entry < end, scale)
        total = tl.zeros((BLOCK, 4), tl.float32)
        for corner in tl.static_range(8):
            row = _row(levels + level * 3, i + corner % 2, j + corner // 2 % 2, k + corner // 4)
            weight = _share(x, corner % 2) * _share(y, corner // 2 % 2) * _share(z, corner // 4)
            total += tl.load(table + row[:, None] * 4 + features) * weight[:, None]
        tl.store(encodings + entry.to(tl.int64)[:, None] * INPUTS + level * 4 + features, total, (entry < end)[:, None])


@kernel
def scatter(
    table: Pointer,
    levels: Pointer,
    scales: Pointer,
    positions: Pointer,
    entries: Pointer,
    live: Pointer,
    grad_encodings: Pointer,
    magnification: Pointer,
    grad_table: Pointer,
    grad_positions: Pointer,
    INPUTS: tl.constexpr,
    TO_POSITIONS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Adds to `grad_table` and `grad_positions`. `grad_encodings` is `magnification` times too large."""
    level, features = tl.program_id(1), tl.arange(0, 4)[None, :]
    scale, end = tl.load(scales + level), tl.load(live)
    for first in range(tl.program_id(0) * BLOCK, end, tl.num_programs(0) * BLOCK):
        kept = first + tl.arange(0, BLOCK)
        present = kept < end
        point = positions + tl.load(entries + kept, present, 0) * 3
        i, x = _cell(point, present, scale)
        j, y = _cell(point + 1, present, scale)
        k, z = _cell(point + 2, present, scale)
        gradient = tl.load(grad_encodings + kept[:, None] * INPUTS + level * 4 + features, present[:, None], 0.0)
        gradient = gradient.to(tl.float32) / tl.load(magnification)
        grad_x, grad_y, grad_z = tl.zeros_like(x), tl.zeros_like(x), tl.zeros_like(x)
        for corner in tl.static_range(8):
            row = _row(levels + level * 3, i + corner % 2, j + corner // 2 % 2, k + corner // 4)
            a, b, c = _share(x, corner % 2), _share(y, corner // 2 % 2), _share(z, corner // 4)
            at = row[:, None] * 4 + features
            tl.atomic_add(grad_table + at, gradient * (a * b * c)[:, None], present[:, None], sem="relaxed")
            if TO_POSITIONS:
                rise = tl.sum(tl.load(table + at) * gradient, 1) * scale
                grad_x += rise * b * c * (corner % 2 * 2 - 1)
                grad_y += rise * a * c * (corner // 2 % 2 * 2 - 1)
                grad_z += rise * a * b * (corner // 4 * 2 - 1)
        if TO_POSITIONS:
            tl.atomic_add(grad_positions + kept * 3, grad_x, present, sem="relaxed")
            tl.atomic_add(grad_positions + kept * 3 + 1, grad_y, present, sem="relaxed")
            tl.atomic_add(grad_positions + kept * 3 + 2, grad_z, present, sem="relaxed")
