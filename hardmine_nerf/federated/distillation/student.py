"""The coordinator's stages: it compares the clients' files, renders them, and trains one field on the pictures."""

import math
import time
from collections.abc import Callable
from typing import Any

import torch
from jaxtyping import Int
from torch import Tensor

from hardmine_nerf.federated.distillation.overlap import Comparison, client_log_gains, compare
from hardmine_nerf.federated.distillation.pictures import Pictures, photo_pixels
from hardmine_nerf.federated.distillation.teacher import Picture, Teacher
from hardmine_nerf.federated.distillation.training import RunningError, TrainingPlan, load_state, state_of
from hardmine_nerf.geometry.depth_maps import PatchDepths, estimate_depths
from hardmine_nerf.geometry.space import SceneSpace, fit_space, is_unbounded
from hardmine_nerf.mining.error_map import ErrorMap
from hardmine_nerf.mining.modes import MODES
from hardmine_nerf.mining.rules import PaperRule
from hardmine_nerf.ops.interface import Backend, PixelTable
from hardmine_nerf.training.budget import Budget
from hardmine_nerf.training.learner import Learner
from hardmine_nerf.training.loop import take_steps
from hardmine_nerf.training.parts import Parts

_SAMPLES_RENDERED = 0.25
"""For each sample that training will score."""
_RENDERING_SHARE = 0.2
"""Of the coordinator's seconds."""
_MOST_PIXELS = 100e6


class Student:
    """`limits` are for rendering and training together. `order` lists the teachers' views as the field numbers them.

    `detail_angle` is that of the photos. The pictures are often shrunk, but together they hold that detail.
    """

    def __init__(
        self,
        teachers: list[Teacher],
        order: Int[Tensor, " views"],
        plan: TrainingPlan,
        limits: Budget,
        backend: Backend,
        check: Callable[[Comparison], None] = lambda _: None,
        detail_angle: float = math.inf,
    ) -> None:
        self.teachers, self.order, self._plan, self._backend, self._check = teachers, order, plan, backend, check
        self._max_seconds, self._steps = limits.max_seconds, Budget(limits.max_steps)
        self._detail_angle = detail_angle
        self.rendering_seconds, self.rendered_pixels, self.error = 0.0, 0, RunningError()
        self.pictures: Pictures | None = None
        self.parts: Parts | None = None
        self._learner: Learner | None = None
        self._client_log_gains = torch.zeros(len(teachers), 3)
        self._resumed: dict[str, Any] | None = None

    @property
    def budget(self) -> Budget:
        """Of the steps alone. However long the rendering took, they get half of the time."""
        if limit := self._max_seconds:
            self._steps.max_seconds = max(limit - self.rendering_seconds, limit / 2)
        return self._steps

    @property
    def is_rendering(self) -> bool:
        return self.pictures is None or self.pictures.progress < 1

    def advance(self) -> None:
        """By a picture or a step."""
        if self.is_rendering:
            start = time.perf_counter()
            self._render()
            self.rendering_seconds += time.perf_counter() - start
            return
        learner = self._learner = self._learner or self._new_learner()
        budget = self.budget
        take_steps(learner, budget, lambda: self.error.add(learner.step(budget.progress)))

    def state_dict(self) -> dict[str, Any]:
        """Without the parts, which the model saves. A finished run drops its pictures."""
        learner, pictures = self._learner, self.pictures if self.budget.progress < 1 else None
        return {
            "spent": (self._steps.steps, self._steps.seconds, self.rendering_seconds, self.rendered_pixels),
            "client_log_gains": self._client_log_gains,
            "pictures": pictures and (pictures.pixels, [tuple(each) for each in pictures.rendered]),
            "training": state_of(learner=learner, optimizer=learner.optimizer) if learner else self._resumed,
        }

    def load_state_dict(self, state: dict[str, Any], parts: Parts) -> None:
        self._steps.steps, self._steps.seconds, self.rendering_seconds, self.rendered_pixels = state["spent"]
        self._client_log_gains, self._resumed = state["client_log_gains"], state["training"]
        self.parts = parts if self._resumed else None
        if state["pictures"]:
            self.pictures = Pictures(self.teachers, state["pictures"][0], self._backend)
            self.pictures.rendered = [Picture(*each) for each in state["pictures"][1]]

    def _render(self) -> None:
        if self.pictures is None:
            comparison = compare(self.teachers, self._backend)
            self._check(comparison)
            self._client_log_gains = client_log_gains(len(self.teachers), comparison.overlaps)
            self.pictures = Pictures(self.teachers, self._pixels_to_render(comparison), self._backend)
        self.pictures.render_next()
        self.rendered_pixels += self.pictures.rendered[-1].rgba[..., 0].numel()

    def _pixels_to_render(self, comparison: Comparison) -> float:
        """Fewer than the rays that training will draw."""
        mining, budget = self._plan.mining, self.budget
        a_step = MODES[mining.mode](mining, PaperRule(), ErrorMap(1)).final_samples(self._backend.device.type == "cuda")
        pixels = [photo_pixels(self.teachers), _MOST_PIXELS]
        if budget.max_steps:
            pixels.append(_SAMPLES_RENDERED * budget.max_steps * a_step / max(comparison.samples_per_ray, 1))
        if self._max_seconds:
            pixels.append(_RENDERING_SHARE * (self._max_seconds - budget.seconds) * comparison.rays_per_second)
        return max(min(pixels), 1)

    def _new_learner(self) -> Learner:
        assert self.pictures is not None
        table, depths = self.pictures.table(self.order)
        if is_unbounded(table, self._plan.field.space):
            # A client's few views often leave a blank wall at the wrong depth, which all views together can tell.
            depths = estimate_depths(table, None) or depths
        if self.parts is None:
            self.parts = self._plan.parts(self._space(table, depths), len(table.poses), self._backend)
            if self.parts.corrections.exposures.enabled:
                self.parts.corrections.log_gains().copy_(self._first_log_gains())
        learner = self._plan.learner(self.parts, table, depths if self.parts.scene.space.contracted else None)
        if state := self._resumed:
            if len(state["learner"]["error_map.counts"]) != len(table.corners):  # An extended run has more pixels.
                state["learner"] |= learner.error_map.state_dict(prefix="error_map.")
            load_state(state, learner=learner, optimizer=learner.optimizer)
            self._resumed = None
        return learner

    def _space(self, table: PixelTable, depths: PatchDepths | None) -> SceneSpace:
        space = fit_space(table, self._plan.field.space, depths=depths)
        if not space.detail_size:
            return space
        return space._replace(detail_size=min(space.detail_size, self._detail_angle * space.subject_distance))

    def _first_log_gains(self) -> Tensor:
        pairs = zip(self.teachers, self._client_log_gains, strict=True)
        log_gains = torch.cat([teacher.views.log_gains + own for teacher, own in pairs])[self.order]
        return log_gains - log_gains.mean(0)
