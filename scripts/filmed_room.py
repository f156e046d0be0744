"""Films a generated room through any lens, for checks of `hardmine-nerf capture`. It holds three balls on its floor."""

from collections.abc import Iterator
from functools import cache

import cv2
import numpy as np
from PIL import Image

_HALF_ROOM = np.array([3.0, 3.0, 1.5])
_BALLS = (((0.3, 0.2, -0.2), 0.55), ((-0.6, 0.3, -0.8), 0.5), ((0.1, -0.7, -0.9), 0.45))
_TILE, _TEXELS = 640, 100


def pinhole(focal: float, size: tuple[int, int], barrel: float = 0) -> np.ndarray:
    """(height, width, 3) rays, with x to the right, y down and z ahead. `barrel` is that of the division model."""
    x, y = _offsets(size) / focal
    return np.dstack([x, y, 1 - barrel * (x * x + y * y)])


def fisheye(focal: float, size: tuple[int, int]) -> np.ndarray:
    """Equidistant, and black beyond 88 degrees."""
    x, y = _offsets(size) / focal
    angle = np.hypot(x, y)
    rays = np.dstack([x * np.sinc(angle / np.pi), y * np.sinc(angle / np.pi), np.cos(angle)])
    return np.where(angle[..., None] < np.radians(88), rays, np.nan)


def sphere(width: int) -> np.ndarray:
    east, south = _offsets((width, width // 2)) * 2 * np.pi / width
    return np.dstack([np.cos(south) * np.sin(east), np.sin(south), np.cos(south) * np.cos(east)])


def walk(count: int, degrees: float = 120) -> np.ndarray:
    """Positions on an arc around the balls."""
    angles = np.radians(np.linspace(0, degrees, count))
    return np.c_[2.2 * np.cos(angles), 2.2 * np.sin(angles), 0.4 + 0.25 * np.sin(3 * angles)]


def photo(rays: np.ndarray, position: np.ndarray, target: np.ndarray | None = None, spin: float = 0) -> Image.Image:
    """Looking at `target`, or else the balls, which have turned by `spin` radians about the room's axis."""
    ahead = (np.array([0, 0, -0.4]) if target is None else target) - position
    right = np.cross(ahead, (0, 0, 1))
    axes = np.array([right, np.cross(ahead, right), ahead])
    lit, rays = np.isfinite(rays).all(2), np.nan_to_num(rays, nan=1) @ (axes / np.linalg.norm(axes, axis=1)[:, None])
    rays /= np.linalg.norm(rays, axis=2, keepdims=True)
    walls = (np.copysign(_HALF_ROOM, rays) - position) / np.where(rays == 0, 1e-12, rays)
    axis, nearest = walls.argmin(2), walls.min(2)
    hits = position + nearest[..., None] * rays
    tile = 2 * axis + (np.take_along_axis(rays, axis[..., None], 2)[..., 0] > 0)
    places = np.take_along_axis(hits, (axis[..., None] + (1, 2)) % 3, 2)
    turn = cv2.Rodrigues(np.array([0, 0, float(spin)]))[0]
    for number, (centre, radius) in enumerate(_BALLS, 6):
        towards = turn @ centre - position
        gap = radius**2 - towards @ towards + (along := rays @ towards) ** 2
        depth = along - np.sqrt(gap.clip(min=0))
        met = (gap > 0) & (depth > 0) & (depth < nearest)
        normals = (depth[met, None] * rays[met] - towards) @ turn / radius
        nearest[met], tile[met] = depth[met], number
        places[met] = 1.5 * normals[:, :2] / (1.2 + normals[:, 2:])  # Stereographic, from below.
    x, y = (_TILE / 2 + _TEXELS * places).clip(0, _TILE - 1).astype(np.float32).transpose(2, 0, 1)
    colours = cv2.remap(_tiles(), x, y + np.float32(_TILE) * tile.astype(np.float32), cv2.INTER_LINEAR)
    return Image.fromarray(colours * lit[..., None].astype(np.uint8))


def scattered_photos(count: int, size: tuple[int, int]) -> Iterator[tuple[Image.Image, np.ndarray]]:
    """From all around, in no order, and where they were taken."""
    chance, rays = np.random.default_rng(count), pinhole(0.75 * size[0], size)
    for angle in chance.permutation(np.linspace(0, 2 * np.pi, count, endpoint=False)):
        reach, height = chance.uniform(1.9, 2.6), chance.uniform(0, 0.9)
        position = np.array([reach * np.cos(angle), reach * np.sin(angle), height])
        yield photo(rays, position, chance.normal((0, 0, -0.4), 0.2)), position


def _offsets(size: tuple[int, int]) -> np.ndarray:
    return np.array(np.meshgrid(*(np.arange(side) + 0.5 - side / 2 for side in size)))


@cache
def _tiles() -> np.ndarray:
    """One for each surface, below each other: blotches of three sizes."""
    chance, size = np.random.default_rng(0), (_TILE, 9 * _TILE)
    noises = (chance.normal(0, 30, (9 * side, side, 3)).astype(np.float32) for side in (20, 50, 110))
    blotches = np.sum([cv2.resize(noise, size, interpolation=cv2.INTER_CUBIC) for noise in noises], 0)
    return (128 + blotches).clip(0, 255).astype(np.uint8)
