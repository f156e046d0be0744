"""How long a run trains, and how far it has come."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

DEFAULT_STEPS = 15_000


@dataclass
class Budget:
    """Whichever limit comes first ends the run, and the schedules follow the one that is nearer."""

    max_steps: int | None = None
    max_seconds: float | None = None
    steps: int = 0
    seconds: float = 0.0

    @property
    def progress(self) -> float:
        max_steps = self.max_steps or (math.inf if self.max_seconds else DEFAULT_STEPS)
        return min(max(self.steps / max_steps, self.seconds / (self.max_seconds or math.inf)), 1.0)

    @contextmanager
    def spend_step(self) -> Iterator[None]:
        """Only time inside this block counts."""
        start = time.perf_counter()
        yield
        self.seconds += time.perf_counter() - start
        self.steps += 1
