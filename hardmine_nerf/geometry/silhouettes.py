"""Asks of many balls at once whether they project onto a marked part of a view. It errs towards yes."""

from typing import NamedTuple

import torch
from jaxtyping import Bool, Float, UInt8
from torch import Tensor

from hardmine_nerf.geometry.cameras import stray_cameras
from hardmine_nerf.geometry.pixel_table import image_plane_lattice, patches_of
from hardmine_nerf.ops.interface import PATCH, PixelTable
from hardmine_nerf.ops.reference.pixels import pixel_rays

_BLOCK = 4
"""Pixels are judged in squares of this side."""
_BINS = 128
_CARVING_VIEWS = 32


class Silhouette(NamedTuple):
    """The marked parts of a view, binned on the image plane, (x / depth, y / depth)."""

    pose: Float[Tensor, "3 4"]
    low: Float[Tensor, "2 1"]
    bin_size: Float[Tensor, "2 1"]
    blur: float
    """The side of a block of pixels, on that plane."""
    bins: Float[Tensor, "x y"]
    """1 where anything is marked. The outermost stand for all beyond."""

    def with_surroundings(self) -> "Silhouette":
        """Also marks what is out of the frame."""
        return self._replace(bins=torch.nn.functional.pad(self.bins[1:-1, 1:-1], (1, 1, 1, 1), value=1))

    def touches(self, centres: Float[Tensor, "3 balls"], radii: Tensor | float) -> Bool[Tensor, " balls"]:
        """Also true of a ball that is not well in front of the camera."""
        local = self.pose[:, :3].T @ (centres - self.pose[:, 3:])
        depths = (-local[2]).clamp(min=2 * radii)
        projected = local[:2] / depths
        reach = radii / (depths - radii) * (1 + projected**2).sqrt() + self.blur / 2
        (left, bottom), (right, top) = self.bins_of(projected - reach), self.bins_of(projected + reach) + 1
        sums = torch.nn.functional.pad(self.bins.cumsum(0).cumsum(1), (1, 0, 1, 0))  # A summed-area table.
        return (sums[right, top] - sums[left, top] != sums[right, bottom] - sums[left, bottom]) | (depths <= 2 * radii)

    def bins_of(self, projected: Float[Tensor, "2 points"]) -> Tensor:
        return ((projected - self.low) / self.bin_size + 1).clamp(0, _BINS + 1).long()


def carving_views(table: PixelTable) -> list[int]:
    """More would take longer, and carve little more."""
    views = (~stray_cameras(table.poses.cpu())).nonzero()[:, 0]
    return views[torch.linspace(0, len(views) - 1, min(len(views), _CARVING_VIEWS)).long()].tolist()


def opaque_parts(table: PixelTable, view: int) -> Silhouette | None:
    """All that is not known to be transparent. None, here and below, if the view's rays fit in no pyramid."""
    own = patches_of(table, view)
    found = _of_pixels(table, view, table.pixels[own, :, 3] | _usable(table, own) ^ 1, absent=1)
    return found and found.with_surroundings()


def usable_parts(table: PixelTable, view: int) -> Silhouette | None:
    return _of_pixels(table, view, _usable(table, patches_of(table, view)), absent=0)


def usable_patches(table: PixelTable, view: int) -> Silhouette | None:
    """Coarser, and far cheaper: the table holds only the patches that have a usable pixel."""
    _, columns, rows = (table.corners[patches_of(table, view)].long() + PATCH // 2).T
    return _of_blocks(table, view, columns, rows, PATCH)


def _usable(table: PixelTable, patches: slice) -> UInt8[Tensor, "patches pixels"]:
    bits = torch.arange(8, dtype=torch.uint8, device=table.usable.device)
    return (table.usable[patches, :, None] >> bits).flatten(1) & 1


def _of_pixels(table: PixelTable, view: int, marked: UInt8[Tensor, "patches pixels"], absent: int) -> Silhouette | None:
    """`absent` stands for the patches that are wholly masked."""
    (width, height), per_patch = table.lenses[view, 3:].tolist(), PATCH // _BLOCK
    _, lefts, tops = (table.corners[patches_of(table, view)] // PATCH).T
    blocks = marked.new_full((-(-height // PATCH), per_patch, -(-width // PATCH), per_patch), absent)
    blocks[tops, :, lefts] = marked.view(-1, per_patch, _BLOCK, per_patch, _BLOCK).amax(2).amax(3)
    rows, columns = (blocks.flatten(2).flatten(0, 1).nonzero() * _BLOCK + _BLOCK // 2).T
    inside = (columns < width + _BLOCK // 2) & (rows < height + _BLOCK // 2)
    return _of_blocks(table, view, columns[inside], rows[inside], _BLOCK)


def _of_blocks(table: PixelTable, view: int, columns: Tensor, rows: Tensor, side: int) -> Silhouette | None:
    """Takes the middles of the marked squares."""
    if (plane := image_plane_lattice(table, view)) is None:
        return None
    # The largest upright rectangle that a distorted image still covers.
    low = torch.stack([plane[:, 0, 0].max(), plane[-1, :, 1].max()])[:, None]
    high = torch.stack([plane[:, -1, 0].min(), plane[0, :, 1].min()])[:, None]
    if not (high > low).all():
        return None
    blur = side * float(plane[..., 0].diff(dim=1).max()) * (plane.shape[1] - 1) / max(int(table.lenses[view, 3]) - 1, 1)
    found = Silhouette(table.poses[view], low, (high - low) / _BINS, blur, plane.new_zeros(_BINS + 2, _BINS + 2))
    local = found.pose[:, :3].T @ pixel_rays(table, torch.full_like(rows, view), columns, rows)[1].T
    found.bins[tuple(found.bins_of(local[:2] / -local[2]))] = 1
    return found
