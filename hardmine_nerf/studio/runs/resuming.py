"""A checkpoint's field lies in its parser's frame, so a resumed run must have the parser that it started with."""

import dataclasses
from pathlib import Path
from typing import Any

from nerfstudio.data.dataparsers.base_dataparser import DataParserConfig

from hardmine_nerf import checkpoints
from hardmine_nerf.captures.record import PARSER
from hardmine_nerf.studio.data.parsing import PARSERS
from hardmine_nerf.studio.dataparser import CaptureDataParserConfig


def parser_record(config: DataParserConfig) -> dict[str, Any]:
    """Its name and the flags that were set, as the plain values that a checkpoint can hold."""
    name = next((name for name, default in PARSERS.items() if type(default) is type(config)), None)
    changed = _changed_flags(config, PARSERS[name]) if name else {}
    return {
        "name": name,
        "flags": {key: value for key, value in changed.items() if _is_plain(value)},
        "paths": {key: value.as_posix() for key, value in changed.items() if isinstance(value, Path)},
    }


def resumed_parser(given: DataParserConfig, record: dict[str, Any]) -> DataParserConfig:
    name = record["name"]
    if not isinstance(given, CaptureDataParserConfig):
        if name == PARSER:
            raise checkpoints.mismatch(f"it was trained with {PARSER}, the default parser")
        return given
    flags = _changed_flags(given, CaptureDataParserConfig())
    if name not in PARSERS or (flags and name == PARSER):
        return given
    default = PARSERS[name]
    if flags.keys() - vars(default).keys():
        raise checkpoints.mismatch(f"it was trained with one of Nerfstudio's parsers, not with {PARSER}")
    saved = {**record["flags"], **{key: Path(path) for key, path in record["paths"].items()}}
    return dataclasses.replace(default, data=given.data, **{**saved, **flags})


def _changed_flags(config: DataParserConfig, default: DataParserConfig) -> dict[str, Any]:
    names = (each.name for each in dataclasses.fields(default) if each.name != "data")
    return {name: getattr(config, name) for name in names if getattr(config, name) != getattr(default, name)}


def _is_plain(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_is_plain, value))
    return value is None or type(value) in (bool, int, float, str)
