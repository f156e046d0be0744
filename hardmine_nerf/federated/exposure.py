"""Exposure and white balance in a federation, where the mean that stays 1 is that of all clients' views."""

import torch
from jaxtyping import Float
from torch import Tensor

from hardmine_nerf.ops.layout import MLP_OUTPUTS
from hardmine_nerf.radiance.corrections.base import Update
from hardmine_nerf.radiance.corrections.exposures import ExposureCorrection
from hardmine_nerf.radiance.field import HashField

_VIEW_RATE, _CAMERA_RATE = 1.6e-2, 4e-2
"""A client has fewer updates than one run on all photos would."""
_LARGEST_LOG_GAIN = 10.0
MATTE_UNTIL = 0.2
"""The progress until which colours don't depend on the view, so that only gains can explain why two sides differ."""

LogGain = tuple[float, float, float]


class ClientExposure(ExposureCorrection):
    """Its views also move together, as far as their gradients agree, or the field would learn its camera's tint."""

    def update(self, update: Update) -> None:
        gradients = self.log_gains.gradients[:, :3]
        agreed = (gradients.mean(0) / gradients.square().mean(0).sqrt()).nan_to_num_(0, 0, 0)
        self.log_gains.vectors.sub_(agreed, alpha=_CAMERA_RATE * update.rate_share)
        self.log_gains.descend(update, _VIEW_RATE * update.rate_share)

    def mean(self) -> LogGain:
        red, green, blue = self.log_gains.vectors.mean(0).tolist()
        return red, green, blue

    def move_mean_to(self, mean: LogGain) -> None:
        vectors = self.log_gains.vectors
        vectors.add_(vectors.new_tensor(mean) - vectors.mean(0))


def make_matte(field: HashField) -> None:
    """Clears the colour network's weights on all harmonics but the constant one."""
    mlp = field.layout.colour_mlp
    first_layer = field.weights.detach()[mlp.first_param :][: mlp.hidden_dim * mlp.inputs]
    first_layer.view(mlp.hidden_dim, mlp.inputs)[:, MLP_OUTPUTS + 1 :] = 0


def is_log_gain(told: object) -> bool:
    numbers = told if isinstance(told, tuple) else ()
    return len(numbers) == 3 and all(isinstance(each, float) and abs(each) < _LARGEST_LOG_GAIN for each in numbers)


def recentred(log_gains: Float[Tensor, "clients 3"], views: list[int]) -> Float[Tensor, "clients 3"]:
    """So that the field has the mean exposure of all photos."""
    return log_gains - torch.tensor(views, dtype=log_gains.dtype) @ log_gains / sum(views)
