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
import torch

_jobs: SimpleQueue = SimpleQueue()
_helpers: list[threading.Thread] = []


def default_threads() -> int:
    """Torch's count, which is the physical cores or OMP_NUM_THREADS, within those that this process may use."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(torch.get_num_threads(), allowed)


def run(
    threads: int, kernel: Callable[..., None], *arguments: Any, chores: Iterable[Callable[[], object]] = ()
) -> np.ndarray:
    """Calls `kernel(counters, worker, *arguments)` once a thread, and returns the counters.

    Workers share out the work by claiming it from the counters, so that a slow core holds up nobody. So the caller
    can do its `chores` first, while the others begin.
    """
    while len(_helpers) < threads - 1:
        _helpers.append(threading.Thread(target=_serve, args=(_jobs,), name="hardmine-kernels", daemon=True))
        _helpers[-1].start()
    counters = np.zeros(4, np.int64)
    outcomes: SimpleQueue = SimpleQueue()
    for worker in range(1, threads):
        _jobs.put((outcomes, kernel, (counters, worker, *arguments)))
    try:
        for chore in chores:
            chore()
        kernel(counters, 0, *arguments)
    finally:
        errors = [outcomes.get() for _ in range(1, threads)]
    for error in errors:
        if error is not None:
            raise error
    return counters


def _serve(jobs: SimpleQueue) -> None:
    while True:
        outcomes, kernel, arguments = jobs.get()
        try:
            kernel(*arguments)
            outcomes.put(None)
        except Exception as error:
            outcomes.put(error)
        del arguments


def _forget_helpers() -> None:
    global _jobs
    _jobs = SimpleQueue()
    _helpers.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_helpers)
