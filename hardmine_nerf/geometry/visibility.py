"""Which cells can hold anything: those that some camera sees, and that none sees through.

Both tests err towards keeping a cell. They need a lens whose rays fit in a pyramid, and skip any other.
"""

from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from hardmine_nerf.geometry.cameras import stray_cameras
from hardmine_nerf.geometry.pixel_table import image_plane_lattice
from hardmine_nerf.ops.interface import PATCH, PixelTable
from hardmine_nerf.ops.reference.marching import uncontract
from hardmine_nerf.ops.reference.pixels import pixel_rays

_LEAST_WITNESSES = 4
_CARVING_VIEWS = 32
_BLOCK = 4
"""Transparency is judged in squares of this many pixels."""
_BINS = 128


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
        slopes = image_plane_lattice(table, view)
        if slopes is None:
            return torch.ones((resolution,) * 3, dtype=torch.bool, device=points.device)
        (left, bottom), (right, top) = (ends.tolist() for ends in slopes.flatten(0, 1).aminmax(dim=0))
        walls = pose.new_tensor([[1, 0, left], [-1, 0, -right], [0, 1, bottom], [0, -1, -top]]) @ pose[:, :3].T
        offsets, margin = points[unseen] - pose[:, 3], margins[unseen]
        inside = (torch.nn.functional.normalize(walls, dim=1) @ offsets.T).amin(0) >= -margin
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
    views = (~stray_cameras(table.poses.cpu())).nonzero()[:, 0]
    for view in views[torch.linspace(0, len(views) - 1, min(len(views), _CARVING_VIEWS)).long()].tolist():
        silhouette = _silhouette(table, view)
        if silhouette is not None:
            pose = table.poses[view]
            kept = ~_sees_through(silhouette, pose[:, :3].T @ (centres - pose[:, 3:]), radius)
            cells, centres = cells[kept], centres[:, kept]
    return torch.zeros_like(candidates).index_put_(tuple(cells.T), candidates.new_ones(()))


class _Silhouette(NamedTuple):
    """A view's opaque parts, binned by the slopes (x / depth, y / depth) of their rays."""

    low: Float[Tensor, "2 1"]
    bin_size: Float[Tensor, "2 1"]
    blur: float
    """The slope that one block of pixels spans."""
    sums: Float[Tensor, "x y"]
    """Summed-area table of the bins that are not wholly transparent. Its outermost bins stand for all beyond."""


def _silhouette(table: PixelTable, view: int) -> _Silhouette | None:
    slopes = image_plane_lattice(table, view)
    if slopes is None:
        return None
    width, height = table.lenses[view, 3:].tolist()
    per_patch, patches = PATCH // _BLOCK, (table.corners[:, 0] == view).nonzero()[:, 0]
    own = slice(int(patches[0]), int(patches[-1]) + 1) if len(patches) else slice(0)
    usable = (table.usable[own, :, None] >> torch.arange(8, dtype=torch.uint8, device=slopes.device)).flatten(1) & 1
    covered = (table.pixels[own, :, 3] | usable ^ 1).view(-1, per_patch, _BLOCK, per_patch, _BLOCK).amax(2).amax(3)
    blocks = covered.new_ones(-(-height // PATCH), per_patch, -(-width // PATCH), per_patch)
    blocks[table.corners[own, 2] // PATCH, :, table.corners[own, 1] // PATCH] = covered
    rows, columns = (blocks.flatten(2).flatten(0, 1).nonzero() * _BLOCK + _BLOCK // 2).T
    inside = (columns < width + _BLOCK // 2) & (rows < height + _BLOCK // 2)
    directions = pixel_rays(table, torch.full_like(rows[inside], view), columns[inside], rows[inside])[1]
    local = table.poses[view, :, :3].T @ directions.T

    # The largest upright rectangle of slopes that a distorted image still covers.
    low = torch.stack([slopes[:, 0, 0].max(), slopes[-1, :, 1].max()])[:, None]
    high = torch.stack([slopes[:, -1, 0].min(), slopes[0, :, 1].min()])[:, None]
    bin_size = (high - low) / _BINS
    if not (bin_size > 0).all():
        return None
    opaque = torch.nn.functional.pad(slopes.new_zeros(_BINS, _BINS), (1, 1, 1, 1), value=1)
    opaque[tuple(_bins(low, bin_size, local[:2] / -local[2]))] = 1
    blur = _BLOCK * float(slopes[..., 0].diff(dim=1).max()) * (slopes.shape[1] - 1) / max(width - 1, 1)
    return _Silhouette(low, bin_size, blur, torch.nn.functional.pad(opaque.cumsum(0).cumsum(1), (1, 0, 1, 0)))


def _bins(low: Tensor, bin_size: Tensor, slopes: Float[Tensor, "2 points"]) -> Tensor:
    return ((slopes - low) / bin_size + 1).clamp(0, _BINS + 1).long()


def _sees_through(silhouette: _Silhouette, centres: Float[Tensor, "3 cells"], radius: float) -> Bool[Tensor, " cells"]:
    """Whether balls at camera-space `centres` cover only transparent pixels."""
    depths = (-centres[2]).clamp(min=2 * radius)
    slopes = centres[:2] / depths
    reach = radius / (depths - radius) * (1 + slopes**2).sqrt() + silhouette.blur / 2
    left, bottom = _bins(silhouette.low, silhouette.bin_size, slopes - reach)
    right, top = _bins(silhouette.low, silhouette.bin_size, slopes + reach) + 1
    sums = silhouette.sums
    return (sums[right, top] - sums[left, top] == sums[right, bottom] - sums[left, bottom]) & (depths > 2 * radius)
