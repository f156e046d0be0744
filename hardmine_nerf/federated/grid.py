"""The hash-grid field of federated-nerf, whose local step is that of hardmine-ngp."""

import itertools
import math
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hardmine_nerf.federated.alignment.anchors import FrameCorrection
from hardmine_nerf.federated.exposure import MATTE_UNTIL, ClientExposure, make_matte
from hardmine_nerf.federated.plan import ResumeState
from hardmine_nerf.federated.settings import CodecSettings
from hardmine_nerf.federated.wire import messages
from hardmine_nerf.federated.wire.messages import Shape, Values
from hardmine_nerf.geometry.depth_maps import PatchDepths
from hardmine_nerf.geometry.space import SceneSpace
from hardmine_nerf.mining.settings import MiningSettings
from hardmine_nerf.ops.interface import Backend, PixelTable
from hardmine_nerf.ops.layout import FEATURES, FieldLayout
from hardmine_nerf.ops.noise import random_bits
from hardmine_nerf.radiance.corrections import PoseMode
from hardmine_nerf.radiance.field import HashField
from hardmine_nerf.radiance.occupancy import FIRST_RESOLUTION, LAST_RESOLUTION, OccupancyGrid
from hardmine_nerf.radiance.scene import Scene
from hardmine_nerf.radiance.settings import Preset, SceneSettings, field_layout
from hardmine_nerf.training.budget import Budget
from hardmine_nerf.training.learner import Learner, Step
from hardmine_nerf.training.loop import train
from hardmine_nerf.training.parts import Parts
from hardmine_nerf.training.schedule import DECAY, GRID_INTERVAL, YOUNG_STEPS, phase_at
from hardmine_nerf.training.settings import LossSettings
from hardmine_nerf.training.upkeep import empty_unseen_cells

LOG2_TABLE_SIZE = 18
"""Half of hardmine-ngp's table, as each client holds four copies of it and has to send its changes."""
_FULL_TEAM, _BOOST_POWER, _DECAY = 4, 0.75, 0.5
_MOST_READINGS, _STEPS_PER_READING = 48, 3
"""A row's importance is summed over some steps only, as reading a gradient costs a fifth of a step."""
_REMEMBERED_STEPS = 200
"""An exchange's own steps are too few to touch most rows."""
_STEPS_AT_FULL_RATE = 1500
"""In an unbounded scene, the rate then falls as 1 / sqrt(steps): a longer run has no more bytes for its changes."""
_FEWEST_STEPS, _FEWEST_BOUNDED_STEPS = 10, 25
"""Between exchanges. Silhouettes leave no room for floaters, so a lone object gains more from fewer, larger ones."""


def shape_of(layout: FieldLayout) -> Shape:
    return Shape(tuple(level.rows for level in layout.levels), tuple(itertools.chain(*layout.dense_shapes.values())))


def values_of(field: HashField) -> Values:
    return Values(field.table.detach(), field.dense_values())


def renderable(scene: Scene, values: Values, allowed: Tensor, progress: float, steps: int = 0) -> Scene:
    """A scene like the given one around averaged values. No client's occupancy grid fits those, so one is rebuilt."""
    device, phase = scene.backend.device, phase_at(progress, scene.preset, steps)
    scene = scene.with_values(values.table.to(device), values.weights.to(device), OccupancyGrid().to(device))
    scene.step_size, scene.active_levels = phase.step_size, phase.active_levels
    scene.grid.rebuild(scene.backend, scene.field_params(), allowed, phase.empty_density)
    return scene


class GridPlan(NamedTuple):
    space: SceneSpace
    allowed_cells: bytes
    preset: Preset
    """In full, so that a client with a GPU trains the same field as one without."""
    mining: MiningSettings
    pose_mode: PoseMode
    exposure: bool
    codec: CodecSettings
    seed: int
    losses: LossSettings = LossSettings()
    refines_frames: bool = False
    """Of all clients but the first, which holds the scene in place."""
    team: float = 1
    """How many clients' changes a round averages."""
    on_gpu: bool = False
    hull_cells: bytes = b""

    @property
    def fewest_steps(self) -> int:
        if self.on_gpu:
            return GRID_INTERVAL
        return _FEWEST_STEPS if self.space.contracted else _FEWEST_BOUNDED_STEPS

    @property
    def shape(self) -> Shape:
        return shape_of(field_layout(self.preset))

    @property
    def message_bytes(self) -> int:
        return len(self.allowed_cells) + len(self.hull_cells)

    @property
    def dense_bytes(self) -> int:
        return self.shape.dense_bytes

    def first_values(self) -> Values:
        """Everyone makes these from the seed, so they need no download."""
        return values_of(HashField(field_layout(self.preset), torch.Generator().manual_seed(self.seed)))

    def trainee(
        self, table: PixelTable, backend: Backend, client: int, depths: PatchDepths | None = None
    ) -> "GridTrainee":
        scene = Scene(SceneSettings.fixed_to(self.preset), self.space, backend, self.seed)
        scene.preset = self.preset  # With what no setting carries, which a stored run can have otherwise.
        scene.grid.restrict_to(messages.read_cells(self.allowed_cells, *(FIRST_RESOLUTION,) * 3))
        parts = Parts.around(scene, len(table.poses), self.pose_mode)
        parts.corrections.exposures = ClientExposure(len(table.poses), self.exposure).to(backend.device)
        if self.refines_frames and client > 0:
            parts.corrections.poses = FrameCorrection(len(table.poses), self.pose_mode).to(backend.device)
        seed = random_bits(client, self.seed)
        # Averaging takes out noise, as a larger batch would, so a team can use a higher rate and decay it later.
        # In an unbounded scene, that rate lets each client overfit its own photos with floaters.
        boost = 1 if self.space.contracted else min(self.team, _FULL_TEAM) ** _BOOST_POWER
        mining = replace(self.mining, learning_rate=min(boost * self.mining.learning_rate, 1))
        learner = Learner(parts, table.to(backend.device), mining, seed, depths, self.losses)
        learner.optimizer.network_share /= boost**0.5
        learner.decay, learner.alone = max(_DECAY / boost, DECAY), False
        hull = messages.read_cells(self.hull_cells, *(LAST_RESOLUTION,) * 3) if self.hull_cells else None
        return GridTrainee(learner, hull)


