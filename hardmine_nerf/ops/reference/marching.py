"""Where a ray's samples lie.

A ray is written as pivot + y * reach * direction, the pivot being its point nearest to the scene's centre. Samples
are evenly spaced in y or, in a contracted scene, in `warp(y)`, which squeezes the ray as `contract` squeezes space.
"""

from typing import NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from hardmine_nerf.ops.formulas import LAST_POSITION, LAST_SPACING
from hardmine_nerf.ops.interface import Marching, Occupancy, Rays

_RAYS_PER_CHUNK = 4096


class Candidates(NamedTuple):
    """The steps that lie in occupied cells, ray after ray and front to back."""

    ray_indices: Int[Tensor, " samples"]
    positions: Float[Tensor, "samples 3"]
    distances: Float[Tensor, " samples"]
    spacings: Float[Tensor, " samples"]
    deltas: Float[Tensor, " samples"]


def contract(points: Tensor) -> Tensor:
    """Leaves [-1, 1] alone along the last axis, and squeezes all beyond it into (-2, 2).

    Mip-NeRF 360 (Barron et al. 2022), Eq. 10, with the maximum norm, so that space fills a cube.
    """
    size = points.abs().amax(-1, keepdim=True).clamp(min=1)
    return points * (2 - 1 / size) / size


def uncontract(points: Tensor) -> Tensor:
    size = points.abs().amax(-1, keepdim=True).clamp(min=1)
    return points / (size * (2 - size.clamp(max=LAST_SPACING)))


def to_unit_cube(contracted: bool, points: Tensor) -> Tensor:
    return ((contract(points) / 4 if contracted else points / 2) + 0.5).clamp(0, LAST_POSITION)


def is_occupied(occupancy: Occupancy, positions: Float[Tensor, "... 3"]) -> Bool[Tensor, "..."]:
    x, y, z = (positions * occupancy.resolution).long().unbind(-1)
    cells = (z * occupancy.resolution + y) * occupancy.resolution + x
    return (occupancy.bits[cells >> 3] >> (cells & 7)) & 1 > 0


def box_span(rays: Rays) -> tuple[Tensor, Tensor]:
    """The rays' nears and fars, narrowed to [-1, 1]^3."""
    inverses = 1 / torch.where(rays.directions.abs() > 1e-9, rays.directions, 1e-9)
    middles = -rays.origins * inverses
    return rays.nears.maximum((middles - inverses.abs()).amax(1)), rays.fars.minimum((middles + inverses.abs()).amin(1))


def march(occupancy: Occupancy, marching: Marching, rays: Rays) -> Candidates:
    contracted, step_size = marching.contracted, marching.step_size
    pivot_distances = -(rays.origins * rays.directions).sum(1)
    pivots = rays.origins + pivot_distances[:, None] * rays.directions
    reaches = pivots.norm(dim=1).clamp(min=1) if contracted else torch.ones_like(pivot_distances)
    nears, fars = (rays.nears, rays.fars) if contracted else box_span(rays)
    ends = (torch.stack([nears, fars]) - pivot_distances) / reaches
    firsts, lasts = contract(ends.clamp(max=1 / (2 - LAST_SPACING))[..., None])[..., 0] if contracted else ends
    firsts = firsts + rays.offsets * step_size
    counts = torch.where(lasts > firsts, (lasts - firsts) / step_size + 1, 0).long()

    def unwarp(spacings: Tensor) -> Tensor:
        return uncontract(spacings.clamp(-LAST_SPACING, LAST_SPACING)[:, None])[:, 0] if contracted else spacings

    def place(indices: Tensor, spacings: Tensor) -> Tensor:
        along = unwarp(spacings) * reaches[indices]
        return to_unit_cube(contracted, pivots[indices] + along[:, None] * rays.directions[indices])

    found = []
    for chunk in torch.arange(len(counts), device=counts.device).split(_RAYS_PER_CHUNK):
        indices = chunk.repeat_interleave(counts[chunk])
        spacings = firsts[indices] + ranks(indices) * step_size
        occupied = is_occupied(occupancy, place(indices, spacings))
        found.append((indices[occupied], spacings[occupied]))
    indices, spacings = (torch.cat(part) for part in zip(*found, strict=True))
    deltas = torch.full_like(spacings, step_size)
    if contracted:
        deltas = 4 * (place(indices, spacings + step_size / 2) - place(indices, spacings - step_size / 2)).norm(dim=1)
    distances = pivot_distances[indices] + unwarp(spacings) * reaches[indices]
    return Candidates(indices, place(indices, spacings), distances, spacings, deltas)


def ranks(ray_indices: Int[Tensor, " samples"]) -> Int[Tensor, " samples"]:
    """How many samples lie in front of each on its ray."""
    return torch.arange(len(ray_indices), device=ray_indices.device) - torch.searchsorted(ray_indices, ray_indices)
