"""Launches the field's kernels, forward over a wave of the tape and backward over a selection of it."""

from typing import NamedTuple

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from hardmine_nerf.ops.gpu import encoding, network
from hardmine_nerf.ops.interface import FieldGradient, FieldParams, RowGradient
from hardmine_nerf.ops.layout import FieldLayout, Mlp

_ENCODING_BLOCK, _NETWORK_BLOCK = 128, 64
_BACKWARD_BLOCK = 32
"""Any more samples, and their activations no longer fit in the registers beside the weights' gradients."""
_PROGRAMS_PER_MULTIPROCESSOR = 4
_PEAK_GRADIENT = 16.0
"""The largest gradient is scaled to this: a layer can still enlarge it, and far smaller ones survive in float16."""


class Tape(NamedTuple):
    """Every evaluated point, in the order found. The density alone needs none of the optional parts."""

    wave_sizes: Tensor
    positions: Tensor
    encodings: Tensor
    logits: Tensor
    owners: Tensor | None = None
    ray_harmonics: Tensor | None = None
    colour_inputs: Tensor | None = None


class FieldKernels:
    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        self._device, self._dtype = device, dtype
        self._multiprocessors = (
            torch.cuda.get_device_properties(device).multi_processor_count if device.type == "cuda" else 1
        )
        self._levels: dict[FieldLayout, tuple[Tensor, Tensor]] = {}
        self._by_table: RowGradient | None = None

    def new_tape(self, layout: FieldLayout, wave_sizes: Tensor, positions: Tensor) -> Tape:
        """Levels that are not active read as zero."""
        encodings = positions.new_zeros(len(positions), layout.density_mlp.inputs, dtype=self._dtype)
        return Tape(wave_sizes, positions, encodings, positions.new_empty(len(positions), 4))

    def rounded(self, field: FieldParams) -> FieldParams:
        return field._replace(table=field.table.detach(), mlp_params=field.mlp_params.detach().to(self._dtype))

    def evaluate(self, rounded: FieldParams, tape: Tape, wave: int) -> None:
        layout, within = rounded.layout, (tape.wave_sizes, wave, len(tape.positions))
        encoding.encode[self._programs(len(tape.positions), _ENCODING_BLOCK), rounded.active_levels](
            rounded.table,
            *self._level_records(layout),
            tape.positions,
            *within,
            tape.encodings,
            INPUTS=layout.density_mlp.inputs,
            BLOCK=_ENCODING_BLOCK,
        )
        network.run_networks[(self._programs(len(tape.positions), _NETWORK_BLOCK),)](
            rounded.mlp_params,
            tape.encodings,
            tape.owners,
            tape.ray_harmonics,
            *within,
            tape.colour_inputs,
            tape.logits,
            **_sizes(layout.density_mlp),
            COLOUR_LAYERS=0 if tape.owners is None else layout.colour_layers,
            BLOCK=_NETWORK_BLOCK,
            num_stages=1,
        )

    def backward(
        self, field: FieldParams, tape: Tape, entries: Tensor, live: Tensor, grad_logits: Tensor, to_positions: bool
    ) -> FieldGradient:
        """Of the tape's `entries`, only the first `live` count."""
        field, layout, kept = self.rounded(field), field.layout, len(entries)
        grad_mlp_params, grad_table = (
            grad_logits.new_zeros(layout.num_mlp_params),
            self._cleared_table_gradient(field.table),
        )
        grad_positions = grad_logits.new_zeros(kept, 3) if to_positions else None
        if kept == 0:
            return FieldGradient(grad_table, grad_mlp_params, grad_positions)
        magnification = _PEAK_GRADIENT / torch.linalg.vector_norm(grad_logits, torch.inf).clamp(min=1e-30)
        grad_inputs = None
        for mlp, inputs in ((layout.colour_mlp, tape.colour_inputs), (layout.density_mlp, tape.encodings)):
            grad_outputs, grad_inputs = grad_inputs, tape.encodings.new_empty(kept, mlp.inputs)
            # One program a multiprocessor: each ends with an atomic addition to every weight.
            network.backpropagate[(min(cdiv(kept, _BACKWARD_BLOCK), self._multiprocessors),)](
                field.mlp_params[mlp.first_param :],
                inputs,
                entries,
                live,
                grad_logits,
                magnification,
                grad_outputs,
                grad_inputs,
                grad_mlp_params[mlp.first_param :],
                **_sizes(mlp),
                LAYERS=mlp.hidden_layers,
                BLOCK=_BACKWARD_BLOCK,
                num_warps=8,
                num_stages=1,
            )
        encoding.scatter[self._programs(kept, _ENCODING_BLOCK), field.active_levels](
            field.table,
            *self._level_records(layout),
            tape.positions,
            entries,
            live,
            grad_inputs,
            magnification,
            grad_table.values,
            grad_positions,
            INPUTS=layout.density_mlp.inputs,
            TO_POSITIONS=to_positions,
            BLOCK=_ENCODING_BLOCK,
        )
        return FieldGradient(grad_table, grad_mlp_params, grad_positions)

    def _programs(self, capacity: int, block: int) -> int:
        """Only the device knows how much of a buffer is filled, so a fixed set of programs strides through it."""
        return min(cdiv(capacity, block), _PROGRAMS_PER_MULTIPROCESSOR * self._multiprocessors)

    def _level_records(self, layout: FieldLayout) -> tuple[Tensor, Tensor]:
        if layout not in self._levels:
            self._levels[layout] = (
                torch.tensor([level[1:] for level in layout.levels], dtype=torch.int32, device=self._device),
                torch.tensor([level.scale for level in layout.levels], device=self._device),
            )
        return self._levels[layout]

    def _cleared_table_gradient(self, table: Tensor) -> RowGradient:
        """Dense, as a GPU's batch touches much of the table, and scanning it costs less than listing rows."""
        if self._by_table is None or self._by_table.values.shape[1] != len(table):
            self._by_table = RowGradient.of_all_rows(torch.empty_like(table))
        self._by_table.values.zero_()
        return self._by_table


def _sizes(mlp: Mlp) -> dict[str, int]:
    return {
        "INPUTS": mlp.inputs,
        "PADDED_INPUTS": next_power_of_2(mlp.inputs),
        "WIDTH": mlp.hidden_dim,
        "PADDED_WIDTH": next_power_of_2(mlp.hidden_dim),
    }
