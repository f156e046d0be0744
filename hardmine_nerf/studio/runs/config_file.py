"""Reads a config.yml as plain data. Nerfstudio's own reader calls whatever the file names."""

from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import yaml

from hardmine_nerf.settings import UP_CHOICES, InputError
from hardmine_nerf.studio.patches.foreign_paths import PYTHON_TAG, construct_path

WITHOUT_HASH_GRID = ("hardmine-nerfacto", "federated-nerf-lowrank")
"""The methods whose runs `hardmine-nerf export` can't take."""
_MOST_BYTES = 1 << 20


class StoredObject(NamedTuple):
    """Stands for an instance. Nothing is imported by its name."""

    name: str
    settings: SimpleNamespace


class _Loader(yaml.SafeLoader):
    """Refuses every tag but YAML's own and those below."""


def _construct_object(loader: yaml.SafeLoader, name: str, node: Any) -> StoredObject:
    return StoredObject(name, SimpleNamespace(**loader.construct_mapping(node, deep=True)))  # type: ignore[arg-type]


def _construct_tuple(loader: yaml.SafeLoader, node: Any) -> tuple:
    return tuple(loader.construct_sequence(node, deep=True))


_Loader.add_multi_constructor(f"{PYTHON_TAG}object:", _construct_object)
_Loader.add_multi_constructor(f"{PYTHON_TAG}name:", lambda loader, name, node: name)
_Loader.add_constructor(f"{PYTHON_TAG}tuple", _construct_tuple)
_Loader.add_constructor(f"{PYTHON_TAG}object/apply:nerfstudio.utils.writer.EventName", _construct_tuple)
for _kind in ("PosixPath", "WindowsPath"):
    _Loader.add_constructor(f"{PYTHON_TAG}object/apply:pathlib.{_kind}", construct_path)


def read_config(path: Path) -> SimpleNamespace:
    """The settings of one of our runs. Each nested config is a `StoredObject`, and each `_target` a string."""
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise not_a_config(path)
        stored = yaml.load(path.read_bytes(), _Loader)
    except OSError as error:
        raise InputError(f"{path} can't be read ({error.strerror})") from error
    except (yaml.YAMLError, TypeError, ValueError, RecursionError) as error:
        raise not_a_config(path) from error
    if not (isinstance(stored, StoredObject) and stored.name.startswith("hardmine_nerf.studio.")):
        raise not_a_config(path)
    return stored.settings


def stored_up(path: Path, settings: SimpleNamespace) -> str | None:
    """What ns-train was given as `--up`, or what the user has put there since."""
    try:
        up = vars(settings.pipeline.settings.datamanager.settings).get("up")
    except AttributeError as error:
        raise not_a_config(path) from error
    if up is not None and up not in UP_CHOICES:
        raise InputError(f"{path}: up must be null or one of {', '.join(UP_CHOICES)}, not {up}")
    return up


def not_a_config(path: Path) -> InputError:
    return InputError(f"{path} is neither the config.yml of one of our runs nor a .nerf file")
