"""The training step of hardmine-ngp, for an ensemble of fields that share their rays and sample positions."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol

import torch
from torch.nn.utils import parameters_to_vector
from torch.nn.utils.rnn import pad_sequence

from hardmine_nerf.ensemble.members import Members, Schedule
from hardmine_nerf.geometry.depth_maps import PatchDepths
from hardmine_nerf.mining.settings import MiningSettings
from hardmine_nerf.ops.interface import Batch, Keep, PixelTable, Rays, Samples
from hardmine_nerf.ops.layout import FEATURES
from hardmine_nerf.ops.noise import random_bits
from hardmine_nerf.radiance.field import HashField
from hardmine_nerf.radiance.settings import Preset, field_layout
from hardmine_nerf.training.learner import Learner
from hardmine_nerf.training.parts import Parts
from hardmine_nerf.training.schedule import phase_at
from hardmine_nerf.training.scoring import Scored
from hardmine_nerf.training.settings import LossSettings

_STEPS_PER_RANKING = 16
_MARGIN_STEPS = 2.5


class Quantiser(Protocol):
    def follow(self, progress: float, steps: int) -> None: ...
    def lifted(self) -> AbstractContextManager[None]: ...


class EnsembleLearner(Learner):
    """The scene's field is always a view of the leading member, so that whatever renders it sees that one.

    The leader also keeps the occupancy grid and the error map, and says where each ray ends. Members take the
    `presets` in turn, and the last one left trains through the `quantiser`.
    """

    def __init__(
        self,
        parts: Parts,
        table: PixelTable,
        settings: MiningSettings,
        seed: int,
        schedule: Schedule,
        depths: PatchDepths | None = None,
        losses: LossSettings | None = None,
        presets: Sequence[Preset] = (),
        quantiser: Quantiser | None = None,
    ) -> None:
        super().__init__(parts, table, settings, seed, depths, losses)
        seeds = (seed, *(random_bits(member, seed) for member in range(1, schedule.members)))
        self._presets, self.quantiser = list(presets)[: schedule.members] or [parts.scene.preset], quantiser
        fields = (
            HashField(field_layout(self._preset(number)), torch.Generator().manual_seed(each))
            for number, each in enumerate(seeds)
        )
        values = pad_sequence([parameters_to_vector(field.parameters()).detach() for field in fields], True)
        self.schedule, self.members, self._leader = schedule, Members(values.to(table.poses.device)), 0
        self._seat(0)

    def prepare(self, progress: float) -> None:
        members, before = self.members, len(self.members)
        members.prune(self.schedule.size_at(progress))
        self.rays = self.rays * before // len(members)
        if len(members) < before or self.steps % _STEPS_PER_RANKING == 0:
            self._leader = members.leader
        self._seat(self._leader)
        super().prepare(progress)
        if self.quantiser and len(members) == 1:
            self.quantiser.follow(self.reached, self.steps)

    def draw(self) -> Batch:
        batch = super().draw()
        return batch if len(self.members) == 1 else batch._replace(rays=self._ended_by_leader(batch.rays))

    def score(self, batch: Batch) -> Scored:
        """The others take their whole step here. The caller goes on with the leader's."""
        if len(self.members) == 1:
            return super().score(batch)
        losses = torch.empty_like(self.members.losses)
        for member in sorted(range(len(self.members)), key=lambda each: each == self._leader):
            self._seat(member)
            scored = super().score(batch)
            losses[member] = scored.loss
            if member != self._leader:
                self._follow(scored)
        self.members.record(losses, 1, self.steps + 1)
        return scored

    @property
    def can_replay(self) -> bool:
        return len(self.members) == 1

    def _wanted_samples(self) -> float:
        return super()._wanted_samples() / len(self.members)

    def _trace(self, rays: Rays) -> Samples:
        scene = self.parts.scene
        return scene.trace(rays, self.mode.keep, scene.step_size, every_step=len(self.members) > 1)

    def _ended_by_leader(self, rays: Rays) -> Rays:
        scene = self.parts.scene
        samples = scene.trace(rays, Keep.NOTHING, scene.step_size)
        if len(samples.distances) == 0:
            return rays
        lasts = samples.distances[(samples.packed_info.sum(1) - 1).clamp(min=0)]
        # In a contracted scene, a step's length grows with the square of the distance.
        stretch = (rays.origins + lasts[:, None] * rays.directions).abs().amax(1).clamp(min=1) ** 2
        opaque = scene.backend.composite(samples).opacities > 0.98
        return rays._replace(fars=(lasts + _MARGIN_STEPS * scene.step_size * stretch).where(opaque, rays.fars))

    def _follow(self, scored: Scored) -> None:
        samples, scores, loss = scored.samples, scored.scores, scored.loss
        if loss.isfinite() and samples.total():
            backend, seed = self.parts.scene.backend, random_bits(self.steps, self.seed + 1)
            selection = self.mode.select(backend, samples, scores, samples.total(), seed)
            self.parts.scene.field.weights.grad = self.learn(scored, selection)
            self._descend()
            self.optimizer.param_groups[0]["steps"] -= 1  # All members share one count, which the leader advances.

    def _descend(self) -> None:
        with self.quantiser.lifted() if self.quantiser else nullcontext():
            super()._descend()

    def _preset(self, number: int) -> Preset:
        return self._presets[number % len(self._presets)]

    def _seat(self, member: int) -> None:
        scene, field = self.parts.scene, self.parts.scene.field
        if len(self._presets) > 1 and (preset := self._preset(int(self.members.numbers[member]))) != scene.preset:
            scene.preset, field.layout = preset, field_layout(preset)
            scene.active_levels = phase_at(self.reached, preset).active_levels
        sizes = [field.layout.table_rows * FEATURES, *field.dense_sizes().values()]
        values = self.members.values[member, : sum(sizes)].split(sizes)
        moments = self.members.moments[member, : 2 * sum(sizes)].split([2 * size for size in sizes])
        for part, own, own_moments in zip(field.parameters(), values, moments, strict=True):
            part.data = own.view(-1, *part.shape[1:])
            self.optimizer.state[part]["moments"] = own_moments.view(-1, 2 * FEATURES)

    def get_extra_state(self) -> dict[str, Any]:
        presets = [each._asdict() for each in self._presets]
        return {**super().get_extra_state(), "leader": self._leader, "presets": presets}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        super().set_extra_state(state)
        self._leader = state["leader"]
        self._presets = [Preset(**each | self.parts.scene.settings.overrides()) for each in state["presets"]]
