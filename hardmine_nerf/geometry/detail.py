"""How fine the photos' detail is. Soft or plain photos have less than their pixels could hold."""

import numpy as np
import torch
from torch.nn.functional import avg_pool2d

from hardmine_nerf.ops.interface import PATCH, PixelTable
from hardmine_nerf.ops.reference.pixels import pixel_rays

_LOST_VARIANCE = 1e-3
"""30 dB. Cells that would recover less than this add more noise to a short run than detail."""
_MOST_PATCHES = 4000
_SIDES = (1, 2, 4, 8, PATCH)


def detail_angle(table: PixelTable) -> float:
    """The side, in radians, of the boxes of pixels that could be averaged for that loss."""
    some = slice(None, None, len(table.corners) // _MOST_PATCHES | 1)
    pixels = table.pixels[some][(table.usable[some] == 255).all(1)].cpu()
    if len(pixels) == 0:
        return PATCH * _pixel_angle(table)
    colours = pixels[..., :3].view(-1, PATCH, PATCH, 3).permute(0, 3, 1, 2) / 255
    powers = np.array([avg_pool2d(colours, side).double().square().mean() for side in _SIDES])
    return float(np.interp(_LOST_VARIANCE, powers[0] - powers, _SIDES)) * _pixel_angle(table)


def _pixel_angle(table: PixelTable) -> float:
    """In the middle of the usual view."""
    views, middles = torch.arange(len(table.poses), device=table.poses.device), (table.lenses[:, 3:].T - 1) / 2
    left, right = (pixel_rays(table, views, middles[0] + side, middles[1])[1] for side in (-0.5, 0.5))
    return float((right - left).norm(dim=1).median())
