"""What a coordinator that distils can ask of a client, besides what aligns the frames."""

import time
from pathlib import Path
from typing import Any, NamedTuple

from hardmine_nerf.export.compression.packing import require_finite
from hardmine_nerf.federated.client import Client
from hardmine_nerf.federated.distillation.file_source import SceneFileData, is_scene_file
from hardmine_nerf.federated.distillation.packing import pack_upload
from hardmine_nerf.federated.distillation.training import RunningError, TrainingPlan, load_state, state_of
from hardmine_nerf.federated.sources import OwnFolder, Source
from hardmine_nerf.geometry.space import Point, SceneSpace, fit_space
from hardmine_nerf.ops.interface import Backend
from hardmine_nerf.settings import InputError
from hardmine_nerf.training.budget import Budget
from hardmine_nerf.training.learner import Learner
from hardmine_nerf.training.loop import take_steps


class Report(NamedTuple):
    progress: float = 0.0
    steps: int = 0
    seconds: float = 0.0
    error: float = 0.0
    """The mean squared error on its own photos."""


class DistillingClient(Client):
    """Trains in a space that is fitted to its own views, which spends its file's bytes on what it saw."""

    def __init__(self, index: int, source: Source, backend: Backend) -> None:
        super().__init__(index, source, backend)
        self.open(source)
        self._budget, self._error = Budget(), RunningError()
        self._learner: Learner | None = None

    def open(self, source: Source) -> None:
        super().open(source)
        if is_scene_file(source):
            assert isinstance(source, OwnFolder)
            self.data = SceneFileData(source, self.backend)

    def trains_on(self, hashes: list[bytes]) -> list[int]:
        return [] if isinstance(self.data, SceneFileData) else super().trains_on(hashes)

    def map_position(self) -> Point | None:
        """Of a scene file that was exported with one."""
        assert isinstance(self.data, SceneFileData)
        header = self.data.file.header
        return header.centre if header.is_georeferenced else None

    def begin(self, plan: TrainingPlan, limits: Budget, saved: Path | None, saved_round: int) -> Report:
        """Goes on from its own saved state, if it finds one."""
        if isinstance(self.data, SceneFileData):
            return Report(1.0)
        table, depths = self.data.pixel_table, self.data.depths(plan.field.space)
        space = self._with_finer_marching(fit_space(table, plan.field.space, depths=depths), plan)
        parts = plan.parts(space, len(table.poses), self.backend)
        self._learner, self._budget = plan.learner(parts, table, depths), Budget(limits.max_steps, limits.max_seconds)
        try:
            if saved and (state := self._states.load(saved, saved_round)):
                load_state(state["alone"], **self._modules())
                self._budget.steps, self._budget.seconds = state["steps"], state["seconds"]
        except (InputError, RuntimeError, KeyError):
            return self.begin(plan, limits, None, 0)  # Damaged. The coordinator reports a client that starts afresh.
        return self._report()

    def train_alone(self, seconds: float) -> Report:
        learner, budget, end = self._learner, self._budget, time.monotonic() + seconds
        assert learner is not None
        while budget.progress < 1:
            take_steps(learner, budget, lambda: self._error.add(learner.step(budget.progress)))
            if time.monotonic() >= end:
                break
        return self._report()

    def upload(self, most_bytes: int) -> bytes | str:
        """Says why, if the bytes are too few. After this it holds neither field nor pixels."""
        if self._learner is not None:
            require_finite(self._learner.parts.scene)  # No flag would mend that, so the run goes on without it.
        try:
            upload = self._packed(most_bytes)
        except InputError as error:
            return str(error)
        self._learner = None
        self.open(self.data.source)
        return upload

    def save(self, folder: Path, round: int) -> str | None:
        if self._learner is None:
            return None
        state = {"alone": state_of(**self._modules()), "steps": self._budget.steps, "seconds": self._budget.seconds}
        return self._states.save(folder, round, state)

    def _with_finer_marching(self, space: SceneSpace, plan: TrainingPlan) -> SceneSpace:
        """Its field only has to give back its own photos. Sharp ones need fine steps for that, even from one side."""
        on_gpu, soft = self.backend.device.type == "cuda", space._replace(detail_size=0)
        sharpness = plan.field.preset(space, on_gpu).max_res / plan.field.preset(soft, on_gpu).max_res
        return space._replace(parallax=sharpness * space.parallax)

    def _packed(self, most_bytes: int) -> bytes:
        if not isinstance(self.data, SceneFileData):
            assert self._learner is not None
            return pack_upload(self._learner, most_bytes)
        upload = self.data.file.to_bytes()
        if len(upload) > most_bytes:
            raise InputError(
                f"{self.data.source.path} has {len(upload) / 1e6:.2f} MB, and --pipeline.traffic-mb leaves "
                f"{most_bytes / 1e6:.2f}. Raise that, or export the file with fewer --megabytes"
            )
        return upload

    def _modules(self) -> dict[str, Any]:
        assert self._learner is not None
        return {**self._learner.parts._asdict(), "learner": self._learner, "optimizer": self._learner.optimizer}

    def _report(self) -> Report:
        return Report(self._budget.progress, self._budget.steps, self._budget.seconds, self._error.value)
