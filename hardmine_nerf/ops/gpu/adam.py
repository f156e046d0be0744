"""Adam on the listed rows of a table."""

import triton.language as tl

from hardmine_nerf.ops.gpu.jit import INFINITY, Pointer, kernel


@kernel
def adam(
    values: Pointer,
    moments: Pointer,
    rows: Pointer,
    gradients: Pointer,
    counts: Pointer,
    capacity: tl.int32,
    rate: tl.float32,
    beta1: tl.float32,
    beta2: tl.float32,
    epsilon: tl.float32,
    BLOCK: tl.constexpr,
) -> None:
    """The launch grid's second axis is the list. A row whose gradient is zero costs only the read of that."""
    index, columns = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), tl.arange(0, 4)[None, :]
    listed, index = index < tl.load(counts + tl.program_id(1)), index + tl.program_id(1) * capacity
    g = tl.load(gradients + index[:, None] * 4 + columns, listed[:, None], 0.0)
    moves = (tl.abs(g) > 0) & (g * g < INFINITY)
    # Whole rows are read and written, which takes a quarter of the instructions.
    touched = tl.max(moves.to(tl.int32), 1)[:, None] > 0
    row = tl.load(rows + index[:, None], touched, 0).to(tl.int64)
    means, squares = moments + row * 8 + columns, moments + row * 8 + 4 + columns
    old_mean, old_square = tl.load(means, touched, 0.0), tl.load(squares, touched, 0.0)
    value = tl.load(values + row * 4 + columns, touched, 0.0)
    mean, square = old_mean * beta1 + g * (1 - beta1), old_square * beta2 + g * g * (1 - beta2)
    tl.store(means, tl.where(moves, mean, old_mean), touched)
    tl.store(squares, tl.where(moves, square, old_square), touched)
    value -= tl.where(moves, rate * mean / (tl.sqrt_rn(square) + epsilon), 0.0)
    tl.store(values + row * 4 + columns, value, touched)
