"""The `triton` backend: hands tensors to the kernels and sizes their buffers."""

from collections.abc import Callable

import torch
from torch import Tensor
from triton import cdiv

from hardmine_nerf.ops.formulas import LAST_POSITION, THRESHOLD_ROUNDS
from hardmine_nerf.ops.gpu import adam, compositing, occupancy, pixels, selection, tracing
from hardmine_nerf.ops.gpu.field import FieldKernels
from hardmine_nerf.ops.gpu.tracing import Room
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
from hardmine_nerf.ops.reference.backend import TorchBackend, nearby_cells

_RAY_BLOCK, _BLOCK, _ROW_BLOCK = 128, 1024, 512
_CHUNKS = {"RAYS": 16, "CHUNK": 16}
_HEADROOM = 1.25
_FIRST_ROOM = Room(1 << 15, 1 << 14)
_POINTS_A_CHUNK = 1 << 19


class TritonBackend:
    """See `interface.QueuedBackend`. With a CPU as its device, it needs Triton's interpreter."""

    name = "triton"

    def __init__(self, device: torch.device | str = "cuda", half_precision: bool = True) -> None:
        self.device, self.half_precision = torch.device(device), half_precision
        self.training_room = self._rendering_room = _FIRST_ROOM
        self._field = FieldKernels(self.device, torch.float16 if half_precision else torch.float32)
        self._salt = torch.zeros((), dtype=torch.int64, device=self.device)
        """Added to every seed. A graph repeats its seeds, so this is what makes its steps differ."""
        self._graph: torch.cuda.CUDAGraph | None = None
        self._stream = torch.cuda.Stream(self.device) if self.device.type == "cuda" else None

    def repeat(self, step: Callable[[], None], times: int) -> None:
        def salted() -> None:
            self._salt += 1
            step()

        if self._stream is None:
            for _ in range(times):
                salted()
        else:
            # Not `torch.cuda.graph`, which empties the allocator's cache each time.
            graph = torch.cuda.CUDAGraph()
            torch.cuda.synchronize(self.device)
            with torch.cuda.stream(self._stream):
                # The last graph lives until now, so that this one can take over its memory.
                graph.capture_begin(pool=self._graph.pool() if self._graph else None, capture_error_mode="thread_local")
                try:
                    salted()
                finally:
                    graph.capture_end()
            self._graph = graph
            for _ in range(times):
                graph.replay()
            torch.cuda.synchronize(self.device)
        self._salt.zero_()

    def make_room(self, samples: Samples) -> bool:
        before, self.training_room = self.training_room, _enlarged(self.training_room, samples)
        return self.training_room != before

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

    def trace(self, field: FieldParams, occupancy: Occupancy, marching: Marching, rays: Rays, keep: Keep) -> Samples:
        """A trace that keeps nothing is for a picture. It waits, and tries again until every ray has room."""
        if len(rays.origins) == 0:
            return TorchBackend().trace(field, occupancy, marching, rays, keep)
        if keep != Keep.NOTHING:
            return tracing.trace(self._field, field, occupancy, marching, rays, keep, self.training_room)
        while True:
            samples = tracing.trace(self._field, field, occupancy, marching, rays, keep, self._rendering_room)
            if samples.saved.whole.all():
                return samples._replace(saved=None).without_padding()
            self._rendering_room = _enlarged(self._rendering_room, samples)

    def composite(self, samples: Samples) -> Rendering:
        rays = len(samples.packed_info)
        rendering = Rendering(self._empty(rays, 3), self._empty(rays), self._empty(rays))
        compositing.composite[(cdiv(rays, _CHUNKS["RAYS"]),)](
            samples.packed_info, samples.logits, samples.distances, samples.deltas, rays, *rendering, **_CHUNKS
        )
        return rendering

    def score(self, samples: Samples, targets: Targets, step: float, regularisers: Regularisers) -> Scores:
        rays, empty = len(samples.packed_info), self._empty
        by_samples = torch.zeros_like(samples.logits), torch.zeros_like(samples.deltas)
        scores = Scores(empty(rays), empty(rays), *by_samples, empty(rays, 3), empty(rays))
        if samples.saved is not None:
            targets = targets._replace(weights=targets.weights * samples.saved.whole)
        compositing.score[(cdiv(rays, _CHUNKS["RAYS"]),)](
            *(samples.packed_info, samples.logits, samples.distances, samples.spacings, samples.deltas),
            *(None if part is None else part.contiguous() for part in (*targets, regularisers.costs)),
            *(rays, step, regularisers.distortion, 1 / max(regularisers.damping_distance, 1e-12)),
            *scores,
            **_CHUNKS,
        )
        return scores

    def select_by_chance(self, scores: Tensor, keys: Tensor | None, expected: float, seed: int) -> Selection:
        count, expected, blocks = len(scores), float(expected), cdiv(len(scores), _BLOCK)
        capacity = min(count, round(_HEADROOM * expected) + _BLOCK)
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
        by_logits = gradients.index_select(0, chosen) * selection.factors[:, None]
        entries = traced.entries.index_select(0, chosen)
        return self._field.backward(field, traced.tape, entries, live, by_logits, to_positions)

    def adam(self, values: Tensor, moments: Tensor, gradient: RowGradient, step: AdamStep) -> None:
        lists, capacity = gradient.rows.shape
        adam.adam[cdiv(capacity, _ROW_BLOCK), lists](values, moments, *gradient, capacity, *step, BLOCK=_ROW_BLOCK)

    def log_density(self, field: FieldParams, positions: Tensor) -> Tensor:
        result, field = self._empty(len(positions)), self._field.rounded(field)
        for first in range(0, len(positions), _POINTS_A_CHUNK):
            points = positions[first : first + _POINTS_A_CHUNK].nan_to_num(0).clamp(0, LAST_POSITION).contiguous()
            tape = self._field.new_tape(field.layout, points.new_full((1,), len(points), dtype=torch.int32), points)
            self._field.evaluate(field, tape, 0)
            result[first : first + len(points)] = tape.logits[:, 3]
        return result

    def probe_cells(
        self, densities: Tensor, threshold: float, periods: tuple[int, int], turn: int
    ) -> tuple[Tensor, Tensor]:
        due = self._empty(densities.numel(), dtype=torch.uint8)
        occupancy.mark_due_cells[(len(due) // _BLOCK,)](densities, threshold, *periods, turn, due, BLOCK=_BLOCK)
        cells = due.nonzero().flatten()
        positions = self._empty(len(cells), 3)
        occupancy.place_probes[(cdiv(len(cells), _BLOCK),)](
            cells, len(cells), len(densities), turn, positions, BLOCK=_BLOCK
        )
        return cells, positions

    def pack_occupancy(self, densities: Tensor, threshold: float) -> Occupancy:
        bits = self._empty(densities.numel() // 8, dtype=torch.uint8)
        occupancy.pack_cells[(len(bits) // _ROW_BLOCK,)](densities, threshold, bits, BLOCK=_ROW_BLOCK)
        return Occupancy(len(densities), bits, nearby_cells(densities >= threshold))

    def _empty(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.empty(shape, dtype=dtype, device=self.device)


def _signed(seed: int) -> int:
    """The same 32 bits, as the int32 that kernels take."""
    return (seed + 2**31) % 2**32 - 2**31


def _enlarged(room: Room, samples: Samples) -> Room:
    """In whole blocks, so that every part of a buffer stays aligned."""
    wanted = (cdiv(round(_HEADROOM * demand), _BLOCK) * _BLOCK for demand in samples.saved.demand.tolist())
    return Room(*map(max, room, wanted))
