"""Trains a field through the rounding of its scene file, so that the file loses nothing."""

import math
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, UInt8
from torch import Tensor, nn

from hardmine_nerf.export.compression.packing import file_around, pack
from hardmine_nerf.export.compression.quantising import GRADES, MOST_MULTIPLE, Grading
from hardmine_nerf.geometry.staging import Stage
from hardmine_nerf.geometry.training_cameras import TrainingCameras
from hardmine_nerf.ops.layout import FEATURES
from hardmine_nerf.radiance.scene import Scene
from hardmine_nerf.settings import InputError

ENSEMBLE_BYTES = 256_000
_START, _STEPS_PER_WEIGHING, _FEWEST_WEIGHINGS = 0.75, 256, 40
_SPARE_SHARE = 0.01
"""For what changes after the last weighing, and for the scene's name."""
_GRID_SHARE = 0.15
"""An occupancy grid that takes more of the file, as a cluttered capture's does, is made coarser."""
_MOST_CHANGE = 0.1


class TableQuantiser(nn.Module):
    """The field holds the rounded table. Its gradients go straight through to an exact copy."""

    grades: UInt8[Tensor, " rows"]
    steps: Float[Tensor, "levels 3"]
    exact: Float[Tensor, "rows 4"]
    """All three are empty until rounding starts."""

    def __init__(self, scene: Scene, training_cameras: TrainingCameras, most_bytes: int = ENSEMBLE_BYTES) -> None:
        super().__init__()
        self._packing = scene, training_cameras, round((1 - _SPARE_SHARE) * most_bytes)
        self.register_buffer("grades", torch.zeros(0, dtype=torch.uint8))
        self.register_buffer("steps", torch.zeros(0, GRADES - 1))
        self.register_buffer("exact", torch.zeros(0, FEATURES))
        self._kept: tuple[Tensor, Tensor, Tensor] | None = None
        self._weighed = -1

    @property
    def grading(self) -> Grading | None:
        return Grading(self.grades, self.steps) if len(self.grades) else None

    def follow(self, progress: float, steps: int) -> None:
        """Rows are graded once. After that only the steps move, to keep the file at its size."""
        weighing = steps // _STEPS_PER_WEIGHING + int(progress * _FEWEST_WEIGHINGS)
        if progress < _START or weighing == self._weighed:
            return
        (scene, training_cameras, most_bytes), self._weighed = self._packing, weighing
        table = scene.field.table.detach()
        stage = Stage.of(training_cameras.poses, space=scene.space)  # Only the file's size matters here, not its up.
        if self.grading:
            rounded = self.grading.applied_to(scene.field.layout, table)
            file = file_around(scene, training_cameras, stage)
            excess = len(file._replace(table=rounded).to_bytes()) - most_bytes
            # Doubling a step saves about a bit of each value.
            change = 8 * math.log(2) * excess / max(rounded.multiples.numel(), 1)
            self.steps *= math.exp(min(max(change, -_MOST_CHANGE), _MOST_CHANGE))
        else:
            occupied = scene.grid.densities.cpu() >= scene.grid.threshold
            if len(zlib.compress(np.packbits(occupied.numpy()).tobytes())) > _GRID_SHARE * most_bytes:
                scene.grid.coarsen()
            try:
                graded = pack(scene, training_cameras, most_bytes, stage=stage).table
            except InputError:  # The run is worth finishing. Its export will name the cause.
                return
            self.grades, self.steps, self.exact = graded.grades.to(table.device), graded.steps.to(table), table.clone()
            table.zero_()
        self._kept = None
        self._round()

    @contextmanager
    def lifted(self) -> Iterator[None]:
        """Inside, the field has the exact table."""
        if len(self.exact) == 0:
            yield
            return
        table = self._packing[0].field.table
        rounded, table.data = table.data, self.exact
        try:
            yield
        finally:
            table.data = rounded
        self._round()

    def _round(self) -> None:
        """Only the rows that the file keeps, which are about a quarter. The others stay 0."""
        field = self._packing[0].field
        if self._kept is None:
            rows = self.grades.nonzero()[:, 0]
            # Torch is several times slower with a step for each row than for each value.
            steps = Grading(self.grades, self.steps).of_rows(field.layout)[rows].repeat(1, FEATURES)
            self._kept = rows, steps, steps.reciprocal()
        rows, steps, inverses = self._kept
        values = _as_elements(self.exact).index_select(0, rows)
        multiples = values.view(torch.float32).view(-1, FEATURES).mul_(inverses).round_()
        multiples.clamp_(-MOST_MULTIPLE, MOST_MULTIPLE).mul_(steps)
        _as_elements(field.table.detach()).index_copy_(0, rows, values)

    def get_extra_state(self) -> int:
        return self._weighed

    def set_extra_state(self, state: int) -> None:
        self._weighed = state

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        for name, own in self.named_buffers():
            self._buffers[name] = own.new_empty(state_dict[prefix + name].shape)
        self._kept = None
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)


def _as_elements(table: Float[Tensor, "rows 4"]) -> Tensor:
    """Each row as one element of 16 bytes, which torch gathers and scatters far faster than rows."""
    return table.view(torch.complex128).view(-1)
