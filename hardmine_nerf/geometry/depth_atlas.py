"""All views' depth maps in one image, in which a ray finds its own depth by its patch and its direction."""

from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.functional import grid_sample, max_pool2d, pad

from hardmine_nerf.geometry.pixel_table import patches_of
from hardmine_nerf.ops.interface import PATCH, PixelTable
from hardmine_nerf.ops.reference.pixels import pixel_rays

_MOST_SIDE = 320
_OUTLINE = 0.15
"""In ln(depth): neighbours that differ by more lie on different surfaces."""


class Tile(NamedTuple):
    """One view's part."""

    bounds: Float[Tensor, "2 height width"]
    """The least and the greatest ln(depth), which differ only at outlines. NaN where it is unknown."""
    stride: int
    size: tuple[int, int]
    """The depth map's width and height."""

    @staticmethod
    def of(depths: Float[Tensor, "height width"]) -> "Tile":
        stride, logs = -(-max(depths.shape) // _MOST_SIDE), depths.log()[None]
        window = 2 * stride + 1, stride, stride
        around = torch.cat([-max_pool2d(-logs.nan_to_num(neginf=torch.inf), *window), max_pool2d(logs, *window)])
        own = logs[:, ::stride, ::stride]
        bounds = around.where(around[1] - around[0] > _OUTLINE, own).where(own.isfinite(), torch.nan)
        return Tile(bounds, stride, (depths.shape[1], depths.shape[0]))


class DepthAtlas(NamedTuple):
    bounds: Float[Tensor, "1 2 height width"]
    """The tiles one below the other, with NaN between them."""
    lookups: Float[Tensor, "patches 3 4"]
    """Affine maps from a ray's direction to its x and y there, and to its cosine with the camera's axis."""

    @staticmethod
    def of(table: PixelTable, tiles: dict[int, Tile]) -> "DepthAtlas":
        width = max(tile.bounds.shape[2] for tile in tiles.values()) + 2
        parts = [
            pad(each.bounds, (1, width - 1 - each.bounds.shape[2], 1, 1), value=torch.nan) for each in tiles.values()
        ]
        bounds, top = torch.cat(parts, 1), 0
        lookups = torch.zeros(len(table.corners), 3, 4, dtype=torch.float64)
        lookups[:, 2, 3] = 1
        for (view, tile), part in zip(tiles.items(), parts, strict=True):
            own, to_map = patches_of(table, view), torch.tensor(tile.size) / table.lenses[view, 3:]
            lookups[own] = _to_photo(table, view)
            lookups[own, :2] *= to_map[:, None] / tile.stride
            lookups[own, :2, 3] += torch.tensor([1.5, top + 1.5], dtype=torch.float64) - 0.5 / tile.stride
            top += part.shape[1]
        lookups[:, :2] *= 2 / torch.tensor([[width], [top]], dtype=torch.float64)  # To grid_sample's -1 to 1.
        lookups[:, :2, 3] -= 1
        return DepthAtlas(bounds[None], lookups.float())

    def scaled(self, factor: float, device: torch.device | str = "cpu") -> "DepthAtlas":
        return DepthAtlas((self.bounds + torch.tensor(factor).log()).to(device), self.lookups.to(device))

    def spans(self, patches: Int[Tensor, " rays"], directions: Float[Tensor, "rays 3"]) -> Float[Tensor, "2 rays"]:
        """The least and the greatest ln(distance) along each ray, or NaN."""
        places = (self.lookups.index_select(0, patches) * pad(directions, (0, 1), value=1.0)[:, None]).sum(2)
        bounds = grid_sample(self.bounds, places[None, None, :, :2], padding_mode="border", align_corners=False)
        return bounds[0, :, 0] - places[:, 2].log()


def _to_photo(table: PixelTable, view: int) -> Float[Tensor, "patches 3 4"]:
    """Within a patch any lens is nearly linear, so three rays give the way back from a direction to its pixel."""
    corners = table.corners[patches_of(table, view), 1:]
    middles = (corners + (corners + PATCH).minimum(table.lenses[view, 3:]) - 1) / 2
    steps = torch.where(corners > 0, -PATCH / 4, PATCH / 4)  # Inwards, as a lens ends at its photo's edge.
    pixels = middles, middles + steps * torch.tensor([1, 0]), middles + steps * torch.tensor([0, 1])
    rays = torch.stack(
        [pixel_rays(table, torch.full_like(corners[:, 0], view).long(), *each.T)[1] for each in pixels], 2
    )
    slopes = torch.linalg.pinv(rays.double())[:, 1:] * steps[..., None]
    axes, middle_rays = -table.poses[view, :, 2].expand(len(corners), 3), rays[..., 0]
    # A panorama's depths can only be along its rays.
    axes = axes if (axes * middle_rays).sum(1).min() > 0 else middle_rays
    return torch.cat([torch.cat([slopes, middles[..., None] + 0.5], 2), pad(axes, (0, 1))[:, None]], 1)
