"""The viewer's constructor fills its three tabs itself, with no method to override."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any
from unittest import mock


def replaced_tabs(
    controls: Callable[..., Any], render: Callable[[], Any], export: Callable[[], None]
) -> AbstractContextManager:
    return mock.patch.multiple(
        "nerfstudio.viewer.viewer",
        ControlPanel=controls,
        populate_render_tab=lambda *_: render(),
        populate_export_tab=lambda *_: export(),
    )
