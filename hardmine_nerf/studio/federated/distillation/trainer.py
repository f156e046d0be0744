"""Runs the stages of a distillation inside Nerfstudio's loop. A round is half a minute's work, or ends with a stage."""

import time
from contextlib import ExitStack
from typing import Any

import torch
from nerfstudio.utils import writer

from hardmine_nerf.ops.backends import limited_torch_threads
from hardmine_nerf.progress import Bar
from hardmine_nerf.radiance.metrics import mse_to_psnr
from hardmine_nerf.studio.base_trainer import ENDLESS
from hardmine_nerf.studio.errors import explained, say
from hardmine_nerf.studio.federated.distillation.pipeline import DistillingPipeline
from hardmine_nerf.studio.federated.team_trainer import TeamTrainer

_SECONDS_PER_ROUND = 30


class DistillingTrainer(TeamTrainer):
    pipeline: DistillingPipeline
    state_key = "distillation"
    _bar: Bar | None = None

    def setup_optimizers(self) -> Any:
        self.pipeline.max_seconds = self.config.max_seconds
        self._bar_stack, self._shown_title = ExitStack(), ""
        return super().setup_optimizers()

    def training_state_dict(self) -> dict[str, Any]:
        pipeline = self.pipeline
        if pipeline.transport is not None:
            pipeline.gathering.save_clients(pipeline.transport, self._client_states(), self._done_steps)
        return {self.state_key: pipeline.distillation_state()}

    def save_checkpoint(self, step: int) -> None:
        super().save_checkpoint(step)
        pipeline, is_saved = self.pipeline, self._saved_steps == self._done_steps
        if pipeline.transport is not None and is_saved:
            pipeline.gathering.discard_client_states(pipeline.transport, self._client_states())
        if pipeline.student is not None and (is_saved or not self.config.steps_per_save):
            pipeline.disconnect()

    def steps_left(self) -> int:
        return 0 if self.pipeline.is_finished else ENDLESS

    def train(self) -> None:
        with self._bar_stack, limited_torch_threads(self.pipeline.model.scene.backend.name):
            super().train()

    def position(self) -> str:
        title, share = self.pipeline.position()
        return f"{title}: {share:.0%}"

    def take_step(self, step: int) -> Any:
        pipeline, stage, end = self.pipeline, self._stage(), time.monotonic() + _SECONDS_PER_ROUND
        with explained():
            self._show_progress()
            while self._stage() == stage:
                cameras = pipeline.model.uploaded_cameras
                pipeline.advance()
                self._saved_steps = min(self._saved_steps, self._done_steps - 1)  # The viewer may have asked for one.
                self._show_progress()
                if self.viewer_state is not None:
                    self._serve_viewer(pipeline.model.uploaded_cameras is not cameras)
                if self.stop_training or time.monotonic() > end:
                    break
            self.stop_training = self.stop_training or pipeline.is_finished
            self.save_checkpoint(step)  # The stock loop would skip the first round's.
        writer.GLOBAL_BUFFER["max_iter"] = self._done_steps + (not pipeline.is_finished)
        return torch.zeros(()), {}, self._metrics()

    def _update_viewer_state(self, step: int) -> None:
        """The viewer draws again when the field has taken more steps."""
        student = self.pipeline.student
        super()._update_viewer_state(student.budget.steps if student else 0)

    def _serve_viewer(self, has_new_cameras: bool) -> None:
        """The stock loop would lock it out for the whole round."""
        if has_new_cameras:
            while self.viewer_state.camera_handles:
                self.viewer_state.camera_handles.popitem()[1].remove()
            self._init_viewer_state()
        self.train_lock.release()
        try:
            self._update_viewer_state(self.step)
        finally:
            self.train_lock.acquire()

    def eval_iteration(self, step: int) -> None:
        if self.pipeline.model.uploaded_cameras is not None:
            super().eval_iteration(step)

    def _stage(self) -> tuple[int, bool, bool]:
        """It changes with each upload too, which is then saved at once."""
        pipeline, student = self.pipeline, self.pipeline.student
        return len(pipeline.gathering.waiting), student is None or student.is_rendering, pipeline.is_finished

    def _show_progress(self) -> None:
        (title, share), student = self.pipeline.position(), self.pipeline.student
        if self._bar is None or title != self._shown_title:
            self._bar_stack.close()
            self._bar, self._shown_title = self._bar_stack.enter_context(Bar(title, logged=True)), title
        self._bar.show(share, f"{mse_to_psnr(student.error.value):.1f} dB" if student and student.error.value else "")

    def _metrics(self) -> dict[str, float]:
        gathering, student = self.pipeline.gathering, self.pipeline.student
        metrics = {
            "total_bytes_up": sum(each.up for each in gathering.traffic) / len(gathering.traffic),
            "total_bytes_down": sum(each.down for each in gathering.traffic) / len(gathering.traffic),
        }
        errors = {f"client_{client}_psnr": each.error for client, each in enumerate(gathering.reports)}
        errors["psnr"] = student.error.value if student else 0
        return metrics | {name: mse_to_psnr(error) for name, error in errors.items() if error}

    def _after_train(self) -> None:
        self._bar_stack.close()
        gathering, student = self.pipeline.gathering, self.pipeline.student
        if steps := sum(each.steps for each in gathering.reports):
            say(f"The clients trained for {gathering.seconds:.1f} s, and {steps:,} steps in all.")
        if student is not None:
            say(
                f"The coordinator rendered {student.rendered_pixels / 1e6:.1f} million pixels in "
                f"{student.rendering_seconds:.1f} s, and trained for {student.budget.seconds:.1f} s and "
                f"{student.budget.steps:,} steps."
            )
        for client in sorted(gathering.left_out):
            say(f"Warning: the scene lacks the views of client {client}.")
        super()._after_train()
