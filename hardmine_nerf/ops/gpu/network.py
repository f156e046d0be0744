"""The MLPs, each fused across its layers, on tensor cores. Operands have the weights' precision; sums are float32.

Triton's blocks have sides that are powers of two, so a size comes with the padded size that holds it.
"""

import triton
import triton.language as tl

from hardmine_nerf.ops.gpu.jit import Block, Pointer, kernel, wave_range


@triton.jit
def _places(
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, PADDED_ROWS: tl.constexpr, PADDED_COLUMNS: tl.constexpr
) -> tuple[Block, Block]:
    rows, columns = tl.arange(0, PADDED_ROWS)[:, None], tl.arange(0, PADDED_COLUMNS)[None, :]
    return rows * COLUMNS + columns, (rows < ROWS) & (columns < COLUMNS)


@triton.jit
def _layer(
    INDEX: tl.constexpr,
    INPUTS: tl.constexpr,
    PADDED_INPUTS: tl.constexpr,
    WIDTH: tl.constexpr,
    PADDED_WIDTH: tl.constexpr,
    LAYERS: tl.constexpr,
) -> tuple[Block, Block]:
    """Where a layer's [out, in] matrix lies among its network's weights, and which places are not padding."""
    if INDEX == 0:
        places, real = _places(WIDTH, INPUTS, PADDED_WIDTH, PADDED_INPUTS)
    else:
        if INDEX == LAYERS:
            places, real = _places(16, WIDTH, 16, PADDED_WIDTH)
        else:
            places, real = _places(WIDTH, WIDTH, PADDED_WIDTH, PADDED_WIDTH)
        places += (INPUTS + (INDEX - 1) * WIDTH) * WIDTH
    return places, real


@triton.jit
def _forward(
    values: Block,
    mlp_params: Pointer,
    INPUTS: tl.constexpr,
    PADDED_INPUTS: tl.constexpr,
    WIDTH: tl.constexpr,
    PADDED_WIDTH: tl.constexpr,
    LAYERS: tl.constexpr,
) -> Block:
    for index in tl.static_range(LAYERS + 1):
        places, real = _layer(index, INPUTS, PADDED_INPUTS, WIDTH, PADDED_WIDTH, LAYERS)
        matrix = tl.load(mlp_params + places, real, 0.0)
        values = tl.dot(values.to(matrix.dtype), tl.trans(matrix), input_precision="ieee")
        if index < LAYERS:
            values = tl.where(values < 0, 0.0, values)
    return values


