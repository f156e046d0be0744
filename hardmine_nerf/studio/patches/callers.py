"""Nerfstudio tells a config neither where its file lies nor who reads it, so this looks at the call stack."""

import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_SCRIPTS = "nerfstudio.scripts."


def config_being_read() -> tuple[Path | None, Any]:
    """The file, and the flags of the ns-eval, ns-render, ns-export or ns-viewer that reads it, if one does."""
    file = None
    for module, names in _callers("eval_setup", "main"):
        if module == "nerfstudio.utils.eval_utils":
            file = Path(names["config_path"])
        elif module == f"{_SCRIPTS}train":
            return names["config"].load_config, None
        elif module.startswith(_SCRIPTS):
            return file, names.get("self")
    return file, None


def runs_as_command() -> bool:
    """And not within a user's program, whose signals are its own."""
    return any(module.startswith(_SCRIPTS) for module, _ in _callers("entrypoint"))


def _callers(*functions: str) -> Iterator[tuple[str, dict[str, Any]]]:
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code.co_name in functions:
            yield getattr(frame.f_globals.get("__spec__"), "name", ""), frame.f_locals
        frame = frame.f_back
