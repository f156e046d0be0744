"""The configuration of a run: the flags of ns-train, and what config.yml holds."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tyro
import yaml
from nerfstudio.configs.base_config import LocalWriterConfig, LoggingConfig, ViewerConfig
from nerfstudio.engine.trainer import TrainerConfig

from hardmine_nerf import checkpoints
from hardmine_nerf.files import write_files
from hardmine_nerf.interrupts import exit_on_interrupt
from hardmine_nerf.settings import InputError, require, require_positive, require_ranges
from hardmine_nerf.studio.data.parsing import suited_parser
from hardmine_nerf.studio.errors import explained, say
from hardmine_nerf.studio.patches.callers import config_being_read, runs_as_command
from hardmine_nerf.studio.patches.delays import cut_stock_delays
from hardmine_nerf.studio.patches.foreign_paths import read_paths_of_other_systems
from hardmine_nerf.studio.progress import ProgressLine
from hardmine_nerf.studio.runs.resuming import resumed_parser
from hardmine_nerf.studio.runs.run_folder import moved_along
from hardmine_nerf.studio.runs.stored_run import StoredRun
from hardmine_nerf.teardown import freeze_imports

read_paths_of_other_systems()
cut_stock_delays()


def line_logging(steps_per_log: int = 50) -> LoggingConfig:
    return LoggingConfig(
        steps_per_log=steps_per_log, profiler="none", local_writer=LocalWriterConfig(ProgressLine, enable=True)
    )


@tyro.conf.configure(tyro.conf.DisallowNone)  # A flag is left out for its default, so the help needn't offer None.
@dataclass
class BaseRunConfig(TrainerConfig):
    """What all our methods share: it finds the parser, keeps the viewer on loopback, and overwrites no run."""

    if TYPE_CHECKING:
        output_dir: Path
        experiment_name: str | None
        load_dir: Path | None
        load_step: int | None
        load_checkpoint: Path | None

    viewer: ViewerConfig = field(default_factory=lambda: ViewerConfig(websocket_host="127.0.0.1"))

    def __post_init__(self) -> None:
        require_ranges(self, "", max_num_iterations=(1, math.inf), steps_per_save=(0, math.inf))
        require_ranges(self.logging, "logging.", steps_per_log=(1, math.inf))
        require_ranges(self.machine, "machine.", seed=(0, 2**32 - 1))
        for name in ("num_devices", "num_machines"):
            # Nerfstudio's DDP would never see the table's sparse gradient.
            require(
                self.machine,
                "machine.",
                name,
                getattr(self.machine, name) == 1,
                "1 (for several GPUs, use federated-nerf)",
            )
        # ns-train replaces every flag by the file's. Its run then resumes from its own folder.
        if (
            self.load_config
            and self.load_dir
            and self.load_config.resolve().parent not in (self.load_dir.resolve(), self.load_dir.resolve().parent)
        ):
            raise InputError(
                "--load-config ignores --load-dir and every other flag. Repeat the first command, and add --load-dir"
            )

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Runs when config.yml is read. A setting that is newer than the file takes its default."""
        self.__dict__.update(vars(type(self)()), **state)
        file, tool = config_being_read()
        if file is not None:
            self._settle_in(file.resolve().parent)
            self.pipeline.stored_run = StoredRun(self, tool, self.given_capture())

    def _settle_in(self, folder: Path) -> None:
        """A copied or moved run is the one beside its config.yml. That file alone still stands for the first one."""
        stored = self.get_base_dir()
        if folder == stored.resolve():
            return
        if not (folder / self.relative_model_dir).is_dir():
            say(f"There is no checkpoint beside this config.yml, so it stands for the run in {stored}.")
            return
        self._folder = folder
        self.follow_capture(stored, folder)

    def follow_capture(self, old_folder: Path, new_folder: Path) -> None:
        if (capture := self.given_capture()) is not None:
            self.pipeline.datamanager.data = moved_along(capture, old_folder, new_folder)

    def get_base_dir(self) -> Path:
        return vars(self).get("_folder") or super().get_base_dir()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_folder"}

    def set_timestamp(self) -> None:
        """ns-train calls this first, so here the capture is looked at."""
        if runs_as_command():
            exit_on_interrupt()
            freeze_imports()
        super().set_timestamp()
        resumes_itself = self.pipeline.__dict__.pop("stored_run", None) is not None
        self.output_dir = self.output_dir.absolute()  # As is the capture, so that the other tools work from any folder.
        with explained():
            if resumes_itself and checkpoints.saved_steps(own := self.get_checkpoint_dir()):
                self.load_dir, self.load_step, self.load_checkpoint = own, None, None
            self._find_checkpoint()
            if not resumes_itself:
                if self.load_checkpoint is not None:
                    manager, saved = self.pipeline.datamanager, self.read_checkpoint(self.load_checkpoint)
                    manager.dataparser = resumed_parser(manager.dataparser, saved["dataparser"])
                self.find_capture()
            # Only for a new run: a stored one may have that flag to no effect.
            if self.load_checkpoint is None and self.pipeline.datamanager.masks == "empty":
                self.pipeline.datamanager.setup(test_mode="inference").check_masks()

    def read_checkpoint(self, path: Path) -> dict[str, Any]:
        state = checkpoints.load(path)
        if state.get("method") != self.method_name:
            raise InputError(f"The checkpoint {path} is of {state.get('method')}, not {self.method_name}")
        return state

    def scene_name(self) -> str:
        """For the files in the commands that we suggest."""
        return Path(str(self.experiment_name)).name.lstrip("-") or "scene"

    def given_capture(self) -> Path | None:
        manager = self.pipeline.datamanager
        return manager.data or (None if manager.dataparser.data == Path() else manager.dataparser.data)

    def find_capture(self) -> None:
        manager, capture = self.pipeline.datamanager, self.given_capture()
        if capture is None:
            raise InputError("--data is missing: it names the capture's folder")
        manager.data = Path(capture).absolute()
        manager.dataparser = suited_parser(manager.dataparser, manager.data)

    def _find_checkpoint(self) -> None:
        if self.load_dir is not None and self.load_dir.is_file():  # The checkpoint itself.
            self.load_dir, self.load_checkpoint = None, self.load_dir
        if self.load_dir is not None:
            if (self.load_dir / self.relative_model_dir).is_dir():  # The run's folder serves as well.
                self.load_dir = self.load_dir / self.relative_model_dir
            self.load_checkpoint = checkpoints.path_of(
                self.load_dir, checkpoints.find_step(self.load_dir, self.load_step)
            )

    def refuse_to_overwrite(self) -> None:
        """Call it with the folder's lock held."""
        own, resumed = self.get_checkpoint_dir(), self.load_checkpoint and self.load_checkpoint.resolve()
        if not (steps := checkpoints.saved_steps(own)):
            return
        if resumed is None or resumed.parent != own.resolve():
            raise InputError(f"{own} already holds a run. Resume it with --load-dir, or choose another --timestamp")
        if resumed != checkpoints.path_of(own, steps[-1]).resolve():
            raise InputError(
                f"{own} holds a later checkpoint than {resumed.name}. To keep it, choose another --timestamp"
            )

    def print_to_terminal(self) -> None:
        """Nothing: it is two hundred lines, and config.yml has them all."""

    def save_config(self) -> None:
        """Left to `write_config`, so that a run that can't start overwrites and leaves nothing."""

    def write_config(self) -> None:
        stored = type(self).__new__(type(self))
        # ns-eval would otherwise look for the step that this run started from.
        stored.__dict__.update(
            self.__getstate__(), load_dir=None, load_step=None, load_checkpoint=None, load_config=None
        )
        write_files(self.get_base_dir(), {"config.yml": yaml.dump(stored).encode()})


@dataclass
class TimedRunConfig(BaseRunConfig):
    max_seconds: float | None = None
    """Train for this long, then save and exit. Loading, compiling, evaluating, saving and the viewer don't count."""
    optimizers: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "", "max_seconds")