@kernel
def run_networks(
    mlp_params: Pointer,
    encodings: Pointer,
    owners: Pointer,
    ray_harmonics: Pointer,
    wave_sizes: Pointer,
    wave: tl.int32,
    capacity: tl.int32,
    colour_inputs: Pointer,
    logits: Pointer,
    INPUTS: tl.constexpr,
    PADDED_INPUTS: tl.constexpr,
    WIDTH: tl.constexpr,
    PADDED_WIDTH: tl.constexpr,
    COLOUR_LAYERS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """With no colour layers, only the log-density is written. `colour_inputs` may be None."""
    inputs, outputs = tl.arange(0, PADDED_INPUTS)[None, :], tl.arange(0, 16)[None, :]
    begin, end = wave_range(wave_sizes, wave, capacity)
    for first in range(begin + tl.program_id(0) * BLOCK, end, tl.num_programs(0) * BLOCK):
        entry = (first + tl.arange(0, BLOCK)).to(tl.int64)[:, None]
        present = entry < end
        encoded = tl.load(encodings + entry * INPUTS + inputs, present & (inputs < INPUTS), 0.0)
        geometry = _forward(encoded, mlp_params, INPUTS, PADDED_INPUTS, WIDTH, PADDED_WIDTH, 1)
        tl.store(logits + entry * 4 + 3 + outputs, geometry, present & (outputs == 0))
        if COLOUR_LAYERS > 0:
            basis = tl.load(ray_harmonics + tl.load(owners + entry, present, 0) * 16 + outputs, present, 0.0)
            both = tl.reshape(tl.permute(tl.join(geometry.to(basis.dtype), basis), (0, 2, 1)), (BLOCK, 32))
            if colour_inputs is not None:
                tl.store(colour_inputs + entry * 32 + tl.arange(0, 32)[None, :], both, present)
            colour = _forward(both, mlp_params + (INPUTS + 16) * WIDTH, 32, 32, WIDTH, PADDED_WIDTH, COLOUR_LAYERS)
            tl.store(logits + entry * 4 + outputs, colour, present & (outputs < 3))


@kernel
def backpropagate(
    mlp_params: Pointer,
    tape_inputs: Pointer,
    entries: Pointer,
    live: Pointer,
    grad_logits: Pointer,
    magnification: Pointer,
    grad_colour_inputs: Pointer,
    grad_inputs: Pointer,
    grad_mlp_params: Pointer,
    INPUTS: tl.constexpr,
    PADDED_INPUTS: tl.constexpr,
    WIDTH: tl.constexpr,
    PADDED_WIDTH: tl.constexpr,
    LAYERS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """One network's forward pass again, then its backward pass. `grad_colour_inputs` is None for the colour network.

    Gradients by inputs are stored `magnification` times too large, or half precision would flush them to zero.
    """
    inputs, outputs = tl.arange(0, PADDED_INPUTS)[None, :], tl.arange(0, 16)[None, :]
    end, scale = tl.load(live), tl.load(magnification)
    # The weights' gradients, last layer first, stay in registers until the program has seen all its samples.
    sums = ()
    for index in tl.static_range(LAYERS, -1, -1):
        places, _ = _layer(index, INPUTS, PADDED_INPUTS, WIDTH, PADDED_WIDTH, LAYERS)
        sums += (tl.zeros(places.shape, tl.float32),)
    for first in range(tl.program_id(0) * BLOCK, end, tl.num_programs(0) * BLOCK):
        kept = (first + tl.arange(0, BLOCK))[:, None]
        present = kept < end
        entry = tl.load(entries + kept, present, 0).to(tl.int64)
        activations = (tl.load(tape_inputs + entry * INPUTS + inputs, present & (inputs < INPUTS), 0.0),)
        for index in tl.static_range(LAYERS):
            at, inside = _layer(index, INPUTS, PADDED_INPUTS, WIDTH, PADDED_WIDTH, LAYERS)
            matrix = tl.load(mlp_params + at, inside, 0.0)
            hidden = tl.dot(activations[index], tl.trans(matrix), input_precision="ieee")
            activations += (tl.maximum(hidden, 0.0).to(matrix.dtype),)

        if grad_colour_inputs is None:
            gradient = tl.load(grad_logits + kept * 4 + outputs, present & (outputs < 3), 0.0) * scale
        else:
            gradient = tl.load(grad_logits + kept * 4 + 3 + outputs, present & (outputs == 0), 0.0) * scale
            gradient += tl.load(grad_colour_inputs + kept * 32 + outputs, present, 0.0)
        updated = ()
        for index in tl.static_range(LAYERS, -1, -1):
            at, inside = _layer(index, INPUTS, PADDED_INPUTS, WIDTH, PADDED_WIDTH, LAYERS)
            matrix = tl.load(mlp_params + at, inside, 0.0)
            rounded = gradient.to(matrix.dtype)
            updated += (tl.dot(tl.trans(rounded), activations[index], sums[LAYERS - index], input_precision="ieee"),)
            gradient = tl.dot(rounded, matrix, input_precision="ieee")
            if index > 0:
                gradient = tl.where(activations[index] > 0, gradient, 0.0)
        sums = updated
        tl.store(grad_inputs + kept * INPUTS + inputs, gradient, present & (inputs < INPUTS))
    if tl.program_id(0) * BLOCK < end:
        for index in tl.static_range(LAYERS + 1):
            targets, real = _layer(index, INPUTS, PADDED_INPUTS, WIDTH, PADDED_WIDTH, LAYERS)
            tl.atomic_add(grad_mlp_params + targets, sums[LAYERS - index] / scale, real, sem="relaxed")
