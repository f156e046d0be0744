"""Which run a path stands for."""

import re
from pathlib import Path

from hardmine_nerf.settings import InputError
from hardmine_nerf.studio.runs.config_file import WITHOUT_HASH_GRID, read_config

_DEEPEST = 4
"""Nerfstudio keeps a run in experiment/method/timestamp, and a scan's folder may hold that in one more."""
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d_\d{6}")


def find_run(path: Path) -> Path:
    """A file stands for itself. A folder stands for the config.yml of its latest run that can be exported."""
    if not path.is_dir():
        if not path.is_file():
            raise InputError(f"{path} does not exist. Name the folder of a scan or a run, or a .nerf file")
        return path
    if (path / "config.yml").is_file():
        return path / "config.yml"
    configs = [config for depth in range(1, _DEEPEST + 1) for config in path.glob("*/" * depth + "config.yml")]
    trained = {config: max(saved) for config in configs if (saved := _checkpoint_times(config))}
    if not trained:
        if configs:
            raise InputError(f"No run in {path} has a checkpoint yet")
        raise InputError(f"{path} holds no trained run. `hardmine-nerf scan` makes one of a video or a capture")
    # If none can be exported, opening the latest says why.
    runs = [config for config in trained if _has_hash_grid(config)] or list(trained)
    experiments = sorted({Path(*config.relative_to(path).parts[:-3]) for config in runs})
    if len(experiments) > 1:
        raise InputError(f"{path} holds {len(experiments)} experiments. Name one, such as {path / experiments[-1]}")
    if all(_TIMESTAMP.fullmatch(config.parent.name) for config in runs):  # A copy keeps these, unlike the files' times.
        return max(runs, key=lambda config: (config.parent.name, trained[config]))
    return max(runs, key=trained.__getitem__)


def _checkpoint_times(config: Path) -> list[float]:
    return [each.stat().st_mtime for each in config.parent.glob("nerfstudio_models/step-*.ckpt")]


def _has_hash_grid(config: Path) -> bool:
    try:
        return getattr(read_config(config), "method_name", None) not in WITHOUT_HASH_GRID
    except InputError:
        return False
