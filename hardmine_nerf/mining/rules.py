"""The rules that say which scored samples are backpropagated."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from hardmine_nerf.mining.settings import MiningSettings
from hardmine_nerf.ops.interface import Backend, Samples, Scores, Selection


class PaperRule(nn.Module):
    """Korhonen et al.'s count: the more the scores differ (their tau), the fewer samples say as much as all."""

    def __init__(self) -> None:
        super().__init__()
        self.tau = 1.0
        """Smoothed over steps."""

    def observe(self, norms: Tensor, steps: int = 1) -> bool:
        """False, with nothing changed, if there is nothing to learn: no scores, all zero, or any not finite.

        The scores stand for those of `steps` steps.
        """
        total = float(norms.sum())
        if not 0 < total < math.inf:
            return False
        self.tau += (1 - 0.99**steps) * (
            math.sqrt(len(norms)) * float(torch.linalg.vector_norm(norms / total)) - self.tau
        )
        return True

    def count(self, scored: int) -> int:
        return max(1, math.floor(scored * min(max(1 / self.tau, 0.05), 0.5)))

    def get_extra_state(self) -> Any:
        return self.tau

    def set_extra_state(self, state: Any) -> None:
        self.tau = state


def select(
    settings: MiningSettings, rule: PaperRule, backend: Backend, samples: Samples, scores: Scores, count: int, seed: int
) -> Selection:
    """`count` is the number of samples without their padding, or an estimate of it."""
    norms = scores.norms
    if settings.mode == "off" or (settings.mode != "paper" and settings.share == 1):
        return Selection(torch.arange(len(norms), device=norms.device), torch.ones_like(norms))
    if settings.mode == "paper":
        return backend.select_count(norms, rule.count(count), seed)
    keys = None
    if settings.mode == "rays":
        # The root of a ray's loss grows as its gradient does.
        norms, keys = scores.losses.sqrt().index_select(0, samples.ray_indices), samples.ray_indices
        norms = norms.nan_to_num_(0, 0) * (samples.deltas > 0)  # Padding has no length.
    return backend.select_by_chance(norms, keys, settings.share * count, seed)
