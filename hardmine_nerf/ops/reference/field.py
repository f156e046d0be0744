"""The hash encoding and the networks."""

import torch
from jaxtyping import Float, Int
from torch import Tensor

from hardmine_nerf.ops.interface import FieldParams
from hardmine_nerf.ops.layout import HASH_PRIMES, Level, Mlp

Positions = Float[Tensor, "samples 3"]


def corners(level: Level, positions: Positions) -> tuple[Int[Tensor, "samples 8"], Float[Tensor, "samples 8"]]:
    """The table rows around each position, and their trilinear weights (Müller et al. 2022; the hash is Eq. 4)."""
    scaled = positions * level.scale + 0.5
    cell = scaled.detach().floor()
    x, y, z = torch.stack([1 - (scaled - cell), scaled - cell], -1).unbind(1)
    weights = x[:, None, None, :] * y[:, None, :, None] * z[:, :, None, None]
    factors = torch.tensor((1, level.side, level.side**2) if level.side else HASH_PRIMES, device=positions.device)
    i, j, k = (torch.stack([cell, cell + 1], -1).long() * factors[:, None]).unbind(1)
    i, j, k = i[:, None, None, :], j[:, None, :, None], k[:, :, None, None]
    rows = (i + j + k) % level.rows if level.side else (i ^ j ^ k) & (level.rows - 1)
    return rows.flatten(1) + level.first_row, weights.flatten(1)


def encode(field: FieldParams, positions: Positions) -> Float[Tensor, "samples inputs"]:
    found = [corners(level, positions) for level in field.layout.levels[: field.active_levels]]
    rows, weights = (torch.stack(part, 1) for part in zip(*found, strict=True))
    values = field.table.index_select(0, rows.flatten()).unflatten(0, rows.shape)
    features = (values * weights[..., None]).sum(2).flatten(1)
    return torch.nn.functional.pad(features, (0, field.layout.density_mlp.inputs - features.shape[1]))


def run_mlp(mlp: Mlp, mlp_params: Tensor, values: Tensor) -> Float[Tensor, "samples 16"]:
    matrices = mlp_params[mlp.first_param :][: mlp.size].split([outputs * inputs for outputs, inputs in mlp.shapes])
    for index, (matrix, shape) in enumerate(zip(matrices, mlp.shapes, strict=True)):
        values = (values.relu() if index else values) @ matrix.view(shape).T
    return values
