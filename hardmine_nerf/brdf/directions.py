"""Pairs of directions in a surface's frame, where +z is the normal, and what a network is told of them."""

import math

import torch
from jaxtyping import Float
from torch import Tensor

from hardmine_nerf.brdf.settings import Parameterisation

Vectors = Float[Tensor, "samples 3"]

_LEAST_COSINE = 1e-3


def dot(a: Vectors, b: Vectors) -> Float[Tensor, "samples 1"]:
    return (a * b).sum(1, keepdim=True)


def mirrored(wi: Vectors, half: Vectors) -> Vectors:
    return 2 * dot(wi, half) * half - wi


def spherical(theta: Tensor, phi: Tensor) -> Vectors:
    return torch.stack([theta.sin() * phi.cos(), theta.sin() * phi.sin(), theta.cos()], 1)


def difference(wi: Vectors, half: Vectors) -> Vectors:
    """wi under the shortest rotation that takes `half` to +z.

    Bitterli et al. 2026's difference vector. Unlike that of Rusinkiewicz 1998, it is continuous at the peak.
    """
    axis, cosine = torch.stack([half[:, 1], -half[:, 0], torch.zeros_like(half[:, 0])], 1), half[:, 2:]
    return cosine * wi + torch.linalg.cross(axis, wi) + dot(axis, wi) * axis / (1 + cosine)


def describe(wi: Vectors, wo: Vectors, parameterisation: Parameterisation) -> Float[Tensor, "samples 12"]:
    """wi, wo, the half vector and the difference vector: their four x, then their four y, then their four z."""
    half = torch.nn.functional.normalize(wi + wo, dim=1)
    apart = difference(wi, half)
    if parameterisation == "rusinkiewicz":
        angle, (x, y, z) = torch.atan2(half[:, 1], half[:, 0]), apart.unbind(1)
        apart = torch.stack([angle.cos() * x + angle.sin() * y, angle.cos() * y - angle.sin() * x, z], 1)
    elif parameterisation == "plain":
        half = apart = torch.zeros_like(wi)
    return torch.stack([wi, wo, half, apart], 2).flatten(1)


def draw_pairs(count: int, generator: torch.Generator) -> tuple[Vectors, Vectors]:
    """Even in the half and difference angles, which crowds them around the mirror direction."""
    pairs = torch.zeros(0, 2, 3)
    while len(pairs) < count:
        thetas, phis = torch.rand(2, 2, count, generator=generator) * torch.tensor([0.5, 2])[:, None, None] * math.pi
        half, apart = spherical(thetas[0], phis[0]), spherical(thetas[1], phis[1])
        wi = difference(apart, half * torch.tensor([-1, -1, 1]))  # The inverse rotation.
        drawn = torch.stack([wi, mirrored(wi, half)], 1)
        pairs = torch.cat([pairs, drawn[(drawn[:, 0, 2] >= _LEAST_COSINE) & (drawn[:, 1, 2] > 0)]])
    return pairs[:count, 0].contiguous(), pairs[:count, 1].contiguous()
