"""The `triton` backend: hands tensors to the kernels and sizes their buffers."""

from collections.abc import Callable

import torch
from torch import Tensor
from triton import cdiv

from hardmine_nerf.ops.formulas import LAST_POSITION, THRESHOLD_ROUNDS
from hardmine_nerf.ops.gpu import adam, compositing, occupancy, pixels, selection, tracing
from hardmine_nerf.ops.gpu.field import FieldKernels
from hardmine_nerf.ops.interface import (
    AdamStep,
    Batch,
    FieldGradient,
    FieldParams,
    Keep,
    Marching,
    Occupancy,
    PixelTable,
    Probing,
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
from hardmine_nerf.ops.reference.backend import TorchBackend
from hardmine_nerf.ops.reference.occupancy import fade_and_rank, nearby_cells
from hardmine_nerf.ops.shapes import checks_shapes

_RAY_BLOCK, _BLOCK, _ROW_BLOCK = 128, 1024, 512
_CHUNKS = {"RAYS": 16, "CHUNK": 16}
_POINTS_PER_CHUNK = 1 << 19


@checks_shapes
class TritonBackend(QueuedBackend):
    """See `interface.Backend`. With a CPU as its device, it needs Triton's interpreter."""

    name = "triton"

    def __init__(
        self, device: torch.device | str = "cuda", half_precision: bool = True, say: Callable[[str], None] = print
    ) -> None:
        super().__init__(device, say)
        self.half_precision = half_precision
        self._field = FieldKernels(self.device, torch.float16 if half_precision else torch.float32)
        self._graph: torch.cuda.CUDAGraph | None = None
        self._stream = torch.cuda.Stream(self.device) if self.device.type == "cuda" else None

    def _record(self, step: Callable[[], Outputs]) -> tuple[Outputs, Callable[[], Outputs]]:
        if self._stream is None:
            return step(), step
        # The last graph lives until now, so that this one can take over its memory.
        graph, last, self._graph = torch.cuda.CUDAGraph(), self._graph, None
        self._wait()
        # Not `torch.cuda.graph`, which empties the allocator's cache each time.
        with torch.cuda.stream(self._stream):
            graph.capture_begin(pool=last.pool() if last else None, capture_error_mode="thread_local")
            try:
                outputs = step()
            finally:
                graph.capture_end()
        self._graph = graph

        def again() -> Outputs:
            graph.replay()
            return outputs

        return again(), again  # Capturing runs nothing.

    def _wait(self) -> None:
        if self._stream is not None:
            torch.cuda.synchronize(self.device)

    def draw_rays(self, table: PixelTable, cumulative: Tensor | None, count: int, near: float, seed: int) -> Batch:
        empty = self._empty
        rays = Rays(empty(count, 3), empty(count, 3), empty(count), empty(count), empty(count))
        targets = Targets(empty(count, 4, dtype=torch.uint8), empty(count, 3), empty(count))
        batch = Batch(rays, targets, empty(count, dtype=torch.int64), empty(count, dtype=torch.int64))
        pixels.draw_rays[(cdiv(count, _RAY_BLOCK),)](
            *(part.contiguous() for part in table),
            *(cumulative, len(table.corners), count, near, _signed(seed), self._salt),
            *(*rays, *targets[:3], batch.patches, batch.views),
            WEIGHTED=cumulative is not None,
            BLOCK=_RAY_BLOCK,
        )
        return batch

    def trace_within(
        self, capacity: Capacity, field: FieldParams, occupancy: Occupancy, marching: Marching, rays: Rays, keep: Keep
    ) -> tuple[Samples, Tensor]:
        return tracing.trace(self._field, field, occupancy, marching, rays, keep, capacity)

    def composite(self, samples: Samples) -> Rendering:
        rays = len(samples.packed_info)
        rendering = Rendering(
            self._empty(rays, 3), self._empty(rays), self._empty(rays), torch.zeros_like(samples.deltas)
        )
        compositing.composite[(cdiv(rays, _CHUNKS["RAYS"]),)](
            samples.packed_info, samples.logits, samples.distances, samples.deltas, rays, *rendering, **_CHUNKS
        )
        return rendering

    def score(self, samples: Samples, targets: Targets, step_size: float, regularisers: Regularisers) -> Scores:
        rays, empty = len(samples.packed_info), self._empty
        gradients, norms, weights = map(torch.zeros_like, (samples.logits, samples.deltas, samples.deltas))
        scores = Scores(empty(rays), empty(rays), gradients, norms, empty(rays, 3), empty(rays), weights)
        compositing.score[(cdiv(rays, _CHUNKS["RAYS"]),)](
            *(samples.packed_info, samples.logits, samples.distances, samples.spacings, samples.deltas),
            *(None if part is None else part.contiguous() for part in (*targets, regularisers.costs)),
            *(rays, step_size, regularisers.distortion, 1 / max(regularisers.gradient_scaling_distance, 1e-12)),
            *scores,
            **_CHUNKS,
        )
        return scores

    def select_by_chance(self, scores: Tensor, keys: Tensor | None, expected: float, seed: int) -> Selection:
        count, expected, blocks = len(scores), float(expected), cdiv(len(scores), _BLOCK)
        capacity = min(count, with_headroom(expected))
        chosen = Selection(scores.new_zeros(capacity, dtype=torch.int64), scores.new_zeros(capacity))
        tallies, totals = scores.new_zeros(THRESHOLD_ROUNDS, 2), self._empty(blocks, dtype=torch.int32)
        for rounds in range(THRESHOLD_ROUNDS):
            selection.tally[(blocks,)](scores, count, expected, tallies, rounds, BLOCK=_BLOCK)
        inputs = (scores, keys, count, expected, tallies, THRESHOLD_ROUNDS, _signed(seed), self._salt)
        selection.choose[(blocks,)](*inputs, totals, capacity, *chosen, WRITE=False, BLOCK=_BLOCK)
        selection.choose[(blocks,)](*inputs, totals.cumsum(0), capacity, *chosen, WRITE=True, BLOCK=_BLOCK)
        return chosen

    def select_count(self, scores: Tensor, count: int, seed: int) -> Selection:
        """Torch's top-k is a radix selection on the device, which a kernel of ours would only repeat."""
        return TorchBackend().select_count(scores, min(count, len(scores)), self._salt + seed)  # type: ignore[arg-type]

    def backward(
        self, field: FieldParams, samples: Samples, gradients: Tensor, selection: Selection, to_positions: bool
    ) -> FieldGradient:
        chosen, traced = selection.indices, samples.saved
        live = selection.factors.count_nonzero().minimum(samples.packed_info[-1].sum()).int()
        grad_logits = gradients.index_select(0, chosen) * selection.factors[:, None]
        entries = traced.entries.index_select(0, chosen)
        return self._field.backward(field, traced.tape, entries, live, grad_logits, to_positions)

    def adam(self, values: Tensor, moments: Tensor, gradient: RowGradient, step: AdamStep) -> None:
        lists, capacity = gradient.rows.shape
        adam.adam[cdiv(capacity, _ROW_BLOCK), lists](values, moments, *gradient, capacity, *step, BLOCK=_ROW_BLOCK)

    def log_density(self, field: FieldParams, positions: Tensor) -> Tensor:
        result, field = self._empty(len(positions)), self._field.rounded(field)
        for first in range(0, len(positions), _POINTS_PER_CHUNK):
            points = positions[first : first + _POINTS_PER_CHUNK].nan_to_num(0).clamp(0, LAST_POSITION).contiguous()
            tape = self._field.new_tape(field.layout, points.new_full((1,), len(points), dtype=torch.int32), points)
            self._field.evaluate(field, tape, 0)
            result[first : first + len(points)] = tape.logits[:, 3]
        return result

    def probe_cells(self, densities: Tensor, probing: Probing) -> tuple[Tensor, Tensor]:
        ranks, turn = fade_and_rank(densities, probing), probing.turn
        due = self._empty(densities.numel(), dtype=torch.uint8)
        occupancy.mark_due_cells[(len(due) // _BLOCK,)](ranks, 1.0, *probing.periods, turn, due, BLOCK=_BLOCK)
        cells = due.nonzero().flatten()
        positions = self._empty(len(cells), 3)
        occupancy.place_probes[(cdiv(len(cells), _BLOCK),)](
            cells, len(cells), len(densities), turn, positions, BLOCK=_BLOCK
        )
        return cells, positions

    def mark_cells(self, densities: Tensor, contracted: bool, rays: Rays, samples: Samples, weights: Tensor) -> None:
        TorchBackend(self.device).mark_cells(densities, contracted, rays, samples, weights)

    def pack_occupancy(self, densities: Tensor, threshold: float) -> Occupancy:
        bits = self._empty(densities.numel() // 8, dtype=torch.uint8)
        occupancy.pack_cells[(len(bits) // _ROW_BLOCK,)](densities, threshold, bits, BLOCK=_ROW_BLOCK)
        return Occupancy(len(densities), bits, nearby_cells(densities >= threshold))

    def _empty(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.empty(shape, dtype=dtype, device=self.device)


def _signed(seed: int) -> int:
    """The same 32 bits, as the int32 that kernels take."""
    return (seed + 2**31) % 2**32 - 2**31
