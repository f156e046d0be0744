"""An ensemble of neural materials: each tile of samples goes through a member's whole network and back in one go."""

import numpy as np
import torch
from torch import Tensor

from hardmine_nerf.ops import material_layout as columns
from hardmine_nerf.ops.cpu import dense, frames, threads
from hardmine_nerf.ops.cpu.jit import kernel, routine
from hardmine_nerf.ops.cpu.network import TILE
from hardmine_nerf.ops.cpu.simd import (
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
from hardmine_nerf.ops.cpu.vector_math import exp, sum3
from hardmine_nerf.ops.cpu.workspace import Workspace, as_array
from hardmine_nerf.ops.interface import AdamStep
from hardmine_nerf.ops.material_layout import SAMPLE, MaterialLayout

_TASKS_A_THREAD = 2
_VALUES_A_THREAD = 1 << 16
_JUDGE, _CUBE_ROOT, _LOG = range(3)


@routine
def _take_loss(samples: np.ndarray, logs: np.ndarray, by_logs: np.ndarray, mode: int, share: float) -> float:
    """The tile's summed cube-root loss. `share` is that of one channel of one sample in the mean."""
    total = fill4(0.0)
    for sample in range(TILE):
        store(by_logs, sample * 16, fill16(0.0))
    for sample in range(len(samples)):
        root = exp(load4(logs, sample * 16) * (1 / 3))
        error, slope = root - load4(samples, sample * SAMPLE + columns.TARGET), root
        total = total + absolute(error)
        if mode == _LOG:
            slope = 1.0 / (1.0 + 1.0 / (root * root * root))
        store(by_logs, sample * 16, with_lane(slope * where(error > 0.0, fill4(share), -share), 3, 0.0))
    return 3 * sum3(total)


@routine
def _run_tile(
    layers: np.ndarray,
    weights: np.ndarray,
    transposed: np.ndarray,
    samples: np.ndarray,
    scratch: np.ndarray,
    by_weights: np.ndarray,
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
        dense.backward(decoder, transposed, activations, slopes, gradients, by_weights)
    if mode != _JUDGE and textured:
        frames.turn_back(samples, activations[offsets:], gradients[inputs:], gradients[offsets:])
        dense.backward(encoder[-1:], transposed, activations, slopes, gradients, by_weights)
        for sample in range(TILE):
            at = latents + sample * 16
            store(gradients, at, load8(gradients, at) + load8(gradients, inputs + sample * 32 + 24))
        dense.backward(encoder[:-1], transposed, activations, slopes, gradients, by_weights)
    return loss


@kernel
def run_members(
    counters: np.ndarray,
    worker: int,
    layers: np.ndarray,
    values: np.ndarray,
    samples: np.ndarray,
    mode: int,
    transposed: np.ndarray,
    scratch: np.ndarray,
    losses: np.ndarray,
    gradients: np.ndarray,
) -> None:
    """A task is one member on a fixed share of the tiles, so the sums don't depend on which thread takes it."""
    members, shares = losses.shape
    weight = 1 / (3 * len(samples))
    while True:
        task = claim(counters, 0, 1)
        if task >= members * shares:
            return
        member, share = divmod(task, shares)
        by_weights, total = gradients[member, share], 0.0
        if mode != _JUDGE:
            dense.transpose(layers, values[member], transposed[worker])
            for at in range(0, len(by_weights), 16):
                store(by_weights, at, fill16(0.0))
        for first in range(share * TILE, len(samples), shares * TILE):
            tile = samples[first : first + TILE]
            total += _run_tile(
                layers, values[member], transposed[worker], tile, scratch[worker], by_weights, mode, weight
            )
        losses[member, share] = total * weight


@kernel
def adam(
    counters: np.ndarray,
    worker: int,
    values: np.ndarray,
    moments: np.ndarray,
    gradients: np.ndarray,
    rates: np.ndarray,
    step: AdamStep,
) -> None:
    members, shares, size = gradients.shape
    while True:
        member = claim(counters, 0, 1)
        if member >= members:
            return
        own, own_moments, rate = values[member], moments[member], step.rate * rates[member]
        for at in range(0, size, 16):
            g = fill16(0.0)
            for share in range(shares):
                g = g + load16(gradients, (member * shares + share) * size + at)
            sound, old_mean, old_square = g * g < np.inf, load16(own_moments, at), load16(own_moments, size + at)
            mean = where(sound, old_mean * step.beta1 + g * (1 - step.beta1), old_mean)
            square = where(sound, old_square * step.beta2 + g * g * (1 - step.beta2), old_square)
            store(own_moments, at, mean)
            store(own_moments, size + at, square)
            store(own, at, load16(own, at) - where(sound, mean * rate / (sqrt(square) + step.epsilon), 0.0))


class CpuMaterials:
    """See its twin, `reference.material.TorchMaterials`."""

    name = "cpu"

    def __init__(self, layout: MaterialLayout, log_loss: bool = False, num_threads: int | None = None) -> None:
        self.layout, self.threads = layout, num_threads or threads.default_threads()
        self._mode, self._workspace = _LOG if log_loss else _CUBE_ROOT, Workspace(self.threads)
        rows, source = [], 0
        for index, layer in enumerate(layout.layers):
            # The decoder's inputs are a block of their own, and not the output of the layer before.
            source += TILE * 16 * (index > 0 and index == len(layout.layers) - 3)
            target = source + TILE * layer.padded[0]
            rows.append((*layer.padded, layer.activation, layer.has_bias, layer.first_weight, source, target))
            source = target
        self._layers, self._block_size = np.array(rows, np.int64), source + TILE * 16

    def losses(self, values: Tensor, samples: Tensor) -> Tensor:
        return self._run(values, samples, _JUDGE)[0]

    def gradients(self, values: Tensor, samples: Tensor) -> tuple[Tensor, Tensor]:
        return self._run(values, samples, self._mode)

    def adam(self, values: Tensor, moments: Tensor, gradients: Tensor, rates: Tensor, step: AdamStep) -> None:
        workers = max(min(self.threads, len(values), values.numel() // _VALUES_A_THREAD), 1)
        threads.run(workers, adam, *map(as_array, (values, moments, gradients, rates)), step)

    def _run(self, values: Tensor, samples: Tensor, mode: int) -> tuple[Tensor, Tensor]:
        take, (members, size) = self._workspace.take, values.shape
        shares = -(-_TASKS_A_THREAD * self.threads // members)
        losses, gradients = np.empty((members, shares), np.float32), take("gradients", members, shares, size)
        scratch = take("transposed", self.threads, size), take("blocks", self.threads, 3, self._block_size)
        threads.run(
            self.threads,
            run_members,
            self._layers,
            as_array(values),
            as_array(samples),
            mode,
            *scratch,
            losses,
            gradients,
        )
        return torch.from_numpy(losses.sum(1)), torch.from_numpy(gradients)
