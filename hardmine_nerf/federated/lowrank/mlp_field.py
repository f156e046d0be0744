"""NeRF's coarse and fine MLP (Mildenhall et al. 2020), with low-rank layers (Holden et al. 2023, arXiv:2305.01163)."""

from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn

from hardmine_nerf.federated.lowrank import mlp_passes
from hardmine_nerf.federated.lowrank.mlp_passes import DIRECTION_INPUTS, POSITION_INPUTS, Layers
from hardmine_nerf.ops.interface import Rays
from hardmine_nerf.ops.reference.marching import box_span, contract, uncontract
from hardmine_nerf.ops.reference.occupancy import greatest_around

_NEAR = 0.2
_EMPTY_DENSITY = 0.3


class MlpSizes(NamedTuple):
    depth: int
    width: int
    coarse_samples: int
    fine_samples: int

    @property
    def layers(self) -> list[tuple[int, int]]:
        """[out, in] of the trunk, density, feature, view and colour layers, for the coarse and then the fine MLP."""
        width, trunk = self.width, [(self.width, self.width)] * (self.depth - 1)
        view = (width // 2, width + DIRECTION_INPUTS)
        return 2 * [(width, POSITION_INPUTS), *trunk, (1, width), (width, width), view, (3, width // 2)]

    @property
    def parameters(self) -> int:
        return sum(outputs * (inputs + 1) for outputs, inputs in self.layers)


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
    occupied: Bool[Tensor, "z y x"] | None
    """The cells in which samples are evaluated. With None, all are."""

    def __init__(self, sizes: MlpSizes, generator: torch.Generator) -> None:
        super().__init__()
        self.sizes, self.ranks = sizes, tuple[int, ...]()
        limits = torch.cat([torch.full((outputs * (inputs + 1),), inputs**-0.5) for outputs, inputs in sizes.layers])
        self.weights = nn.Parameter(torch.empty_like(limits).uniform_(-1, 1, generator=generator) * limits)
        self.register_buffer("rights", torch.zeros(0))
        self.register_buffer("occupied", None, persistent=False)

    def install(self, ranks: tuple[int, ...], weights: Tensor, rights: Tensor) -> None:
        self.ranks, self.weights.data, self.rights = ranks, weights.to(self.weights).clone(), rights.to(self.rights)

    def factorise(self, kept_share: float, rank: int | None = None) -> None:
        """Truncated SVD, as in Holden et al.: W = U S V^T gives L = U_r S_r and R = V_r^T.

        r is `rank`, or the fewest singular values that add up to `kept_share` of their sum (the paper's alpha).
        """
        ranks, weights, rights = [], [], []
        for matrix, bias in self._layers():
            left, singular, right = torch.linalg.svd(matrix.detach(), full_matrices=False)
            enough = 1 + int((singular.cumsum(0) < kept_share * singular.sum()).sum())
            ranks.append(min(rank or enough, len(singular)))
            weights += [(left[:, : ranks[-1]] * singular[: ranks[-1]]).flatten(), bias.detach()]
            rights.append(right[: ranks[-1]].flatten())
        self.install(tuple(ranks), torch.cat(weights), torch.cat(rights))

    @torch.no_grad()
    def find_occupied(self, allowed: Bool[Tensor, "z y x"], contracted: bool) -> None:
        """Those allowed cells in or beside which the fine network has density. A faint young field keeps all."""
        allowed = allowed.to(self.weights.device)
        centres = ((allowed.nonzero().flip(1) + 0.5) * (2 / len(allowed)) - 1) * (2 if contracted else 1)
        layers = self._layers()
        found = mlp_passes.densities(layers[len(layers) // 2 :], centres, mlp_passes.fastest_type(centres.device))
        dense = torch.zeros_like(allowed).masked_scatter_(
            allowed, found >= min(_EMPTY_DENSITY, float(found.mean()) / 2)
        )
        self.occupied = greatest_around(dense.byte()).bool() & allowed

    def trace(
        self, rays: Rays, contracted: bool, jitter: Tensor | None = None, dtype: torch.dtype = torch.float32
    ) -> tuple[Traced, Traced]:
        """The coarse and the fine result, by stratified and hierarchical sampling (Mildenhall et al., eq. 2 and 5).

        `jitter` [rays, coarse + fine samples] is uniform noise, for training.
        """
        layers, (_, _, coarse_count, fine_count) = self._layers(), self.sizes
        jitter = rays.nears.new_full((len(rays.nears), coarse_count + fine_count), 0.5) if jitter is None else jitter
        coarse_shares, draws = (
            (torch.arange(noise.shape[1], device=noise.device) + noise) / noise.shape[1]
            for noise in jitter.split([coarse_count, fine_count], 1)
        )
        coarse = self._trace(layers[: len(layers) // 2], rays, contracted, coarse_shares, dtype)
        shares = torch.cat([coarse_shares, _inverse_cdf(coarse.weights.detach(), draws)], 1).sort(1).values
        return coarse, self._trace(layers[len(layers) // 2 :], rays, contracted, shares, dtype)

    def density(self, points: Tensor) -> Tensor:
        """The fine network's, at points that are already contracted."""
        layers = self._layers()
        return mlp_passes.densities(layers[len(layers) // 2 :], points, torch.float32)

    def _trace(self, layers: Layers, rays: Rays, contracted: bool, shares: Tensor, dtype: torch.dtype) -> Traced:
        """Volume rendering: Mildenhall et al., eq. 3."""
        points, distances, deltas = _sample_points(rays, contracted, shares)
        wanted = deltas > 0
        if self.occupied is not None:
            side = len(self.occupied)
            x, y, z = (points * (side / (4 if contracted else 2)) + side / 2).int().clamp_(0, side - 1).unbind(-1)
            wanted &= self.occupied.view(-1).index_select(0, ((z * side + y) * side + x).flatten()).view_as(wanted)
        kept = wanted.flatten().nonzero()[:, 0]
        ray_indices = kept // shares.shape[1]
        densities, colours = mlp_passes.radiance(
            layers, points.flatten(0, 1).index_select(0, kept), rays.directions, ray_indices, dtype
        )
        optical_depth = deltas.new_zeros(deltas.numel()).index_copy(0, kept, densities).view_as(deltas) * deltas
        weights = (optical_depth - optical_depth.cumsum(1)).exp() * -torch.expm1(-optical_depth)
        weighted = weights.flatten().index_select(0, kept) * colours
        return Traced(weighted.new_zeros(3, len(weights)).index_add(1, ray_indices, weighted).T, weights, distances)

    def _layers(self) -> Layers:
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


def _sample_points(rays: Rays, contracted: bool, shares: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Contracted points, their distances and their steps' lengths. `shares` run from 0 to 1 along each ray."""
    ends = torch.cat([shares, torch.ones_like(shares[:, :1])], 1)
    if not contracted:
        nears, fars = box_span(rays)
        distances = nears.clamp(max=1e4)[:, None] + ends * (fars - nears).clamp(min=0)[:, None]
        points = torch.addcmul(rays.origins[:, None], distances[:, :-1, None], rays.directions[:, None])
        return points, distances[:, :-1], distances.diff(dim=1)
    reach = rays.origins.norm(dim=1, keepdim=True) + 1
    bounds = torch.stack([rays.nears.clamp(min=_NEAR), rays.fars.clamp(max=1e4)], 1) / reach
    first, last = contract(bounds[..., None]).unbind(1)
    distances = reach * uncontract((first + ends * (last - first).clamp(min=0))[..., None])[..., 0]
    points = contract(rays.origins[:, None] + distances[..., None] * rays.directions[:, None])
    return points[:, :-1], distances[:, :-1], points.diff(dim=1).norm(dim=-1)


def _inverse_cdf(weights: Tensor, draws: Tensor) -> Tensor:
    """Of a histogram with even bins between 0 and 1, widened by a bin, as a surface may lie before its first sample."""
    mass = torch.max_pool1d(weights[:, None], 3, 1, 1)[:, 0] + 1e-4
    mass = mass / mass.sum(1, keepdim=True)
    cumulative = mass.cumsum(1)
    bins = torch.searchsorted(cumulative, draws.contiguous()).clamp(max=mass.shape[1] - 1)
    return ((bins + 1 - (cumulative.gather(1, bins) - draws) / mass.gather(1, bins)) / mass.shape[1]).clamp(0, 1)
