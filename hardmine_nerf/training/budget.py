"""How long a run trains, and how far it has come."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

DEFAULT_STEPS, DEFAULT_GPU_STEPS = 12_000, 30_000


@dataclass
class Budget:
    """Whichever limit comes first ends the run, and the schedules follow the one that is nearer."""

    max_steps: int | None = None
    max_seconds: float | None = None
    steps: int = 0
    seconds: float = 0.0
    default_steps: int = DEFAULT_STEPS
    """The limit if there is no other."""

    @property
    def step_limit(self) -> float:
        return self.max_steps or (math.inf if self.max_seconds else self.default_steps)

    @property
    def progress(self) -> float:
        return min(max(self.steps / self.step_limit, self.seconds / (self.max_seconds or math.inf)), 1.0)

    @contextmanager
    def clock(self) -> Iterator[None]:
        """Only time inside this block counts."""
        start = time.perf_counter()
        yield
        self.seconds += time.perf_counter() - start
