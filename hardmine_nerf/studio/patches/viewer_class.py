"""Nerfstudio's trainer and ns-viewer name their viewer's class, and no config chooses it."""

import sys
from contextlib import AbstractContextManager
from typing import Any
from unittest import mock


def _own_viewer(*arguments: Any, **named: Any) -> Any:
    from hardmine_nerf.studio.viewer.viewer import HardmineViewer

    return HardmineViewer(*arguments, **named)


def own_viewer_in_trainer() -> AbstractContextManager:
    return mock.patch("nerfstudio.engine.trainer.ViewerState", _own_viewer)


def use_own_viewer(flags: Any) -> None:
    """`flags` are those of ns-viewer."""
    vars(sys.modules[type(flags).__module__])["ViewerState"] = _own_viewer
