"""One training step: draw, score, select, learn."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from hardmine_nerf.mining import rules
from hardmine_nerf.mining.error_map import ErrorMap
from hardmine_nerf.mining.hardness import STEPS_A_RECORD, HardnessMap
from hardmine_nerf.mining.schedule import grid_update_at, phase_at
from hardmine_nerf.mining.settings import MiningSettings
from hardmine_nerf.ops.interface import Batch, Keep, PixelTable, Regularisers, Samples, Scores, Selection
from hardmine_nerf.ops.noise import random_bits
from hardmine_nerf.radiance.corrections import STEPS_AN_UPDATE, ViewCorrections
from hardmine_nerf.radiance.optimizer import SparseAdam
from hardmine_nerf.radiance.scene import Scene
from hardmine_nerf.radiance.visibility import carve, seen_cells

_MIN_RAYS, _MOST_RAYS_A_SAMPLE = 32, 2
_DRAWING, _SELECTING = range(2)


class Scored(NamedTuple):
    batch: Batch
    samples: Samples
    scores: Scores
    loss: float


class Parts(NamedTuple):
    """What a learner trains. They belong to the model, which can be opened without any training pixels."""

    scene: Scene
    corrections: ViewCorrections
    hardness: HardnessMap


class Learner(nn.Module):
    """Holds all running state of training but the optimizer's. `table` is in world coordinates."""

    def __init__(self, parts: Parts, table: PixelTable, settings: MiningSettings, seed: int) -> None:
        super().__init__()
        self.parts, self.settings, self.seed = parts, settings, seed
        self.table = parts.scene.space.table_to_scene(table)
        self.given_poses = self.table.poses
        self.optimizer = SparseAdam(parts.scene.field, parts.scene.backend, settings.learning_rate)
        self.error_map, self.rule = ErrorMap(len(table.corners)), rules.PaperRule()
        self.to(table.poses.device)
        self.steps, self.rays = 0, 2 * _MIN_RAYS
        self._phase = phase_at(0, parts.scene.recipe)
        self._poses_stale = parts.corrections.pose_mode != "off"

    def draw(self, progress: float) -> Batch:
        """Also brings the schedules, the occupancy grid and the error map up to date."""
        scene, corrections = self.parts.scene, self.parts.corrections
        self._phase = phase_at(progress, scene.recipe)
        scene.step, scene.active_levels = self._phase.step, self._phase.active_levels
        self._update_grid()
        if self._poses_stale:
            self.table, self._poses_stale = self.table._replace(poses=corrections.corrected(self.given_poses)), False
        cumulative = None
        if self.settings.mode == "combined":
            if self.steps % self.error_map.steps_a_refresh == 0:
                self.error_map.refresh()
            cumulative = self.error_map.cumulative
        batch = scene.backend.draw_rays(
            self.table, cumulative, self.rays, float(scene.recipe.near), self._seed(_DRAWING)
        )
        return corrections.with_gains(batch)

    def score(self, batch: Batch) -> Scored:
        """The pass without a graph."""
        scene = self.parts.scene
        samples = scene.trace(
            batch.rays, Keep.ACTIVATIONS if self.settings.mode == "off" else Keep.ENCODINGS, scene.step
        )
        regularisers = Regularisers(float(self._phase.distortion), float(scene.recipe.damping_distance))
        scores = scene.backend.score(samples, batch.targets, scene.step, regularisers)
        # Rays differ widely in cost, so their number follows the samples that they bring.
        wanted = self.settings.final_samples * self._phase.batch_share
        growth = min(math.sqrt(wanted / max(len(scores.norms), 1)), 2)
        self.rays = max(min(round(self.rays * growth), round(_MOST_RAYS_A_SAMPLE * wanted)), _MIN_RAYS)
        return Scored(batch, samples, scores, float(scores.losses.mean()))

    def select(self, scored: Scored) -> Selection | None:
        """None if the batch has nothing sound to teach. It then leaves no trace in any state."""
        batch, samples, scores, loss = scored
        if not (math.isfinite(loss) and self.rule.observe(scores.norms)):
            return None
        scene = self.parts.scene
        if self.settings.mode == "combined":
            self.error_map.record(batch, scores.squared_errors)
        if self.steps % STEPS_A_RECORD == 0:
            self.parts.hardness.record(batch.rays, samples, scores.norms, scene.space.contracted)
        return rules.select(self.settings, self.rule, scene.backend, samples, scores, self._seed(_SELECTING))

    def learn(self, scored: Scored, selection: Selection | None) -> Tensor:
        """A loss whose value is the pixel loss, and whose `backward` is the gradient pass on the selection."""
        return _MinedLoss.apply(self.parts.scene.field.weights, self.parts, scored, selection)

    def update(self) -> None:
        """Applies the gradients that `backward` left, and ends the step."""
        self.optimizer.param_groups[0]["lr"] = self.settings.learning_rate * self._phase.rate_share
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.steps += 1
        scene, corrections = self.parts.scene, self.parts.corrections
        updates, rest = divmod(self.steps, STEPS_AN_UPDATE)
        if rest == 0 and (corrections.exposure or corrections.pose_mode != "off"):
            corrections.update(scene.backend, self.given_poses, self._phase.rate_share, updates)
            self._poses_stale = corrections.pose_mode != "off"

    def _seed(self, purpose: int) -> int:
        return random_bits(2 * self.steps + purpose, self.seed)

    def _update_grid(self) -> None:
        scene = self.parts.scene
        if self.steps == 0:
            seen = seen_cells(self.table, scene.space.contracted, len(scene.grid.densities))
            scene.grid.restrict_to(seen if scene.space.contracted else carve(self.table, seen))
        if update := grid_update_at(self.steps):
            if len(scene.grid.densities) < update.resolution:
                scene.grid.subdivide()
            limit = self._phase.empty_density
            scene.grid.update(scene.backend, scene.field_params(), update.periods, update.turn, update.decay, limit)

    def get_extra_state(self) -> dict[str, int]:
        return {"steps": self.steps, "rays": self.rays, "seed": self.seed}

    def set_extra_state(self, state: dict[str, int]) -> None:
        self.steps, self.rays, self.seed = state["steps"], state["rays"], state["seed"]


class _MinedLoss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weights: Tensor, parts: Parts, scored: Scored, selection: Selection | None) -> Tensor:
        ctx.step = (parts, scored, selection)
        return weights.new_tensor(scored.loss)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, None, None, None]:
        (scene, corrections, _), (batch, samples, scores, _), selection = ctx.step
        if selection is None:
            return None, None, None, None
        selection = selection._replace(factors=selection.factors * upstream[0])
        gradient = scene.backend.backward(
            scene.field_params(), samples, scores.gradients, selection, corrections.pose_mode != "off"
        )
        scene.field.table_gradient = gradient.table
        corrections.add_gain_gradients(batch, scores.by_gains * upstream[0])
        if gradient.positions is not None:
            corrections.add_pose_gradients(
                batch, samples, selection.indices, gradient.positions, scene.space.contracted
            )
        return gradient.weights, None, None, None
