"""Opens a run for our own commands, which run nothing that its files name, and build no model."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from nerfstudio.configs.dataparser_configs import dataparsers

from hardmine_nerf import checkpoints
from hardmine_nerf.captures.views import View
from hardmine_nerf.settings import InputError
from hardmine_nerf.studio.data.training_cameras import training_cameras_of
from hardmine_nerf.studio.datamanager import HardmineDataManager, HardmineDataManagerConfig
from hardmine_nerf.studio.dataparser import CaptureDataParserConfig
from hardmine_nerf.studio.federated.datamanager import CoordinatorDataManagerConfig, NoCaptureConfig
from hardmine_nerf.studio.runs.config_file import StoredObject, not_a_config, read_config
from hardmine_nerf.studio.runs.run_folder import moved_along

_CONFIGS: list[type] = [
    HardmineDataManagerConfig,
    CoordinatorDataManagerConfig,
    CaptureDataParserConfig,
    NoCaptureConfig,
]
# The minimal parser unpickles its capture.
_CONFIGS += [type(parser) for name, parser in dataparsers.items() if name != "minimal-parser"]
_ALLOWED = {f"{kind.__module__}.{kind.__name__}": kind for kind in _CONFIGS}


def open_views(config: Path) -> tuple[list[View], list[View]]:
    """The run's train and eval views, in the frame and order that its field was trained in. No photo is decoded.

    A federation whose clients keep their own captures has no train views.
    """
    manager = _open_capture(config, "test")
    train = manager.train_dataset.views() if getattr(manager.config, "knows_poses", True) else []
    return train, manager.eval_dataset.views()


def open_run(config: Path) -> tuple[Path, dict[str, Any]]:
    """Its latest checkpoint, and its training cameras as read from the capture's poses."""
    with _settings_of(config) as run:
        folder = _folder_of(config, run) / run.relative_model_dir
    checkpoint = checkpoints.path_of(folder, checkpoints.find_step(folder, None))
    return checkpoint, training_cameras_of(_open_capture(config, "inference")).record()


def _open_capture(config: Path, test_mode: str) -> HardmineDataManager:
    with _settings_of(config) as run:
        stored, folder = run.pipeline.settings.datamanager, _folder_of(config, run)
        parser = _rebuilt(stored.settings.dataparser, config)
        capture = moved_along(stored.settings.data or parser.data, _first_folder(run), folder)
        manager = _rebuilt(stored, config)
        manager.dataparser, manager.data = parser, folder if isinstance(parser, NoCaptureConfig) else capture
        return manager.setup(test_mode=test_mode)


@contextmanager
def _settings_of(config: Path) -> Iterator[SimpleNamespace]:
    """A setting that is missing, or of the wrong type, is explained."""
    try:
        yield read_config(config)
    except (AttributeError, TypeError, KeyError) as error:
        raise InputError(f"{not_a_config(config)} ({type(error).__name__}: {error})") from error


def _rebuilt(stored: StoredObject, config: Path) -> Any:
    """Only values come from the file. `_target`, and whatever else is code, keeps its default."""
    if stored.name not in _ALLOWED:
        raise InputError(f"{config} names {stored.name}, which could run code from a file. Train with another parser")
    default = _ALLOWED[stored.name]()
    names = {each.name for each in dataclasses.fields(default) if not callable(getattr(default, each.name))}
    values = {name: value for name, value in vars(stored.settings).items() if not isinstance(value, StoredObject)}
    return dataclasses.replace(default, **{name: values[name] for name in names & values.keys()})


def _first_folder(run: SimpleNamespace) -> Path:
    return Path(f"{run.output_dir}/{run.experiment_name}/{run.method_name}/{run.timestamp}")


def _folder_of(config: Path, run: SimpleNamespace) -> Path:
    """A copied or moved run is the one beside its config.yml. That file alone still stands for the first one."""
    beside = config.resolve().parent
    return beside if (beside / run.relative_model_dir).is_dir() else _first_folder(run)
