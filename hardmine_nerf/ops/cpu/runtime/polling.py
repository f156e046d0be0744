"""Keeps a core awake between kernels. Waking one takes up to 0.1 ms, and a step would do so 16 times."""

import numpy as np

from hardmine_nerf.ops.cpu.runtime.jit import kernel
from hardmine_nerf.ops.cpu.runtime.simd import claim

START_POLLS, END_POLLS, LINGER_POLLS = 15_000, 30_000, 100_000
"""A poll takes 10 to 20 ns."""
_MOST_CREDIT, _LATE_START, _PAUSE = 32, 10, 256


class Patience:
    """Beside another busy program, polling makes a step half as long again. Helpers that start late give that away."""

    def __init__(self) -> None:
        self._credit = _MOST_CREDIT

    def next_launch_polls(self) -> bool:
        self._credit = min(self._credit + 1, _MOST_CREDIT)
        return self._credit > 0

    def note_late_start(self) -> None:
        self._credit = self._credit - _LATE_START if self._credit > _LATE_START else -_PAUSE


@kernel
def signal_and_poll(signalled: np.ndarray, polled: np.ndarray, least: int, polls: int) -> bool:
    """Adds 1 to one counter, and says if the other got to `least`. Both are without the GIL, which the peer needs."""
    claim(signalled, 0, 1)
    delay = 2.0
    for _ in range(polls):
        if claim(polled, 0, 0) >= least:
            return delay > 0  # Always, but the compiler must keep the delay.
        delay = np.sqrt(np.sqrt(delay + 1))  # Unlike a read, it takes about as long on every processor.
    return False
