"""A log that can't be written is given up, and training goes on."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any
from unittest import mock

from nerfstudio.utils import writer

from hardmine_nerf.files import unwritable
from hardmine_nerf.studio.errors import say


class _ExpendableStream:
    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        self._attempt(self._stream.write, text)
        return len(text)

    def flush(self) -> None:
        self._attempt(self._stream.flush)

    def _attempt(self, action: Callable[..., Any], *arguments: Any) -> None:
        try:
            action(*arguments)
        except OSError:
            # What is left in its buffer would fail again at exit.
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())


@contextmanager
def expendable_output() -> Iterator[None]:
    with redirect_stdout(_ExpendableStream(sys.stdout)), redirect_stderr(_ExpendableStream(sys.stderr)):  # type: ignore[type-var]
        yield


@contextmanager
def expendable_event_writers(folder: Path) -> Iterator[None]:
    """TensorBoard's fails on a thread of its own, and raises the same error at the next write."""
    write_out, report = writer.write_out_storage, threading.excepthook

    def attempt() -> None:
        try:
            write_out()
        except OSError as error:
            say(f"Warning: the log in {unwritable(folder, error)}. Training goes on without it.")
            writer.EVENT_WRITERS[:] = [each for each in writer.EVENT_WRITERS if isinstance(each, writer.LocalWriter)]
            writer.EVENT_STORAGE.clear()

    def report_others(failure: Any) -> None:
        if not (isinstance(failure.exc_value, OSError) and type(failure.thread).__module__.startswith("tensorboard")):
            report(failure)

    with ExitStack() as stack:
        stack.enter_context(mock.patch.object(writer, "write_out_storage", attempt))
        stack.enter_context(mock.patch.object(threading, "excepthook", report_others))
        yield
