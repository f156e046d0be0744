"""Nerfstudio's nerfacto model, with its final samples mined."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from nerfstudio.cameras.cameras import Cameras
from nerfstudio.cameras.rays import Frustums, RaySamples
from nerfstudio.field_components.field_heads import FieldHeadNames
from nerfstudio.fields.nerfacto_field import NerfactoField
from nerfstudio.models.nerfacto import NerfactoModel, NerfactoModelConfig
from torch import Tensor, nn

from hardmine_nerf.mining.wrapper import SampleMiner, Tensors, gradient_norm, in_chunks
from hardmine_nerf.settings import require, require_share
from hardmine_nerf.studio.datamanager import run_seed
from hardmine_nerf.studio.eval.bands import render_in_bands
from hardmine_nerf.studio.eval.metrics import ImageScorer
from hardmine_nerf.studio.eval.pictures import eval_pictures
from hardmine_nerf.studio.patches.offline_lpips import without_stock_lpips

_FIELD_CHUNK = 4096
_PROPOSAL_CHUNK = 16384
"""Samples whose temporaries fit in a CPU's cache. A proposal grid has a third of the field's levels."""


@dataclass
class MinedNerfactoModelConfig(NerfactoModelConfig):
    """Nerfacto, with its final samples mined."""

    _target: type = field(default_factory=lambda: MinedNerfactoModel)
    mining_share: float | None = None
    """Backpropagate this share of the final samples, reweighted to be unbiased. Left out, the paper's rule."""
    chunk_proposals: bool = True
    """On a CPU, also train with the proposal networks run in chunks where they need no graph. This is not mining."""

    def __post_init__(self) -> None:
        prefix = "pipeline.model."
        require_share(self, prefix, "mining_share")
        require(self, prefix, "predict_normals", not self.predict_normals, "False (normals need every sample's graph)")


def logit_gradient_norm(outputs: Tensors, gradients: Tensors) -> Tensor:
    """Korhonen et al. 2024 score a sample before its activations. The stock field applies its sigmoid and
    exponential itself, so the chain rule leads back to the logits.
    """
    (rgb, density), (grad_rgb, grad_density) = outputs, gradients
    return gradient_norm(outputs, (grad_rgb * rgb * (1 - rgb), grad_density * density))


class MinedField(nn.Module):
    """Takes the stock field's place in the stock model."""

    def __init__(self, stock: NerfactoField, share: float | None) -> None:
        super().__init__()
        self.stock = stock
        self.miner = SampleMiner(share, logit_gradient_norm, seed=run_seed())

    def forward(self, ray_samples: RaySamples, compute_normals: bool = False) -> dict[FieldHeadNames, Tensor]:
        frustums = ray_samples.frustums
        parts = (frustums.get_positions(), frustums.directions, ray_samples.camera_indices)
        inputs = tuple(part.reshape(-1, part.shape[-1]) for part in parts)
        self.miner.chunk_size = _FIELD_CHUNK if inputs[0].is_cpu else None
        if self.training and torch.is_grad_enabled():
            rgb, density = self.miner(self._at_points, *inputs)
        else:
            rgb, density = in_chunks(self._at_points, inputs, self.miner.chunk_size)
        return {
            FieldHeadNames.RGB: rgb.view(*frustums.shape, 3),
            FieldHeadNames.DENSITY: density.view(*frustums.shape, 1),
        }

    def _at_points(self, positions: Tensor, directions: Tensor, camera_indices: Tensor) -> tuple[Tensor, Tensor]:
        zeros = torch.zeros_like(positions[:, :1])
        outputs = self.stock(RaySamples(Frustums(positions, directions, zeros, zeros, zeros), camera_indices))
        return outputs[FieldHeadNames.RGB], outputs[FieldHeadNames.DENSITY]


class MinedNerfactoModel(NerfactoModel):
    config: MinedNerfactoModelConfig
    field: MinedField
    density_fns: list[Callable[[Tensor], Tensor]]

    def populate_modules(self) -> None:
        with without_stock_lpips():
            super().populate_modules()
        self.scorer = ImageScorer()
        self.field = MinedField(self.field, self.config.mining_share)
        self.density_fns = [partial(self._proposal_density, stock) for stock in self.density_fns]

    def _proposal_density(self, stock: Callable[[Tensor], Tensor], positions: Tensor) -> Tensor:
        """Renders are always chunked: at the stock 32,768 rays a time, the temporaries take gigabytes."""
        if torch.is_grad_enabled() or not positions.is_cpu or (self.training and not self.config.chunk_proposals):
            return stock(positions)
        return in_chunks(stock, (positions.reshape(-1, 3),), _PROPOSAL_CHUNK).view(*positions.shape[:-1], 1)

    def get_outputs_for_camera(self, camera: Cameras, obb_box: Any = None, compact: bool = False) -> dict[str, Tensor]:
        return render_in_bands(self, camera, obb_box, compact=compact)

    def get_metrics_dict(self, outputs: dict[str, Any], batch: dict[str, Tensor]) -> dict[str, Any]:
        metrics = super().get_metrics_dict(outputs, batch)
        miner = self.field.miner
        return {**metrics, "mined_share": miner.last_share, "tau": miner.rule.tau} if self.training else metrics

    def get_image_metrics_and_images(
        self, outputs: dict[str, Tensor], batch: dict[str, Tensor]
    ) -> tuple[dict[str, float], dict[str, Tensor]]:
        return self.scorer(outputs["rgb"], batch), dict(eval_pictures({**outputs}, batch["image"]))
