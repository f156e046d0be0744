"""Which cells can hold anything: those that some usable pixel sees, and that none sees through.

Both tests err towards keeping a cell. They need a lens whose rays fit in a pyramid, and skip any other.
"""

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from hardmine_nerf.geometry.depth_maps import PatchDepths
from hardmine_nerf.geometry.object_masks import object_hull
from hardmine_nerf.geometry.pixel_table import count_patches, image_plane_lattice, patches_of
from hardmine_nerf.geometry.silhouettes import carving_views, opaque_parts, usable_patches
from hardmine_nerf.geometry.space import SceneSpace
from hardmine_nerf.ops.interface import PixelTable
from hardmine_nerf.ops.reference.marching import uncontract

_LEAST_WITNESSES = 4


def seen_and_empty_cells(
    table: PixelTable,
    space: SceneSpace,
    resolution: int,
    clear: Float[Tensor, " views"] | None,
    depths: PatchDepths | None,
) -> tuple[Bool[Tensor, "z y x"], Bool[Tensor, "z y x"]]:
    """Those that these views can train, and those that they show to be empty. Only `depths` is in world units."""
    seen = seen_cells(table, space.contracted, resolution, clear)
    empty = torch.zeros_like(seen) if space.contracted else seen & ~carve(table, seen)
    hull = object_hull(table, space, seen, depths)
    return seen, empty if hull is None else empty | ~hull


def seen_cells(
    table: PixelTable, contracted: bool, resolution: int, clear: Float[Tensor, " views"] | None = None
) -> Bool[Tensor, "z y x"]:
    """Within its `clear` distance a view's word counts for little: what few cameras see there could be anything."""
    side = resolution // 2
    line = torch.linspace(-1, 1, side + 1, device=table.poses.device)
    points = torch.cartesian_prod(line, line, line).flip(1)
    # A cell may hold part of a narrow pyramid and none of its corners, so the walls move out by half a diagonal.
    margins = torch.full_like(points[:, 0], 3**0.5 / side)
    if contracted:
        points = uncontract(2 * points)
        margins = 2 * margins * points.abs().amax(1).clamp(min=1)
    unseen, votes = torch.arange(len(points), device=points.device), torch.zeros_like(margins)
    for view, pose in enumerate(table.poses):
        plane = image_plane_lattice(table, view)
        if plane is None:
            return torch.ones((resolution,) * 3, dtype=torch.bool, device=points.device)
        (left, bottom), (right, top) = (ends.tolist() for ends in plane.flatten(0, 1).aminmax(dim=0))
        walls = pose.new_tensor([[1, 0, left], [-1, 0, -right], [0, 1, bottom], [0, -1, -top]]) @ pose[:, :3].T
        offsets, margin = points[unseen] - pose[:, 3], margins[unseen]
        inside = (torch.nn.functional.normalize(walls, dim=1) @ offsets.T).amin(0) >= -margin
        own = patches_of(table, view)
        masked = own.stop - own.start < count_patches(*table.lenses[view, 3:].tolist())
        if masked and (usable := usable_patches(table, view)) is not None:
            inside &= usable.touches(points[unseen].T, margin)
        beyond = inside if clear is None else offsets.norm(dim=1) + margin >= clear[view]
        votes[unseen] += inside * torch.where(beyond, _LEAST_WITNESSES, 1)
        unseen = unseen[votes[unseen] < _LEAST_WITNESSES]
        if len(unseen) == 0:
            break
    seen = torch.ones(len(points), device=points.device).index_fill_(0, unseen, 0).view(1, *(side + 1,) * 3)
    return torch.nn.functional.interpolate(torch.max_pool3d(seen, 2, 1)[None], size=resolution)[0, 0] > 0


def carve(table: PixelTable, candidates: Bool[Tensor, "z y x"]) -> Bool[Tensor, "z y x"]:
    """Removes the cells of a bounded scene that lie wholly in front of transparent pixels in some view.

    Without this, the first steps push the density down everywhere, and thin parts are pruned before they are learned.
    """
    cells = candidates.nonzero()
    centres, radius = (cells.flip(1).T + 0.5) * (2 / len(candidates)) - 1, 3**0.5 / len(candidates)
    for view in carving_views(table):
        if (opaque := opaque_parts(table, view)) is not None:
            kept = opaque.touches(centres, radius)
            cells, centres = cells[kept], centres[:, kept]
    return torch.zeros_like(candidates).index_put_(tuple(cells.T), candidates.new_ones(()))
