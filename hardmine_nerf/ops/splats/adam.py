"""Adam on the splats that a view showed, in the same pass as the projection's gradient."""

from typing import NamedTuple

import numpy as np

from hardmine_nerf.ops.cpu.runtime.jit import inline, kernel, routine
from hardmine_nerf.ops.cpu.runtime.simd import claim, mask_bits, sqrt, where
from hardmine_nerf.ops.cpu.runtime.vector_math import Vec, clamp, exp, log, maximum, minimum
from hardmine_nerf.ops.splats.blending import BLAME, WEIGHT
from hardmine_nerf.ops.splats.blocks import HARMONICS, LOG_SCALE, MEAN, OPACITY, QUAT, Viewpoint
from hardmine_nerf.ops.splats.gradients import BASIS, BLOCKS_PER_CLAIM, GRADIENTS, SUMS, find_gradients, gather_sums
from hardmine_nerf.ops.splats.interface import HARMONIC_0
from hardmine_nerf.ops.splats.projection import Vec3, dot, row, rows3, seen_from, set_row

BETA1, BETA2, EPSILON = 0.8, 0.99, 1e-12
MIN_WEIGHT = 0.02
"""A splat whose weights in a view sum to less is left alone."""
MAX_LOGIT = 6.0
PIXEL_MEMORY = 0.98

# The rows of a block's state, which starts as zeros. Both moments have a row for each of the block GRADIENTS'. The
# higher harmonics have none, which halves a step's memory traffic: they follow the colour's normalised gradient.
FIRST_MOMENTS, SECOND_MOMENTS = 0, 14
FIRST_WARMTH, SECOND_WARMTH, PIXELS_PER_UNIT, VISITS, TOTAL_WEIGHT, TOTAL_BLAME, STATE_ROWS = range(28, 35)
"""1 - beta^steps for each moment; the zoom of the nearest view of late; and sums over the visits."""


class SplatStep(NamedTuple):
    mean_rate: float
    """In units of the geometric mean of a splat's middle scale and of a pixel's width there."""
    scale_rate: float
    turn_rate: float
    opacity_rate: float
    colour_rate: float
    harmonics_rate: float
    harmonics_decay: float
    scale_decay: float
    """Small, opaque splats show as much as large, faint ones, and are drawn several times sooner."""
    min_pixels: float
    max_pixels: float
    """Bounds on a scale, in the pixels of the nearest view. A huge splat spreads into what no photo shows."""
    max_stretch: float
    """The largest scale over the middle one. A disc may be thin, but a needle may not be long."""
    shrink: float = 1.0
    """How many times smaller the view is than its photo."""
    trust: float = 1.0
    """A factor on the view's gradients."""

    def slowed(self, share: float) -> "SplatStep":
        """With that share of each rate and decay."""
        rates = (name for name in self._fields if name.endswith(("_rate", "_decay")))
        return self._replace(**{name: share * getattr(self, name) for name in rates})


@inline
def _put(blocks: np.ndarray, block: int, which: int, moves: Vec, value: Vec) -> None:
    set_row(blocks, block, which, where(moves, value, row(blocks, block, which)))


@inline
def _moments(state: np.ndarray, block: int, which: int, moves: Vec, gradient: Vec) -> tuple[Vec, Vec]:
    """Updates them, and gives the first one and the gradient, each over the second one's root."""
    first = row(state, block, FIRST_MOMENTS + which) * BETA1 + gradient * (1 - BETA1)
    second = row(state, block, SECOND_MOMENTS + which) * BETA2 + gradient * gradient * (1 - BETA2)
    _put(state, block, FIRST_MOMENTS + which, moves, first)
    _put(state, block, SECOND_MOMENTS + which, moves, second)
    per_root = 1.0 / (sqrt(second) + EPSILON)
    return first * per_root, gradient * per_root


@inline
def _middle(values: Vec3) -> Vec:
    return clamp(values[0], minimum(values[1], values[2]), maximum(values[1], values[2]))


