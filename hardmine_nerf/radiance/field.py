"""The parameters of a hash-grid field."""

import copy
import math

import torch
from torch import Tensor, nn

from hardmine_nerf.ops.interface import FieldParams, RowGradient
from hardmine_nerf.ops.layout import FEATURES, FieldLayout
from hardmine_nerf.ops.memory import table_zeros

_DENSITY_GAIN = 4.0
"""On the first weights of the log-density, which must span far more than a colour logit before surfaces are sharp."""


class HashField(nn.Module):
    """The `table`, then a flat parameter for each of the layout's `dense_shapes`, of a multiple of four values."""

    weights: nn.Parameter
    """The density network, then the colour network, as in an Instant-NGP snapshot."""

    def __init__(self, layout: FieldLayout, generator: torch.Generator) -> None:
        super().__init__()
        self.layout = layout
        self.table = nn.Parameter(table_zeros(layout.table_rows, FEATURES).uniform_(-1e-4, 1e-4, generator=generator))
        for name, shapes in layout.dense_shapes.items():
            limits = torch.cat([torch.full((math.prod(shape),), math.sqrt(6 / sum(shape))) for shape in shapes])
            if name == "weights":
                limits[math.prod(shapes[0]) :][: layout.hidden_dim] *= _DENSITY_GAIN
            setattr(self, name, nn.Parameter(torch.empty_like(limits).uniform_(-1, 1, generator=generator) * limits))
        self.table_gradient: RowGradient | None = None
        """Stands in for `table.grad`: zeroing or scanning a dense gradient would cost a large part of a step."""
        self._joined = torch.empty(0)

    def resize(self, layout: FieldLayout) -> None:
        """Makes room for a saved field of another size."""
        self.layout = layout
        self.table.data = table_zeros(layout.table_rows, FEATURES, self.table.device)
        for name, size in self.dense_sizes().items():
            self.get_parameter(name).data = self.table.new_zeros(size)

    def params(self, active_levels: int) -> FieldParams:
        return FieldParams(self.layout, self.table, self.weights, active_levels)

    def dense_values(self) -> Tensor:
        """All parameters but the table, back to back. Writing to it changes them."""
        sizes = self.dense_sizes()
        parts = [self.get_parameter(name) for name in sizes]
        if self._joined.data_ptr() != parts[0].data_ptr():
            self._joined = torch.cat(tuple(parts)).detach()
            for part, own in zip(parts, self._joined.split(list(sizes.values())), strict=True):
                part.data = own
        return self._joined

    def with_values(self, table: Tensor, dense_values: Tensor) -> "HashField":
        """They are not copied."""
        other, sizes = copy.copy(self), self.dense_sizes()
        named = {"table": table, **dict(zip(sizes, dense_values.split(list(sizes.values())), strict=True))}
        other._parameters = {name: nn.Parameter(values) for name, values in named.items()}
        return other

    def dense_sizes(self) -> dict[str, int]:
        return {name: sum(map(math.prod, shapes)) for name, shapes in self.layout.dense_shapes.items()}
