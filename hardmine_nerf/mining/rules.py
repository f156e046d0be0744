"""How many of the scored samples the published method backpropagates."""

import math
from typing import Any

import torch
from torch import Tensor, nn


def sound_total(norms: Tensor) -> float:
    """0 if there is nothing to learn: no scores, all zero, or any not finite."""
    total = float(norms.sum())
    return total if total < math.inf else 0.0


class PaperRule(nn.Module):
    """Korhonen et al. 2024, as in their code: b = B / tau of B samples, held between 5% and 50%.

    For scores g that sum to 1, tau = sqrt(B sum g^2) is the gain of importance sampling in batch size (Katharopoulos
    and Fleuret 2018). The more the scores differ, the fewer samples say as much as all.
    """

    def __init__(self) -> None:
        super().__init__()
        self.tau = 1.0
        """Smoothed over steps."""

    def observe(self, norms: Tensor, steps: int = 1) -> bool:
        """False, with nothing changed, if they have no `sound_total`. The scores stand for those of `steps` steps."""
        if not (total := sound_total(norms)):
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
