"""Nerfstudio's training loop, made safe to stop and to resume."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

import torch
from nerfstudio.engine.trainer import Trainer
from nerfstudio.utils import writer

from hardmine_nerf import checkpoints
from hardmine_nerf.mining.budget import DEFAULT_GPU_STEPS, DEFAULT_STEPS, Budget
from hardmine_nerf.ops.backends import torch_beside
from hardmine_nerf.settings import InputError
from hardmine_nerf.studio.dataset import Thumbnails
from hardmine_nerf.studio.errors import explained, quiet_known_warnings, say
from hardmine_nerf.studio.pipeline import HardminePipeline
from hardmine_nerf.studio.resuming import parser_record

if TYPE_CHECKING:
    from hardmine_nerf.studio.run_config import CarefulRunConfig, HardmineTrainerConfig

ENDLESS = 10**9


class CarefulTrainer(Trainer):
    """What all our methods share: it needs no device flag, saves safely and on a signal, and resumes to one total."""

    config: "CarefulRunConfig"
    stop_training: bool
    _start_step: int

    def __init__(self, config: "CarefulRunConfig", local_rank: int = 0, world_size: int = 1) -> None:
        if config.machine.device_type == "cuda" and not torch.cuda.is_available():
            config.machine.device_type = "cpu"
        quiet_known_warnings()
        super().__init__(config, local_rank, world_size)
        self._done_steps, self._saved_steps = 0, 0
        self._interrupted = False

    def setup(self, test_mode: Any = "val") -> None:
        with explained():
            try:
                self.base_dir.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise InputError(f"--output-dir: {self.base_dir} can't be made ({error.strerror})") from error
            try:
                super().setup(test_mode)
            except BaseException:
                with suppress(OSError):
                    self.base_dir.rmdir()  # Only if it is empty.
                raise
        self.config.write_config()

    def training_state_dict(self) -> dict[str, Any]:
        """All that resuming needs besides the pipeline's state."""
        return {
            "optimizers": {name: each.state_dict() for name, each in self.optimizers.optimizers.items()},
            "schedulers": {name: each.state_dict() for name, each in self.optimizers.schedulers.items()},
            "scalers": self.grad_scaler.state_dict(),
        }

    def load_training_state(self, state: dict[str, Any]) -> None:
        self.optimizers.load_optimizers(state["optimizers"])
        if self.config.load_scheduler:
            self.optimizers.load_schedulers(state["schedulers"])
        self.grad_scaler.load_state_dict(state["scalers"])

    def steps_left(self) -> int:
        return self.config.max_num_iterations - self._start_step

    def _load_checkpoint(self) -> None:
        if (path := self.config.load_checkpoint) is None:
            return
        state = checkpoints.load(path)
        if state.get("method") != self.config.method_name:
            raise InputError(f"The checkpoint {path} is of {state.get('method')}, not {self.config.method_name}")
        self.pipeline.load_pipeline(state["pipeline"], state["step"])
        self.load_training_state(state)
        self._start_step = self._done_steps = state["step"] + 1
        say(f"Resuming from {path}.")

    def save_checkpoint(self, step: int) -> None:
        """Counts the steps itself: a stopped loop passes the step that it did not take."""
        if self._done_steps == self._saved_steps:
            return
        state = {
            "method": self.config.method_name,
            "dataparser": parser_record(self.config.pipeline.datamanager.dataparser),
            "pipeline": self.pipeline.state_dict(),
            **self.training_state_dict(),
        }
        try:
            checkpoints.save(
                self.checkpoint_dir, self._done_steps - 1, state, not self.config.save_only_latest_checkpoint
            )
            self._saved_steps = self._done_steps
        except OSError as error:
            problem = (
                f"the checkpoint can't be written to {self.checkpoint_dir} ({error}). Any earlier one is still whole"
            )
            if self.training_state == "completed":
                with explained():
                    raise InputError(f"Training is over, but {problem}") from error
            say(f"Warning: {problem}. Training goes on, and will try again.")

    def train_iteration(self, step: int) -> Any:
        self._done_steps += 1
        result = self.take_step(step)
        self.stop_training = self.stop_training or self._interrupted
        return result

    def take_step(self, step: int) -> Any:
        return super().train_iteration(step)

    def train(self) -> None:
        total, left = self.config.max_num_iterations, max(self.steps_left(), 0)
        writer.GLOBAL_BUFFER["max_iter"] = total or self._start_step
        if left == 0:
            say("This run is already complete. To train on, raise its limit.")
        self.config.max_num_iterations = left  # The stock loop would run the whole count again.
        try:
            with self._stopping_on_signals():
                super().train()
        finally:
            self.config.max_num_iterations = total

    def keeps_viewer_open(self) -> bool:
        return not self._interrupted

    def _after_train(self) -> None:
        super()._after_train()
        if self._interrupted:
            say(f"Stopped early, and saved. To go on, repeat the command with --load-dir {self.checkpoint_dir}")

    def _train_complete_viewer(self) -> None:
        if self.keeps_viewer_open():
            self._restore_signals()
            with suppress(KeyboardInterrupt):
                super()._train_complete_viewer()

    @contextmanager
    def _stopping_on_signals(self) -> Iterator[None]:
        """The step in hand is finished and saved. A second signal acts as usual."""

        def stop(*_: Any) -> None:
            self._interrupted = self.stop_training = True
            self._restore_signals()

        numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        self._handlers = {number: signal.signal(number, stop) for number in numbers}
        try:
            yield
        finally:
            self._restore_signals()

    def _restore_signals(self) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)


