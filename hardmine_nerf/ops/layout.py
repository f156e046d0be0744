"""Where each parameter of a field lies. The layout is tiny-cuda-nn's, and the same on every backend."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

FEATURES = 4
"""Values in a table row. Few wide levels touch fewer cache lines than many narrow ones."""
MLP_OUTPUTS = 16
"""Both networks end in this many outputs, and their inputs are padded to a multiple of it."""
HARMONICS = 16
HASH_PRIMES = (1, 2654435761, 805459861)


class Level(NamedTuple):
    scale: float
    side: int
    """Vertices along an edge, or 0 if the level is hashed."""
    rows: int
    first_row: int


class Mlp(NamedTuple):
    """A ReLU network without biases, whose [out, in] matrices lie back to back from `first_param`."""

    inputs: int
    hidden_dim: int
    hidden_layers: int
    first_param: int

    @property
    def shapes(self) -> list[tuple[int, int]]:
        widths = [self.inputs, *[self.hidden_dim] * self.hidden_layers, MLP_OUTPUTS]
        return [(outputs, inputs) for inputs, outputs in pairwise(widths)]

    @property
    def size(self) -> int:
        return sum(outputs * inputs for outputs, inputs in self.shapes)


@dataclass(frozen=True)
class FieldLayout:
    """The sizes of a hash grid and its two networks."""

    num_levels: int
    log2_hashmap_size: int
    base_res: int
    max_res: int
    hidden_dim: int
    colour_layers: int

    @property
    def growth(self) -> float:
        """From one level's resolution to the next (Müller et al. 2022, Eq. 3)."""
        return (self.max_res / self.base_res) ** (1 / max(self.num_levels - 1, 1))

    @cached_property
    def levels(self) -> tuple[Level, ...]:
        # In float32, as tiny-cuda-nn does it: rounding can move the ceiling below.
        growth = np.float32(self.growth)
        limit = 1 << self.log2_hashmap_size
        levels, first_row = [], 0
        for level in range(self.num_levels):
            scale = np.exp2(np.float32(level) * np.log2(growth)) * np.float32(self.base_res) - np.float32(1)
            side = int(np.ceil(scale)) + 1
            rows = min(_round_up(side**3, 8), limit)
            levels.append(Level(float(scale), side if side**3 <= limit else 0, rows, first_row))
            first_row += rows
        return tuple(levels)

    @cached_property
    def density_mlp(self) -> Mlp:
        """Reads the encoding. Output 0 is the log-density."""
        return Mlp(_round_up(self.num_levels * FEATURES, MLP_OUTPUTS), self.hidden_dim, 1, 0)

    @cached_property
    def colour_mlp(self) -> Mlp:
        """Reads the density network's outputs, then the direction's harmonics. Outputs 0-2 are the colour logits."""
        return Mlp(MLP_OUTPUTS + HARMONICS, self.hidden_dim, self.colour_layers, self.density_mlp.size)

    @property
    def dense_shapes(self) -> dict[str, list[tuple[int, int]]]:
        """The [out, in] matrices in each of the field's parameters but the table, by the name that checkpoints use."""
        return {"weights": self.density_mlp.shapes + self.colour_mlp.shapes}

    @cached_property
    def table_rows(self) -> int:
        return self.levels[-1].first_row + self.levels[-1].rows

    @cached_property
    def num_mlp_params(self) -> int:
        return self.density_mlp.size + self.colour_mlp.size


def _round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple
