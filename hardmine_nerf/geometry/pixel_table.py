"""Turns posed images into the table that training rays are drawn from."""

from bisect import bisect_left
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float, UInt8
from torch import Tensor

from hardmine_nerf.ops.interface import PATCH, PixelTable
from hardmine_nerf.ops.memory import aligned_empty
from hardmine_nerf.ops.reference.pixels import pixel_rays


class Lens(NamedTuple):
    """Any camera model, as its camera-space rays at `lattice_pixels`. Rays between those are interpolated."""

    width: int
    height: int
    origins: Float[Tensor, "down across 3"]
    directions: Float[Tensor, "down across 3"]


class Photo(NamedTuple):
    rgba: UInt8[np.ndarray, "height width 4"]
    usable: Bool[np.ndarray, "height width"] | None = None


def lattice_pixels(width: int, height: int) -> Float[Tensor, "down across 2"]:
    """(y, x) image coordinates, close enough together that interpolation errs by a small part of a pixel."""
    y, x = (torch.linspace(0.5, size - 0.5, max(min(size, 65), size // 8, 2)) for size in (height, width))
    return torch.stack(torch.meshgrid(y, x, indexing="ij"), -1)


def count_patches(width: int, height: int) -> int:
    return -(-width // PATCH) * -(-height // PATCH)


def build_pixel_table(poses: Float[Tensor, "views 3 4"], lenses: list[Lens], photos: Iterable[Photo]) -> PixelTable:
    """Poses are camera to world. Views may share a `Lens` object. Only one photo is held at a time."""
    capacity = sum(count_patches(lens.width, lens.height) for lens in lenses)
    pixels = aligned_empty((capacity, PATCH * PATCH, 4), np.uint8)
    usable, corners = np.empty((capacity, PATCH * PATCH // 8), np.uint8), np.empty((capacity, 3), np.int32)
    unmasked = lru_cache(1)(lambda width, height: _usable_patches(np.ones((height, width), bool)))
    used = 0
    for view, (lens, photo) in enumerate(zip(lenses, photos, strict=True)):
        kept, bits = unmasked(lens.width, lens.height) if photo.usable is None else _usable_patches(photo.usable)
        part, across = slice(used, used + len(kept)), -(-lens.width // PATCH)
        words = _cut(np.ascontiguousarray(photo.rgba).view(np.uint32)[..., 0])
        pixels[part].view(np.uint32)[..., 0] = words if len(kept) == len(words) else words[kept]
        usable[part] = bits
        corners[part] = np.stack([np.full_like(kept, view), kept % across * PATCH, kept // across * PATCH], 1)
        used += len(kept)

    lattices, records, nodes = [], {}, 0
    for lens in lenses:
        if id(lens) not in records:
            down, across = lens.directions.shape[:2]
            records[id(lens)] = (nodes, across - 1, down - 1, lens.width, lens.height)
            lattices.append(
                torch.nn.functional.pad(torch.stack([lens.origins, lens.directions], 2), (0, 1)).view(-1, 8)
            )
            nodes += down * across
    patches = (torch.from_numpy(array[:used]) for array in (pixels, usable, corners))
    by_view = torch.tensor([records[id(lens)] for lens in lenses])
    return PixelTable(*patches, poses.float().contiguous(), by_view, torch.cat(lattices).float())  # type: ignore[call-arg]


def _usable_patches(usable: Bool[np.ndarray, "height width"]) -> tuple[np.ndarray, np.ndarray]:
    """The indices of the patches that have a usable pixel, and a bit for each of their pixels."""
    mask = _cut(usable)
    kept = np.flatnonzero(mask.any(1))
    return kept, np.packbits(mask[kept], axis=1, bitorder="little")


def _cut(image: np.ndarray) -> np.ndarray:
    """[height, width] to [patches, pixels], padded with zeros."""
    margins = [(0, -size % PATCH) for size in image.shape]
    padded = np.pad(image, margins) if np.any(margins) else image
    return padded.reshape(-1, PATCH, padded.shape[1] // PATCH, PATCH).swapaxes(1, 2).reshape(-1, PATCH * PATCH)


def patches_of(table: PixelTable, view: int) -> slice:
    patches, views = range(len(table.corners)), table.corners[:, 0]
    return slice(*(bisect_left(patches, each, key=lambda patch: int(views[patch])) for each in (view, view + 1)))


def patch_rays(table: PixelTable, patches: slice) -> tuple[Tensor, Tensor]:
    """Through the patches' middles."""
    views, corners = table.corners[patches, 0].long(), table.corners[patches, 1:]
    ends = (corners + PATCH).minimum(table.lenses[views, 3:])
    return pixel_rays(table, views, *((corners + ends - 1) / 2).T)


def cameras_on_cpu(table: PixelTable) -> PixelTable:
    """The pixels may stay on a GPU."""
    return table._replace(**{name: getattr(table, name).cpu() for name in ("corners", "poses", "lenses", "lattice")})


def thumbnail(table: PixelTable, view: int, stride: int = 4) -> UInt8[Tensor, "height width 4"]:
    """Every `stride`-th row and column of a view. Patches that are wholly masked are transparent."""
    (width, height), kept, own = table.lenses[view, 3:].tolist(), PATCH // stride, patches_of(table, view)
    _, columns, rows = (table.corners[own] // PATCH).T
    words = table.pixels[own].view(torch.int32).view(-1, PATCH, PATCH)
    blocks = words.new_zeros(-(-height // PATCH), kept, -(-width // PATCH), kept)
    blocks[rows, :, columns] = words[:, ::stride, ::stride]
    image = blocks.flatten(2).flatten(0, 1)[..., None].view(torch.uint8)
    return image[: -(-height // stride), : -(-width // stride)]


def border_alphas(table: PixelTable) -> tuple[UInt8[Tensor, " pixels"], int]:
    """Of one pixel of each patch along the images' edges, where it is usable; and how many such patches there are."""
    views, lefts, tops = table.corners.long().unbind(1)
    last_columns, last_rows = table.lenses[views, 3] - 1 - lefts, table.lenses[views, 4] - 1 - tops
    patches = ((lefts == 0) | (tops == 0) | (last_columns < PATCH) | (last_rows < PATCH)).nonzero()[:, 0]
    pixels = (last_rows.where(last_rows < PATCH, 0) * PATCH + last_columns.where(last_columns < PATCH, 0))[patches]
    alphas = table.pixels[patches, pixels, 3][(table.usable[patches, pixels >> 3] >> (pixels & 7)) & 1 > 0]
    sides = (table.lenses[:, 3:] + PATCH - 1) // PATCH
    return alphas, int((sides.prod(1) - (sides - 2).clamp(min=0).prod(1)).sum())


def image_plane_lattice(table: PixelTable, view: int) -> Float[Tensor, "down across 2"] | None:
    """(x / depth, y / depth) of a view's lattice, or None if its rays fit in no pyramid."""
    first, across, down, _, _ = table.lenses[view].tolist()
    lattice = table.lattice[first : first + (across + 1) * (down + 1)].view(down + 1, across + 1, 8)
    if (lattice[..., 6] > -0.1).any() or lattice[..., :3].abs().max() > 1e-5:
        return None
    return lattice[..., 4:6] / -lattice[..., 6:7]


def table_bytes(lenses: list[Lens]) -> int:
    """What `build_pixel_table` and an error map over it take, at most."""
    a_patch = PATCH * PATCH * 4 + PATCH * PATCH // 8 + 12 + 20
    return a_patch * sum(count_patches(lens.width, lens.height) for lens in lenses)
