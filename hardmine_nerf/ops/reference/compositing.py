"""Volume rendering and its loss, differentiated by autograd."""

import torch
from jaxtyping import Float
from torch import Tensor

from hardmine_nerf.ops.formulas import HUBER_DELTA, MAX_LOG_DENSITY
from hardmine_nerf.ops.interface import Regularisers, Rendering, Samples, Scores, Targets
from hardmine_nerf.ops.reference.marching import ranks


def density(log_density: Tensor) -> Tensor:
    """The truncated exponential: capped, but with a gradient that can still bring it down."""
    return (log_density.detach().clamp(max=MAX_LOG_DENSITY) + (log_density - log_density.detach())).exp()


def sum_by_ray(values: Tensor, samples: Samples) -> Tensor:
    return values.new_zeros(len(samples.packed_info), *values.shape[1:]).index_add(0, samples.ray_indices, values)


class Compositing:
    """A subclass may bring its own scan along rays."""

    def sum_in_front(self, values: Float[Tensor, " samples"], ray_indices: Tensor) -> Float[Tensor, " samples"]:
        """Each ray has its own row: one running sum over all rays would drown small values in rounding."""
        if len(values) == 0:
            return values
        rows, columns = torch.unique_consecutive(ray_indices, return_inverse=True)[1], ranks(ray_indices)
        padded = values.new_zeros(int(rows[-1]) + 1, int(columns.max()) + 2)
        return padded.index_put((rows, columns + 1), values).cumsum(1)[rows, columns]

    def sample_weights(self, samples: Samples) -> Float[Tensor, " samples"]:
        """NeRF (Mildenhall et al. 2020), Eq. 3: w_i = T_i (1 - exp(-sigma_i delta_i))."""
        thickness = density(samples.logits[:, 3]) * samples.deltas
        return (-self.sum_in_front(thickness, samples.ray_indices)).exp() * -torch.expm1(-thickness)

    def composite(self, samples: Samples) -> Rendering:
        weights = self.sample_weights(samples)
        colours, opacities = _accumulate(samples, weights)
        indices = samples.ray_indices.long()
        reached = 2 * (self.sum_in_front(weights, samples.ray_indices) + weights) >= opacities[indices]
        depths = torch.zeros_like(opacities).scatter_reduce(
            0, indices[reached], samples.distances[reached], "amin", include_self=False
        )
        return Rendering(colours, opacities, depths, weights)

    def distortion(self, samples: Samples, weights: Tensor, step_size: float) -> Float[Tensor, " rays"]:
        """Mip-NeRF 360 (Barron et al. 2022), Eq. 15: w_i w_j |s_i - s_j| over pairs, and each step's own spread."""
        indices, spacings = samples.ray_indices, samples.spacings
        to_front = spacings * self.sum_in_front(weights, indices) - self.sum_in_front(weights * spacings, indices)
        return sum_by_ray(2 * weights * to_front + weights**2 * step_size / 3, samples)

    def span_costs(self, spans: Tensor, rows: Tensor, samples: Samples) -> tuple[Tensor, Tensor]:
        own = spans.index_select(0, rows).T
        fronts, backs, misses = (each.index_select(0, samples.ray_indices) for each in own)
        logs = samples.distances.clamp(min=1e-9).log_()
        errors = (fronts - logs).maximum(logs - backs).clamp_(0, 1)
        return own[2], errors.mul_(misses.clamp(min=1)).sub_(misses)

    @torch.enable_grad()
    def score(self, samples: Samples, targets: Targets, step_size: float, regularisers: Regularisers) -> Scores:
        samples = samples._replace(logits=samples.logits.detach().requires_grad_())
        weights = self.sample_weights(samples)
        colours, opacities = _accumulate(samples, weights)
        rgb, alpha = (targets.pixels / 255).split([3, 1], 1)
        gains = (torch.ones_like(colours) if targets.gains is None else targets.gains).detach().requires_grad_()
        rendered = gains * colours + (1 - opacities[:, None]) * targets.backgrounds
        truth = rgb * alpha + (1 - alpha) * targets.backgrounds
        losses = (
            torch.nn.functional.huber_loss(rendered, truth, reduction="none", delta=HUBER_DELTA).mean(1)
            * targets.loss_weights
        )
        distortions = self.distortion(samples, weights, step_size)
        total = losses + regularisers.distortion * distortions if regularisers.distortion else losses
        gradients, grad_gains = torch.autograd.grad(total.mean(), (samples.logits, gains), retain_graph=True)
        if regularisers.gradient_scaling_distance:  # Philip and Deschaintre 2023, "Floaters No More".
            gradients = (
                gradients * (samples.distances[:, None] / regularisers.gradient_scaling_distance).clamp(max=1) ** 2
            )
        if regularisers.costs is not None:
            costs = sum_by_ray(weights * regularisers.costs, samples)
            gradients = gradients + torch.autograd.grad(costs.mean(), samples.logits)[0]
        squared_errors = (rendered.detach() - truth).square().mean(1) * (targets.loss_weights > 0)
        norms = gradients.norm(dim=1)
        return Scores(
            losses.detach(), squared_errors, gradients, norms, grad_gains, distortions.detach(), weights.detach()
        )


def _accumulate(samples: Samples, weights: Tensor) -> tuple[Tensor, Tensor]:
    return sum_by_ray(weights[:, None] * samples.logits[:, :3].sigmoid(), samples), sum_by_ray(weights, samples)
