"""Two things that take seconds before a run's first step. They give the same results as before."""

import io
import sys
import tarfile
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import SimpleNamespace

from nerfstudio.configs import external_methods
from viser import _icons

_reading_icons = threading.Lock()


def cut_stock_delays() -> None:
    vars(external_methods).update(inspect=SimpleNamespace(stack=_function_names))
    vars(_icons).update(tarfile=SimpleNamespace(open=_icon_archive))


def _function_names() -> list[SimpleNamespace]:
    """Each method that isn't installed asks for its caller's name. `inspect.stack` searches all modules for source."""
    return [SimpleNamespace(function=frame.f_code.co_name) for frame, _ in traceback.walk_stack(sys._getframe(1))]


@contextmanager
def _icon_archive(path: Path) -> Iterator[tarfile.TarFile]:
    """For each icon of the viewer, viser would parse the headers of all four thousand."""
    with _reading_icons:
        yield _opened_once(path)


@cache
def _opened_once(path: Path) -> tarfile.TarFile:
    return tarfile.open(fileobj=io.BytesIO(path.read_bytes()))
