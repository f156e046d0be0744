"""The one training step: draw, score, select, learn, update."""

import inspect
import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from hardmine_nerf.geometry.depth_maps import PatchDepths
from hardmine_nerf.mining.error_map import ErrorMap
from hardmine_nerf.mining.modes import MODES
from hardmine_nerf.mining.rules import PaperRule, sound_total
from hardmine_nerf.mining.settings import MiningSettings
from hardmine_nerf.ops.interface import Batch, FieldGradient, PixelTable, RowGradient, Samples, Selection
from hardmine_nerf.ops.noise import random_bits
from hardmine_nerf.radiance.corrections.base import StepGradients
from hardmine_nerf.radiance.optimizer import SparseAdam
from hardmine_nerf.training import losses as _losses  # noqa: F401  Importing them registers them.
from hardmine_nerf.training.hardness import STEPS_PER_RECORD
from hardmine_nerf.training.parts import Parts
from hardmine_nerf.training.ray_count import FIRST_RAYS, next_ray_count
from hardmine_nerf.training.schedule import DECAY, YOUNG_STEPS, phase_at
from hardmine_nerf.training.scoring import LossInputs, Scored, score
from hardmine_nerf.training.settings import LossSettings
from hardmine_nerf.training.upkeep import TrainingViews, empty_unseen_cells, tighten_object_hull, update_occupancy

_DRAWING, _SELECTING = range(2)


class Step(NamedTuple):
    scored: Scored
    selection: Selection | None
    """None if the batch has nothing sound to teach. It then leaves no trace in what was learned."""
    table_gradient: RowGradient | None = None
    """Good until the next step."""


