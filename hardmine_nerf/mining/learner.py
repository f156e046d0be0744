"""One training step: draw, score, select, learn."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from hardmine_nerf.mining import rules
from hardmine_nerf.mining.depth_prior import DepthPrior
from hardmine_nerf.mining.error_map import ErrorMap
from hardmine_nerf.mining.hardness import STEPS_A_RECORD, HardnessMap
from hardmine_nerf.mining.schedule import GRID_INTERVAL, YOUNG_STEPS, grid_update_at, phase_at
from hardmine_nerf.mining.settings import MiningSettings
from hardmine_nerf.ops.interface import (
    Batch,
    Keep,
    PixelTable,
    QueuedBackend,
    Rays,
    Regularisers,
    RowGradient,
    Samples,
    Scores,
    Selection,
)
from hardmine_nerf.ops.noise import random_bits
from hardmine_nerf.radiance.corrections import STEPS_AN_UPDATE, PoseMode, ViewCorrections
from hardmine_nerf.radiance.depth_maps import PatchDepths
from hardmine_nerf.radiance.optimizer import SparseAdam
from hardmine_nerf.radiance.scene import Scene
from hardmine_nerf.radiance.visibility import carve, seen_cells

_MIN_RAYS, _MOST_RAYS_A_SAMPLE = 32, 2
_DRAWING, _SELECTING = range(2)


class Scored(NamedTuple):
    batch: Batch
    samples: Samples
    scores: Scores
    loss: Tensor
    """Of the pixels."""
    prior_losses: dict[str, Tensor]
    """By name. Their gradients are in the scores already."""


class Parts(NamedTuple):
    """What a learner trains. They belong to the model, which can be opened without any training pixels."""

    scene: Scene
    corrections: ViewCorrections
    hardness: HardnessMap

    @staticmethod
    def around(scene: Scene, views: int, pose_mode: PoseMode = "off", exposure: bool = False) -> "Parts":
        """On the device of the scene's backend."""
        device = scene.backend.device
        return Parts(scene.to(device), ViewCorrections(views, pose_mode, exposure).to(device), HardnessMap().to(device))


