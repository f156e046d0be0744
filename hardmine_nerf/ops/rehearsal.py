"""The `rehearsal` backend: the CPU kernels, run as a GPU's are. It is slower than `cpu`, and is there for testing."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from hardmine_nerf.ops.cpu.backend import CpuBackend
from hardmine_nerf.ops.interface import (
    AdamStep,
    Batch,
    FieldGradient,
    FieldParams,
    Keep,
    Marching,
    Occupancy,
    PixelTable,
    Rays,
    Regularisers,
    Rendering,
    RowGradient,
    Samples,
    Scores,
    Selection,
    Targets,
)
from hardmine_nerf.ops.queued import Capacity, Outputs, QueuedBackend, with_headroom
from hardmine_nerf.ops.recording import Recording
from hardmine_nerf.ops.reference.backend import TorchBackend

Method = TypeVar("Method", bound=Callable[..., Any])


def _kernel(method: Method) -> Method:
    """Its inside may read tensors, as a kernel's does. Its outputs' shapes may not depend on their values."""

    @wraps(method)
    def launch(self: "RehearsalBackend", *arguments: Any) -> Any:
        if self._recording is None:
            return method(self, *arguments)
        return self._recording.launch(partial(method, self), *arguments)

    return cast(Method, launch)


class RehearsalBackend(QueuedBackend):
    name, half_precision = "rehearsal", False

    def __init__(self, say: Callable[[str], None] = print) -> None:
        super().__init__("cpu", say)
        self._cpu = cpu = CpuBackend()
        self.log_density, self.probe_cells, self.pack_occupancy = cpu.log_density, cpu.probe_cells, cpu.pack_occupancy
        self._recording: Recording | None = None
        self._saved: Any = None

    def _record(self, step: Callable[[], Outputs]) -> tuple[Outputs, Callable[[], Outputs]]:
        self._recording = recording = Recording()
        try:
            with recording:
                outputs = step()
        finally:
            self._recording = None

        def again() -> Outputs:
            recording.replay()
            return outputs

        return outputs, again

    def _wait(self) -> None:
        """The CPU kernels return when they are done."""

    @_kernel
    def draw_rays(self, table: PixelTable, cumulative: Tensor | None, count: int, near: float, seed: int) -> Batch:
        return self._cpu.draw_rays(table, cumulative, count, near, seed + int(self._salt))

    @_kernel
    def trace_within(
        self, capacity: Capacity, field: FieldParams, occupancy: Occupancy, marching: Marching, rays: Rays, keep: Keep
    ) -> tuple[Samples, Tensor]:
        """The last rays are the ones that it drops."""
        samples = self._cpu.trace(field, occupancy, marching, rays, keep)
        if keep != Keep.NOTHING:
            self._saved = samples.saved
        demand = torch.tensor([samples.evaluated, samples.total()])
        limit = min(capacity.kept, samples.total() * capacity.evaluated // max(int(samples.evaluated), 1))
        counts = samples.packed_info[:, 1]
        whole = (counts.cumsum(0) <= limit) | (counts == 0)
        counts = counts * whole
        packed_info = torch.stack([counts.cumsum(0, dtype=torch.int32) - counts, counts], 1)
        indices, logits, *along = (_padded(part[: int(counts.sum())], capacity.kept) for part in samples[1:6])
        return Samples(packed_info, indices, logits, along[0], along[1], along[2], demand[0], None, whole), demand

    @_kernel
    def composite(self, samples: Samples) -> Rendering:
        rendering = self._cpu.composite(samples.without_padding())
        return rendering._replace(weights=_padded(rendering.weights, len(samples.deltas)))

    @_kernel
    def score(self, samples: Samples, targets: Targets, step_size: float, regularisers: Regularisers) -> Scores:
        if regularisers.costs is not None:
            regularisers = regularisers._replace(costs=regularisers.costs[: samples.total()])
        scores = self._cpu.score(samples.without_padding(), targets, step_size, regularisers)
        for part in scores[1:]:
            part.nan_to_num_(0, 0, 0)
        per_sample = ("gradients", "norms", "weights")
        return scores._replace(**{name: _padded(getattr(scores, name), len(samples.deltas)) for name in per_sample})

    @_kernel
    def select_by_chance(self, scores: Tensor, keys: Tensor | None, expected: float, seed: int) -> Selection:
        selection = self._cpu.select_by_chance(scores, keys, expected, seed + int(self._salt))
        return Selection(*(_padded(part, min(len(scores), with_headroom(expected))) for part in selection))

    @_kernel
    def select_count(self, scores: Tensor, count: int, seed: int) -> Selection:
        return self._cpu.select_count(scores, min(count, len(scores)), seed + int(self._salt))

    @_kernel
    def backward(
        self, field: FieldParams, samples: Samples, gradients: Tensor, selection: Selection, to_positions: bool
    ) -> FieldGradient:
        live = Selection(
            *(part[(selection.factors != 0) & (selection.indices < samples.total())] for part in selection)
        )
        table, mlp_params, positions = self._cpu.backward(
            field, samples._replace(saved=self._saved), gradients, live, to_positions
        )
        kept = len(selection.indices)
        capacity = min(8 * kept, field.layout.levels[-1].rows) + 1
        rows, values = (_padded(part, capacity, axis=1) for part in table[:2])
        return FieldGradient(
            RowGradient(rows, values, table.counts), mlp_params, None if positions is None else _padded(positions, kept)
        )

    def mark_cells(self, densities: Tensor, contracted: bool, rays: Rays, samples: Samples, weights: Tensor) -> None:
        """In plain torch, as on a GPU."""
        TorchBackend().mark_cells(densities, contracted, rays, samples, weights)

    @_kernel
    def adam(self, values: Tensor, moments: Tensor, gradient: RowGradient, step: AdamStep) -> None:
        self._cpu.adam(values, moments, gradient, step)


def _padded(values: Tensor, capacity: int, axis: int = 0) -> Tensor:
    return torch.nn.functional.pad(values, (0, 0) * (values.ndim - 1 - axis) + (0, capacity - values.shape[axis]))
