"""A running mean of the pixel error in each patch of the training images, which says where to draw rays."""

import math

import torch
from torch import Tensor, nn

from hardmine_nerf.ops.interface import Batch

_RATE = 0.3
"""How far one ray moves its patch's mean."""
_FLOOR, _CEILING = 0.1, 2.0
"""A patch weighs its RMS error over that of the drawn rays, within these, so that none is forgotten. A steeper map
spends its rays on error that can't be learned, such as a grille finer than the pixels."""
_UNTRIED_ERROR = 0.01
_WEIGHT_UNITS = 4096


class ErrorMap(nn.Module):
    errors: Tensor
    sums: Tensor
    counts: Tensor
    cumulative: Tensor
    """Of the patches' weights, in whole numbers so that every backend finds the same patch."""

    def __init__(self, patches: int) -> None:
        super().__init__()
        self.register_buffer("errors", torch.full((patches,), _UNTRIED_ERROR))
        self.register_buffer("sums", torch.zeros(patches))
        self.register_buffer("counts", torch.zeros(patches))
        self.register_buffer("cumulative", torch.arange(1, patches + 1))
        # A refresh reads every patch, so a larger capture gets fewer, and a step costs the same.
        self.steps_a_refresh = max(32, 1 << (patches // 4096).bit_length())

    def record(self, batch: Batch, squared_errors: Tensor) -> None:
        self.sums.index_add_(0, batch.patches, squared_errors)
        self.counts.index_add_(0, batch.patches, batch.targets.weights)

    def refresh(self) -> None:
        mean = float(self.sums.sum() / self.counts.sum())
        if mean > 0:
            self.errors.lerp_(self.sums / self.counts.clamp(min=1), -torch.expm1(self.counts * math.log(1 - _RATE)))
            weights = (self.errors / mean).sqrt_().clamp_(_FLOOR, _CEILING).mul_(_WEIGHT_UNITS)
            torch.cumsum(weights.long(), 0, out=self.cumulative)
        self.sums.zero_()
        self.counts.zero_()
