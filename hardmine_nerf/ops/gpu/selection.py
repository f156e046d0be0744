"""The random choice of samples by their scores.

`tallies` [rounds, 2] holds, for each Newton round, the sum of the scores below its threshold and the others' count.
"""

import triton
import triton.language as tl

from hardmine_nerf.ops.gpu.jit import INFINITY, Block, Pointer, kernel, uniform


@triton.jit
def _threshold(tallies: Pointer, rounds: Block, expected: Block) -> Block:
    threshold = tl.full((), INFINITY, tl.float32)
    for index in range(rounds):
        total, certain = tl.load(tallies + index * 2), tl.load(tallies + index * 2 + 1)
        threshold = tl.where((total > 0) & (certain < expected), total / (expected - certain), threshold)
    return threshold


@kernel
def tally(
    scores: Pointer, count: tl.int32, expected: tl.float32, tallies: Pointer, rounds: tl.int32, BLOCK: tl.constexpr
) -> None:
    sample = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    score = tl.load(scores + sample, sample < count, 0.0)
    below = score < _threshold(tallies, rounds, expected)
    tl.atomic_add(tallies + rounds * 2, tl.sum(tl.where(below, score, 0.0)), sem="relaxed")
    tl.atomic_add(tallies + rounds * 2 + 1, tl.sum(tl.where(below, 0.0, 1.0)), sem="relaxed")


@kernel
def choose(
    scores: Pointer,
    keys: Pointer,
    count: tl.int32,
    expected: tl.float32,
    tallies: Pointer,
    rounds: tl.int32,
    seed: tl.int32,
    salt: Pointer,
    block_totals: Pointer,
    capacity: tl.int32,
    indices: Pointer,
    factors: Pointer,
    WRITE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """First counts each block's choices. Given their running sums, it then writes them. `keys` may be None."""
    sample = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    score, threshold = tl.load(scores + sample, sample < count, 0.0), _threshold(tallies, rounds, expected)
    key = sample if keys is None else tl.load(keys + sample, sample < count, 0)
    chosen = (uniform(key.to(tl.int64), seed + tl.load(salt)) * threshold < score).to(tl.int32)
    if WRITE:
        place = tl.load(block_totals + tl.program_id(0)) - tl.sum(chosen) + tl.cumsum(chosen, 0) - 1
        tl.store(indices + place, sample, (chosen > 0) & (place < capacity))
        tl.store(factors + place, tl.maximum(threshold / score, 1.0), (chosen > 0) & (place < capacity))
    else:
        tl.store(block_totals + tl.program_id(0), tl.sum(chosen))
