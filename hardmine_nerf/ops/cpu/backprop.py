"""The gradient pass through both networks, for the selected samples."""

import numpy as np

from hardmine_nerf.ops.cpu.field import Field, feed_colour
from hardmine_nerf.ops.cpu.network import TILE, backward, forward, outputs_at, restore_sample
from hardmine_nerf.ops.cpu.runtime.jit import kernel, routine
from hardmine_nerf.ops.cpu.runtime.simd import claim, fill16, load4, load16, prefetch, store, with_lane
from hardmine_nerf.ops.cpu.tracing import POSITION, RECORD, Tape
from hardmine_nerf.ops.interface import Selection
from hardmine_nerf.ops.layout import FEATURES, MLP_OUTPUTS

_COLOURS = np.int64(3)


@routine
def _restore_tile(
    field: Field, worker: int, tape: Tape, entries: np.ndarray, ray_indices: np.ndarray, chosen: np.ndarray
) -> None:
    """Brings back a tile's activations, from the tape as far as it has them.

    A short tile repeats its last sample, as stale values might not be finite.
    """
    density, colour, stride = (
        field.density_activations[worker],
        field.colour_activations[worker],
        tape.activations.shape[1],
    )
    for index in chosen:
        prefetch(tape.records, entries[index] * RECORD + POSITION)
        prefetch(tape.activations, entries[index] * stride)
        prefetch(tape.activations, entries[index] * stride + 16)
    for sample in range(TILE):
        at = entries[chosen[min(sample, len(chosen) - 1)]] * stride
        restore_sample(field.density_mlp, tape.density_blocks, density, sample, tape.activations, at)
        restore_sample(field.colour_mlp, tape.colour_blocks, colour, sample, tape.activations, at + tape.colour_at)
    if tape.colour_blocks == 0:
        forward(field.density_mlp, field.density_mlp.hidden_layers + 1, field.transposed, density, np.int64(TILE))
        for sample in range(TILE):
            ray = np.int64(ray_indices[chosen[min(sample, len(chosen) - 1)]])
            feed_colour(field, worker, sample, sample, tape.harmonics, ray)
        forward(field.colour_mlp, field.colour_mlp.hidden_layers, field.transposed, colour, np.int64(TILE))


@kernel
def backpropagate(
    counters: np.ndarray,
    worker: int,
    field: Field,
    tape: Tape,
    entries: np.ndarray,
    ray_indices: np.ndarray,
    gradients: np.ndarray,
    selection: Selection,
    density_gradients: np.ndarray,
    colour_gradients: np.ndarray,
    weight_gradients: np.ndarray,
    encoding_gradients: np.ndarray,
    positions: np.ndarray,
) -> None:
    """Each row of `weight_gradients` sums a fixed share of the tiles, whichever thread takes it.

    The shares shrink, so that the threads finish together.
    `encoding_gradients` [levels, kept, 4] and `positions` [3, kept] are filled for `encoding.scatter`.
    """
    density, colour = density_gradients[worker], colour_gradients[worker]
    density_out, colour_out = outputs_at(field.density_mlp), outputs_at(field.colour_mlp)
    density_activations, colour_activations = field.density_activations[worker], field.colour_activations[worker]
    encoded, geometry = len(field.levels) * FEATURES, np.int64(MLP_OUTPUTS)
    shares, tiles = len(weight_gradients), -(-len(selection.indices) // TILE)
    while True:
        share = claim(counters, 0, 1)
        if share >= shares:
            return
        sums = weight_gradients[share]
        for at in range(0, len(sums), 16):
            store(sums, at, fill16(0.0))
        start, end = (shares - share) * (shares - share), (shares - share - 1) * (shares - share - 1)
        for tile in range(tiles - tiles * start // (shares * shares), tiles - tiles * end // (shares * shares)):
            first = tile * TILE
            chosen, factors = selection.indices[first : first + TILE], selection.factors[first : first + TILE]
            _restore_tile(field, worker, tape, entries, ray_indices, chosen)
            for sample in range(TILE):
                store(colour, colour_out + sample * MLP_OUTPUTS, fill16(0.0))
            for sample in range(len(chosen)):
                grad_colour = with_lane(load4(gradients, chosen[sample] * 4), 3, 0.0)
                store(colour, colour_out + sample * MLP_OUTPUTS, grad_colour * factors[sample])
            backward(field.colour_mlp, geometry, _COLOURS, field.mlp_params, colour_activations, colour, sums)
            for sample in range(TILE):
                store(density, density_out + sample * MLP_OUTPUTS, load16(colour, sample * field.colour_mlp.inputs))
            for sample in range(len(chosen)):
                density[density_out + sample * MLP_OUTPUTS] += gradients[chosen[sample], 3] * factors[sample]
            backward(field.density_mlp, encoded, geometry, field.mlp_params, density_activations, density, sums)
            for sample in range(len(chosen)):
                for level in range(len(field.levels)):
                    by_level = load4(density, sample * field.density_mlp.inputs + level * FEATURES)
                    store(encoding_gradients[level], (first + sample) * FEATURES, by_level)
                for axis in range(3):
                    positions[axis, first + sample] = tape.records[entries[chosen[sample]], POSITION + axis]
