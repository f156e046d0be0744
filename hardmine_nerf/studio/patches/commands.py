"""Which of Nerfstudio's commands is running. They tell a plugin nothing, so this reads the call stack."""

import inspect
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

_SCRIPTS = "nerfstudio.scripts."


class Tool(NamedTuple):
    name: str
    """Of its module: eval, render, exporter or viewer.run_viewer."""
    flags: Any
    namespace: dict[str, Any]
    """That module's globals."""


def running_tool() -> Tool | None:
    for module, frame in _frames("main"):
        if module.startswith(_SCRIPTS) and "self" in frame.f_locals:
            return Tool(module.removeprefix(_SCRIPTS), frame.f_locals["self"], frame.f_globals)
    return None


def renders_only(*outputs: str) -> bool:
    """Whether this is ns-render, and asked for nothing but these. `dataset` also takes each raw, or as the truth."""
    tool = running_tool()
    asked = getattr(tool.flags, "rendered_output_names", None) if tool and tool.name == "render" else None
    return asked is not None and all(name.removeprefix("raw-").removeprefix("gt-") in outputs for name in asked)


def runs_as_command() -> bool:
    """And not within a user's program, whose signals and streams are its own."""
    return any(module.startswith(_SCRIPTS) for module, _ in _frames("entrypoint"))


def config_being_read() -> Path | None:
    for module, frame in _frames("eval_setup", "main"):
        if module == "nerfstudio.utils.eval_utils":
            return Path(frame.f_locals["config_path"])
        if module == f"{_SCRIPTS}train":
            return frame.f_locals["config"].load_config
    return None


def _frames(*functions: str) -> Iterator[tuple[str, FrameType]]:
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code.co_name in functions:
            yield getattr(frame.f_globals.get("__spec__"), "name", ""), frame
        frame = frame.f_back
