"""Lists the splats that touch each bin, nearest first.

A pair is a splat in one bin. A bin's entries hold a pair's depth above its splat's number. Nothing here depends on how
many threads there are.
"""

import numpy as np

from hardmine_nerf.ops.cpu.runtime.jit import kernel, routine
from hardmine_nerf.ops.cpu.runtime.simd import claim, lowest_bit, read
from hardmine_nerf.ops.splats.blocks import LANES
from hardmine_nerf.ops.splats.projection import BOTTOM, DEPTH, FIRST_PAIR, LEFT, RIGHT, TOP

_MOST_DIGIT_BITS = 9
DIGITS = 1 << _MOST_DIGIT_BITS


@kernel
def find_starts(counts: np.ndarray, bin_starts: np.ndarray, chunk_starts: np.ndarray) -> int:
    """Turns each count into the place where those entries begin. Returns the most that a bin has."""
    chunks, bins = counts.shape
    total = longest = 0
    chunk_starts[:] = 0
    for each in range(bins):
        bin_starts[each] = total
        for chunk in range(chunks):
            chunk_starts[chunk + 1] += counts[chunk, each]
            counts[chunk, each], total = total, total + counts[chunk, each]
        longest = max(longest, total - bin_starts[each])
    bin_starts[bins] = total
    for chunk in range(chunks):
        chunk_starts[chunk + 1] += chunk_starts[chunk]
    return longest


@kernel
def deal(
    counters: np.ndarray,
    worker: int,
    words: np.ndarray,
    visible: np.ndarray,
    places: np.ndarray,
    chunk_starts: np.ndarray,
    entries: np.ndarray,
) -> None:
    """`words` are the footprints as integers. It also numbers the pairs, splat by splat."""
    chunks = len(places)
    while True:
        chunk = claim(counters, 0, 1)
        if chunk >= chunks:
            return
        pair = chunk_starts[chunk]
        for block in range(len(visible) * chunk // chunks, len(visible) * (chunk + 1) // chunks):
            lanes = np.int64(visible[block])
            while lanes:
                splat, lanes = block * LANES + lowest_bit(lanes), lanes & (lanes - 1)
                words[splat, FIRST_PAIR] = pair
                entry = np.int64(words[splat, DEPTH]) << 32 | splat
                for bin_row in range(words[splat, TOP], words[splat, BOTTOM]):
                    for bin_column in range(words[splat, LEFT], words[splat, RIGHT]):
                        entries[np.uint32(places[chunk, bin_row, bin_column])] = entry
                        places[chunk, bin_row, bin_column] += 1
                        pair += 1


@routine
def sort_by_depth(entries: np.ndarray, spare: np.ndarray, digits: np.ndarray) -> None:
    """A stable radix sort over just the bits in which the depths differ."""
    nearest, farthest, bits = 1 << 31, 0, 0
    for index in range(len(entries)):
        nearest, farthest = min(nearest, read(entries, index) >> 32), max(farthest, read(entries, index) >> 32)
    while farthest - nearest >> bits > 0:
        bits += 1
    passes = -(-bits // _MOST_DIGIT_BITS)
    for done in range(passes):
        width = -(-bits // passes)
        shift, mask, total = done * width, (1 << width) - 1, 0
        digits[: mask + 1] = 0
        for index in range(len(entries)):
            digits[np.uint32((read(entries, index) >> 32) - nearest >> shift & mask)] += 1
        for digit in range(mask + 1):
            digits[digit], total = total, total + digits[digit]
        for index in range(len(entries)):
            entry = read(entries, index)
            own = np.uint32((entry >> 32) - nearest >> shift & mask)
            spare[np.uint32(digits[own])] = entry
            digits[own] += 1
        entries, spare = spare, entries
    for index in range(len(entries) if passes % 2 else 0):
        spare[index] = entries[index]
