"""What a backend needs whose operations only queue work on a device: fixed capacities, and the replay of a step."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from hardmine_nerf.ops.interface import FieldParams, Keep, Marching, Occupancy, Rays, Samples
from hardmine_nerf.ops.reference.backend import TorchBackend

Outputs = TypeVar("Outputs")

_HEADROOM = 1.25
_BLOCK = 1024
"""Capacities are multiples of this, so that every part of a buffer stays aligned."""
_MOST_FAILURES = 3


class Capacity(NamedTuple):
    """In samples."""

    evaluated: int
    kept: int


def with_headroom(demand: float) -> int:
    return (math.ceil(_HEADROOM * demand / _BLOCK) + 1) * _BLOCK


class QueuedBackend(ABC):
    """The host can't know how long a list is without waiting. So samples, scores and selections end in zeros.

    Outside a replay, a trace waits, and is repeated with more capacity until every ray is whole.
    """

    def __init__(self, device: torch.device | str, say: Callable[[str], None] = print) -> None:
        self.device, self.say = torch.device(device), say
        self.training_capacity = self.rendering_capacity = Capacity(1 << 15, 1 << 14)
        self.dropped_rays = torch.zeros((), dtype=torch.int64, device=self.device)
        """Those that replays had no capacity for."""
        self._salt = torch.zeros_like(self.dropped_rays)
        """Added to every seed. A graph repeats its seeds, so this is what makes its steps differ."""
        self._replays, self._failures = False, 0

    @abstractmethod
    def trace_within(
        self, capacity: Capacity, field: FieldParams, occupancy: Occupancy, marching: Marching, rays: Rays, keep: Keep
    ) -> tuple[Samples, Tensor]:
        """Also gives the `Capacity` that it asked for. After an overflow, the true need may be larger still."""

    @abstractmethod
    def _record(self, step: Callable[[], Outputs]) -> tuple[Outputs, Callable[[], Outputs]]:
        """Takes the step once. Returns its outputs, and a function that repeats the device's part of it."""

    @abstractmethod
    def _wait(self) -> None: ...

    def defer(self, chore: Callable[[], object]) -> None:
        chore()

    def span_costs(self, spans: Tensor, rows: Tensor, samples: Samples) -> tuple[Tensor, Tensor]:
        return TorchBackend().span_costs(spans, rows, samples)

    def trace(self, field: FieldParams, occupancy: Occupancy, marching: Marching, rays: Rays, keep: Keep) -> Samples:
        inputs = (field, occupancy, marching, rays, keep)
        if len(rays.origins) == 0:
            return TorchBackend().trace(*inputs)
        if keep == Keep.NOTHING:
            samples, _, self.rendering_capacity = self._trace_whole(self.rendering_capacity, inputs)
            return samples._replace(saved=None).without_padding()
        if self._replays:
            samples = self.trace_within(self.training_capacity, *inputs)[0]
            assert samples.whole is not None
            self.dropped_rays += (~samples.whole).sum()
            return samples
        samples, demand, capacity = self._trace_whole(self.training_capacity, inputs)
        wanted = zip(capacity, map(with_headroom, demand), strict=True)
        # Every replay pays for the padding, so a capacity also shrinks.
        self.training_capacity = Capacity(*(has if needs <= has <= 2 * needs else needs for has, needs in wanted))
        return samples

    def _trace_whole(self, capacity: Capacity, inputs: tuple) -> tuple[Samples, list[int], Capacity]:
        while True:
            samples, asked = self.trace_within(capacity, *inputs)
            pairs = list(zip(capacity, demand := asked.tolist(), strict=True))
            if all(needs <= has for has, needs in pairs):
                return samples, demand, capacity
            capacity = Capacity(*(has if needs <= has else with_headroom(max(needs, 2 * has)) for has, needs in pairs))

    @contextmanager
    def replaying(self, step: Callable[[], Outputs]) -> Iterator[Callable[[], Outputs]]:
        """Gives a function that takes `step` with new random numbers, without waiting. The block's end waits.

        The step's Python may run only once, so whatever changes between two calls must change in place.
        """
        again: Callable[[], Outputs] | None = None

        def salted() -> Outputs:
            self._salt += 1
            return step()

        def replay() -> Outputs:
            nonlocal again
            if again is not None:
                return again()
            outputs, again = self._record_if_possible(salted)
            return outputs

        self._replays = True
        try:
            yield replay
            self._wait()
        finally:
            self._replays = False
            self._salt.zero_()

    def _record_if_possible(self, step: Callable[[], Outputs]) -> tuple[Outputs, Callable[[], Outputs]]:
        if self._failures < _MOST_FAILURES:
            try:
                recorded, self._failures = self._record(step), 0
                return recorded
            except RuntimeError as error:
                self._failures += 1
                if self._failures == 1:
                    cause = str(error).strip().partition("\n")[0]
                    self.say(
                        f"Warning: the step can't be recorded as a graph ({cause}). Training goes on, more slowly."
                    )
        return step(), step
