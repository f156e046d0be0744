"""Runs a kernel on several threads at once.

Numba's own threading layers are avoided: one aborts when the viewer and the trainer call it together, and the other
overwrites torch's thread count and breaks after a fork.
"""

import os
import threading
from collections.abc import Callable, Iterable
from queue import SimpleQueue
from typing import Any

import numpy as np

from hardmine_nerf.ops.cpu.runtime.polling import END_POLLS, LINGER_POLLS, START_POLLS, Patience, signal_and_poll

_jobs: SimpleQueue = SimpleQueue()
_helpers: list[threading.Thread] = []
_launches, _unread = np.zeros((2, 8), np.int64)
_patience = Patience()


def run(
    threads: int, kernel: Callable[..., None], *arguments: Any, chores: Iterable[Callable[[], object]] = ()
) -> np.ndarray:
    """Calls `kernel(counters, worker, *arguments)` once a thread, and returns the counters.

    Workers share out the work by claiming it from the counters, so that a slow core holds up nobody. So the caller
    can do its `chores` first, while the others begin. Polling only saves time: the queues say what is done.
    """
    while len(_helpers) < threads - 1:
        lingering = 0 if _helpers else LINGER_POLLS  # More than one would use up a container's CPU quota.
        _helpers.append(threading.Thread(target=_serve, args=(_jobs, lingering), name="hardmine-kernels", daemon=True))
        _helpers[-1].start()
    counters, finished = np.zeros(4, np.int64), np.zeros(1, np.int64)
    outcomes: SimpleQueue = SimpleQueue()
    polls = threads > 1 and _patience.next_launch_polls()
    next_launch = int(_launches[0]) + 2 if polls else 0
    for worker in range(1, threads):
        _jobs.put((outcomes, finished, next_launch, kernel, (counters, worker, *arguments)))
    try:
        if polls and not signal_and_poll(_launches, counters, 1, START_POLLS):
            _patience.note_late_start()
        for chore in chores:
            chore()
        kernel(counters, 0, *arguments)
        if polls:
            signal_and_poll(_unread, finished, threads - 1, END_POLLS)
    finally:
        errors = [outcomes.get() for _ in range(1, threads)]
    for error in errors:
        if error is not None:
            raise error
    return counters


def _serve(jobs: SimpleQueue, lingering: int) -> None:
    while True:
        outcomes, finished, next_launch, kernel, arguments = jobs.get()
        try:
            kernel(*arguments)
            outcomes.put(None)
        except Exception as error:
            outcomes.put(error)
        del arguments
        if next_launch:
            signal_and_poll(finished, _launches, next_launch, lingering)


def _forget_helpers() -> None:
    global _jobs
    _jobs = SimpleQueue()
    _helpers.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_helpers)
