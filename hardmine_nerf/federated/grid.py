"""The hash-grid field of federated-nerf, whose local step is that of hardmine-ngp."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from hardmine_nerf.federated import messages
from hardmine_nerf.federated.messages import Shape, Values
from hardmine_nerf.federated.settings import CodecSettings
from hardmine_nerf.mining.learner import Learner, Parts
from hardmine_nerf.mining.schedule import phase_at
from hardmine_nerf.mining.settings import MiningSettings
from hardmine_nerf.ops.interface import Backend, PixelTable, RowGradient
from hardmine_nerf.ops.layout import FEATURES, FieldLayout
from hardmine_nerf.ops.noise import random_bits
from hardmine_nerf.radiance.corrections import PoseMode
from hardmine_nerf.radiance.depth_maps import PatchDepths
from hardmine_nerf.radiance.field import HashField
from hardmine_nerf.radiance.occupancy import FIRST_RESOLUTION, OccupancyGrid
from hardmine_nerf.radiance.scene import Scene
from hardmine_nerf.radiance.settings import Recipe, SceneSettings, field_layout
from hardmine_nerf.radiance.space import SceneSpace

LOG2_TABLE_SIZE = 18
"""Half of hardmine-ngp's table, as each client holds four copies of it and has to send its changes."""
_MOST_READINGS, _STEPS_A_READING = 48, 4
"""A row's importance is summed over some steps only, as reading a gradient costs a fifth of a step."""


def shape_of(layout: FieldLayout) -> Shape:
    return Shape(tuple(level.rows for level in layout.levels), (*layout.density_mlp.shapes, *layout.colour_mlp.shapes))


def values_of(field: HashField) -> Values:
    return Values(field.table.detach(), field.weights.detach())


def renderable(scene: Scene, values: Values, allowed: Tensor, progress: float) -> Scene:
    """A scene like the given one around averaged values. No client's occupancy grid fits those, so one is rebuilt."""
    device, phase = scene.backend.device, phase_at(progress, scene.recipe)
    scene = scene.with_values(values.table.to(device), values.weights.to(device), OccupancyGrid().to(device))
    scene.step, scene.active_levels = phase.step, phase.active_levels
    scene.grid.rebuild(scene.backend, scene.field_params(), allowed, phase.empty_density)
    return scene


class GridPlan(NamedTuple):
    space: SceneSpace
    allowed_cells: bytes
    recipe: Recipe
    """In full, so that a client with a GPU trains the same field as one without."""
    mining: MiningSettings
    pose_mode: PoseMode
    exposure: bool
    codec: CodecSettings
    seed: int

    @property
    def shape(self) -> Shape:
        return shape_of(field_layout(self.recipe))

    @property
    def message_bytes(self) -> int:
        return len(self.allowed_cells)

    def first_values(self) -> Values:
        """Everyone makes these from the seed, so they need no download."""
        return values_of(HashField(field_layout(self.recipe), torch.Generator().manual_seed(self.seed)))

    def trainee(
        self, table: PixelTable, backend: Backend, client: int, depths: PatchDepths | None = None
    ) -> "GridTrainee":
        scene = Scene(SceneSettings.fixed_to(self.recipe), self.space, backend, self.seed)
        scene.grid.restrict_to(messages.read_cells(self.allowed_cells, *(FIRST_RESOLUTION,) * 3))
        parts = Parts.around(scene, len(table.poses), self.pose_mode, self.exposure)
        seed = random_bits(client, self.seed)
        return GridTrainee(Learner(parts, table.to(backend.device), self.mining, seed, depths))


class GridTrainee:
    def __init__(self, learner: Learner) -> None:
        self.learner = learner
        self._modules: dict[str, Any] = dict(
            zip(Parts._fields, learner.parts, strict=True), learner=learner, optimizer=learner.optimizer
        )

    @property
    def values(self) -> Values:
        return values_of(self.learner.parts.scene.field)

    def train(self, steps: int, start: float, end: float) -> Tensor:
        """A row's importance is its summed squared gradient, the diagonal of the empirical Fisher matrix."""
        learner, importance = self.learner, self.values.table.new_zeros(len(self.values.table))
        first, interval, next_reading = (
            learner.steps,
            max(min(_STEPS_A_READING, steps // 8), steps // _MOST_READINGS),
            0,
        )

        def read(gradient: RowGradient) -> None:
            for rows, values, count in zip(gradient.rows, gradient.values, gradient.counts.tolist(), strict=True):
                importance.index_add_(0, rows[:count].long(), values[:count].square() @ values.new_ones(FEATURES))

        while (done := learner.steps - first) < steps:
            reads = done >= next_reading
            next_reading = done + interval if reads else next_reading
            learner.step(start + (end - start) * done / steps, read if reads else None)
            learner.run_unwatched(steps - done - 1)
        return importance.nan_to_num_(0, 0).div_(importance.max().clamp(min=1e-37)).cpu()

    def state_dict(self) -> dict[str, Any]:
        return {name: each.state_dict() for name, each in self._modules.items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, each in self._modules.items():
            each.load_state_dict(state[name])
