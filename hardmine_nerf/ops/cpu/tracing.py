"""The scoring pass: marches a tile of rays one sample at a time, so that nothing behind a surface is evaluated.

Samples that are dense enough queue up for the colour network, and go onto a tape in the order they were found.
Which thread or tile a ray meets changes no number, so the packed result is the same on every run.
"""

from typing import NamedTuple

import numpy as np

from hardmine_nerf.ops.cpu import marching as m
from hardmine_nerf.ops.cpu.field import Field, evaluate_density, feed_colour
from hardmine_nerf.ops.cpu.network import TILE, forward, outputs_at, save_sample, three_outputs
from hardmine_nerf.ops.cpu.runtime.jit import inline, kernel, routine
from hardmine_nerf.ops.cpu.runtime.simd import claim, load4, load8, prefetch, read, store
from hardmine_nerf.ops.cpu.runtime.vector_math import exp, minimum
from hardmine_nerf.ops.cpu.runtime.workspace import Workspace
from hardmine_nerf.ops.formulas import MAX_LOG_DENSITY, harmonics
from hardmine_nerf.ops.interface import Keep, Marching, Occupancy, Rays
from hardmine_nerf.ops.layout import HARMONICS, MLP_OUTPUTS, FieldLayout

NEXT_RAY, TAPE_USED, EVALUATED, KEPT = range(4)
"""The shared counters."""
_RAYS_PER_CLAIM = 16
_PREFETCH_AHEAD = 8
# Columns of a record. The logits come first.
LOG_DENSITY, DISTANCE, SPACING, DELTA, POSITION, RECORD = 3, 4, 5, 6, 7, 10


class Tape(NamedTuple):
    records: np.ndarray
    """[capacity, RECORD]"""
    previous: np.ndarray
    """[capacity]: the entry in front of this one on its ray."""
    activations: np.ndarray
    """[capacity, any]: `density_blocks` of the density network's, then from `colour_at` on `colour_blocks`."""
    density_blocks: int
    colour_blocks: int
    colour_at: int
    last: np.ndarray
    """[rays]: each ray's hindmost entry."""
    counts: np.ndarray
    """[rays]"""
    harmonics: np.ndarray
    """[rays, 16], for rays that have samples."""


def new_tape(workspace: Workspace, layout: FieldLayout, keep: Keep, capacity: int, rays: int) -> Tape:
    density, colour = (
        [mlp.inputs] + [mlp.hidden_dim] * mlp.hidden_layers for mlp in (layout.density_mlp, layout.colour_mlp)
    )
    if keep != Keep.ACTIVATIONS:
        density, colour = density[: int(keep == Keep.ENCODINGS)], []
    # Rendering has a tape of its own, so that it can run between a scoring pass and its gradient pass.
    take, use = workspace.take, "render" if keep == Keep.NOTHING else "train"
    return Tape(
        take(f"{use} records", capacity, RECORD),
        take("previous", capacity, dtype=np.int32),
        take(f"{use} activations", capacity, sum(density + colour)),
        len(density),
        len(colour),
        sum(density),
        take("last", rays, dtype=np.int32),
        take("counts", rays, dtype=np.int32),
        take(f"{use} harmonics", rays, HARMONICS),
    )


@routine
def _fill_slots(
    counters: np.ndarray,
    marching: Marching,
    occupancy: Occupancy,
    rays: Rays,
    counts: np.ndarray,
    lines: np.ndarray,
    cursors: np.ndarray,
    cells: np.ndarray,
    live: int,
    next_ray: int,
) -> tuple[int, int]:
    """Advances every live ray, and gives the slots of finished ones to new rays while there are any."""
    slot, total = np.int64(0), len(counts)
    while slot < TILE:
        if slot < live:
            if lines[m.TRANSMITTANCE, slot] >= marching.min_transmittance and m.advance(
                marching, occupancy, lines, cursors, slot, cells
            ):
                slot += 1
                continue
            counts[cursors[m.RAY, slot]] = cursors[m.KEPT, slot]
        if next_ray % _RAYS_PER_CLAIM == 0 and next_ray < total:
            next_ray = claim(counters, NEXT_RAY, _RAYS_PER_CLAIM)
        if next_ray < total:
            m.start_ray(marching, rays, next_ray, lines, cursors, slot)
            next_ray += 1
            live = max(live, slot + 1)
        elif slot < live:
            live -= 1
            for row in range(m.LINE_ROWS):
                lines[row, slot] = lines[row, live]
            for row in range(m.CURSOR_ROWS):
                cursors[row, slot] = cursors[row, live]
        else:
            break
    return live, next_ray


@routine
def _shade_queue(field: Field, worker: int, tape: Tape, first: int, count: int) -> None:
    mlp, activations = field.colour_mlp, field.colour_activations[worker]
    forward(mlp, mlp.hidden_layers, field.transposed, activations, count)
    for sample in range(count):
        entry = first + sample
        record = tape.records[entry]
        record[0], record[1], record[2] = three_outputs(mlp, field.mlp_params, activations, sample)
        at = entry * tape.activations.shape[1] + tape.colour_at
        save_sample(mlp, tape.colour_blocks, activations, sample, tape.activations, at)