class GridTrainee:
    def __init__(self, learner: Learner, hull: Tensor | None = None) -> None:
        self.learner, self.error, self._hull = learner, math.nan, hull
        self._full_rate = learner.settings.learning_rate
        self._modules: dict[str, Any] = dict(
            zip(Parts._fields, learner.parts, strict=True), learner=learner, optimizer=learner.optimizer
        )
        exposure = learner.parts.corrections.exposures
        self.exposure = exposure if isinstance(exposure, ClientExposure) and exposure.enabled else None
        self._importance = self.values.table.new_zeros(len(self.values.table))

    @property
    def values(self) -> Values:
        return values_of(self.learner.parts.scene.field)

    def train(
        self, steps: int, start: float, end: float, earlier: ResumeState | None = None, team_steps: int = 0
    ) -> Tensor:
        """A row's importance is a fading sum of its squared gradient: the empirical Fisher information's diagonal."""
        self.learner.team_steps = team_steps
        if earlier is not None:
            self._go_on_from(earlier)
        self._lower_rate()
        self._find_others_floaters(steps)
        importance = self._importance.mul_(math.exp(-steps / _REMEMBERED_STEPS))
        interval = max(_STEPS_PER_READING, steps // _MOST_READINGS)
        numbers, errors = itertools.count(), list[Tensor]()

        def after_step(step: Step) -> None:
            if self._hull is not None and len((grid := self.learner.parts.scene.grid).densities) == len(self._hull):
                grid.restrict_to(self._hull)
                self._hull = None
            if self.exposure and self.learner.reached < MATTE_UNTIL:
                make_matte(self.learner.parts.scene.field)
            if next(numbers) % interval == 0 and (gradient := step.table_gradient) is not None:
                errors.append(step.scored.scores.squared_errors.mean())
                for rows, values, count in zip(gradient.rows, gradient.values, gradient.counts.tolist(), strict=True):
                    importance.index_add_(0, rows[:count].long(), values[:count].square() @ values.new_ones(FEATURES))

        train(self.learner, Budget(steps), observe=after_step, span=(start, end))
        self.error = float(torch.stack(errors).mean()) if errors else math.nan
        return (importance.nan_to_num_(0, 0) / importance.max().clamp(min=1e-37)).cpu()

    def _lower_rate(self) -> None:
        learner = self.learner
        if learner.parts.scene.space.contracted and learner.steps > _STEPS_AT_FULL_RATE:
            rate = self._full_rate * math.sqrt(_STEPS_AT_FULL_RATE / learner.steps)
            learner.settings = replace(learner.settings, learning_rate=rate)

    def _find_others_floaters(self, steps: int) -> None:
        """They may lie in cells that this client has pruned, and so would seldom probe and never clear."""
        learner, scene = self.learner, self.learner.parts.scene
        turn = (learner.steps + steps) // GRID_INTERVAL
        if scene.space.contracted and learner.steps > YOUNG_STEPS and turn > learner.steps // GRID_INTERVAL:
            learner.follow_schedule(learner.reached)  # A resumed client has no phase yet.
            periods = (1, 1 if steps >= GRID_INTERVAL else 2)
            scene.grid.update(scene.backend, scene.field_params(), periods, turn, 1, learner.phase.empty_density)

    def _go_on_from(self, earlier: ResumeState) -> None:
        """A finished run's clients have discarded their states, and would treat its field as a young one."""
        learner, scene = self.learner, self.learner.parts.scene
        learner.reached = max(learner.reached, earlier.reached)
        if learner.steps == 0:
            learner.steps = earlier.steps
            learner.follow_schedule(earlier.reached)
            empty_unseen_cells(scene, learner.views, alone=False)
            scene.grid.rebuild(
                scene.backend, scene.field_params(), scene.grid.densities >= 0, learner.phase.empty_density
            )

    def state_dict(self) -> dict[str, Any]:
        return {"importance": self._importance, **{name: each.state_dict() for name, each in self._modules.items()}}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, each in self._modules.items():
            each.load_state_dict(state[name])
        self._importance.copy_(state["importance"])