class Learner(nn.Module):
    """Holds all running state of training but the optimizer's. `table` and `depths` are in world coordinates."""

    def __init__(
        self,
        parts: Parts,
        table: PixelTable,
        settings: MiningSettings,
        seed: int,
        depths: PatchDepths | None = None,
        losses: LossSettings | None = None,
    ) -> None:
        super().__init__()
        self.parts, self.settings, self.seed, self.losses = parts, settings, seed, losses or LossSettings()
        self._world, self.views = (table, depths), TrainingViews(parts, table, depths)
        self.optimizer = SparseAdam(parts.scene.field, parts.scene.backend, settings.learning_rate)
        self.error_map, self.rule = ErrorMap(len(table.corners)), PaperRule()
        self.mode = MODES[settings.mode](settings, self.rule, self.error_map)
        self.to(table.poses.device)
        self.steps, self.rays, self._drawn_rays = 0, FIRST_RAYS, FIRST_RAYS
        self.reached = 0.0
        """The furthest progress so far. A longer limit lowers the progress, but not this."""
        self.decay = DECAY
        self.alone = True
        """False if others train the same field, on other views."""
        self.team_steps: int | None = None
        """Those of all who train it. The schedule follows them in place of its own."""
        self.phase = phase_at(0, parts.scene.preset)
        self._eager_step, self._eager_samples = -1, 0

    def step(self, progress: float | None, report: Callable[[Step], None] = lambda _: None) -> Step:
        """With None it is a replay: the host does none of its own work, and reads nothing from the device.

        `report` is shown the scoring pass, at a time when it holds up the fewest threads.
        """
        step, scene = self(progress), self.parts.scene
        field = scene.field
        if step.selection is None:
            report(step)
        else:
            scene.backend.defer(partial(report, step))
            gradient, added = self.learn(step.scored, step.selection), field.weights.grad
            field.weights.grad = gradient if added is None else gradient + added
        step = step._replace(table_gradient=field.table_gradient)
        self.update()
        return step

    def forward(self, progress: float | None) -> Step:
        """The part of a step that needs no graph."""
        if progress is not None:
            self.prepare(progress)
        scored = self.score(self.draw())
        return Step(scored, self.select(scored) if progress is None or self.read_back(scored) else None)

    def prepare(self, progress: float) -> None:
        self.follow_schedule(progress)
        if self.steps == 0:
            empty_unseen_cells(self.parts.scene, self.views, self.alone)
        update_occupancy(self.parts.scene, self.steps, self.phase)
        if self.steps == YOUNG_STEPS and self.alone:
            tighten_object_hull(self.parts.scene, self.views)
        self.keep_up()
        self._drawn_rays = self.rays

    def follow_schedule(self, progress: float) -> None:
        scene, self.reached = self.parts.scene, max(self.reached, progress)
        steps = self.steps if self.team_steps is None else self.team_steps
        self.phase = phase_at(progress, scene.preset, steps, self.reached, self.decay)
        scene.step_size, scene.active_levels = self.phase.step_size, self.phase.active_levels

    def keep_up(self) -> None:
        """The periodic work that also runs between replays."""
        self.views.correct(self.steps, self.phase)
        self.mode.before_step(self.steps)

    def draw(self) -> Batch:
        scene, seed = self.parts.scene, self._seed(_DRAWING)
        batch = scene.backend.draw_rays(
            self.views.table, self.mode.patch_weights(), self._drawn_rays, float(scene.preset.near), seed
        )
        for correction in self.parts.corrections.enabled():
            batch = correction.adjust(batch)
        return batch

    def score(self, batch: Batch) -> Scored:
        scene = self.parts.scene
        return self._score_samples(batch, scene.trace(batch.rays, self.mode.keep, scene.step_size))

    def _score_samples(self, batch: Batch, samples: Samples) -> Scored:
        self.optimizer.zero_grad()
        targets = batch.targets
        if samples.whole is not None:
            batch = batch._replace(targets=targets._replace(loss_weights=targets.loss_weights * samples.whole))
        inputs = LossInputs(self.parts.scene, batch, samples, self.views.depth_prior, self.reached)
        return score(inputs, self.losses, float(self.phase.distortion))

    def read_back(self, scored: Scored) -> bool:
        """All that the host reads of a batch. False if it has nothing sound to teach."""
        batch, samples, scores, loss, _ = scored
        steps, self._eager_step = max(self.steps - self._eager_step, 1), self.steps
        count = self._eager_samples = samples.total()
        self.fit_ray_count(1)
        scene, norms = self.parts.scene, scores.norms[:count]
        if not (math.isfinite(loss) and sound_total(norms)):
            return False
        if self.mode.follows_rule:
            self.rule.observe(norms, steps)
        else:
            scene.backend.defer(partial(self.rule.observe, norms, steps))
        if self.steps % STEPS_PER_RECORD == 0:
            scene.backend.defer(partial(self.parts.hardness.record, batch.rays, samples, norms, scene.space.contracted))
        return True

    def fit_ray_count(self, steps: int) -> None:
        """For the next eager step. Replays draw as many rays as the last one, which the capacities were fitted to."""
        self.rays = next_ray_count(self._drawn_rays, self._eager_samples, self._wanted_samples(), steps)

    def select(self, scored: Scored) -> Selection:
        batch, samples, scores, *_ = scored
        scene = self.parts.scene
        marks = scene.grid.densities, scene.space.contracted, batch.rays, samples, scores.weights
        scene.backend.defer(partial(scene.backend.mark_cells, *marks))
        scene.backend.defer(partial(self.mode.record, batch, samples, scores))
        return self.mode.select(scene.backend, samples, scores, self._eager_samples, self._seed(_SELECTING))

    def learn(self, scored: Scored, selection: Selection) -> Tensor:
        """The gradient pass. Returns the MLPs' gradient, and leaves the others with their owners."""
        (scene, corrections, _), (batch, samples, scores, *_) = self.parts, scored
        gradient = self._backward(scored, selection)
        scene.field.table_gradient = gradient.table
        contracted = scene.space.contracted
        found = StepGradients(batch, samples, selection.indices, contracted, scores.grad_gains, gradient.positions)
        for correction in corrections.enabled():
            scene.backend.defer(partial(correction.add_gradients, found))
        return gradient.mlp_params

    def loss(self, step: Step) -> Tensor:
        """For a caller with autograd: its value is the pixels' loss, and its `backward` is `learn`."""
        return _MinedLoss.apply(self.parts.scene.field.weights, self.learn, step)

    def update(self) -> None:
        """Applies the gradients that `learn` left, and ends the step."""
        self._descend()
        self.steps += 1

    @property
    def can_replay(self) -> bool:
        return True

    def _backward(self, scored: Scored, selection: Selection) -> FieldGradient:
        (scene, corrections, _), (_, samples, scores, *_) = self.parts, scored
        to_poses = corrections.poses.enabled
        return scene.backend.backward(scene.field_params(), samples, scores.gradients, selection, to_poses)

    def _wanted_samples(self) -> float:
        return self.mode.final_samples(self.views.table.poses.is_cuda) * self.phase.batch_share

    def _descend(self) -> None:
        self.optimizer.param_groups[0]["lr"] = self.settings.learning_rate * self.phase.rate_share
        inspect.unwrap(type(self.optimizer).step)(self.optimizer)  # Torch's profiling hooks would add 1% to a step.
        self.optimizer.zero_grad()

    def _seed(self, purpose: int) -> int:
        return random_bits(2 * self.steps + purpose, self.seed)

    def get_extra_state(self) -> dict[str, Any]:
        return {"steps": self.steps, "rays": self.rays, "seed": self.seed, "reached": self.reached}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        """The scene is loaded first, and may have brought another space."""
        self.steps, self.rays, self.seed = state["steps"], state["rays"], state["seed"]
        self.reached, self._eager_step = state["reached"], self.steps - 1
        self.views = TrainingViews(self.parts, *self._world)


class _MinedLoss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, mlp_params: Tensor, learn: Any, step: Step) -> Tensor:
        ctx.learn, ctx.step = learn, step
        return step.scored.loss.clone()

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, None, None]:
        scored, selection, _ = ctx.step
        if selection is None:
            return None, None, None
        scored = scored._replace(scores=scored.scores._replace(grad_gains=scored.scores.grad_gains * upstream[0]))
        return ctx.learn(scored, selection._replace(factors=selection.factors * upstream[0])), None, None
