"""Adds the named losses to the colours', and takes their sum's gradient as far as each sample's logits."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeVar

import torch
from jaxtyping import Float
from torch import Tensor

from hardmine_nerf.ops.interface import Batch, Regularisers, Samples, Scores
from hardmine_nerf.ops.reference.compositing import sum_by_ray
from hardmine_nerf.ops.shapes import expect
from hardmine_nerf.radiance.scene import Scene
from hardmine_nerf.training.depth_prior import DepthPrior
from hardmine_nerf.training.settings import LossSettings


@dataclass
class LossInputs:
    """A loss is differentiated by `weights`, by `logits`, and by the dense parameters of the scene's field."""

    scene: Scene
    batch: Batch
    samples: Samples
    depth_prior: DepthPrior | None
    progress: float
    """From 0 to 1. It never goes back."""

    @cached_property
    def weights(self) -> Float[Tensor, " samples"]:
        """The rendering weights. They are 0 for a queued backend's padding."""
        return self.scene.backend.composite(self.samples).weights.requires_grad_()

    @cached_property
    def logits(self) -> Float[Tensor, "samples 4"]:
        return self.samples.logits.detach().requires_grad_()

    def sum_by_ray(self, values: Float[Tensor, " samples *rest"]) -> Float[Tensor, " rays *rest"]:
        """Without any padding."""
        real = (self.samples.deltas > 0).view(-1, *[1] * (values.ndim - 1))
        return sum_by_ray(values.where(real, 0), self.samples)

    def gradient_of(self, name: str) -> Tensor | None:
        """Without making a leaf that no loss asked for."""
        return vars(self)[name].grad if name in vars(self) else None


class Costs(NamedTuple):
    """A loss that is linear in the rendering weights. It spares the step autograd, and a second compositing."""

    per_sample: Float[Tensor, " samples"]
    """Each is multiplied by its sample's weight."""
    per_ray: Float[Tensor, " rays"]
    share: float = 1.0
    """Of the loss's weight, for one that changes as the run goes on."""


Loss = Callable[[LossInputs], Tensor | Costs | None]
"""Gives each ray's loss, or None where it doesn't apply."""
Function = TypeVar("Function", bound=Loss)
LOSSES: dict[str, Loss] = {}


def loss(function: Function) -> Function:
    LOSSES[function.__name__] = function
    return function


class Scored(NamedTuple):
    batch: Batch
    samples: Samples
    scores: Scores
    loss: Tensor
    """Of the pixels."""
    tally: Callable[[], dict[str, Tensor]]

    @property
    def other_losses(self) -> dict[str, Tensor]:
        """Weighted, by the names that they are logged under. Only logs need them: their gradients are in the scores."""
        return self.tally()


def score(inputs: LossInputs, settings: LossSettings, distortion: float) -> Scored:
    scene, batch, samples = inputs.scene, inputs.batch, inputs.samples
    rays, loss_weights = len(batch.patches), batch.targets.loss_weights
    means, linear = _evaluate(inputs, settings)
    # The kernels carry a gradient by the rendering weights on to the densities.
    costs = [each.per_sample for each in linear.values()]
    if (grad_weights := inputs.gradient_of("weights")) is not None:
        costs.append(grad_weights * rays)
    scaling_distance = float(scene.preset.gradient_scaling_distance)
    regularisers = Regularisers(distortion, scaling_distance, sum(costs[1:], costs[0]) if costs else None)
    scores = scene.backend.score(samples, batch.targets, scene.step_size, regularisers)
    if (grad_logits := inputs.gradient_of("logits")) is not None:
        gradients = scores.gradients + grad_logits
        scores = scores._replace(gradients=gradients, norms=gradients.norm(dim=1))

    def tally() -> dict[str, Tensor]:
        values = dict(means)
        for name, (per_sample, per_ray, share) in linear.items():
            values[name] = scores.weights.dot(per_sample).add_(per_ray.dot(loss_weights), alpha=share) / rays
        if scene.preset.distortion:
            values["distortion_loss"] = scores.distortions.mean() * distortion
        return values

    return Scored(batch, samples, scores, scores.losses.mean(), tally)


@torch.enable_grad()
def _evaluate(inputs: LossInputs, settings: LossSettings) -> tuple[dict[str, Tensor], dict[str, Costs]]:
    """The means of the losses that it differentiated, and the linear ones, with their weights in the samples' costs."""
    means, linear, loss_weights = {}, {}, inputs.batch.targets.loss_weights
    for name, function in LOSSES.items():
        weight = getattr(settings, name)
        if not weight or (result := function(inputs)) is None:
            continue
        if isinstance(result, Costs):
            share = weight * result.share
            linear[f"{name}_loss"] = Costs(result.per_sample * share, result.per_ray, share)
        else:
            expect(f"The loss {name}", result, len(loss_weights))
            means[f"{name}_loss"] = (result * loss_weights).mean() * weight
    if means:
        torch.stack(list(means.values())).sum().backward()
    return {name: mean.detach() for name, mean in means.items()}, linear
