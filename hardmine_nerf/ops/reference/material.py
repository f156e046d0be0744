"""An ensemble of neural materials in plain torch: the twin of the fused kernels, which also serves GPUs."""

from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor

from hardmine_nerf.ops.material_layout import (
    ATTRIBUTES,
    BETAS,
    EPSILON,
    FRAMES,
    LEAK,
    SMOOTHING,
    SPIKE,
    SPIKE_FLOOR,
    TARGET,
    Activation,
    Layer,
    MaterialLayout,
    Steps,
)

Dense = tuple[Float[Tensor, "... inputs outputs"], Float[Tensor, "... 1 outputs"], int]
"""A matrix, a bias and an `Activation`."""


def unpack(layers: Sequence[Layer], values: Float[Tensor, "... values"]) -> list[Dense]:
    """Views, without their padding."""
    blocks = (values[..., each.first_weight : each.end].unflatten(-1, (-1, each.padded[1])) for each in layers)
    return [
        (block[..., : each.inputs, : each.outputs], block[..., -1:, : each.outputs] * each.has_bias, each.activation)
        for block, each in zip(blocks, layers, strict=True)
    ]


def activate(x: Tensor, activation: int) -> Tensor:
    if activation == Activation.LEAKY_SMELU:  # Shamir et al. 2020's SmeLU, with Bitterli et al.'s leak.
        bend = (x + SMOOTHING).clamp(0, 2 * SMOOTHING).square() / (4 * SMOOTHING) + (x - SMOOTHING).relu()
        return LEAK * x + (1 - LEAK) * bend
    if activation == Activation.LEAKY_RELU:
        return torch.nn.functional.leaky_relu(x, LEAK)
    return torch.nn.functional.softsign(x) if activation == Activation.SOFTSIGN else x


def run(layers: Sequence[Dense], x: Tensor) -> Tensor:
    for matrix, bias, activation in layers:
        x = activate(x @ matrix + bias, activation)
    return x


def decode(layers: Sequence[Dense], directions: Float[Tensor, "samples 12"], latents: Tensor | None) -> Tensor:
    """The log of the reflectance. `layers` may be all of a material's, or only the frames' and the decoder's."""
    if latents is None:
        return run(layers[-3:], directions)
    normals, tangents = run(layers[-4:-3], latents).unflatten(-1, (FRAMES, 2, 3)).unbind(-2)
    x, _, z = torch.eye(3, device=directions.device)
    normals, tangents = (torch.nn.functional.normalize(each, dim=-1) for each in (normals + z, tangents + x))
    axes = torch.stack([tangents, torch.linalg.cross(normals, tangents), normals], -2).flatten(-3, -2)
    turned = sum(axes[..., axis, None] * part[:, None] for axis, part in enumerate(directions.split(4, 1)))
    assert isinstance(turned, Tensor)
    return run(layers[-3:], torch.cat([turned.flatten(-2), latents], -1))


class TorchMaterials:
    """`samples` hold the cube roots of their targets. Whichever loss trains, the cube-root one judges."""

    name, threads = "torch", 1

    def __init__(self, layout: MaterialLayout, log_loss: bool = False) -> None:
        self.layout, self.log_loss = layout, log_loss

    @torch.no_grad()
    def losses(self, values: Float[Tensor, "members values"], samples: Tensor) -> Float[Tensor, " members"]:
        chunks = samples.split(max((1 << 16) // len(values), 1))
        return torch.stack([self._losses(values, chunk)[0] * len(chunk) for chunk in chunks]).sum(0) / len(samples)

    def train(
        self,
        values: Float[Tensor, "copies members values"],
        moments: Float[Tensor, "copies members moments"],
        pool: Tensor,
        steps: Steps,
    ) -> Float[Tensor, "copies members"]:
        """Adam, in place, and each network's mean loss. Non-finite gradients are skipped.

        A network's `moments` are all its means, then all its squares.
        """
        losses = values.new_zeros(values.shape[:2])
        for own, own_moments, loss, firsts in zip(values, moments, losses, steps.firsts.tolist(), strict=True):
            means, squares = own_moments.chunk(2, 1)
            for first, rate in zip(firsts, steps.rates.tolist(), strict=True):
                with torch.enable_grad():
                    leaf = own.detach().requires_grad_()
                    judged, trained = self._losses(leaf, pool[first : first + steps.size])
                    (g,) = torch.autograd.grad(trained.sum(), leaf)
                sound, limit = (g * g).isfinite(), squares.sqrt() * SPIKE + SPIKE_FLOOR
                g = g.clamp(-limit, limit)
                means.copy_(means.lerp(g, 1 - BETAS[0]).where(sound, means))
                squares.copy_(squares.lerp(g * g, 1 - BETAS[1]).where(sound, squares))
                own.sub_((rate * means / (squares.sqrt() + EPSILON)).where(sound, 0))
                loss.add_(judged.detach())
        return losses / len(steps.rates)

    def _losses(self, values: Tensor, samples: Tensor) -> tuple[Tensor, Tensor]:
        layers, roots = unpack(self.layout.layers, values), samples[:, TARGET : TARGET + 3]
        latents = run(layers[:-4], samples[:, ATTRIBUTES:]) if self.layout.textured else None
        logs = decode(layers, samples[:, :TARGET], latents)
        judged = 3 * ((logs / 3).exp() - roots).abs().mean((1, 2))
        if not self.log_loss:
            return judged, judged
        return judged, (torch.nn.functional.softplus(logs) - (roots**3).log1p()).abs().mean((1, 2))
