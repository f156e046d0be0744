"""Ctrl-C in a command: one line, and the exit status that shells expect."""

import os
import signal
import sys
import threading
from typing import Any, NoReturn

STATUS = 128 + signal.SIGINT


class Interrupted(SystemExit):
    """Not a KeyboardInterrupt, which ns-train would catch, print with its traceback, and exit from with 0."""


def exit_on_interrupt() -> None:
    if (
        threading.current_thread() is threading.main_thread()
        and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    ):
        signal.signal(signal.SIGINT, _interrupt)


def raise_if_interrupted() -> None:
    """An interrupt inside an import or a library can be swallowed, or come out as another error."""
    if sys.unraisablehook is _exit_if_lost:
        raise Interrupted(STATUS)


def _interrupt(*_: Any) -> NoReturn:
    print("\nInterrupted.", file=sys.stderr, flush=True)
    sys.unraisablehook = _exit_if_lost
    raise Interrupted(STATUS)


def _exit_if_lost(unraisable: Any) -> None:
    """The compiler calls back into Python from C, where an exception is printed and dropped."""
    if isinstance(unraisable.exc_value, Interrupted):
        os._exit(STATUS)
    sys.__unraisablehook__(unraisable)
