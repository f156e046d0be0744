"""A field as kernels see it, with each worker's scratch space, and its density at given points."""

from functools import cache
from typing import NamedTuple

import numpy as np

from hardmine_nerf.ops.cpu.encoding import CORNERS, encode, level_records
from hardmine_nerf.ops.cpu.network import TILE, activations_size, forward, outputs_at, transpose_weights
from hardmine_nerf.ops.cpu.runtime.jit import inline, kernel
from hardmine_nerf.ops.cpu.runtime.simd import claim, load16, store
from hardmine_nerf.ops.cpu.runtime.workspace import Workspace, as_array
from hardmine_nerf.ops.formulas import LAST_POSITION
from hardmine_nerf.ops.interface import FieldParams
from hardmine_nerf.ops.layout import HARMONICS, MLP_OUTPUTS, Mlp


class Field(NamedTuple):
    levels: np.ndarray
    table: np.ndarray
    mlp_params: np.ndarray
    transposed: np.ndarray
    density_mlp: Mlp
    colour_mlp: Mlp
    # The rest is scratch, with a leading axis of workers.
    positions: np.ndarray
    corner_rows: np.ndarray
    corner_weights: np.ndarray
    density_activations: np.ndarray
    colour_activations: np.ndarray


_level_records = cache(level_records)


def prepare(params: FieldParams, workspace: Workspace) -> Field:
    layout, threads = params.layout, workspace.threads
    mlp_params, transposed = as_array(params.mlp_params), workspace.take("transposed", layout.num_mlp_params)
    transpose_weights(layout.density_mlp, mlp_params, transposed)
    transpose_weights(layout.colour_mlp, mlp_params, transposed)
    return Field(
        _level_records(layout)[: params.active_levels],
        as_array(params.table),
        mlp_params,
        transposed,
        layout.density_mlp,
        layout.colour_mlp,
        workspace.take("positions", threads, 3, TILE),
        workspace.take("corner rows", threads, 3 * CORNERS, dtype=np.int32),
        workspace.take("corner weights", threads, 2 * CORNERS),
        workspace.take("density activations", threads, activations_size(layout.density_mlp)),
        workspace.take("colour activations", threads, activations_size(layout.colour_mlp)),
    )


@inline
def evaluate_density(field: Field, worker: int, count: int) -> None:
    """Takes the worker's first `count` positions through the encoding and the density network."""
    mlp, activations = field.density_mlp, field.density_activations[worker]
    rows, weights = field.corner_rows[worker], field.corner_weights[worker]
    encode(field.levels, field.table, field.positions[worker], count, rows, weights, activations, mlp.inputs)
    forward(mlp, mlp.hidden_layers + 1, field.transposed, activations, count)


@inline
def feed_colour(field: Field, worker: int, source: int, target: int, harmonics: np.ndarray, ray: int) -> None:
    """Makes the colour tile's sample `target` of the density tile's sample `source` and a ray's harmonics."""
    geometry = load16(field.density_activations[worker], outputs_at(field.density_mlp) + source * MLP_OUTPUTS)
    inputs, at = field.colour_activations[worker], target * (MLP_OUTPUTS + HARMONICS)
    store(inputs, at, geometry)
    store(inputs, at + MLP_OUTPUTS, load16(harmonics, ray * HARMONICS))


@kernel
def log_density(counters: np.ndarray, worker: int, field: Field, points: np.ndarray, result: np.ndarray) -> None:
    positions, outputs = field.positions[worker], field.density_activations[worker, outputs_at(field.density_mlp) :]
    while True:
        first = claim(counters, 0, TILE)
        if first >= len(points):
            return
        count = min(TILE, len(points) - first)
        for sample in range(count):
            for axis in range(3):
                value = points[first + sample, axis]
                positions[axis, sample] = min(value, LAST_POSITION) if value > 0 else 0
        evaluate_density(field, worker, count)
        for sample in range(count):
            result[first + sample] = outputs[sample * MLP_OUTPUTS]
