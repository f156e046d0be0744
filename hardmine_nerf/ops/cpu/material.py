"""An ensemble of neural materials: each tile of samples goes through a member's whole network and back in one go."""

import numpy as np
import torch
from torch import Tensor

from hardmine_nerf.ops import material_layout as columns
from hardmine_nerf.ops.cpu import dense, frames
from hardmine_nerf.ops.cpu.network import TILE
from hardmine_nerf.ops.cpu.runtime import threads
from hardmine_nerf.ops.cpu.runtime.cores import default_threads
from hardmine_nerf.ops.cpu.runtime.jit import kernel, routine
from hardmine_nerf.ops.cpu.runtime.simd import (
    absolute,
    claim,
    fill4,
    fill16,
    load4,
    load8,
    load16,
    sqrt,
    store,
    where,
    with_lane,
)
from hardmine_nerf.ops.cpu.runtime.vector_math import exp, maximum, minimum, sum3
from hardmine_nerf.ops.cpu.runtime.workspace import Workspace, as_array
from hardmine_nerf.ops.material_layout import BETAS, EPSILON, SAMPLE, SPIKE, SPIKE_FLOOR, MaterialLayout, Steps

_BETA1, _BETA2 = BETAS
_JUDGE, _CUBE_ROOT, _LOG = range(3)


@routine
def _take_loss(samples: np.ndarray, logs: np.ndarray, grad_logs: np.ndarray, mode: int, share: float) -> float:
    """The tile's summed cube-root loss. `share` is that of one channel of one sample in the mean."""
    total = fill4(0.0)
    for sample in range(TILE):
        store(grad_logs, sample * 16, fill16(0.0))
    for sample in range(len(samples)):
        root = exp(load4(logs, sample * 16) * (1 / 3))
        error, slope = root - load4(samples, sample * SAMPLE + columns.TARGET), root
        total = total + absolute(error)
        if mode == _LOG:
            slope = 1.0 / (1.0 + 1.0 / (root * root * root))
        store(grad_logs, sample * 16, with_lane(slope * where(error > 0.0, fill4(share), -share), 3, 0.0))
    return 3 * sum3(total)


@routine
def _run_tile(
    layers: np.ndarray,
    weights: np.ndarray,
    transposed: np.ndarray,
    samples: np.ndarray,
    scratch: np.ndarray,
    grad_weights: np.ndarray,
    mode: int,
    share: float,
) -> float:
    activations, slopes, gradients = scratch[0], scratch[1], scratch[2]
    encoder, decoder, textured = layers[:-3], layers[-3:], len(layers) > 3
    inputs, logs = decoder[0, dense.SOURCE], decoder[2, dense.TARGET]
    latents, offsets = (encoder[-1, dense.SOURCE], encoder[-1, dense.TARGET]) if textured else (0, 0)
    for sample in range(TILE):  # A short tile repeats its last sample.
        at = min(sample, len(samples) - 1) * SAMPLE
        store(activations, sample * 16, load8(samples, at + (columns.ATTRIBUTES if textured else 0)))
        store(activations, sample * 16 + 8, fill4(0.0) if textured else load4(samples, at + 8))
    if textured:
        dense.forward(encoder, weights, activations, slopes)
        frames.turn(samples, activations[latents:], activations[offsets:], activations[inputs:])
    dense.forward(decoder, weights, activations, slopes)
    loss = _take_loss(samples, activations[logs:], gradients[logs:], mode, share)
    if mode != _JUDGE:
        dense.backward(decoder, transposed, activations, slopes, gradients, grad_weights)
    if mode != _JUDGE and textured:
        frames.turn_back(samples, activations[offsets:], gradients[inputs:], gradients[offsets:])
        dense.backward(encoder[-1:], transposed, activations, slopes, gradients, grad_weights)
        for sample in range(TILE):
            at = latents + sample * 16
            store(gradients, at, load8(gradients, at) + load8(gradients, inputs + sample * 32 + 24))
        dense.backward(encoder[:-1], transposed, activations, slopes, gradients, grad_weights)
    return loss


