"""A log that can't be written is given up, and training goes on."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

from nerfstudio.utils import writer

from hardmine_nerf.caveats import warn
from hardmine_nerf.files import unwritable


class _Expendable:
    """Stands in for a stream or an event writer, and hands the errors of its writes to `give_up`."""

    def __init__(self, log: Any, give_up: Callable[[Any, OSError], None]) -> None:
        self._log, self._give_up = log, give_up

    def __getattr__(self, name: str) -> Any:
        def attempt(*arguments: Any, **named: Any) -> Any:
            try:
                return getattr(self._log, name)(*arguments, **named)
            except OSError as error:
                self._give_up(self, error)

        return attempt if name.startswith(("write", "flush")) else getattr(self._log, name)


@contextmanager
def expendable_output() -> Iterator[None]:
    def give_up(stream: Any, error: OSError) -> None:
        with open(os.devnull, "wb") as nowhere:  # What is left in its buffer would fail again at exit.
            os.dup2(nowhere.fileno(), stream.fileno())

    with redirect_stdout(_Expendable(sys.stdout, give_up)), redirect_stderr(_Expendable(sys.stderr, give_up)):  # type: ignore[type-var]
        yield


def make_event_writers_expendable(folder: Path) -> None:
    def give_up(log: Any, error: OSError) -> None:
        if log in writer.EVENT_WRITERS:
            writer.EVENT_WRITERS.remove(log)
            warn(f"the log in {unwritable(folder, error)}. Training goes on without it")

    writer.EVENT_WRITERS[:] = [
        each if isinstance(each, writer.LocalWriter) else _Expendable(each, give_up) for each in writer.EVENT_WRITERS
    ]
