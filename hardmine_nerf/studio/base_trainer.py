"""Nerfstudio's training loop, made safe to stop and to resume."""

import shlex
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch
from nerfstudio.engine.trainer import Trainer
from nerfstudio.utils import writer

from hardmine_nerf import checkpoints
from hardmine_nerf.caveats import warn
from hardmine_nerf.files import require_writable, unwritable
from hardmine_nerf.interrupts import Interrupted
from hardmine_nerf.ops.gpu_needs import unused_gpu
from hardmine_nerf.settings import InputError
from hardmine_nerf.studio.data.training_cameras import training_cameras_of
from hardmine_nerf.studio.errors import explained, say, stock_details
from hardmine_nerf.studio.patches.viewer_class import own_viewer_in_trainer
from hardmine_nerf.studio.runs.base_config import BaseRunConfig
from hardmine_nerf.studio.runs.config_file import WITHOUT_HASH_GRID
from hardmine_nerf.studio.runs.logs import expendable_output, make_event_writers_expendable
from hardmine_nerf.studio.runs.resuming import parser_record
from hardmine_nerf.studio.runs.run_folder import claimed

ENDLESS = 10**9


class BaseTrainer(Trainer):
    """What all our methods share: it needs no device flag, saves safely and on a signal, and resumes to one total."""

    config: BaseRunConfig
    stop_training: bool
    _start_step: int

    def __init__(self, config: BaseRunConfig, local_rank: int = 0, world_size: int = 1) -> None:
        asked = config.machine.device_type
        if asked == "cuda" and not torch.cuda.is_available():
            config.machine.device_type = "cpu"
            if cause := unused_gpu():
                warn(f"training on the CPU, because {cause}", "none")
        with expendable_output(), stock_details():
            super().__init__(config, local_rank, world_size)
        config.machine.device_type = asked  # For config.yml, so that the run opens on a GPU where there is one.
        self._done_steps, self._saved_steps = 0, 0
        self.interrupted = False
        self.latest_metrics: dict[str, Any] = {}
        self._claim = ExitStack()

    def setup(self, test_mode: Any = "val") -> None:
        with explained(), expendable_output(), own_viewer_in_trainer(), ExitStack() as stack:
            stack.enter_context(claimed(self.base_dir))
            self.config.refuse_to_overwrite()
            require_writable(self.base_dir)
            log = self.base_dir / self.config.logging.relative_log_dir
            require_writable(log)
            try:
                super().setup(test_mode)
            except OSError as error:
                if not str(error.filename).startswith(str(log)):
                    raise
                raise unwritable(log, error) from error
            optimizers = [each.state_dict() for each in self.optimizers.optimizers.values()]
            require_writable(self.checkpoint_dir, checkpoints.size_of([self.pipeline.state_dict(), optimizers]))
            self.config.write_config()
            self._claim = stack.pop_all()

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

    def position(self) -> str:
        """For the viewer."""
        return f"Step: {self._done_steps}"

    def _load_checkpoint(self) -> None:
        if (path := self.config.load_checkpoint) is None:
            return
        state = self.config.read_checkpoint(path)
        if state["capture"] is not None:
            self.pipeline.require_same_capture(state["capture"])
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
            "capture": self.pipeline.capture_record,
            "experiment": self.config.experiment_name,
            "filming": training_cameras_of(self.pipeline.datamanager).record(),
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
            warn(f"{problem}. Training goes on, and will try again")

    def train_iteration(self, step: int) -> Any:
        self._done_steps += 1
        result = self.take_step(step)
        self.latest_metrics = result[2]
        self.stop_training = self.stop_training or self.interrupted
        return result

    def take_step(self, step: int) -> Any:
        return super().train_iteration(step)

    def train(self) -> None:
        total, left = self.config.max_num_iterations, max(self.steps_left(), 0)
        writer.GLOBAL_BUFFER["max_iter"] = total or self._start_step
        if left == 0:
            say("This run is already complete. To train on, raise its limit.")
        self.config.max_num_iterations = left  # The stock loop would run the whole count again.
        make_event_writers_expendable(self.base_dir)
        try:
            with self._claim, expendable_output(), self._stopping_on_signals():
                super().train()
        finally:
            self.config.max_num_iterations = total

    def keeps_viewer_open(self) -> bool:
        return not self.interrupted

    def _after_train(self) -> None:
        super()._after_train()
        if self.config.viewer.quit_on_train_completion:
            self._say_what_is_next()
            self._show_the_end()

    def _show_the_end(self) -> None:
        if self.viewer_state is not None:
            self.viewer_state.training_complete()

    def _say_what_is_next(self) -> None:
        if self.interrupted:
            say(f"Stopped early, and saved. To go on, repeat the command with --load-dir {self.checkpoint_dir}")
        run, name = self.base_dir, self.config.scene_name()
        if self.config.method_name not in WITHOUT_HASH_GRID:
            words = ["hardmine-nerf", "export", str(run), "--output", f"{name}.html"]
            say(f"For a page that anyone can open: {shlex.join(words)}")
        else:
            say(f"To look at it: {shlex.join(['ns-viewer', '--load-config', str(run / 'config.yml')])}")

    def _train_complete_viewer(self) -> None:
        self._say_what_is_next()  # The stock trainer never returns from an open viewer.
        if self.keeps_viewer_open():
            self._restore_signals()
            with suppress(KeyboardInterrupt, Interrupted):
                super()._train_complete_viewer()
        else:
            self._show_the_end()

    @contextmanager
    def _stopping_on_signals(self) -> Iterator[None]:
        """The step in hand is finished and saved. A second signal acts as usual."""

        def stop(*_: Any) -> None:
            self.interrupted = self.stop_training = True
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
