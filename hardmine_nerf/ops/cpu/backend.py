"""The `cpu` backend: hands tensors to the kernels and sizes their buffers."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from hardmine_nerf.ops.cpu import adam, backprop, compositing, encoding, occupancy, pixels, selection, tracing
from hardmine_nerf.ops.cpu.field import log_density, prepare
from hardmine_nerf.ops.cpu.marching import CURSOR_ROWS, LINE_ROWS, STRETCH_STEPS
from hardmine_nerf.ops.cpu.network import TILE
from hardmine_nerf.ops.cpu.runtime import threads
from hardmine_nerf.ops.cpu.runtime.cores import default_threads
from hardmine_nerf.ops.cpu.runtime.workspace import Workspace, as_array
from hardmine_nerf.ops.interface import (
    COARSE_CELLS,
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
from hardmine_nerf.ops.layout import FEATURES
from hardmine_nerf.ops.shapes import checks_shapes

Record = TypeVar("Record", bound=tuple)
_LAST_FIRST_SLOT = 1 << 30


class _Saved(NamedTuple):
    tape: tracing.Tape
    entries: np.ndarray
    """Each sample's place on the tape."""


def _arrays(record: Record) -> Record:
    return type(record)(*[as_array(item) if isinstance(item, Tensor) else item for item in record])


def _tensors(record: Record) -> Record:
    return type(record)(*[torch.from_numpy(item) if isinstance(item, np.ndarray) else item for item in record])


def _empty(*shape: int, dtype: Any = np.float32) -> Any:
    return np.empty(shape, dtype)


