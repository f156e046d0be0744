"""Runs every member's networks on one encoding of the samples. It is plain torch, so it serves every backend."""

import torch
from jaxtyping import Float
from torch import Tensor

from hardmine_nerf.ops.interface import FieldGradient, FieldParams, Rays, RowGradient, Samples
from hardmine_nerf.ops.reference.backend import TorchBackend
from hardmine_nerf.ops.reference.field import encode, run_mlp
from hardmine_nerf.ops.reference.marching import to_unit_cube


class SharedEncoding:
    """The field's `mlp_params` have a row for each member."""

    logits: Float[Tensor, "members samples 4"]

    @torch.enable_grad()
    def __init__(self, field: FieldParams, contracted: bool, rays: Rays, samples: Samples, to_positions: bool) -> None:
        origins, directions = (each[samples.ray_indices] for each in (rays.origins, rays.directions))
        positions = to_unit_cube(contracted, origins + samples.distances[:, None] * directions)
        finest = field.layout.levels[field.active_levels - 1]
        self._table = field.table.detach()[: finest.first_row + finest.rows].requires_grad_()
        self._positions = positions.requires_grad_(to_positions)
        self._mlp_params = field.mlp_params.detach().requires_grad_()
        self._encoding = encode(field._replace(table=self._table), positions)
        self._features = self._encoding.detach().expand(len(self._mlp_params), -1, -1).requires_grad_()

        def run_member(mlp_params: Tensor, features: Tensor) -> Tensor:
            geometry = run_mlp(field.layout.density_mlp, mlp_params, features)
            return TorchBackend().shade(field._replace(mlp_params=mlp_params), geometry, directions)

        self._logits = torch.vmap(run_member)(self._mlp_params, self._features)
        self.logits = self._logits.detach()

    def backward(self, grad_logits: Float[Tensor, "members samples 4"]) -> FieldGradient:
        """Each member gets its own gradient. The table gets their mean, to which a diverged member adds nothing."""
        grad_params, grad_features = torch.autograd.grad(self._logits, (self._mlp_params, self._features), grad_logits)
        self._encoding.backward(grad_features.nan_to_num_(0, 0, 0).mean(0))
        assert self._table.grad is not None
        return FieldGradient(RowGradient.of_all_rows(self._table.grad), grad_params, self._positions.grad)
