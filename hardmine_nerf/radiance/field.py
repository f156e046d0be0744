"""The parameters of a hash-grid field."""

import math

import torch
from torch import nn

from hardmine_nerf.ops.interface import FieldParams, RowGradient
from hardmine_nerf.ops.layout import FEATURES, FieldLayout
from hardmine_nerf.ops.memory import table_zeros

_DENSITY_GAIN = 4.0
"""On the first weights of the log-density, which must span far more than a colour logit before surfaces are sharp."""


class HashField(nn.Module):
    """`weights` holds the density network, then the colour network, as an Instant-NGP snapshot does."""

    def __init__(self, layout: FieldLayout, generator: torch.Generator) -> None:
        super().__init__()
        self.layout = layout
        self.table = nn.Parameter(table_zeros(layout.table_rows, FEATURES).uniform_(-1e-4, 1e-4, generator=generator))
        shapes = layout.density_mlp.shapes + layout.colour_mlp.shapes
        limits = torch.cat([torch.full((math.prod(shape),), math.sqrt(6 / sum(shape))) for shape in shapes])
        limits[math.prod(shapes[0]) :][: layout.width] *= _DENSITY_GAIN
        self.weights = nn.Parameter(torch.empty_like(limits).uniform_(-1, 1, generator=generator) * limits)
        self.table_gradient: RowGradient | None = None
        """Stands in for `table.grad`: zeroing or scanning a dense gradient would cost a large part of a step."""

    def resize(self, layout: FieldLayout) -> None:
        """Makes room for a saved field of another size."""
        self.layout = layout
        self.table.data = table_zeros(layout.table_rows, FEATURES, self.table.device)
        self.weights.data = self.weights.new_zeros(layout.num_weights)

    def params(self, active_levels: int) -> FieldParams:
        return FieldParams(self.layout, self.table, self.weights, active_levels)
