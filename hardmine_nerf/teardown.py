"""Spares a command the garbage collector's passes over the 700,000 objects that its imports leave."""

import atexit
import gc
import io
import sys
from functools import cache
from typing import Any

_STDOUT_AND_STDERR = [1, 2]


@cache
def freeze_imports() -> None:
    """Only for a process that is ours to its end. Exit handlers run as usual, and the exit status stays."""
    gc.freeze()
    atexit.register(gc.callbacks.append, _before_last_collection)
    atexit.register(gc.unfreeze)


def _before_last_collection(*_: Any) -> None:
    """Freeing the modules would take over a second. It is only needed to flush a file that someone has left open."""
    if sys.is_finalizing():
        gc.callbacks.remove(_before_last_collection)
        files = (each for each in gc.get_objects() if issubclass(type(each), io.FileIO))
        if sorted(file.fileno() for file in files if not file.closed and file.writable()) == _STDOUT_AND_STDERR:
            gc.freeze()
