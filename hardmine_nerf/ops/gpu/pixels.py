"""Draws training pixels and makes their rays."""

import triton
import triton.language as tl

from hardmine_nerf.ops.gpu.jit import INFINITY, Block, Pointer, kernel, random_bits, stratum_mark, uniform
from hardmine_nerf.ops.interface import PATCH

_PATCH = tl.constexpr(PATCH)


@triton.jit
def _interpolate(lattice: Pointer, above: Block, below: Block, x: Block, y: Block) -> Block:
    top = tl.load(lattice + above) * (1 - x) + tl.load(lattice + above + 8) * x
    bottom = tl.load(lattice + below) * (1 - x) + tl.load(lattice + below + 8) * x
    return top * (1 - y) + bottom * y


@triton.jit
def _pixel_rays(
    poses: Pointer, lenses: Pointer, lattice: Pointer, view: Block, column: Block, row: Block
) -> tuple[Block, Block]:
    """Takes [rays, 1], and gives origins and unit directions as [rays, 4]."""
    lens, axes = lenses + view * 5, tl.arange(0, 4)[None, :]
    across, down = tl.load(lens + 1), tl.load(lens + 2)
    x = (column * across).to(tl.float32) / tl.maximum(tl.load(lens + 3) - 1, 1).to(tl.float32)
    y = (row * down).to(tl.float32) / tl.maximum(tl.load(lens + 4) - 1, 1).to(tl.float32)
    i, j = tl.minimum(x.to(tl.int64), across - 1), tl.minimum(y.to(tl.int64), down - 1)
    above = (tl.load(lens) + j * (across + 1) + i) * 8
    below = above + (across + 1) * 8
    pose = poses + view * 12 + axes * 4
    origin = tl.load(pose + 3, axes < 3, 0.0)
    direction = tl.zeros_like(origin)
    for axis in tl.static_range(3):
        turned = tl.load(pose + axis, axes < 3, 0.0)
        origin += turned * _interpolate(lattice + axis, above, below, x - i, y - j)
        direction += turned * _interpolate(lattice + 4 + axis, above, below, x - i, y - j)
    return origin, direction / tl.sqrt(tl.sum(direction * direction, 1))[:, None]


@kernel
def draw_rays(
    pixels: Pointer,
    usable: Pointer,
    corners: Pointer,
    poses: Pointer,
    lenses: Pointer,
    lattice: Pointer,
    cumulative: Pointer,
    patches: tl.int32,
    count: tl.int32,
    near: tl.float32,
    seed: tl.int32,
    salt: Pointer,
    origins: Pointer,
    directions: Pointer,
    nears: Pointer,
    fars: Pointer,
    offsets: Pointer,
    colours: Pointer,
    backgrounds: Pointer,
    weights: Pointer,
    ray_patches: Pointer,
    views: Pointer,
    WEIGHTED: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    # Lanes beyond the end repeat the last ray, so that nothing needs a mask.
    ray = tl.minimum(tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), count - 1).to(tl.int64)
    salted = seed + tl.load(salt)
    if WEIGHTED:
        mark = stratum_mark(ray, count, tl.load(cumulative + patches - 1), random_bits(3 * ray, salted))
        patch, size = tl.zeros_like(ray), patches
        while size > 1:
            half = size // 2
            patch += tl.where(tl.load(cumulative + patch + half - 1) <= mark, half, 0)
            size -= half
    else:
        patch = stratum_mark(ray, count, patches, random_bits(3 * ray, salted))
    bits = random_bits(3 * ray + 1, salted)
    pixel, view = bits & 255, tl.load(corners + patch * 3).to(tl.int64)
    is_usable = (tl.load(usable + patch * (_PATCH * _PATCH // 8) + (pixel >> 3)).to(tl.int64) >> (pixel & 7)) & 1
    column, row = tl.load(corners + patch * 3 + 1) + pixel % _PATCH, tl.load(corners + patch * 3 + 2) + pixel // _PATCH
    origin, direction = _pixel_rays(poses, lenses, lattice, view[:, None], column[:, None], row[:, None])

    channels = tl.arange(0, 4)[None, :]
    triples = ray[:, None] * 3 + channels
    tl.store(origins + triples, origin, channels < 3)
    tl.store(directions + triples, direction, channels < 3)
    tl.store(backgrounds + triples, (bits[:, None] >> (8 * channels + 8) & 255).to(tl.float32) / 255, channels < 3)
    rgba = tl.load(pixels + (patch * (_PATCH * _PATCH) + pixel)[:, None] * 4 + channels)
    tl.store(colours + ray[:, None] * 4 + channels, rgba)
    tl.store(nears + ray, near)
    tl.store(fars + ray, tl.where(is_usable > 0, INFINITY, near))
    tl.store(offsets + ray, uniform(3 * ray + 2, salted))
    tl.store(weights + ray, is_usable.to(tl.float32))
    tl.store(ray_patches + ray, patch)
    tl.store(views + ray, view)
