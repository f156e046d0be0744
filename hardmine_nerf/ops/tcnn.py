"""The `tcnn` backend: tinycudann's grid and fused MLPs, with nerfacc's marching and rendering.

Our parameters already have tinycudann's layout, so its modules are simply called with views of them.
"""

from typing import Any

import nerfacc
import torch
from torch import Tensor

from hardmine_nerf.ops.interface import FieldGradient, FieldParams, Marching, Occupancy, Rays, Samples, Selection
from hardmine_nerf.ops.layout import FEATURES, MLP_OUTPUTS, FieldLayout, Mlp
from hardmine_nerf.ops.reference.backend import TorchBackend
from hardmine_nerf.ops.reference.compositing import density
from hardmine_nerf.ops.reference.marching import Candidates, box_span, march, to_unit_cube

_PEAK_GRADIENT = 2.0**-5
"""The largest gradient is scaled to this. Tinycudann rounds it to float16, and only then multiplies it by 128."""


class TcnnBackend(TorchBackend):
    name, half_precision, points_per_chunk = "tcnn", True, 1 << 21

    def __init__(self, device: torch.device | str = "cuda") -> None:
        import tinycudann

        super().__init__(device)
        self._library = tinycudann
        self._modules: dict[FieldLayout | Mlp, Any] = {}

    def encode(self, field: FieldParams, positions: Tensor) -> Tensor:
        layout = field.layout
        if layout not in self._modules:
            grid = {
                "otype": "HashGrid",
                "n_levels": layout.num_levels,
                "n_features_per_level": FEATURES,
                "log2_hashmap_size": layout.log2_hashmap_size,
                "base_resolution": layout.base_res,
                "per_level_scale": layout.growth,
            }
            self._modules[layout] = self._library.Encoding(3, grid)
        active = _call(self._modules[layout], field.table.flatten(), positions)[:, : field.active_levels * FEATURES]
        # With zeros: tinycudann would pad a network's input with ones.
        return torch.nn.functional.pad(active, (0, layout.density_mlp.inputs - active.shape[1]))

    def run_mlp(self, mlp: Mlp, mlp_params: Tensor, values: Tensor) -> Tensor:
        if mlp not in self._modules:
            network = {
                "otype": "FullyFusedMLP" if mlp.hidden_dim in (16, 32, 64, 128) else "CutlassMLP",
                "activation": "ReLU",
                "output_activation": "None",
                "n_neurons": mlp.hidden_dim,
                "n_hidden_layers": mlp.hidden_layers,
            }
            self._modules[mlp] = self._library.Network(mlp.inputs, MLP_OUTPUTS, network)
        return _call(self._modules[mlp], mlp_params[mlp.first_param :][: mlp.size], values).float()

    def march(self, occupancy: Occupancy, marching: Marching, rays: Rays) -> Candidates:
        if marching.contracted:  # Nerfacc nests boxes instead of contracting space, so it can't walk our grid.
            return march(occupancy, marching, rays)
        step_size, (nears, fars) = marching.step_size, box_span(rays)
        cells = occupancy.bits[:, None] >> torch.arange(8, dtype=torch.uint8, device=self.device) & 1
        binaries = cells.bool().view((occupancy.resolution,) * 3).permute(2, 1, 0)[None]
        # It steps from the near plane and samples each step's middle.
        starts = (nears + (rays.offsets - 0.5) * step_size).where(nears < fars, 0)
        box = nears.new_tensor([[-1, -1, -1, 1, 1, 1]])
        _, found = nerfacc.traverse_grids(
            rays.origins, rays.directions, binaries, box, starts, fars.where(nears < fars, 0), step_size, 0.0
        )
        owners, distances = found.ray_indices, found.vals
        origins, directions = rays.origins[owners], rays.directions[owners]
        positions = to_unit_cube(False, origins + distances[:, None] * directions)
        spacings = distances + (origins * directions).sum(1)
        return Candidates(owners, positions, distances, spacings, torch.full_like(distances, step_size))

    def sum_in_front(self, values: Tensor, ray_indices: Tensor) -> Tensor:
        return nerfacc.exclusive_sum(values, nerfacc.pack_info(ray_indices.long())) if len(values) else values

    def sample_weights(self, samples: Samples) -> Tensor:
        densities, starts = density(samples.logits[:, 3]), torch.zeros_like(samples.deltas)
        if len(densities) == 0:
            return densities
        # Only each step's length matters, and ours is measured after contraction.
        return nerfacc.render_weight_from_density(starts, samples.deltas, densities, samples.packed_info.long())[0]

    def backward(
        self, field: FieldParams, samples: Samples, gradients: Tensor, selection: Selection, to_positions: bool
    ) -> FieldGradient:
        if len(selection.indices) == 0:
            return TorchBackend().backward(field, samples, gradients, selection, to_positions)
        peak = (gradients[selection.indices] * selection.factors[:, None]).abs().max()
        scale = _PEAK_GRADIENT / peak.clamp(min=1e-30)
        table, mlp_params, positions = super().backward(field, samples, gradients * scale, selection, to_positions)
        return FieldGradient(
            table._replace(values=table.values / scale),
            mlp_params / scale,
            None if positions is None else positions / scale,
        )


def _call(module: Any, params: Tensor, inputs: Tensor) -> Tensor:
    if params.shape != module.params.shape:
        raise RuntimeError(f"tinycudann lays out {len(module.params)} parameters where we have {len(params)}")
    if len(inputs) == 0:
        return inputs.new_zeros(0, module.n_output_dims)
    return torch.func.functional_call(module, {"params": params}, (inputs,))
