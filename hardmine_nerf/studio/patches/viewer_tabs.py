"""The viewer's constructor fills its three tabs itself, with no method to override.

It finds a model's own controls by reading every property of the pipeline, and some of those only work in training.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any
from unittest import mock


def _elements_of(pipeline: Any, kind: type, _: str) -> list[tuple[str, Any]]:
    attributes = (each for module in pipeline.modules() for each in vars(module).items())
    return [(name, value) for name, value in attributes if isinstance(value, kind)]


def replaced_tabs(
    controls: Callable[..., Any], render: Callable[[], Any], export: Callable[[], None]
) -> AbstractContextManager:
    return mock.patch.multiple(
        "nerfstudio.viewer.viewer",
        ControlPanel=controls,
        parse_object=_elements_of,
        populate_render_tab=lambda *_: render(),
        populate_export_tab=lambda *_: export(),
    )
