"""Adam on the listed rows of a table."""

import numpy as np

from hardmine_nerf.ops.cpu.runtime.jit import kernel
from hardmine_nerf.ops.cpu.runtime.simd import absolute, claim, load4, prefetch, read, sqrt, store, where
from hardmine_nerf.ops.interface import AdamStep, RowGradient

_ROWS_PER_CLAIM = 4096
_PREFETCH_AHEAD = 96


@kernel
def adam(
    counters: np.ndarray, worker: int, values: np.ndarray, moments: np.ndarray, gradient: RowGradient, step: AdamStep
) -> None:
    lists, capacity = gradient.rows.shape
    claims_per_list = -(-capacity // _ROWS_PER_CLAIM)
    while True:
        taken = claim(counters, 0, 1)
        if taken >= lists * claims_per_list:
            return
        which, first = taken // claims_per_list, taken % claims_per_list * _ROWS_PER_CLAIM
        rows, sums, end = (
            gradient.rows[which],
            gradient.values[which],
            min(first + _ROWS_PER_CLAIM, gradient.counts[which]),
        )
        for index in range(first, end):
            upcoming = np.int64(read(rows, min(index + _PREFETCH_AHEAD, end - 1)))
            prefetch(values, upcoming * 4)
            prefetch(moments, upcoming * 8)
            row, g = np.int64(read(rows, index)), load4(sums, index * 4)
            moves = (absolute(g) > 0.0) & (g * g < np.inf)
            value, old_mean, old_square = load4(values, row * 4), load4(moments, row * 8), load4(moments, row * 8 + 4)
            mean = old_mean * step.beta1 + g * (1 - step.beta1)
            square = old_square * step.beta2 + g * g * (1 - step.beta2)
            store(moments, row * 8, where(moves, mean, old_mean))
            store(moments, row * 8 + 4, where(moves, square, old_square))
            store(values, row * 4, where(moves, value - mean * step.rate / (sqrt(square) + step.epsilon), value))
