"""Passes over the whole occupancy grid."""

import torch
from torch import Tensor

from hardmine_nerf.ops.interface import COARSE_CELLS, Probing


def greatest_around(cells: Tensor) -> Tensor:
    """Of each cell's 3 x 3 x 3 block. Axis by axis, as max_pool3d is far slower on a CPU."""
    for axis, side in enumerate(cells.shape):
        before, cells = cells, cells.clone()
        for target, source in ((0, 1), (1, 0)):
            part = cells.narrow(axis, target, side - 1)
            torch.maximum(part, before.narrow(axis, source, side - 1), out=part)
    return cells


def fade_and_rank(densities: Tensor, probing: Probing) -> Tensor:
    """Gives 1 in and beside occupied cells, -1 in those that are not to be probed, and 0 in the rest."""
    near = greatest_around((densities >= probing.threshold).view(torch.int8))
    ranks = near.add_(1).mul_(((densities >= 0) & (densities <= probing.firm)).view(torch.int8)).sub_(1)
    densities.clamp_(max=(densities * probing.fade).clamp_(min=probing.firm))
    return ranks.float()


def nearby_cells(occupied: Tensor) -> Tensor:
    coarse = torch.max_pool3d(occupied[None].float(), len(occupied) // COARSE_CELLS)
    return torch.max_pool3d(coarse, 3, 1, 1)[0].to(torch.uint8)
