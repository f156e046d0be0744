"""A smooth figurine on a table, filmed by an orbit from above. Its true surface and outline are known.

It has legs that meet the table, a hole through its handle and a thin horn. The table's top is z = `TABLE`.
"""

import json
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hardmine_nerf.demo import textures
from hardmine_nerf.demo.raytracer import Array, Box, Cone, Material, Shape, Sphere, World, column, dot, unit
from hardmine_nerf.demo.scene import CAMERA_ANGLE, orbit_pose, photograph, pixel_rays
from hardmine_nerf.files import replacing, write_files

TABLE = -0.7
BOX = np.array([[-0.89, -0.48, TABLE - 0.01], [1.0, 0.48, 0.92]])
"""The lowest and the highest corner of a box around it."""

_BLEND, _TOUCH, _STEPS, _NUDGE = 0.14, 4e-4, 96, 1e-3
_LIMBS = (  # Each is a rod with round ends: from, to, radius. They are mirrored in y.
    ((-0.22, 0, -0.06), (0.14, 0, -0.06), 0.38),
    ((0.3, 0, 0.1), (0.48, 0, 0.36), 0.15),
    ((0.52, 0, 0.42), (0.56, 0, 0.41), 0.23),
    ((0.7, 0, 0.36), (0.87, 0, 0.3), 0.11),
    ((0.22, 0.2, -0.25), (0.3, 0.34, -0.66), 0.125),
    ((-0.3, 0.2, -0.25), (-0.38, 0.34, -0.66), 0.125),
    ((0.46, 0.16, 0.52), (0.4, 0.33, 0.62), 0.06),
    ((0.55, 0, 0.6), (0.64, 0, 0.875), 0.03),
)
_HANDLE, _HANDLE_RADIUS, _HANDLE_TUBE = column(-0.56, 0, 0.27), 0.25, 0.065


def _level(points: Array) -> Array:
    """Zero on the surface, and nowhere more than the distance to it. Parts blend by a quadratic smooth minimum."""
    mirrored, (x, y, z) = np.stack([points[0], np.abs(points[1]), points[2]]), points - _HANDLE
    level = np.sqrt((np.sqrt(x * x + z * z) - _HANDLE_RADIUS) ** 2 + y * y) - _HANDLE_TUBE
    for start, end, radius in _LIMBS:
        offsets, rod = mirrored - column(*start), column(*end) - column(*start)
        offsets -= rod * np.clip(dot(offsets, rod) / dot(rod, rod), 0, 1)
        limb = np.sqrt(dot(offsets, offsets)) - radius
        level = np.minimum(level, limb) - np.maximum(_BLEND - np.abs(level - limb), 0) ** 2 / (4 * _BLEND)
    return np.maximum(level, TABLE - points[2])


def _gradient(points: Array) -> Array:
    nudges = _NUDGE * np.eye(3, dtype=np.float32)[:, :, None]
    return np.stack([_level(points + each) - _level(points - each) for each in nudges]) / (2 * _NUDGE)


class _Figurine(Shape):
    @property
    def reach(self) -> float:
        return 1.15

    def intersect(self, origins: Array, directions: Array) -> Array:
        """Sphere tracing (Hart 1996), within its box."""
        walls = (BOX.astype(np.float32)[:, :, None] - origins) / directions
        t, far = np.maximum(walls.min(0).max(0), 0), walls.max(0).min(0)
        live = np.flatnonzero(t < far)
        for _ in range(_STEPS):
            gap = _level(origins.take(live, 1) + t[live] * directions.take(live, 1))
            t[live] += gap
            live = live[(gap > _TOUCH) & (t[live] < far[live])]
            if not live.size:
                break
        t[live] = np.inf
        return np.where(t < far, t, np.inf)

    def outward(self, points: Array) -> Array:
        return _gradient(points)


def _glaze(points: Array) -> Array:
    patches = textures.mix(textures.CORAL, textures.GOLD, 0.5 + 1.5 * textures.swirl(7 * points))
    return textures.mix(patches, textures.TEAL, 3 * textures.swirl(13 * points[::-1]) - 1.2)


def _planks(points: Array) -> Array:
    grain = 0.5 + 0.5 * np.sin(26 * points[1] + 4 * textures.swirl(points * column(2.2, 3.5, 3)))
    wood = textures.mix(column(0.62, 0.46, 0.28), column(0.3, 0.18, 0.09), grain * grain)
    return wood * (0.85 + 0.1 * textures.swirl(11 * points))


_FIGURINE = _Figurine(Material(_glaze, gloss=0.12), (0, 0, 0), (0.4, 0.4, 0.4))
_SUN = unit(column(0.45, -0.6, 0.9))


def figurine_on_table() -> World:
    """The figurine is the first shape. The others are no part of the subject."""
    shapes = [
        _FIGURINE,
        Box(Material(_planks, gloss=0.05), (0, 0, TABLE - 0.06), (2.3, 2.0, 0.06)),
        Box(Material(textures.checks), (-1.6, 1.3, TABLE + 0.18), (0.18, 0.18, 0.18), turn=0.5),
        Sphere(Material(textures.marble), (1.7, 1.1, TABLE + 0.2), (0.2, 0.2, 0.2)),
        Cone(Material(textures.porcelain), (-0.9, -1.6, TABLE + 0.22), (0.16, 0.2, 0.22)),
    ]
    return World(shapes, _SUN, textures.sky)


def surface_near(points: Array) -> tuple[Array, Array]:
    """Of points of shape (n, 3) near the figurine: their signed distances to it, and its unit normals there."""
    columns = np.asarray(points, np.float64).T
    gradients = _gradient(columns)
    return _level(columns) / np.sqrt(dot(gradients, gradients)).clip(min=0.2), unit(gradients).T


def focal_length(size: int) -> float:
    return size / 2 / float(np.tan(CAMERA_ANGLE / 2))


def outline(pose: Array, size: int, focal: float) -> NDArray[np.bool_]:
    """The pixels of a square picture whose centres would show the figurine if it stood alone."""
    directions = pixel_rays(pose, size, focal)
    origins = np.broadcast_to(column(*pose[:3, 3]), directions.shape)
    return World([_FIGURINE], _SUN, textures.sky).cast(origins, directions)[1].reshape(size, size) == 0


def filmed_poses(views: int) -> list[Array]:
    """Two rounds, which rise from 15 to 50 degrees above the figurine's middle."""
    shares = np.arange(views) / views
    return [orbit_pose(4.1 * np.pi * share - 0.9, np.sin(np.radians(15 + 35 * share))) for share in shares]


def write_capture(folder: Path, *, size: int = 400, views: int = 50) -> None:
    """Opaque photos and a transforms.json, in the figurine's own coordinates."""
    world, focal, frames = figurine_on_table(), focal_length(size), []
    for index, pose in enumerate(filmed_poses(views)):
        frames.append({"file_path": f"images/{index:03d}.png", "transform_matrix": pose.tolist()})
        with replacing(folder / f"images/{index:03d}.png") as partial:
            photograph(world, pose, size, focal, backdrop=True).save(partial, compress_level=3)
    intrinsics = {"fl_x": focal, "fl_y": focal, "cx": size / 2, "cy": size / 2, "w": size, "h": size}
    write_files(folder, {"transforms.json": json.dumps({**intrinsics, "frames": frames}, indent=2).encode()})
