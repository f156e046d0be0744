"""Launches the scoring pass, into buffers of a fixed capacity. Nothing here waits for the device."""

from typing import NamedTuple

import torch
from torch import Tensor
from triton import cdiv

from hardmine_nerf.ops.gpu import marching as m
from hardmine_nerf.ops.gpu.field import FieldKernels, Tape
from hardmine_nerf.ops.interface import FieldParams, Keep, Marching, Occupancy, Rays, Samples
from hardmine_nerf.ops.layout import HARMONICS
from hardmine_nerf.ops.queued import Capacity

_WAVES = (8, 8, 16, 32, 1 << 20)
"""Samples that a ray may add in each wave. They grow, so that little behind a surface is evaluated in few launches."""
_BLOCK, _MARCHED_RAYS, _STRETCH, _ABSORBED_RAYS, _CHUNK = 128, 16, 32, 32, 8


class Traced(NamedTuple):
    tape: Tape
    entries: Tensor
    """Each sample's place on the tape."""


def trace(
    kernels: FieldKernels,
    field: FieldParams,
    occupancy: Occupancy,
    marching: Marching,
    rays: Rays,
    keep: Keep,
    capacity: Capacity,
) -> tuple[Samples, Tensor]:
    count, field, step_size, like = len(rays.origins), kernels.rounded(field), marching.step_size, rays.origins
    space = {"CONTRACTED": marching.contracted}
    lines, cursors = like.new_zeros(count, m.LINE.value), like.new_zeros(count, m.CURSOR.value, dtype=torch.int32)
    # Zeros, in case rounding makes a ray's second walk find one step fewer than its first.
    owners, places = cursors.new_zeros(2, capacity.evaluated)
    spacings = like.new_empty(capacity.evaluated)
    tape = kernels.new_tape(
        field.layout, cursors.new_zeros(len(_WAVES)), like.new_zeros(capacity.evaluated, 3)
    )._replace(
        owners=owners,
        ray_harmonics=field.mlp_params.new_empty(count, HARMONICS),
        colour_inputs=field.mlp_params.new_empty(capacity.evaluated, field.layout.colour_mlp.inputs) if keep else None,
    )
    m.start_rays[(cdiv(count, _BLOCK),)](
        *(part.contiguous() for part in rays),
        count,
        step_size,
        lines,
        cursors,
        tape.ray_harmonics,
        **space,
        BLOCK=_BLOCK,
    )
    for wave, most in enumerate(_WAVES):
        m.gather_wave[(cdiv(count, _MARCHED_RAYS),)](
            *(lines, cursors, count, occupancy.bits, occupancy.resolution, step_size),
            *(tape.wave_sizes, wave, most, capacity.evaluated, owners, spacings, tape.positions),
            **space,
            RAYS=_MARCHED_RAYS,
            STRETCH=_STRETCH,
        )
        kernels.evaluate(field, tape, wave)
        m.absorb_wave[(cdiv(count, _ABSORBED_RAYS),)](
            *(lines, cursors, count, step_size, marching.min_density, marching.min_transmittance),
            *(spacings, tape.logits, places),
            **space,
            RAYS=_ABSORBED_RAYS,
            CHUNK=_CHUNK,
        )

    counts, whole = cursors[:, m.KEPT.value], cursors[:, m.WHOLE.value] > 0
    wanted = (counts * whole).cumsum(0)
    whole &= (wanted <= capacity.kept) | (counts == 0)
    counts = counts * whole
    packed_info = torch.stack([counts.cumsum(0, dtype=torch.int32) - counts, counts], 1)
    (entries, ray_indices), logits = cursors.new_zeros(2, capacity.kept), like.new_zeros(capacity.kept, 4)
    distances, kept_spacings, deltas = like.new_zeros(3, capacity.kept)
    m.pack[(cdiv(capacity.evaluated, _BLOCK),)](
        *(lines, packed_info, step_size, tape.wave_sizes, len(_WAVES) - 1, capacity.evaluated),
        *(owners, places, spacings, tape.logits),
        *(entries, ray_indices, logits, distances, kept_spacings, deltas),
        **space,
        BLOCK=_BLOCK,
    )
    evaluated = tape.wave_sizes.sum()
    saved, demand = Traced(tape, entries), torch.stack([evaluated, wanted[-1]])
    return Samples(packed_info, ray_indices, logits, distances, kept_spacings, deltas, evaluated, saved, whole), demand