@routine
def _run_batch(
    layers: np.ndarray,
    weights: np.ndarray,
    transposed: np.ndarray,
    samples: np.ndarray,
    scratch: np.ndarray,
    grad_weights: np.ndarray,
    mode: int,
) -> float:
    total, share = 0.0, 1 / (3 * len(samples))
    for first in range(0, len(samples), TILE):
        total += _run_tile(
            layers, weights, transposed, samples[first : first + TILE], scratch, grad_weights, mode, share
        )
    return total * share


@routine
def _descend(values: np.ndarray, moments: np.ndarray, gradients: np.ndarray, rate: float) -> None:
    """Also clears the gradients."""
    size = len(values)
    for at in range(0, size, 16):
        g, old_mean, old_square = load16(gradients, at), load16(moments, at), load16(moments, size + at)
        sound, limit = g * g < np.inf, sqrt(old_square) * SPIKE + SPIKE_FLOOR
        g = minimum(maximum(g, 0.0 - limit), limit)
        mean = where(sound, old_mean * _BETA1 + g * (1 - _BETA1), old_mean)
        square = where(sound, old_square * _BETA2 + g * g * (1 - _BETA2), old_square)
        store(moments, at, mean)
        store(moments, size + at, square)
        store(values, at, load16(values, at) - where(sound, mean * rate / (sqrt(square) + EPSILON), 0.0))
        store(gradients, at, fill16(0.0))


@kernel
def run_members(
    counters: np.ndarray,
    worker: int,
    layers: np.ndarray,
    values: np.ndarray,
    moments: np.ndarray,
    pool: np.ndarray,
    steps: Steps,
    mode: int,
    by_worker: np.ndarray,
    scratch: np.ndarray,
    losses: np.ndarray,
) -> None:
    """One thread takes a network through all the steps: handing over a step would take longer than the step."""
    transposed, gradients, count = by_worker[worker, 0], by_worker[worker, 1], len(steps.rates)
    while True:
        task = claim(counters, 0, 1)
        if task >= losses.size:
            return
        copy, member = divmod(task, losses.shape[1])
        own, total = values[copy, member], 0.0
        for step in range(count):
            first = steps.firsts[copy, step]
            if mode != _JUDGE:
                dense.transpose(layers, own, transposed)
            total += _run_batch(
                layers, own, transposed, pool[first : first + steps.size], scratch[worker], gradients, mode
            )
            if mode != _JUDGE:
                _descend(own, moments[copy, member], gradients, steps.rates[step])
        losses[copy, member] = total / count


class CpuMaterials:
    """See its twin, `reference.material.TorchMaterials`."""

    name = "cpu"

    def __init__(self, layout: MaterialLayout, log_loss: bool = False, num_threads: int | None = None) -> None:
        self.layout, self.threads = layout, num_threads or default_threads()
        self._mode, workspace = _LOG if log_loss else _CUBE_ROOT, Workspace(self.threads)
        rows, source = [], 0
        for index, layer in enumerate(layout.layers):
            # The decoder's inputs are a block of their own, and not the output of the layer before.
            source += TILE * 16 * (index > 0 and index == len(layout.layers) - 3)
            target = source + TILE * layer.padded[0]
            rows.append((*layer.padded, layer.activation, layer.has_bias, layer.first_weight, source, target))
            source = target
        self._layers = np.array(rows, np.int64)
        self._scratch = (
            workspace.take("by worker", self.threads, 2, layout.size),
            workspace.take("blocks", self.threads, 3, source + TILE * 16),
        )

    def losses(self, values: Tensor, samples: Tensor) -> Tensor:
        everything = Steps(np.zeros((1, 1), np.int64), len(samples), np.zeros(1))
        return self._run(values[None], values[None], samples, everything, _JUDGE)[0]

    def train(self, values: Tensor, moments: Tensor, pool: Tensor, steps: Steps) -> Tensor:
        return self._run(values, moments, pool, steps, self._mode)

    def _run(self, values: Tensor, moments: Tensor, pool: Tensor, steps: Steps, mode: int) -> Tensor:
        losses, arrays = np.empty(values.shape[:2], np.float32), map(as_array, (values, moments, pool))
        threads.run(
            min(self.threads, losses.size), run_members, self._layers, *arrays, steps, mode, *self._scratch, losses
        )
        return torch.from_numpy(losses)
