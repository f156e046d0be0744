"""Holden et al.'s method: an MLP field is factorised once, and only the left factors and biases are averaged."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hardmine_nerf.federated.exposure import ClientExposure
from hardmine_nerf.federated.lowrank.mlp_field import MlpField, MlpSizes
from hardmine_nerf.federated.lowrank.mlp_passes import fastest_type
from hardmine_nerf.federated.settings import CodecSettings
from hardmine_nerf.federated.wire import messages
from hardmine_nerf.federated.wire.messages import Kind, Shape, Values
from hardmine_nerf.geometry.space import SceneSpace
from hardmine_nerf.ops.interface import Backend, PixelTable
from hardmine_nerf.ops.layout import FEATURES
from hardmine_nerf.ops.noise import random_bits
from hardmine_nerf.ops.reference.pixels import draw_rays
from hardmine_nerf.radiance.metrics import mse_to_psnr
from hardmine_nerf.radiance.occupancy import FIRST_RESOLUTION

_RATE, _STEPS_PER_TENFOLD_DECAY = 5e-3, 250_000
_WARM_UP_STEPS, _STEPS_PER_GRID = 50, 50
_SCORED_BATCHES = 8


def flat_values(weights: Tensor) -> Values:
    return Values(weights.new_zeros(0, FEATURES), weights.detach())


def flat_shape(size: int) -> Shape:
    return Shape((), ((1, size),))


class MlpTrainee:
    """Also trains the initial model, on the coordinator. `table` is in world coordinates."""

    exposure: ClientExposure | None = None

    def __init__(
        self, field: MlpField, space: SceneSpace, allowed: Tensor, table: PixelTable, rays: int, seed: int
    ) -> None:
        self.field, self.contracted, self.rays, self.seed = field, space.contracted, rays, seed
        self.table = space.table_to_scene(table).to(field.weights.device)
        # In place of the original NeRF's centre crop: too many empty pixels teach a young field that all is empty.
        self._cumulative = (32 + self.table.pixels[..., 3].amax(1).long()).cumsum(0)
        self.optimizer, self.steps = torch.optim.Adam([field.weights], _RATE), 0
        self.error, self.allowed = math.nan, allowed

    @property
    def values(self) -> Values:
        return flat_values(self.field.weights)

    def errors(self, step: int) -> Tensor:
        """The coarse and the fine network's mean squared error on that step's rays (Mildenhall et al. 2020, eq. 6)."""
        seed, sizes = random_bits(step, self.seed), self.field.sizes
        rays, targets, *_ = draw_rays(self.table, self._cumulative, self.rays, 0.0, seed)
        generator = torch.Generator().manual_seed(seed)
        jitter = torch.rand(self.rays, sizes.coarse_samples + sizes.fine_samples, generator=generator)
        rgb, alpha = (targets.pixels / 255).split([3, 1], 1)
        passes = self.field.trace(rays, self.contracted, jitter.to(rgb.device), fastest_type(rgb.device))
        errors = [
            traced.colours - rgb * alpha + (alpha - traced.weights.sum(1, keepdim=True)) * targets.backgrounds
            for traced in passes
        ]
        return torch.stack(errors).square().mean(2) @ targets.loss_weights / targets.loss_weights.sum().clamp(min=1)

    @torch.no_grad()
    def score(self) -> float:
        """The PSNR on its own images."""
        errors = [float(self.errors(-1 - batch)[1]) for batch in range(_SCORED_BATCHES)]
        return mse_to_psnr(sum(errors) / len(errors))

    @torch.enable_grad()
    def train(self, steps: int, start: float = 0, end: float = 1, earlier: object = None, team_steps: int = 0) -> None:
        total = self.field.weights.new_zeros(())
        for step in range(steps):
            if step % _STEPS_PER_GRID == 0:
                self.field.find_occupied(self.allowed, self.contracted)
            self.optimizer.param_groups[0]["lr"] = (
                _RATE * min((self.steps + 1) / _WARM_UP_STEPS, 1) * 0.1 ** (self.steps / _STEPS_PER_TENFOLD_DECAY)
            )
            errors = self.errors(self.steps)
            errors.sum().backward()
            total += errors[1].detach()
            self.optimizer.step()
            self.optimizer.zero_grad()
            self.steps += 1
        self.error = float(total) / steps

    def state_dict(self) -> dict[str, Any]:
        return {"field": self.field.state_dict(), "optimizer": self.optimizer.state_dict(), "steps": self.steps}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.field.load_state_dict(state["field"])
        self.optimizer.load_state_dict(state["optimizer"])
        self.steps = state["steps"]


class LowRankPlan(NamedTuple):
    space: SceneSpace
    allowed_cells: bytes
    sizes: MlpSizes
    ranks: tuple[int, ...]
    """Empty, for dense averaging."""
    opening: bytes
    """The first left factors and biases, then the right factors, which are sent only this once."""
    rays: int
    seed: int

    @staticmethod
    def of(field: MlpField, space: SceneSpace, allowed_cells: bytes, rays: int, seed: int) -> "LowRankPlan":
        opening = messages.write_dense(flat_values(torch.cat([field.weights, field.rights])), 0, Kind.WHOLE_MODEL)
        return LowRankPlan(space, allowed_cells, field.sizes, field.ranks, opening, rays, seed)

    @property
    def codec(self) -> CodecSettings:
        return CodecSettings("dense")

    @property
    def shape(self) -> Shape:
        return flat_shape(self._sizes()[0])

    @property
    def dense_bytes(self) -> int:
        return flat_shape(self.sizes.parameters).dense_bytes

    @property
    def message_bytes(self) -> int:
        return len(self.opening) + len(self.allowed_cells)

    @property
    def exposure(self) -> bool:
        return False

    @property
    def fewest_steps(self) -> int:
        return 1

    def first_values(self) -> Values:
        return flat_values(self._opened()[0].clone())

    def trainee(self, table: PixelTable, backend: Backend, client: int, depths: object = None) -> MlpTrainee:
        """The published method has no use for depths."""
        field = MlpField(self.sizes, torch.Generator()).to(backend.device)
        field.install(self.ranks, *self._opened())
        allowed = messages.read_cells(self.allowed_cells, *(FIRST_RESOLUTION,) * 3)
        return MlpTrainee(field, self.space, allowed, table, self.rays, random_bits(client, self.seed))

    def _sizes(self) -> list[int]:
        if not self.ranks:
            return [self.sizes.parameters, 0]
        layers = list(zip(self.sizes.layers, self.ranks, strict=True))
        return [sum(out * (rank + 1) for (out, _), rank in layers), sum(rank * into for (_, into), rank in layers)]

    def _opened(self) -> tuple[Tensor, ...]:
        return messages.read(self.opening, flat_shape(sum(self._sizes()))).values.weights.split(self._sizes())