@checks_shapes
class CpuBackend:
    """See `interface.Backend`. An instance owns its scratch space, so it serves one caller at a time."""

    name, device, half_precision = "cpu", torch.device("cpu"), False

    def __init__(self, num_threads: int | None = None) -> None:
        self.threads = num_threads or default_threads()
        self._workspace = Workspace(self.threads)
        self._capacities = dict.fromkeys(Keep, 1 << 12)
        self._latest: _Saved | None = None
        self._chores: list[Callable[[], object]] = []
        self._first_slot = 1

    def defer(self, chore: Callable[[], object]) -> None:
        """This thread does it while the others begin the next gradient pass, or Adam."""
        self._chores.append(chore)

    def _due_chores(self) -> list[Callable[[], object]]:
        chores, self._chores = self._chores, []
        return chores

    def draw_rays(self, table: PixelTable, cumulative: Tensor | None, count: int, near: float, seed: int) -> Batch:
        rays = Rays(_empty(count, 3), _empty(count, 3), _empty(count), _empty(count), _empty(count))
        targets = Targets(_empty(count, 4, dtype=np.uint8), _empty(count, 3), _empty(count))
        batch = Batch(rays, targets, *_empty(2, count, dtype=np.int64))
        weights = _empty(0, dtype=np.int64) if cumulative is None else as_array(cumulative)
        threads.run(self.threads, pixels.draw_rays, _arrays(table), weights, near, seed, batch)
        return Batch(_tensors(rays), _tensors(targets), *map(torch.from_numpy, batch[2:]))

    def trace(self, field: FieldParams, occupancy: Occupancy, marching: Marching, rays: Rays, keep: Keep) -> Samples:
        take, count = self._workspace.take, len(rays.origins)
        inputs = (prepare(field, self._workspace), _arrays(occupancy), marching, _arrays(rays))
        scratch = (
            take("lines", self.threads, LINE_ROWS, TILE),
            take("cursors", self.threads, CURSOR_ROWS, TILE, dtype=np.int64),
            take("stretch", self.threads, STRETCH_STEPS, dtype=np.int32),
            take("densities", self.threads, 2 * TILE),
        )
        while True:
            tape = tracing.new_tape(self._workspace, field.layout, keep, self._capacities[keep], count)
            counters = threads.run(self.threads, tracing.trace, *inputs, tape, *scratch)
            if counters[tracing.TAPE_USED] <= len(tape.records):
                break
            self._capacities[keep] += self._capacities[keep] // 2
        packed_info, total = _empty(count, 2, dtype=np.int32), int(counters[tracing.KEPT])
        ray_indices, entries = _empty(2, total, dtype=np.int32)
        logits, along = _empty(total, 4), _empty(3, total)
        threads.run(self.threads, tracing.pack, tape, packed_info, ray_indices, entries, logits, along)
        saved = None
        if keep != Keep.NOTHING:
            saved = self._latest = _Saved(tape, entries)
        evaluated = int(counters[tracing.EVALUATED])
        return _tensors(Samples(packed_info, ray_indices, logits, along[0], along[1], along[2], evaluated, saved))

    def composite(self, samples: Samples) -> Rendering:
        rays, scratch = len(samples.packed_info), self._workspace.take("compositing", len(samples.logits))
        rendering = Rendering(_empty(rays, 3), _empty(rays), _empty(rays), _empty(len(scratch)))
        threads.run(
            self.threads, compositing.composite, _arrays(samples._replace(evaluated=0, saved=None)), rendering, scratch
        )
        return _tensors(rendering)

    def span_costs(self, spans: Tensor, rows: Tensor, samples: Samples) -> tuple[Tensor, Tensor]:
        inputs = [as_array(each) for each in (spans, rows, samples.ray_indices, samples.distances)]
        own, costs = _empty(3, len(inputs[1])), _empty(len(inputs[2]) + 8)
        compositing.span_costs(*inputs, own, costs)
        return torch.from_numpy(own[2]), torch.from_numpy(costs[:-8])

    def score(self, samples: Samples, targets: Targets, step_size: float, regularisers: Regularisers) -> Scores:
        rays, count = len(samples.packed_info), len(samples.logits)
        scores = Scores(
            _empty(rays), _empty(rays), _empty(count, 4), _empty(count), _empty(rays, 3), _empty(rays), _empty(count)
        )
        if regularisers.costs is None:
            regularisers = regularisers._replace(costs=_empty(0))
        if targets.gains is None:
            targets = targets._replace(gains=_empty(0, 3))
        inputs = (
            _arrays(samples._replace(evaluated=0, saved=None)),
            _arrays(targets),
            step_size,
            _arrays(regularisers),
        )
        threads.run(self.threads, compositing.score, *inputs, scores, self._workspace.take("compositing", count))
        return _tensors(scores)

    def select_by_chance(self, scores: Tensor, keys: Tensor | None, expected: float, seed: int) -> Selection:
        chosen = Selection(_empty(len(scores), dtype=np.int64), _empty(len(scores)))
        groups = _empty(0, dtype=np.int32) if keys is None else as_array(keys)
        kept = selection.select_by_chance(as_array(scores), groups, float(expected), seed, chosen)
        return _tensors(Selection(chosen.indices[:kept], chosen.factors[:kept]))

    def select_count(self, scores: Tensor, count: int, seed: int) -> Selection:
        noise = _empty(len(scores))
        selection.fill_uniform(noise, seed)
        keys = as_array(scores) / np.log(noise)  # Negative, so the hardest come first.
        chosen = np.zeros(len(scores), bool)
        if count:
            chosen[np.argpartition(keys, count - 1)[:count]] = True
        return Selection(torch.from_numpy(np.flatnonzero(chosen)), torch.ones(count))

    def backward(
        self, field: FieldParams, samples: Samples, gradients: Tensor, selection: Selection, to_positions: bool
    ) -> FieldGradient:
        saved = self._latest
        if saved is None or samples.saved is not saved:
            raise ValueError("backward needs the samples of this backend's latest trace that kept something")
        take, prepared, kept = self._workspace.take, prepare(field, self._workspace), len(selection.indices)
        levels, largest = len(prepared.levels), field.layout.levels[-1].rows
        positions, grad_encoding = (
            take("kept positions", 3, kept + 8),
            take("encoding gradients", levels, kept, FEATURES),
        )
        shares = take("weight gradients", 4 * self.threads, field.layout.num_mlp_params)
        threads.run(
            self.threads,
            backprop.backpropagate,
            prepared,
            saved.tape,
            saved.entries,
            as_array(samples.ray_indices),
            as_array(gradients),
            _arrays(selection),
            take("density gradients", *prepared.density_activations.shape),
            take("colour gradients", *prepared.colour_activations.shape),
            shares,
            grad_encoding,
            positions,
            chores=self._due_chores(),
        )
        capacity = min(8 * kept, largest) + 1
        rows: Any = take("touched rows", levels, capacity, dtype=np.int32)
        sums: Any = take("row gradients", levels, capacity, FEATURES)
        grad_rows = RowGradient(rows, sums, _empty(levels, dtype=np.int64))
        inputs = (prepared.levels, positions, grad_encoding, kept, prepared.corner_rows, prepared.corner_weights)
        slots = take("slots", self.threads, largest, dtype=np.int32)
        if self._first_slot > _LAST_FIRST_SLOT:
            self._workspace.clear("slots")
            self._first_slot = 1
        first_slot, self._first_slot = self._first_slot, self._first_slot + levels * capacity
        grad_mlp_params = _empty(field.layout.num_mlp_params)
        add_shares = partial(shares.sum, 0, out=grad_mlp_params)
        threads.run(self.threads, encoding.scatter, *inputs, slots, first_slot, grad_rows, chores=[add_shares])
        grad_positions: Any = None
        if to_positions:
            grad_positions = np.zeros((kept, 3), np.float32)
            threads.run(self.threads, encoding.position_gradients, *inputs, prepared.table, grad_positions)
        return _tensors(FieldGradient(_tensors(grad_rows), grad_mlp_params, grad_positions))

    def adam(self, values: Tensor, moments: Tensor, gradient: RowGradient, step: AdamStep) -> None:
        workers = self.threads if gradient.rows.numel() > 1 << 13 else 1
        inputs = as_array(values), as_array(moments), _arrays(gradient), step
        threads.run(workers, adam.adam, *inputs, chores=self._due_chores())

    def log_density(self, field: FieldParams, positions: Tensor) -> Tensor:
        result = _empty(len(positions))
        threads.run(self.threads, log_density, prepare(field, self._workspace), as_array(positions), result)
        return torch.from_numpy(result)

    def probe_cells(self, densities: Tensor, probing: Probing) -> tuple[Tensor, Tensor]:
        side, bits = len(densities), as_array(self.pack_occupancy(densities, probing.threshold).bits)
        listed, counts = self._workspace.take("cells", side, side * side, dtype=np.int32), _empty(side, dtype=np.int64)
        threads.run(self.threads, occupancy.list_cells, as_array(densities), bits, probing, listed, counts)
        cells, positions = _empty(counts.sum(), dtype=np.int64), _empty(counts.sum(), 3)
        threads.run(self.threads, occupancy.place_probes, listed, counts.cumsum(), probing.turn, cells, positions)
        return torch.from_numpy(cells), torch.from_numpy(positions)

    def mark_cells(self, densities: Tensor, contracted: bool, rays: Rays, samples: Samples, weights: Tensor) -> None:
        inputs = (contracted, _arrays(rays), _arrays(samples._replace(evaluated=0, saved=None)), as_array(weights))
        scratch = self._workspace.take("marks", 2, len(weights), dtype=np.int32)
        occupancy.mark_cells(as_array(densities), *inputs, scratch)

    def pack_occupancy(self, densities: Tensor, threshold: float) -> Occupancy:
        bits, coarse = _empty(densities.numel() // 8, dtype=np.uint8), np.zeros((COARSE_CELLS,) * 3, np.uint8)
        occupancy.pack_cells(as_array(densities), threshold, bits, coarse)
        for axis in range(3):
            lines = coarse.swapaxes(0, axis)
            lines[1:] |= lines[:-1]
            lines[:-1] |= lines[1:]
        return Occupancy(len(densities), torch.from_numpy(bits), torch.from_numpy(coarse))
