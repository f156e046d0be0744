"""The training step of hardmine-ngp, for an ensemble of small networks on one table."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Protocol

import torch
from jaxtyping import Float
from torch import Tensor, nn

from hardmine_nerf.ensemble.members import Members, Schedule
from hardmine_nerf.ensemble.shared_encoding import SharedEncoding
from hardmine_nerf.geometry.depth_maps import PatchDepths
from hardmine_nerf.mining.settings import MiningSettings
from hardmine_nerf.ops.interface import Batch, FieldGradient, Keep, PixelTable, RowGradient, Selection
from hardmine_nerf.ops.layout import FEATURES
from hardmine_nerf.ops.noise import random_bits
from hardmine_nerf.radiance.field import HashField
from hardmine_nerf.radiance.optimizer import adam_step
from hardmine_nerf.training.learner import Learner
from hardmine_nerf.training.parts import Parts
from hardmine_nerf.training.scoring import Scored
from hardmine_nerf.training.settings import LossSettings

_MIN_TRANSMITTANCE = 1e-4
"""Rays go on well past the leader's surface, so that a member whose own lies deeper is not cut short."""


class Quantiser(Protocol):
    def follow(self, progress: float, steps: int) -> None: ...
    def lifted(self) -> AbstractContextManager[None]: ...


class EnsembleLearner(Learner):
    """A member is a draw of all the field's parameters but its table (Bitterli et al. 2026).

    During the contest the field has a copy of the leader, which places the samples, keeps the occupancy grid and the
    error map, and is what every tool sees. The survivor then trains in the field alone, and through the `quantiser`.
    """

    # From a contest's scoring pass to the end of its step.
    _shared: SharedEncoding
    _grad_logits: Float[Tensor, "members samples 4"]
    _grad_values: Float[Tensor, "members values"]

    def __init__(
        self,
        parts: Parts,
        table: PixelTable,
        settings: MiningSettings,
        seed: int,
        schedule: Schedule,
        depths: PatchDepths | None = None,
        losses: LossSettings | None = None,
        quantiser: Quantiser | None = None,
    ) -> None:
        super().__init__(parts, table, settings, seed, depths, losses)
        field = parts.scene.field
        tableless = replace(field.layout, log2_hashmap_size=0)
        chances = (torch.Generator().manual_seed(random_bits(member, seed)) for member in range(1, schedule.members))
        fields = (field, *(HashField(tableless, chance) for chance in chances))
        self.members = Members(torch.stack([each.dense_values().to(table.poses.device) for each in fields]))
        self.schedule, self.quantiser = schedule, quantiser

    @property
    def in_contest(self) -> bool:
        return len(self.members) > 1

    @property
    def can_replay(self) -> bool:
        return not self.in_contest

    def prepare(self, progress: float) -> None:
        if self.in_contest:
            before = len(self.members)
            self.members.prune(self.schedule.size_at(progress))
            self.rays = self.rays * before // len(self.members)
            self._seat(self.members.leader)
        super().prepare(progress)
        if self.quantiser and not self.in_contest:
            self.quantiser.follow(self.reached, self.steps)

    def score(self, batch: Batch) -> Scored:
        """Scores every member, and gives the leader's."""
        if not self.in_contest:
            return super().score(batch)
        (scene, corrections, _), members, leader = self.parts, self.members, self.members.leader
        marching = scene.marching(scene.step_size)._replace(min_density=0.0, min_transmittance=_MIN_TRANSMITTANCE)
        field, occupancy = scene.field_params(), scene.grid.packed(scene.backend)
        samples = scene.backend.trace(field, occupancy, marching, batch.rays, Keep.NOTHING)
        field = field._replace(mlp_params=members.values[:, : field.layout.num_mlp_params])
        self._shared = SharedEncoding(field, marching.contracted, batch.rays, samples, corrections.poses.enabled)
        scored, gradients = [], []
        for member, logits in enumerate(self._shared.logits):
            self._seat(member)
            scored.append(self._score_samples(batch, samples._replace(logits=logits)))
            # A loss may have differentiated the member's parameters itself.
            gradients += [torch.zeros_like(each) if each.grad is None else each.grad for each in self._dense_parts()]
        self._seat(leader)
        self._grad_logits = torch.stack([each.scores.gradients for each in scored])
        self._grad_values = torch.cat(gradients).view_as(members.values)
        members.record(torch.stack([each.loss for each in scored]), 1, self.steps + 1)
        return scored[leader]

    def select(self, scored: Scored) -> Selection:
        """Members differ in which samples they find hard, so a contest keeps them all."""
        selection, norms = super().select(scored), scored.scores.norms
        if not self.in_contest:
            return selection
        return Selection(torch.arange(len(norms), device=norms.device), torch.ones_like(norms))

    def _backward(self, scored: Scored, selection: Selection) -> FieldGradient:
        if not self.in_contest:
            return super()._backward(scored, selection)
        gradient = self._shared.backward(self._grad_logits * selection.factors[:, None])
        self._grad_values[:, : gradient.mlp_params.shape[1]] += gradient.mlp_params
        return gradient._replace(mlp_params=gradient.mlp_params[self.members.leader])

    def _wanted_samples(self) -> float:
        return super()._wanted_samples() / len(self.members)

    def _descend(self) -> None:
        has_learned = self.parts.scene.field.table_gradient is not None
        with self.quantiser.lifted() if self.quantiser else nullcontext():
            super()._descend()
        if self.in_contest and has_learned:
            optimizer, group, members = self.optimizer, self.optimizer.param_groups[0], self.members
            step = adam_step(optimizer.network_share * group["lr"], group["steps"])
            values, moments = members.values.view(-1, FEATURES), members.moments.view(-1, 2 * FEATURES)
            optimizer.backend.adam(values, moments, RowGradient.of_all_rows(self._grad_values), step)
            self._seat(members.leader)

    def _dense_parts(self) -> list[nn.Parameter]:
        field = self.parts.scene.field
        return [field.get_parameter(name) for name in field.dense_sizes()]

    def _seat(self, member: int) -> None:
        """Copies it into the field, and its moments into the optimizer."""
        parts = self._dense_parts()
        values = self.members.values[member].split([len(part) for part in parts])
        moments = self.members.moments[member].split([2 * len(part) for part in parts])
        for part, own, own_moments in zip(parts, values, moments, strict=True):
            part.detach().copy_(own)
            self.optimizer.state[part]["moments"].view(-1).copy_(own_moments)