class HardmineTrainer(CarefulTrainer):
    config: "HardmineTrainerConfig"
    pipeline: HardminePipeline

    def setup_optimizers(self) -> Any:
        default = DEFAULT_GPU_STEPS if self.pipeline.device.type == "cuda" else DEFAULT_STEPS
        self.pipeline.budget = Budget(self.config.max_num_iterations, self.config.max_seconds, default_steps=default)
        optimizers = super().setup_optimizers()
        assert self.pipeline.learner is not None
        optimizers.optimizers["field"] = self.pipeline.learner.optimizer
        return optimizers

    def training_state_dict(self) -> dict[str, Any]:
        return {**super().training_state_dict(), "budget": vars(self.pipeline.budget)}

    def load_training_state(self, state: dict[str, Any]) -> None:
        """The saved limits hold unless the command sets its own."""
        super().load_training_state(state)
        asked, saved = self.pipeline.budget, Budget(**state["budget"])
        if asked.max_steps or asked.max_seconds:
            saved.max_steps, saved.max_seconds = asked.max_steps, asked.max_seconds
        self.pipeline.budget = saved

    def train(self) -> None:
        with torch_beside(self.pipeline.model.scene.backend.name):
            super().train()

    def _init_viewer_state(self) -> None:
        if self.viewer_state is not None:
            manager = self.pipeline.datamanager
            thumbnails = Thumbnails(manager.train_dataset, manager.pixel_table)
            self.viewer_state.init_scene(thumbnails, self.training_state, manager.eval_dataset)

    def steps_left(self) -> int:
        return ENDLESS if self.pipeline.budget.progress < 1 else 0

    def keeps_viewer_open(self) -> bool:
        return super().keeps_viewer_open() and self.pipeline.budget.max_seconds is None

    def take_step(self, step: int) -> Any:
        """The stock step would skip the table's optimizer, as the table has no dense gradient."""
        pipeline = self.pipeline
        assert pipeline.learner is not None
        budget = pipeline.budget
        with budget.clock():
            _, losses, figures = pipeline.get_train_loss_dict(step)
            losses["rgb_loss"].backward()
            pipeline.learner.update()
            unwatched = pipeline.learner.run_unwatched(budget.step_limit - budget.steps - 1)
        self._done_steps = budget.steps = budget.steps + 1 + unwatched
        if unwatched and self.config.steps_per_save and budget.steps % self.config.steps_per_save <= unwatched:
            self.save_checkpoint(step)  # The stock loop counts iterations, each of which is now many steps.
        pipeline.mining.show(figures)
        # The stock loggers take the time left from this.
        writer.GLOBAL_BUFFER["max_iter"] = round(pipeline.budget.steps / pipeline.budget.progress)
        self.stop_training = self.stop_training or pipeline.budget.progress == 1
        losses = {name: loss.detach() for name, loss in losses.items()}
        return sum(losses.values()), losses, figures

    def _after_train(self) -> None:
        budget = self.pipeline.budget
        say(f"\nTrained for {budget.seconds:.1f} s and {budget.steps} steps.")
        super()._after_train()
