"""Layers with biases and smooth activations, forward and backward, on a tile of samples that stays in cache.

A row of `layers` has the columns below. Layer i reads the [TILE, inputs] block at SOURCE, and writes the one at TARGET.
Activations, their slopes and their gradients share that layout.
"""

import numpy as np

from hardmine_nerf.ops.cpu.network import TILE
from hardmine_nerf.ops.cpu.runtime.jit import inline, routine
from hardmine_nerf.ops.cpu.runtime.matrices import BLOCK_ROWS, block_product
from hardmine_nerf.ops.cpu.runtime.simd import absolute, fill16, load16, store, where
from hardmine_nerf.ops.cpu.runtime.vector_math import Vec, maximum, minimum
from hardmine_nerf.ops.material_layout import LEAK, SMOOTHING, Activation

INPUTS, OUTPUTS, ACTIVATION, HAS_BIAS, MATRIX, SOURCE, TARGET = range(7)
_NONE, _LEAKY_RELU, _LEAKY_SMELU, _ = map(int, Activation)


@inline
def _activate(x: Vec, activation: int) -> tuple[Vec, Vec]:
    """The value and the slope."""
    if activation == _LEAKY_RELU:
        slope = where(x > 0.0, fill16(1.0), LEAK)
        return x * slope, slope
    if activation == _LEAKY_SMELU:
        bend = minimum(maximum(x + SMOOTHING, 0.0), 2 * SMOOTHING)
        value = bend * bend * (1 / (4 * SMOOTHING)) + maximum(x - SMOOTHING, 0.0)
        return x * LEAK + value * (1 - LEAK), bend * ((1 - LEAK) / (2 * SMOOTHING)) + LEAK
    if activation == _NONE:
        return x, fill16(1.0)
    shrink = 1.0 / (absolute(x) + 1.0)
    return x * shrink, shrink * shrink


@routine
def transpose(layers: np.ndarray, weights: np.ndarray, transposed: np.ndarray) -> None:
    """All but the first layer, whose inputs need no gradient."""
    for index in range(1, len(layers)):
        inputs, outputs, matrix = (
            np.uint64(layers[index, INPUTS]),
            np.uint64(layers[index, OUTPUTS]),
            layers[index, MATRIX],
        )
        source, target = weights[matrix:], transposed[matrix:]
        for o in range(outputs):
            for i in range(inputs):
                target[o * inputs + i] = source[i * outputs + o]


@routine
def forward(layers: np.ndarray, weights: np.ndarray, activations: np.ndarray, slopes: np.ndarray) -> None:
    for index in range(len(layers)):
        inputs, outputs, activation, _, matrix, source, target = layers[index]
        for column in range(0, outputs, 16):
            bias = load16(weights, matrix + inputs * outputs + column)
            for row in range(0, TILE, BLOCK_ROWS):
                sums = block_product(
                    activations, source + row * inputs, inputs, 1, weights, matrix + column, outputs, inputs
                )
                for i in range(BLOCK_ROWS):
                    value, slope = _activate(sums[i] + bias, activation)
                    store(activations, target + (row + i) * outputs + column, value)
                    store(slopes, target + (row + i) * outputs + column, slope)


@routine
def backward(
    layers: np.ndarray,
    transposed: np.ndarray,
    activations: np.ndarray,
    slopes: np.ndarray,
    gradients: np.ndarray,
    grad_weights: np.ndarray,
) -> None:
    """Takes the gradient by the last layer's activated outputs to the first's inputs, and adds to `grad_weights`."""
    for index in range(len(layers) - 1, -1, -1):
        inputs, outputs, _, has_bias, matrix, source, target = layers[index]
        for column in range(0, outputs, 16):
            total = fill16(0.0)
            for row in range(TILE):
                at = target + row * outputs + column
                gradient = load16(gradients, at) * load16(slopes, at)
                store(gradients, at, gradient)
                total = total + gradient
            at = matrix + inputs * outputs + column
            store(grad_weights, at, load16(grad_weights, at) + total * has_bias)
            for row in range(0, inputs, BLOCK_ROWS):
                sums = block_product(activations, source + row, 1, inputs, gradients, target + column, outputs, TILE)
                for i in range(BLOCK_ROWS):
                    at = matrix + (row + i) * outputs + column
                    store(grad_weights, at, load16(grad_weights, at) + sums[i])
        for column in range(0, inputs if matrix else 0, 16):
            for row in range(0, TILE, BLOCK_ROWS):
                sums = block_product(
                    gradients, target + row * outputs, outputs, 1, transposed, matrix + column, inputs, outputs
                )
                for i in range(BLOCK_ROWS):
                    store(gradients, source + (row + i) * inputs + column, sums[i])
