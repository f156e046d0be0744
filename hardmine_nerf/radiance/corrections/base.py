"""The hooks by which training drives a correction, and the learned values that corrections are made of."""

from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from hardmine_nerf.ops.interface import Backend, Batch, RowGradient, Samples
from hardmine_nerf.radiance.optimizer import adam_step

STEPS_PER_UPDATE = 8
"""A view gets only a few rays a step, so its gradient is summed over several."""


class StepGradients(NamedTuple):
    batch: Batch
    samples: Samples
    kept: Int[Tensor, " kept"]
    """The samples that were backpropagated."""
    contracted: bool
    gains: Float[Tensor, "rays 3"]
    positions: Float[Tensor, "kept 3"] | None
    """In the field's unit cube. Only found while poses are refined."""


class Update(NamedTuple):
    backend: Backend
    number: int
    """From 1."""
    poses: Float[Tensor, "views 3 4"]
    """Uncorrected, in scene coordinates."""
    rate_share: float
    pose_rate_share: float
    """Both are of the full learning rates."""


class Correction(nn.Module):
    """`adjust` and `add_gradients` run inside a GPU's graph, so they must not read a tensor's values into Python."""

    enabled: bool

    def adjust(self, batch: Batch) -> Batch:
        return batch

    def add_gradients(self, step: StepGradients) -> None:
        raise NotImplementedError

    def update(self, update: Update) -> None:
        raise NotImplementedError


class ViewVectors(nn.Module):
    """A learned 3-vector for each view. Rows have a fourth, unused column, to suit the Adam kernel."""

    values: Float[Tensor, "views 4"]
    gradients: Float[Tensor, "views 4"]
    moments: Float[Tensor, "views 8"]

    def __init__(self, views: int) -> None:
        super().__init__()
        for name, columns in (("values", 4), ("gradients", 4), ("moments", 8)):
            self.register_buffer(name, torch.zeros(views, columns))

    @property
    def vectors(self) -> Float[Tensor, "views 3"]:
        return self.values[:, :3]

    def add_gradients(self, views: Int[Tensor, " any"], gradients: Float[Tensor, "any 3"]) -> None:
        for column in range(3):  # Torch adds single columns several times faster than short rows.
            self.gradients[:, column].index_add_(0, views, gradients[:, column])

    def descend(self, update: Update, rate: float) -> None:
        gradient = RowGradient.of_all_rows(self.gradients)
        update.backend.adam(self.values, self.moments, gradient, adam_step(rate, update.number))
        self.gradients.zero_()
