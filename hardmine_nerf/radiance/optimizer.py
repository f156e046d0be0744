"""Adam that visits only the table rows that a step touched."""

from typing import Any

import torch

from hardmine_nerf.ops.formulas import bias_correction
from hardmine_nerf.ops.interface import AdamStep, Backend, RowGradient
from hardmine_nerf.ops.layout import FEATURES
from hardmine_nerf.ops.memory import table_zeros
from hardmine_nerf.radiance.field import HashField

BETAS = (0.7, 0.9)
"""Shorter memories than Instant-NGP's: a row is seldom touched, so its moments are older than their count says."""
EPSILON = 1e-15
NETWORK_RATE_SHARE = 0.3
"""Of the table's rate: the networks move at every step, and a row only now and then."""


def adam_step(rate: float, steps: int) -> AdamStep:
    return AdamStep(rate * bias_correction(BETAS, steps), *BETAS, EPSILON)


class SparseAdam(torch.optim.Optimizer):
    """Kingma and Ba 2015, Algorithm 1. A value whose gradient is zero or not finite is skipped, moments too.

    Bias correction counts the optimizer's steps, where tiny-cuda-nn counts each value's own: a count a value would
    make the moments, which are most of a step's memory traffic, half as large again.
    """

    def __init__(self, field: HashField, backend: Backend, lr: float) -> None:
        super().__init__(list(field.parameters()), {"lr": lr, "steps": 0})
        self._field, self.backend, self.network_share = field, backend, NETWORK_RATE_SHARE
        self._reset()

    def _reset(self) -> None:
        for values in self.param_groups[0]["params"]:
            self.state[values]["moments"] = table_zeros(values.numel() // FEATURES, 2 * FEATURES, values.device)

    def zero_grad(self, set_to_none: bool = True) -> None:
        self._field.table_gradient = None
        for values in self.param_groups[0]["params"]:
            values.grad = None

    def step(self, closure: None = None) -> None:  # type: ignore[override]
        field, group = self._field, self.param_groups[0]
        if field.table_gradient is None:
            return
        group["steps"] += 1
        for values in group["params"]:
            if values is field.table:
                gradient, share = field.table_gradient, 1.0
            elif values.grad is not None:
                gradient, share = RowGradient.of_all_rows(values.grad), self.network_share
            else:
                continue
            step = adam_step(share * group["lr"], group["steps"])
            self.backend.adam(values.detach().view(-1, FEATURES), self.state[values]["moments"], gradient, step)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Copies the moments, so that they lie in huge pages."""
        self._reset()
        for index, values in enumerate(self.param_groups[0]["params"]):
            self.state[values]["moments"].copy_(state_dict["state"][index]["moments"])
        self.param_groups[0]["steps"] = state_dict["param_groups"][0]["steps"]
