"""Where a neural material's parameters lie, and what its samples and steps of training hold.

Every layer's sides are padded to a multiple of 16. Padding starts at zero and gets no gradient.
"""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

# A sample's columns. The directions are wi, wo, h and d: their four x, then their four y, then their four z.
DIRECTIONS, TARGET, ATTRIBUTES, SAMPLE = 0, 12, 16, 24
LATENTS, FRAMES = 8, 2
LEAK, SMOOTHING = 0.01, 0.5
"""LeakySmeLU's epsilon and beta."""
BETAS, EPSILON = (0.9, 0.999), 1e-7
"""Adam's."""
SPIKE, SPIKE_FLOOR = 5.0, 1e-2
"""A gradient is cut to this many times its RMS, plus the floor. One highlight could otherwise undo a whole run."""


class Steps(NamedTuple):
    """Several steps of training, for copies of an ensemble. A batch is a slice of a pool of samples."""

    firsts: Int[np.ndarray, "copies steps"]
    size: int
    rates: Float[np.ndarray, " steps"]
    """Bias correction included."""


class Activation(IntEnum):
    NONE = 0
    LEAKY_RELU = 1
    LEAKY_SMELU = 2
    SOFTSIGN = 3


class Layer(NamedTuple):
    """Its [in, out] matrix starts at `first_weight`, and is followed by its bias."""

    inputs: int
    outputs: int
    activation: int
    has_bias: int
    first_weight: int

    @property
    def padded(self) -> tuple[int, int]:
        return -(-self.inputs // 16) * 16, -(-self.outputs // 16) * 16

    @property
    def end(self) -> int:
        return self.first_weight + (self.padded[0] + 1) * self.padded[1]


@dataclass(frozen=True)
class MaterialLayout:
    """A textured material has an encoder, then one layer that makes its frames. Every material ends in a decoder."""

    textured: bool
    width: int = 16
    activation: Activation = Activation.LEAKY_SMELU
    encoder: tuple[int, ...] = (32, 32)
    """Its hidden layers' widths."""

    @cached_property
    def layers(self) -> tuple[Layer, ...]:
        leaky, none = Activation.LEAKY_RELU, Activation.NONE
        encoder = [(*sides, leaky, 1) for sides in pairwise((SAMPLE - ATTRIBUTES, *self.encoder))]
        encoder += [(self.encoder[-1], LATENTS, Activation.SOFTSIGN, 1), (LATENTS, 6 * FRAMES, none, 0)]
        inputs, width = 12 * FRAMES + LATENTS if self.textured else 12, self.width
        decoder = [(inputs, width, self.activation, 1), (width, width, self.activation, 1), (width, 3, none, 1)]
        layers: list[Layer] = []
        for sizes in (encoder if self.textured else []) + decoder:
            layers.append(Layer(*sizes, layers[-1].end if layers else 0))
        return tuple(layers)

    @property
    def size(self) -> int:
        return self.layers[-1].end