@inline
def _record(
    field: Field, worker: int, rays: Rays, tape: Tape, lines: np.ndarray, cursors: np.ndarray, slot: int, entry: int
) -> None:
    ray, activations = cursors[m.RAY, slot], field.density_activations[worker]
    if cursors[m.KEPT, slot] == 0:
        basis = harmonics(
            np.float64(rays.directions[ray, 0]),
            np.float64(rays.directions[ray, 1]),
            np.float64(rays.directions[ray, 2]),
        )
        for index in range(HARMONICS):
            tape.harmonics[ray, index] = basis[index]
    upcoming = min(entry + _PREFETCH_AHEAD, entry | TILE - 1)
    prefetch(tape.records, upcoming * RECORD)
    for column in (0, 16):
        prefetch(tape.activations, upcoming * tape.activations.shape[1] + column)
    cursors[m.KEPT, slot] += 1
    tape.previous[entry], tape.last[ray] = tape.last[ray], entry
    record = tape.records[entry]
    record[LOG_DENSITY] = activations[outputs_at(field.density_mlp) + slot * MLP_OUTPUTS]
    record[DISTANCE], record[SPACING], record[DELTA] = (
        lines[m.DISTANCE, slot],
        lines[m.SPACING, slot],
        lines[m.DELTA, slot],
    )
    for axis in range(3):
        record[POSITION + axis] = field.positions[worker, axis, slot]
    save_sample(
        field.density_mlp, tape.density_blocks, activations, slot, tape.activations, entry * tape.activations.shape[1]
    )
    feed_colour(field, worker, slot, entry % TILE, tape.harmonics, ray)


@kernel
def trace(
    counters: np.ndarray,
    worker: int,
    field: Field,
    occupancy: Occupancy,
    marching: Marching,
    rays: Rays,
    tape: Tape,
    lines: np.ndarray,
    cursors: np.ndarray,
    cells: np.ndarray,
    densities: np.ndarray,
) -> None:
    """Gives up, with TAPE_USED beyond the tape's capacity, if the tape is too short."""
    lines, cursors, cells, densities = lines[worker], cursors[worker], cells[worker], densities[worker]
    outputs = field.density_activations[worker, outputs_at(field.density_mlp) :]
    live = next_ray = queued = first = evaluated = kept = np.int64(0)
    while True:
        live, next_ray = _fill_slots(
            counters, marching, occupancy, rays, tape.counts, lines, cursors, cells, live, next_ray
        )
        if live == 0:
            break
        m.place_samples(marching, lines, live, field.positions[worker])
        evaluate_density(field, worker, live)
        evaluated += live
        for slot in range(live):
            densities[slot] = outputs[slot * MLP_OUTPUTS]
        for slot in range(0, live, 8):
            density = exp(minimum(load8(densities, slot), MAX_LOG_DENSITY))
            store(densities, slot, density)
            store(densities, TILE + slot, exp(0.0 - density * load8(lines, m.DELTA * TILE + slot)))
        for slot in range(live):
            if densities[slot] < marching.min_density:
                continue
            if queued == 0:
                first = claim(counters, TAPE_USED, TILE)
                if first + TILE > len(tape.records):
                    return
            lines[m.TRANSMITTANCE, slot] *= densities[TILE + slot]
            _record(field, worker, rays, tape, lines, cursors, slot, first + queued)
            queued, kept = queued + 1, kept + 1
            if queued == TILE:
                _shade_queue(field, worker, tape, first, queued)
                queued = 0
    _shade_queue(field, worker, tape, first, queued)
    claim(counters, EVALUATED, evaluated)
    claim(counters, KEPT, kept)


@kernel
def pack(
    counters: np.ndarray,
    worker: int,
    tape: Tape,
    packed_info: np.ndarray,
    ray_indices: np.ndarray,
    entries: np.ndarray,
    logits: np.ndarray,
    along: np.ndarray,
) -> None:
    """Lists the tape's samples by ray. `along` [3, samples] gets their distances, spacings and deltas."""
    passed = total = 0
    while True:
        first = claim(counters, NEXT_RAY, 256)
        if first >= len(packed_info):
            return
        for ray in range(passed, first):  # Those that other threads took.
            total += read(tape.counts, ray)
        passed = min(first + 256, len(packed_info))
        for ray in range(first, passed):
            entry, start, count = tape.last[ray], total, tape.counts[ray]
            packed_info[ray, 0], packed_info[ray, 1], total = start, count, start + count
            for sample in range(total - 1, start - 1, -1):
                ray_indices[sample], entries[sample] = ray, entry
                store(logits, sample * 4, load4(tape.records, entry * RECORD))
                for row in range(3):
                    along[row, sample] = tape.records[entry, DISTANCE + row]
                entry = tape.previous[entry]
