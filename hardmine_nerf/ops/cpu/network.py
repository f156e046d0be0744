"""The MLPs, forward and backward, on a tile of samples that stays in cache.

A network's activations lie in one flat array: a [TILE, inputs] block, a [TILE, width] block for each hidden layer,
then a [TILE, 16] block of outputs. Their gradients use the same layout.
"""

import numpy as np

from hardmine_nerf.ops.cpu.runtime.jit import inline, kernel, routine
from hardmine_nerf.ops.cpu.runtime.matrices import add_product, floored_product, gated_product
from hardmine_nerf.ops.cpu.runtime.simd import fill8, load8, load16, read, store, sum_lanes
from hardmine_nerf.ops.layout import MLP_OUTPUTS, Mlp

TILE = 64


@inline
def outputs_at(mlp: Mlp) -> int:
    return TILE * (mlp.inputs + mlp.hidden_layers * mlp.hidden_dim)


def activations_size(mlp: Mlp) -> int:
    return outputs_at.py_func(mlp) + TILE * MLP_OUTPUTS


@inline
def _layer(mlp: Mlp, index: int) -> tuple[int, int, int, int]:
    """A layer's inputs and outputs, and where its matrix and its input block start."""
    outputs = MLP_OUTPUTS if index == mlp.hidden_layers else mlp.hidden_dim
    if index == 0:
        return mlp.inputs, outputs, mlp.first_param, 0
    before = mlp.inputs + (index - 1) * mlp.hidden_dim
    return mlp.hidden_dim, outputs, mlp.first_param + before * mlp.hidden_dim, before * TILE


@kernel
def transpose_weights(mlp: Mlp, mlp_params: np.ndarray, transposed: np.ndarray) -> None:
    for index in range(mlp.hidden_layers + 1):
        inputs, outputs, matrix, _ = _layer(mlp, index)
        for i in range(inputs):
            for o in range(outputs):
                transposed[np.uint64(matrix + i * outputs + o)] = read(mlp_params, matrix + o * inputs + i)


@routine
def forward(mlp: Mlp, layers: int, transposed: np.ndarray, activations: np.ndarray, count: int) -> None:
    """Runs the first `layers` layers on the tile's first `count` samples."""
    for index in range(layers):
        inputs, outputs, matrix, source = _layer(mlp, index)
        target = source + TILE * inputs
        floor = np.float32(0 if index < mlp.hidden_layers else -np.inf)
        left, sizes = (activations, source, inputs, 1), (outputs, count, outputs, inputs)
        floored_product(left, (transposed, matrix), (activations, target), sizes, floor)


@inline
def three_outputs(mlp: Mlp, mlp_params: np.ndarray, activations: np.ndarray, sample: int) -> tuple[float, float, float]:
    """The last layer for one sample, without the 13 rows that only pad it."""
    inputs, _, matrix, source = _layer(mlp, mlp.hidden_layers)
    first = second = third = fill8(0.0)
    for column in range(0, inputs, 8):
        hidden = load8(activations, source + sample * inputs + column)
        first = first + hidden * load8(mlp_params, matrix + column)
        second = second + hidden * load8(mlp_params, matrix + inputs + column)
        third = third + hidden * load8(mlp_params, matrix + 2 * inputs + column)
    return sum_lanes(first), sum_lanes(second), sum_lanes(third)


@routine
def backward(
    mlp: Mlp,
    used_inputs: int,
    used_outputs: int,
    mlp_params: np.ndarray,
    activations: np.ndarray,
    gradients: np.ndarray,
    weight_gradients: np.ndarray,
) -> None:
    """Takes a whole tile's gradients from its first outputs to its first inputs, and adds to the weights' gradients."""
    for index in range(mlp.hidden_layers, -1, -1):
        inputs, outputs, matrix, source = _layer(mlp, index)
        target, used = source + TILE * inputs, used_outputs if index == mlp.hidden_layers else outputs
        by_output, by_sample = (gradients, target, 1, outputs), (gradients, target, outputs, 1)
        add_product(by_output, (activations, source), (weight_gradients, matrix), (inputs, used, inputs, TILE))
        columns, floor = (inputs, np.float32(0)) if index else (used_inputs, np.float32(-np.inf))
        sizes = inputs, TILE, columns, used
        gated_product(by_sample, (mlp_params, matrix), (gradients, source), sizes, activations, floor)


@inline
def save_sample(mlp: Mlp, blocks: int, activations: np.ndarray, sample: int, tape: np.ndarray, at: int) -> None:
    """Copies one sample's row of the first `blocks` activation blocks to the tape."""
    for index in range(blocks):
        width, _, _, block = _layer(mlp, index)
        for column in range(0, width, 16):
            store(tape, at + column, load16(activations, block + sample * width + column))
        at += width


@inline
def restore_sample(mlp: Mlp, blocks: int, activations: np.ndarray, sample: int, tape: np.ndarray, at: int) -> None:
    for index in range(blocks):
        width, _, _, block = _layer(mlp, index)
        for column in range(0, width, 16):
            store(activations, block + sample * width + column, load16(tape, at + column))
        at += width
