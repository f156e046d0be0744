"""Masks that hold one object, though training only ignores their black pixels.

Every training ray then ends on the object, so nothing would ever clear the space around it. The object lies within
the masks' visual hull (Laurentini 1994), and the rest can be emptied.
"""

import torch
from jaxtyping import Bool
from torch import Tensor

from hardmine_nerf.geometry.depth_maps import PatchDepths
from hardmine_nerf.geometry.pixel_table import border_alphas, patch_rays
from hardmine_nerf.geometry.silhouettes import Silhouette, carving_views, usable_parts
from hardmine_nerf.geometry.space import SceneSpace
from hardmine_nerf.ops.interface import PixelTable
from hardmine_nerf.ops.reference.marching import to_unit_cube, uncontract
from hardmine_nerf.ops.reference.pixels import draw_rays

_MASKED_BORDER = 0.6
_LEAST_SUPPORT = 0.2
"""A part of the object is within the masks of this share of as many views as its best-seen part."""
_MOST_DISSENT = 0.1
"""So that a few bad masks, or a hand before the object, cut nothing off."""
_RAYS, _STEPS, _MOST_PATCHES = 2048, 256, 50_000
_LEAST_RAYS_THROUGH = 0.98
_LEAST_INSIDE_MOVING, _LEAST_INSIDE_STILL = 0.75, 0.9
"""Shares of the surfaces, of which stereo misplaces a tenth or so. An outline that stands still needs more proof."""
_STILL_OUTLINE = 0.9
"""Masks stand still if the average one covers this much of their union."""


def object_hull(
    table: PixelTable, space: SceneSpace, candidates: Bool[Tensor, "z y x"], depths: PatchDepths | None
) -> Bool[Tensor, "z y x"] | None:
    """None for masks of another kind: of passers-by, the sky, or a lens's rim. Only `depths` is in world units."""
    alphas, border = border_alphas(table)
    if len(alphas) > (1 - _MASKED_BORDER) * border:
        return None
    outlines = [each for view in carving_views(table) if (each := usable_parts(table, view))]
    if not (outlines and candidates.any()):
        return None
    hull = _vote(outlines, space.contracted, candidates)
    if not holds_rays(hull, table, space):
        return None
    # A lens's rim looks like the outline of a ball. But it stands still, and the surfaces lie beyond that ball.
    stacked = torch.stack([each.bins for each in outlines])
    moves = stacked.mean() < _STILL_OUTLINE * stacked.amax(0).mean()
    if depths is None:
        return hull if moves else None
    some = slice(None, None, len(depths.gaps) // _MOST_PATCHES | 1)
    origins, directions = patch_rays(table, some)
    surfaces = origins + depths.distances[some, None].to(origins.device) / space.radius * directions
    inside = _holds(hull, space, surfaces[depths.gaps[some] == 0])
    return hull if inside.float().mean() >= (_LEAST_INSIDE_MOVING if moves else _LEAST_INSIDE_STILL) else None


def holds_rays(cells: Bool[Tensor, "z y x"], table: PixelTable, space: SceneSpace) -> bool:
    """Whether nearly all training rays pass through these cells. `table` is in the scene's coordinates."""
    rays, targets, *_ = draw_rays(table, None, _RAYS, 0.0, 0)
    origins, directions = (each[targets.loss_weights > 0, None] for each in (rays.origins, rays.directions))
    distances = 2 * origins.norm(dim=2, keepdim=True) * torch.linspace(0, 1, _STEPS, device=origins.device)[:, None]
    return bool(_holds(cells, space, origins + distances * directions).any(1).float().mean() >= _LEAST_RAYS_THROUGH)


def _holds(cells: Bool[Tensor, "z y x"], space: SceneSpace, points: Tensor) -> Tensor:
    x, y, z = (to_unit_cube(space.contracted, points) * len(cells)).long().unbind(-1)
    return cells[z, y, x]


def _vote(outlines: list[Silhouette], contracted: bool, candidates: Bool[Tensor, "z y x"]) -> Bool[Tensor, "z y x"]:
    centres = (candidates.nonzero().flip(1) + 0.5) * (2 / len(candidates)) - 1
    radii = torch.full_like(centres[:, 0], 3**0.5 / len(candidates))
    if contracted:
        centres = uncontract(2 * centres)
        radii = 2 * radii * centres.abs().amax(1).clamp(min=1)
    centres, support, dissent = centres.T.contiguous(), torch.zeros_like(radii), torch.zeros_like(radii)
    for usable in outlines:
        ahead = usable.pose[:, 2] @ (usable.pose[:, 3:] - centres) > 2 * radii
        support += ahead & usable.touches(centres, radii)
        dissent += ~usable.with_surroundings().touches(centres, radii)
    inside = (support >= _LEAST_SUPPORT * support.max()) & (dissent <= _MOST_DISSENT * support)
    return candidates.masked_scatter(candidates, inside)
