"""Draws training pixels and makes their rays."""

import torch
from torch import Tensor

from hardmine_nerf.ops.formulas import stratum_mark
from hardmine_nerf.ops.interface import PATCH, Batch, PixelTable, Rays, Targets
from hardmine_nerf.ops.noise import random_bits, uniform


def pixel_rays(table: PixelTable, views: Tensor, columns: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    """Origins and unit directions, interpolated in each view's lattice."""
    first, across, down, width, height = table.lenses[views].unbind(1)
    x, y = columns * across / (width - 1).clamp(min=1), rows * down / (height - 1).clamp(min=1)
    i, j = x.long().minimum(across - 1), y.long().minimum(down - 1)
    above = first + j * (across + 1) + i
    top, bottom = (
        table.lattice[at].lerp(table.lattice[at + 1], (x - i)[:, None]) for at in (above, above + across + 1)
    )
    local, poses = top.lerp(bottom, (y - j)[:, None]), table.poses[views]
    origins, directions = ((poses[..., :3] * local[:, None, at : at + 3]).sum(2) for at in (0, 4))
    return origins + poses[..., 3], torch.nn.functional.normalize(directions, dim=1)


def draw_rays(table: PixelTable, cumulative: Tensor | None, count: int, near: float, seed: int) -> Batch:
    rays = torch.arange(count, device=table.pixels.device)
    total = len(table.corners) if cumulative is None else int(cumulative[-1])
    marks = stratum_mark(rays, count, total, random_bits(3 * rays, seed))
    patches = marks if cumulative is None else torch.searchsorted(cumulative, marks, right=True)
    bits = random_bits(3 * rays + 1, seed)
    pixels, *background = ((bits >> shift) & 255 for shift in (0, 8, 16, 24))
    usable = (table.usable[patches, pixels >> 3] >> (pixels & 7)) & 1 > 0
    views, lefts, tops = table.corners[patches].long().unbind(1)
    origins, directions = pixel_rays(table, views, lefts + pixels % PATCH, tops + pixels // PATCH)
    nears = origins.new_full((count,), near)
    return Batch(
        Rays(origins, directions, nears, torch.where(usable, torch.inf, nears), uniform(3 * rays + 2, seed)),
        Targets(table.pixels[patches, pixels], torch.stack(background, 1) / 255, usable.float()),
        patches,
        views,
    )
