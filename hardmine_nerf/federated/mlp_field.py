"""The original NeRF, a coarse and a fine MLP, with the low-rank layers of Holden et al. In plain torch."""

import math
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor, nn

from hardmine_nerf.ops.interface import Rays
from hardmine_nerf.ops.reference.marching import box_span, contract, uncontract

_POSITION_OCTAVES, _DIRECTION_OCTAVES = 10, 4
_DENSITY_UNIT = 10.0
"""Per scene radius. The paper's scenes are several radii across, in units that make its densities small."""
_NEAR = 0.2
_EMPTY_LOGIT = -9.0


class MlpSizes(NamedTuple):
    depth: int
    width: int
    coarse_samples: int
    fine_samples: int

    @property
    def layers(self) -> list[tuple[int, int]]:
        """[out, in] of the trunk, density, feature, view and colour layers, for the coarse and then the fine MLP."""
        width, trunk = self.width, [(self.width, self.width)] * (self.depth - 1)
        view = (width // 2, width + 3 + 6 * _DIRECTION_OCTAVES)
        return 2 * [(width, 3 + 6 * _POSITION_OCTAVES), *trunk, (1, width), (width, width), view, (3, width // 2)]


class Traced(NamedTuple):
    colours: Float[Tensor, "rays 3"]
    """Over black."""
    weights: Float[Tensor, "rays samples"]
    distances: Float[Tensor, "rays samples"]


class MlpField(nn.Module):
    """A layer is y = L R x + bias. `weights` holds each layer's L and bias; `rights` holds each R, and never trains.

    Until the field is factorised it has no `ranks` and no R.
    """

    rights: Tensor

    def __init__(self, sizes: MlpSizes, generator: torch.Generator) -> None:
        super().__init__()
        self.sizes, self.ranks = sizes, tuple[int, ...]()
        limits = torch.cat([torch.full((outputs * (inputs + 1),), inputs**-0.5) for outputs, inputs in sizes.layers])
        self.weights = nn.Parameter(torch.empty_like(limits).uniform_(-1, 1, generator=generator) * limits)
        self.register_buffer("rights", torch.zeros(0))

    def install(self, ranks: tuple[int, ...], weights: Tensor, rights: Tensor) -> None:
        self.ranks, self.weights.data, self.rights = ranks, weights.to(self.weights).clone(), rights.to(self.rights)

    def factorise(self, kept_share: float, rank: int | None = None) -> None:
        """Keeps the fewest singular values that add up to `kept_share` of their sum (the paper's alpha), or `rank`."""
        ranks, weights, rights = [], [], []
        for matrix, bias in self._layers():
            left, sizes, right = torch.linalg.svd(matrix.detach(), full_matrices=False)
            ranks.append(min(rank or 1 + int((sizes.cumsum(0) < kept_share * sizes.sum()).sum()), len(sizes)))
            weights += [(left[:, : ranks[-1]] * sizes[: ranks[-1]]).flatten(), bias.detach()]
            rights.append(right[: ranks[-1]].flatten())
        self.install(tuple(ranks), torch.cat(weights), torch.cat(rights))

    def trace(self, rays: Rays, contracted: bool, jitter: Tensor | None = None) -> tuple[Traced, Traced]:
        """The coarse and the fine result. `jitter` [rays, coarse + fine samples] is uniform noise, for training."""
        layers, (_, _, coarse_count, fine_count) = self._layers(), self.sizes
        jitter = rays.nears.new_full((len(rays.nears), coarse_count + fine_count), 0.5) if jitter is None else jitter
        coarse_shares, draws = (
            (torch.arange(noise.shape[1], device=noise.device) + noise) / noise.shape[1]
            for noise in jitter.split([coarse_count, fine_count], 1)
        )
        coarse = _trace(layers[: len(layers) // 2], rays, contracted, coarse_shares)
        shares = torch.cat([coarse_shares, _inverse_cdf(coarse.weights.detach(), draws)], 1).sort(1).values
        return coarse, _trace(layers[len(layers) // 2 :], rays, contracted, shares)

    def density(self, points: Tensor) -> Tensor:
        """The fine network's, at points that are already contracted."""
        layers = self._layers()
        return _geometry(layers[len(layers) // 2 :], points)[0]

    def _layers(self) -> list[tuple[Tensor, Tensor]]:
        layers, at, right_at = [], 0, 0
        for index, (outputs, inputs) in enumerate(self.sizes.layers):
            columns = self.ranks[index] if self.ranks else inputs
            matrix, bias = self.weights[at : at + outputs * (columns + 1)].split([outputs * columns, outputs])
            matrix, at = matrix.view(outputs, columns), at + outputs * (columns + 1)
            if self.ranks:
                matrix = matrix @ self.rights[right_at : right_at + columns * inputs].view(columns, inputs)
                right_at += columns * inputs
            layers.append((matrix, bias))
        return layers


def _encoded(vectors: Tensor, octaves: int) -> Tensor:
    angles = (vectors[..., None, :] * 2.0 ** torch.arange(octaves, device=vectors.device)[:, None]).flatten(-2)
    return torch.cat([vectors, angles.sin(), angles.cos()], -1)


def _geometry(layers: list[tuple[Tensor, Tensor]], points: Tensor) -> tuple[Tensor, Tensor]:
    """A softplus where the paper has a ReLU, which at its learning rate can die for good."""
    hidden = _encoded(points * (math.pi / 2), _POSITION_OCTAVES)
    for layer in layers[:-4]:
        hidden = nn.functional.linear(hidden, *layer).relu_()
    logits = nn.functional.linear(hidden, *layers[-4])[..., 0] - 2
    if logits.requires_grad:
        # Space that is already empty is pushed no further, or a thin object would sink with it and never return.
        empty = logits < _EMPTY_LOGIT
        logits.register_hook(lambda gradient: gradient.masked_fill(empty & (gradient > 0), 0))
    floored = logits + (_EMPTY_LOGIT - logits).relu().detach()
    return _DENSITY_UNIT * nn.functional.softplus(floored), hidden


def _trace(layers: list[tuple[Tensor, Tensor]], rays: Rays, contracted: bool, shares: Tensor) -> Traced:
    """`shares` run from 0 to 1 along the part of each ray that can hold anything."""
    ends = torch.cat([shares, torch.ones_like(shares[:, :1])], 1)
    if contracted:
        reach = rays.origins.norm(dim=1, keepdim=True) + 1
        bounds = torch.stack([rays.nears.clamp(min=_NEAR), rays.fars.clamp(max=1e4)], 1) / reach
        first, last = contract(bounds[..., None]).unbind(1)
        distances = reach * uncontract((first + ends * (last - first).clamp(min=0))[..., None])[..., 0]
    else:
        nears, fars = box_span(rays)
        distances = nears.clamp(max=1e4)[:, None] + ends * (fars - nears).clamp(min=0)[:, None]
    points = contract(rays.origins[:, None] + distances[..., None] * rays.directions[:, None])
    densities, hidden = _geometry(layers, points[:, :-1])
    view = _encoded(rays.directions, _DIRECTION_OCTAVES)[:, None].expand(-1, shares.shape[1], -1)
    hidden = nn.functional.linear(torch.cat([nn.functional.linear(hidden, *layers[-3]), view], -1), *layers[-2])
    colours = nn.functional.linear(hidden.relu_(), *layers[-1]).sigmoid()
    thickness = densities * points.diff(dim=1).norm(dim=-1)
    weights = (thickness - thickness.cumsum(1)).exp() * -torch.expm1(-thickness)
    return Traced((weights[..., None] * colours).sum(1), weights, distances[:, :-1])


def _inverse_cdf(weights: Tensor, draws: Tensor) -> Tensor:
    """Of a histogram with even bins between 0 and 1, widened by a bin, as a surface may lie before its first sample."""
    mass = torch.max_pool1d(weights[:, None], 3, 1, 1)[:, 0] + 1e-4
    mass = mass / mass.sum(1, keepdim=True)
    cumulative = mass.cumsum(1)
    bins = torch.searchsorted(cumulative, draws.contiguous()).clamp(max=mass.shape[1] - 1)
    return ((bins + 1 - (cumulative.gather(1, bins) - draws) / mass.gather(1, bins)) / mass.shape[1]).clamp(0, 1)
