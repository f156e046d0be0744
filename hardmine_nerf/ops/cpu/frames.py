"""A textured material's learned shading frames, between its encoder and its decoder.

A vector's lanes are the four directions. The decoder reads each frame's t, b and n components, then the latents.
"""

import numpy as np

from hardmine_nerf.ops.cpu.network import TILE
from hardmine_nerf.ops.cpu.runtime.jit import inline, routine
from hardmine_nerf.ops.cpu.runtime.simd import fill16, load4, load8, store
from hardmine_nerf.ops.cpu.runtime.vector_math import Vec, sum4
from hardmine_nerf.ops.material_layout import FRAMES, SAMPLE

Triple = tuple[np.float32, np.float32, np.float32]
_ONE = np.float32(1)


@inline
def _unit(x: np.float32, y: np.float32, z: np.float32) -> tuple[Triple, np.float32]:
    shrink = _ONE / np.sqrt(max(x * x + y * y + z * z, np.float32(1e-24)))
    return (x * shrink, y * shrink, z * shrink), shrink


@inline
def _cross(a: Triple, b: Triple) -> Triple:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inline
def _frame(offsets: np.ndarray, at: int) -> tuple[tuple[Triple, np.float32], tuple[Triple, np.float32]]:
    own = offsets[at:]
    return _unit(own[0], own[1], own[2] + _ONE), _unit(own[3] + _ONE, own[4], own[5])


@inline
def _directions(samples: np.ndarray, sample: int) -> tuple[Vec, Vec, Vec]:
    at = min(sample, len(samples) - 1) * SAMPLE
    return load4(samples, at), load4(samples, at + 4), load4(samples, at + 8)


@routine
def turn(samples: np.ndarray, latents: np.ndarray, offsets: np.ndarray, inputs: np.ndarray) -> None:
    for sample in range(TILE):
        x, y, z = _directions(samples, sample)
        for frame in range(FRAMES):
            (n, _), (t, _) = _frame(offsets, sample * 16 + frame * 6)
            b, at = _cross(n, t), sample * 32 + frame * 12
            store(inputs, at, x * t[0] + y * t[1] + z * t[2])
            store(inputs, at + 4, x * b[0] + y * b[1] + z * b[2])
            store(inputs, at + 8, x * n[0] + y * n[1] + z * n[2])
        store(inputs, sample * 32 + 12 * FRAMES, load8(latents, sample * 16))


@inline
def _grad_axis(gradient: Vec, x: Vec, y: Vec, z: Vec) -> Triple:
    return sum4(gradient * x), sum4(gradient * y), sum4(gradient * z)


@inline
def _through_unit(a: Triple, b: Triple, unit: Triple, shrink: np.float32, result: np.ndarray) -> None:
    """The gradient by a vector, given two parts of the one by its unit vector."""
    x, y, z = a[0] + b[0], a[1] + b[1], a[2] + b[2]
    along = x * unit[0] + y * unit[1] + z * unit[2]
    result[0], result[1] = (x - along * unit[0]) * shrink, (y - along * unit[1]) * shrink
    result[2] = (z - along * unit[2]) * shrink


@routine
def turn_back(samples: np.ndarray, offsets: np.ndarray, grad_inputs: np.ndarray, grad_offsets: np.ndarray) -> None:
    for sample in range(TILE):
        x, y, z = _directions(samples, sample)
        store(grad_offsets, sample * 16, fill16(0.0))
        for frame in range(FRAMES):
            own, at = sample * 16 + frame * 6, sample * 32 + frame * 12
            (n, n_shrink), (t, t_shrink) = _frame(offsets, own)
            grad_t, grad_b = (
                _grad_axis(load4(grad_inputs, at), x, y, z),
                _grad_axis(load4(grad_inputs, at + 4), x, y, z),
            )
            grad_n = _grad_axis(load4(grad_inputs, at + 8), x, y, z)
            _through_unit(grad_n, _cross(t, grad_b), n, n_shrink, grad_offsets[own:])
            _through_unit(grad_t, _cross(grad_b, n), t, t_shrink, grad_offsets[own + 3 :])
