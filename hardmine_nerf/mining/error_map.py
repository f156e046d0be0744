"""Running means of a ray's error and cost in each patch of the training images, which say where to draw rays."""

import math

import torch
from torch import Tensor, nn

from hardmine_nerf.ops.interface import Batch, Samples

_RATE = 0.3
"""How far one ray moves its patch's means."""
_FLOOR, _CEILING = 0.1, 1.5
"""A patch weighs its RMS error over that of the drawn rays, within these, so that none is forgotten. A steeper map
spends its rays on error that can't be learned, such as a grille finer than the pixels."""
_RAY_COST = 2.0
"""What drawing and marching a ray costs, in samples."""
_UNTRIED_ERROR, _UNTRIED_LENGTH = 0.01, 3.0
_WEIGHT_UNITS = 4096


class ErrorMap(nn.Module):
    """Draws in proportion to the root of error over cost, which gives the least variance for the time spent."""

    means: Tensor
    """Two rows: a ray's squared error, and its number of samples."""
    sums: Tensor
    counts: Tensor
    cumulative: Tensor
    """Of the patches' weights, in whole numbers so that every backend finds the same patch."""

    def __init__(self, patches: int) -> None:
        super().__init__()
        self.register_buffer("means", torch.tensor([[_UNTRIED_ERROR], [_UNTRIED_LENGTH]]).repeat(1, patches))
        self.register_buffer("sums", torch.zeros(2, patches))
        self.register_buffer("counts", torch.zeros(patches))
        self.register_buffer("cumulative", torch.arange(1, patches + 1))
        # A refresh reads every patch, so a larger capture gets fewer, and a step costs the same.
        self.steps_per_refresh = max(32, 1 << (patches // 4096).bit_length())

    def record(self, batch: Batch, samples: Samples, squared_errors: Tensor) -> None:
        self.sums[0].index_add_(0, batch.patches, squared_errors)
        self.sums[1].index_add_(0, batch.patches, samples.packed_info[:, 1] * batch.targets.loss_weights)
        self.counts.index_add_(0, batch.patches, batch.targets.loss_weights)

    def refresh(self) -> None:
        error, length = (self.sums.sum(1) / self.counts.sum()).tolist()
        if error > 0:
            self.means.lerp_(self.sums / self.counts.clamp(min=1), -torch.expm1(self.counts * math.log(1 - _RATE)))
            weights = (self.means[0] / error).sqrt_().clamp_(_FLOOR, _CEILING)
            weights *= ((length + _RAY_COST) / (self.means[1] + _RAY_COST)).sqrt_()
            torch.cumsum(weights.mul_(_WEIGHT_UNITS).long(), 0, out=self.cumulative)
        self.sums.zero_()
        self.counts.zero_()
