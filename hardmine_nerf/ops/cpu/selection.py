"""Random choices of samples by their scores."""

import numpy as np

from hardmine_nerf.ops.cpu.runtime.jit import kernel, routine
from hardmine_nerf.ops.cpu.runtime.simd import fill8, lane, load8, lowest_bit, read, where
from hardmine_nerf.ops.formulas import THRESHOLD_ROUNDS
from hardmine_nerf.ops.interface import Selection
from hardmine_nerf.ops.noise import uniform


@routine
def _split(scores: np.ndarray, threshold: float) -> tuple[float, float]:
    """The sum of the scores below the threshold, and the count of the others."""
    whole = len(scores) // 8 * 8
    sums, counts = fill8(0.0), fill8(0.0)
    for at in range(0, whole, 8):
        values = load8(scores, at)
        sums = sums + where(values < threshold, values, 0.0)
        counts = counts + where(values < threshold, fill8(0.0), 1.0)
    total = certain = 0.0
    for index in range(8):
        total += lane(sums, index)
        certain += lane(counts, index)
    for value in scores[whole:]:
        total += value if value < threshold else 0.0
        certain += not value < threshold
    return total, certain


@kernel
def select_by_chance(scores: np.ndarray, keys: np.ndarray, expected: float, seed: int, selection: Selection) -> int:
    """Empty `keys` stand for the samples' own numbers. Returns how many were kept."""
    threshold = np.inf
    for _ in range(THRESHOLD_ROUNDS):
        total, certain = _split(scores, threshold)
        if total <= 0 or certain >= expected or threshold == total / (expected - certain):
            break
        threshold = total / (expected - certain)
    chances = selection.factors
    for index in range(len(scores)):
        chances[index] = uniform(np.int64(keys[index]) if len(keys) else index, seed)
    kept, limit = 0, np.float32(threshold)
    for first in range(0, len(scores), 64):
        chosen = 0
        for bit in range(min(64, len(scores) - first)):
            chosen |= np.int64(read(chances, first + bit) * limit < read(scores, first + bit)) << bit
        while chosen:
            selection.indices[kept] = first + lowest_bit(chosen)
            kept, chosen = kept + 1, chosen & chosen - 1
    for index in range(kept):
        selection.factors[index] = max(limit / read(scores, selection.indices[index]), np.float32(1))
    return kept


@kernel
def fill_uniform(values: np.ndarray, seed: int) -> None:
    for index in range(len(values)):
        values[index] = uniform(index, seed)