class Learner(nn.Module):
    """Holds all running state of training but the optimizer's. `table` and `depths` are in world coordinates."""

    def __init__(
        self, parts: Parts, table: PixelTable, settings: MiningSettings, seed: int, depths: PatchDepths | None = None
    ) -> None:
        super().__init__()
        self.parts, self.settings, self.seed = parts, settings, seed
        self._world = table, depths
        self._enter_space()
        backend = parts.scene.backend
        self.optimizer = SparseAdam(parts.scene.field, backend, settings.learning_rate)
        self.error_map, self.rule = ErrorMap(len(table.corners)), rules.PaperRule()
        self.to(table.poses.device)
        self.steps, self.rays = 0, 2 * _MIN_RAYS
        self._queue = backend if isinstance(backend, QueuedBackend) else None
        self._phase = phase_at(0, parts.scene.recipe)
        self._latest_samples = self._unwatched_steps = 0

    def step(
        self, progress: float, read: Callable[[RowGradient], None] | None = None
    ) -> tuple[Scored, Selection | None]:
        """The stages below in a row, for a caller with no use for autograd. `read` is shown the table's gradient."""
        scored = self.score(self.draw(progress))
        selection, field = self.select(scored), self.parts.scene.field
        if selection is not None:
            field.weights.grad = self._backpropagate(scored, selection)
            if read is not None and field.table_gradient is not None:
                read(field.table_gradient)
        self.update()
        return scored, selection

    def draw(self, progress: float) -> Batch:
        """Also brings the schedules, the occupancy grid, the error map and the poses up to date."""
        scene = self.parts.scene
        self._phase = phase_at(progress, scene.recipe, self.steps)
        scene.step, scene.active_levels = self._phase.step, self._phase.active_levels
        self._update_grid()
        self._update_corrections()
        if self.settings.mode == "combined" and self.steps % self.error_map.steps_a_refresh == 0:
            self.error_map.refresh()
        return self._draw()

    def score(self, batch: Batch) -> Scored:
        """The pass without a graph."""
        scene = self.parts.scene
        keep = Keep.ACTIVATIONS if self.settings.mode == "off" else Keep.ENCODINGS
        samples = self._trace(batch.rays, keep)
        regularisers = Regularisers(float(self._phase.distortion), float(scene.recipe.damping_distance))
        if self.depth_prior is not None:
            misses, costs = self.depth_prior.costs(batch.patches, samples)
            regularisers = regularisers._replace(costs=costs.mul_(self._phase.depth_prior))
        scores, prior_losses = scene.backend.score(samples, batch.targets, scene.step, regularisers), {}
        if self.depth_prior is not None:
            by_ray = scores.costs.addcmul(misses, batch.targets.weights, value=self._phase.depth_prior)
            prior_losses["depth_prior_loss"] = by_ray.mean()
        return Scored(batch, samples, scores, scores.losses.mean(), prior_losses)

    def select(self, scored: Scored) -> Selection | None:
        """None if the batch has nothing sound to teach. It then leaves no trace in what was learned."""
        batch, samples, scores, loss, _ = scored
        count = self._latest_samples = samples.total()
        if self._queue is not None:
            self._queue.make_room(samples)
        # Rays differ widely in cost, so their number follows the samples that they bring.
        wanted = self._wanted_samples()
        growth = min(math.sqrt(wanted / max(count, 1)), 2)
        self.rays = max(min(round(self.rays * growth), round(_MOST_RAYS_A_SAMPLE * wanted)), _MIN_RAYS)
        steps, self._unwatched_steps = 1 + self._unwatched_steps, 0
        if not (math.isfinite(loss) and self.rule.observe(scores.norms[:count], steps)):
            return None
        if self.steps % STEPS_A_RECORD == 0:
            self.parts.hardness.record(batch.rays, samples, scores.norms[:count], self.parts.scene.space.contracted)
        return self._select(scored)

    def learn(self, scored: Scored, selection: Selection | None) -> Tensor:
        """A loss whose value is the pixel loss, and whose `backward` is the gradient pass on the selection."""
        return _MinedLoss.apply(self.parts.scene.field.weights, self._backpropagate, scored, selection)

    def update(self) -> None:
        """Applies the gradients that `backward` left, and ends the step."""
        self._descend()
        self.steps += 1

    def run_unwatched(self, most: float) -> int:
        """On a GPU, repeats the last step with new rays until the host has work to do, and says how often it did.

        The host reads nothing in between, so the schedules and the number of rays stand still.
        """
        times = int(min(-self.steps % GRID_INTERVAL, most))
        if self._queue is None or self.steps <= YOUNG_STEPS or times <= 0:
            return 0

        def step() -> None:
            scored = self.score(self._draw())
            self.parts.scene.field.weights.grad = self._backpropagate(scored, self._select(scored))
            self._descend()

        self._queue.repeat(step, times)
        self.steps += times
        self._unwatched_steps += times
        return times

    def _enter_space(self) -> None:
        (table, depths), scene = self._world, self.parts.scene
        self.table = scene.space.table_to_scene(table)
        self.given_poses, self._poses_stale = self.table.poses, True
        self.depth_prior = DepthPrior.of(table, depths, scene.space.radius) if scene.recipe.geometry_prior else None

    def _draw(self) -> Batch:
        scene, cumulative = self.parts.scene, self.error_map.cumulative if self.settings.mode == "combined" else None
        batch = scene.backend.draw_rays(
            self.table, cumulative, self.rays, float(scene.recipe.near), self._seed(_DRAWING)
        )
        return self.parts.corrections.with_gains(batch)

    def _trace(self, rays: Rays, keep: Keep) -> Samples:
        return self.parts.scene.trace(rays, keep, self.parts.scene.step)

    def _wanted_samples(self) -> float:
        return self.settings.final_samples(self.table.poses.is_cuda) * self._phase.batch_share

    def _select(self, scored: Scored) -> Selection:
        batch, samples, scores, *_ = scored
        if self.settings.mode == "combined":
            self.error_map.record(batch, samples, scores.squared_errors)
        backend, seed = self.parts.scene.backend, self._seed(_SELECTING)
        return rules.select(self.settings, self.rule, backend, samples, scores, self._latest_samples, seed)

    def _backpropagate(self, scored: Scored, selection: Selection) -> Tensor:
        """Returns the weights' gradient, and leaves the others with their owners."""
        (scene, corrections, _), (batch, samples, scores, *_) = self.parts, scored
        to_poses = corrections.pose_mode != "off"
        gradient = scene.backend.backward(scene.field_params(), samples, scores.gradients, selection, to_poses)
        scene.field.table_gradient = gradient.table
        corrections.add_gain_gradients(batch, scores.by_gains)
        if gradient.positions is not None:
            contracted = scene.space.contracted
            corrections.add_pose_gradients(batch, samples, selection.indices, gradient.positions, contracted)
        return gradient.weights

    def _descend(self) -> None:
        self.optimizer.param_groups[0]["lr"] = self.settings.learning_rate * self._phase.rate_share
        self.optimizer.step()
        self.optimizer.zero_grad()

    def _seed(self, purpose: int) -> int:
        return random_bits(2 * self.steps + purpose, self.seed)

    def _update_corrections(self) -> None:
        corrections, (updates, rest) = self.parts.corrections, divmod(self.steps, STEPS_AN_UPDATE)
        if updates and rest == 0 and (corrections.exposure or corrections.pose_mode != "off"):
            shares = self._phase.pose_rate_share, self._phase.rate_share
            corrections.update(self.parts.scene.backend, self.given_poses, *shares, updates)
            self._poses_stale = True
        if self._poses_stale and corrections.pose_mode != "off":
            self.table, self._poses_stale = self.table._replace(poses=corrections.corrected(self.given_poses)), False

    def _update_grid(self) -> None:
        scene = self.parts.scene
        if self.steps == 0:
            clear = self.depth_prior.clear_distances(self.table) if self.depth_prior else None
            seen = seen_cells(self.table, scene.space.contracted, len(scene.grid.densities), clear)
            scene.grid.restrict_to(seen if scene.space.contracted else carve(self.table, seen))
        if update := grid_update_at(self.steps):
            if len(scene.grid.densities) < update.resolution:
                scene.grid.subdivide()
            limit = self._phase.empty_density
            scene.grid.update(scene.backend, scene.field_params(), update.periods, update.turn, update.decay, limit)

    def get_extra_state(self) -> dict[str, int]:
        return {"steps": self.steps, "rays": self.rays, "seed": self.seed}

    def set_extra_state(self, state: dict[str, int]) -> None:
        """The scene is loaded first, and may have brought another space."""
        self.steps, self.rays, self.seed = state["steps"], state["rays"], state["seed"]
        self._enter_space()


class _MinedLoss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weights: Tensor, backpropagate: Any, scored: Scored, selection: Selection | None) -> Tensor:
        ctx.step = (backpropagate, scored, selection)
        return scored.loss.clone()

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, None, None, None]:
        backpropagate, scored, selection = ctx.step
        if selection is None:
            return None, None, None, None
        scored = scored._replace(scores=scored.scores._replace(by_gains=scored.scores.by_gains * upstream[0]))
        return backpropagate(scored, selection._replace(factors=selection.factors * upstream[0])), None, None, None