@routine
def _descend(
    splats: np.ndarray, state: np.ndarray, block: int, view: Viewpoint, step: SplatStep, scratch: np.ndarray
) -> None:
    """Kingma and Ba 2015, algorithm 1, with a count of steps for each splat."""
    weight, area, moves = row(scratch, SUMS, WEIGHT), step.shrink**2, row(scratch, SUMS, WEIGHT) > MIN_WEIGHT
    for which in range(HARMONICS + 3):
        moves = moves & (row(scratch, GRADIENTS, which) * row(scratch, GRADIENTS, which) < 1e30)
    first_warmth = row(state, block, FIRST_WARMTH) * BETA1 + (1 - BETA1)
    second_warmth = row(state, block, SECOND_WARMTH) * BETA2 + (1 - BETA2)
    zoom = view.fx * step.shrink / seen_from(splats, block, view)[3]
    finest = maximum(zoom, row(state, block, PIXELS_PER_UNIT) * PIXEL_MEMORY)
    _put(state, block, FIRST_WARMTH, moves, first_warmth)
    _put(state, block, SECOND_WARMTH, moves, second_warmth)
    _put(state, block, PIXELS_PER_UNIT, moves, finest)
    _put(state, block, VISITS, moves, row(state, block, VISITS) + 1.0)
    _put(state, block, TOTAL_WEIGHT, moves, row(state, block, TOTAL_WEIGHT) + weight * area)
    _put(state, block, TOTAL_BLAME, moves, row(state, block, TOTAL_BLAME) + row(scratch, SUMS, BLAME) * area)

    # The gradients give way to Adam's steps at a rate of 1.
    for which in range(HARMONICS + 3):
        if which == QUAT:
            continue
        smooth, raw = _moments(state, block, which, moves, row(scratch, GRADIENTS, which) * (area * step.trust))
        set_row(scratch, GRADIENTS, which, smooth * sqrt(second_warmth) / first_warmth)
        if which >= HARMONICS:
            push = raw * sqrt(second_warmth) * (step.harmonics_rate / HARMONIC_0)
            for index in range(1, (splats.shape[1] - HARMONICS) // 3):
                kept = row(splats, block, which + 3 * index) * (1 - step.harmonics_decay)
                _put(splats, block, which + 3 * index, moves, kept - push * row(scratch, BASIS, index))
            colour = row(splats, block, which) - row(scratch, GRADIENTS, which) * (step.colour_rate / HARMONIC_0)
            _put(splats, block, which, moves, colour)

    logs, pushes, least = (
        rows3(splats, block, LOG_SCALE),
        rows3(scratch, GRADIENTS, LOG_SCALE),
        log(step.min_pixels / finest),
    )
    stride = step.mean_rate * sqrt(exp(_middle(logs)) / finest)
    logs = (
        maximum(logs[0] - pushes[0] * step.scale_rate - step.scale_decay, least),
        maximum(logs[1] - pushes[1] * step.scale_rate - step.scale_decay, least),
        maximum(logs[2] - pushes[2] * step.scale_rate - step.scale_decay, least),
    )
    most = minimum(_middle(logs) + np.log(step.max_stretch), least + np.log(step.max_pixels / step.min_pixels))
    for axis in range(3):
        _put(splats, block, LOG_SCALE + axis, moves, minimum(logs[axis], most))
        mean = row(splats, block, MEAN + axis) - row(scratch, GRADIENTS, MEAN + axis) * stride
        _put(splats, block, MEAN + axis, moves, mean)

    w, v, turn = row(splats, block, QUAT), rows3(splats, block, QUAT + 1), rows3(scratch, GRADIENTS, QUAT + 1)
    half = -0.5 * step.turn_rate
    per_length = 1.0 / sqrt((w * w + dot(v, v)) * (1.0 + dot(turn, turn) * (half * half)))
    _put(splats, block, QUAT, moves, (w - dot(v, turn) * half) * per_length)
    for axis in range(3):
        one, other = (axis + 1) % 3, (axis + 2) % 3
        turned = v[axis] + (w * turn[axis] + v[one] * turn[other] - v[other] * turn[one]) * half
        _put(splats, block, QUAT + 1 + axis, moves, turned * per_length)

    logit = row(splats, block, OPACITY) - row(scratch, GRADIENTS, OPACITY) * step.opacity_rate
    _put(splats, block, OPACITY, moves, minimum(logit, MAX_LOGIT))


@kernel
def descend(
    counters: np.ndarray,
    worker: int,
    splats: np.ndarray,
    view: Viewpoint,
    words: np.ndarray,
    visible: np.ndarray,
    pairs: np.ndarray,
    scratches: np.ndarray,
    state: np.ndarray,
    step: SplatStep,
) -> None:
    scratch = scratches[worker]
    while True:
        first = claim(counters, 0, BLOCKS_PER_CLAIM)
        if first >= len(splats):
            return
        for block in range(first, min(first + BLOCKS_PER_CLAIM, len(splats))):
            if visible[block]:
                gather_sums(words, np.int64(visible[block]), block, pairs, scratch)
                if mask_bits(row(scratch, SUMS, WEIGHT) > MIN_WEIGHT):
                    find_gradients(splats, block, view, scratch)
                    _descend(splats, state, block, view, step, scratch)
