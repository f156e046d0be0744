"""The demo's still life, photographed from all round and written as a dataset."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from hardmine_nerf.demo.raytracer import Array, Box, Cone, Material, Sphere, Texture, Torus, World, column, unit
from hardmine_nerf.files import replacing, write_files

CAMERA_DISTANCE = 4.0
CAMERA_ANGLE = 0.68  # Field of view in radians: the plinth just fits from every side.

_TABLE = -0.2  # Height of the plinth's top.
_GOLDEN_ANGLE = np.pi * (3 - np.sqrt(5))
_RAYS_PER_BATCH = 40_000  # Bounds memory at any image size, and keeps the working arrays near the CPU's cache.

_IVORY, _NAVY, _TEAL = column(0.85, 0.80, 0.68), column(0.01, 0.04, 0.20), column(0.01, 0.27, 0.28)
_CORAL, _GOLD, _HAZE = column(0.75, 0.07, 0.04), column(0.95, 0.62, 0.18), column(0.80, 0.78, 0.74)


def _mix(a: Array, b: Array, weight: Array) -> Array:
    return a + (b - a) * np.clip(weight, 0, 1)


def _swirl(points: Array) -> Array:
    """Smooth pseudo-noise in about [-1.75, 1.75]."""
    x, y, z = points
    coarse = np.sin(x + 1.7 * np.sin(1.3 * y + z))
    return coarse + 0.5 * np.sin(2.3 * y + 2 * coarse - 1.9 * z) + 0.25 * np.sin(4.1 * x + 5.3 * z - 3.7 * y)


def _plain(colour: Array) -> Texture:
    return lambda points: colour


def _inlaid_wood(points: Array) -> Array:
    x, y, _ = points
    radius = np.sqrt(x * x + y * y)
    grain = 0.5 + 0.5 * np.sin(42 * y + 3.5 * _swirl(points * column(1.6, 3.5, 3)))
    wood = _mix(column(0.66, 0.36, 0.13), column(0.40, 0.17, 0.05), grain * grain)
    border = _mix(_NAVY, _IVORY, 0.5 + 4 * np.sin(24 * np.arctan2(y, x)) * np.sign(radius - 1.0))
    return np.where(radius < 0.94, wood, np.where(radius < 1.06, border, column(0.20, 0.07, 0.03)))


def _marble(points: Array) -> Array:
    veins = np.abs(np.sin(5 * points[0] + 7 * points[2] + 2.2 * _swirl(6 * points)))
    return _mix(_IVORY, _TEAL, 2.2 * veins)


def _porcelain(points: Array) -> Array:
    x, y, z = points
    waves = np.sin(34 * z + 1.6 * np.sin(8 * np.arctan2(y, x)))
    return _mix(_IVORY, column(0.02, 0.09, 0.48), 4 * waves)


def _checks(points: Array) -> Array:
    return _mix(_IVORY, _CORAL, np.floor(points / 0.14 + 0.5).sum(axis=0) % 2)


def _spiral(points: Array) -> Array:
    x, y, z = points
    return _mix(column(0.90, 0.52, 0.03), column(0.16, 0.03, 0.22), 0.5 + 4 * np.sin(26 * z + 2 * np.arctan2(y, x)))


def _peel(points: Array) -> Array:
    return _mix(column(0.90, 0.20, 0.01), column(0.95, 0.33, 0.02), 0.5 + 0.4 * _swirl(14 * points))


def _sky(directions: Array) -> Array:
    height = directions[2]
    clouds = np.clip(_swirl(directions * column(3, 3, 7)) - 0.2, 0, 1)
    above = _mix(_mix(_HAZE, column(0.16, 0.36, 0.80), 2.5 * height), column(1, 1, 1), clouds)
    return np.where(height > 0, above, _mix(_HAZE, column(0.16, 0.17, 0.14), -4 * height))


def _landscape(origins: Array, directions: Array) -> Array:
    """The sky at infinity, over a patchwork plain far below that fades into haze before it can alias."""
    distance = (origins[2] + 5) / np.maximum(-directions[2], 1e-3)
    ground = origins + distance * directions
    fields = _mix(column(0.07, 0.17, 0.05), column(0.42, 0.36, 0.14), 0.5 + 0.6 * _swirl(0.8 * ground))
    return np.where(directions[2] > 0, _sky(directions), _mix(fields, _HAZE, distance / 70 - 0.1))


def _still_life() -> World:
    porcelain, marble = Material(_porcelain, gloss=0.7), Material(_marble, gloss=0.6)
    gold = Material(_plain(_GOLD), gloss=0.9, mirror=0.55, metal=True)
    silver = Material(_plain(column(0.85, 0.88, 0.92)), gloss=1.0, mirror=0.8, metal=True)
    shapes = [
        Cone(marble, (0, 0, _TABLE - 0.17), (1.18, 1.12, 0.09)),
        Cone(Material(_inlaid_wood, gloss=0.12, mirror=0.05), (0, 0, _TABLE - 0.04), (1.1, 1.1, 0.04)),
        # A vase: belly, neck, lip, and a dark disc for its mouth.
        Sphere(porcelain, (-0.2, 0.22, _TABLE + 0.4), (0.35, 0.35, 0.43)),
        Cone(porcelain, (-0.2, 0.22, _TABLE + 0.97), (0.09, 0.15, 0.18)),
        Torus(gold, (-0.2, 0.22, _TABLE + 1.15), (0.14, 0.035, 0)),
        Cone(Material(_plain(0.2 * _NAVY), gloss=0), (-0.2, 0.22, _TABLE + 1.15), (0.12, 0.12, 0.005)),
        Sphere(silver, (0.5, -0.2, _TABLE + 0.27), (0.27, 0.27, 0.27)),
        Box(Material(_checks), (-0.5, -0.46, _TABLE + 0.2), (0.2, 0.2, 0.2), turn=0.5),
        Torus(gold, (-0.5, -0.46, _TABLE + 0.62), (0.17, 0.052, 0), turn=0.9, tilt=np.pi / 2),
        Cone(Material(_spiral), (0.45, 0.5, _TABLE + 0.38), (0.24, 0.01, 0.38)),
        Sphere(Material(_peel, gloss=0.25), (0.1, -0.68, _TABLE + 0.14), (0.15, 0.15, 0.14)),
        Sphere(marble, (-0.17, 0.76, _TABLE + 0.14), (0.14, 0.14, 0.14)),
        Sphere(Material(_plain(_CORAL), gloss=0.9), (-0.75, 0.2, _TABLE + 0.11), (0.11, 0.11, 0.11)),
    ]
    return World(shapes, sun=unit(column(0.45, -0.6, 0.75)), sky=_sky)


def _pose(azimuth: float, height: float) -> Array:
    """Camera-to-world matrix in OpenGL axes, facing the origin; `height` is the sine of the elevation."""
    flat = np.sqrt(1 - height**2)
    back = np.array([flat * np.cos(azimuth), flat * np.sin(azimuth), height])
    right = np.array([-np.sin(azimuth), np.cos(azimuth), 0])
    pose = np.eye(4)
    pose[:3] = np.stack([right, np.cross(back, right), back, CAMERA_DISTANCE * back], axis=1)
    return pose


def _photograph(world: World, pose: Array, size: int, focal: float, backdrop: bool) -> Image.Image:
    """Render with 2 x 2 samples a pixel."""
    steps = ((np.arange(2 * size) + 0.5) / 2 - size / 2) / focal
    x, y = (grid.ravel() for grid in np.meshgrid(steps, -steps))
    directions = unit((pose[:3, :3] @ np.stack([x, y, -np.ones_like(x)])).astype(np.float32))
    batches = []
    for batch in np.array_split(directions, 1 + len(x) // _RAYS_PER_BATCH, axis=1):
        origins = np.broadcast_to(column(*pose[:3, 3]), batch.shape)
        colour, hit = world.trace(origins, batch)
        if backdrop:
            colour = np.where(hit, colour, _landscape(origins, batch))
        batches.append(np.vstack([np.clip(colour, 0, 1), hit | backdrop]))
    samples = np.hstack(batches).reshape(4, 2 * size, 2 * size)
    rows = samples[:, ::2] + samples[:, 1::2]
    pixels = (rows[..., ::2] + rows[..., 1::2]) / 4
    # Misses are black, so dividing by the coverage leaves the surface's own colour: straight alpha.
    pixels[:3] = (pixels[:3] / np.maximum(pixels[3], 0.25)) ** (1 / 2.2)
    image = Image.fromarray(np.rint(255 * pixels).astype(np.uint8).transpose(1, 2, 0))
    return image.convert("RGB") if backdrop else image


def write_scene(
    folder: Path, *, size: int = 200, train_views: int = 60, test_views: int = 6, backdrop: bool = False
) -> None:
    """Render the still life into `folder`, for both the `blender-data` and the `nerfstudio-data` parser.

    The objects lie within [-1.2, 1.2]^3, z up. Images are `size` pixels square and transparent around the objects;
    with `backdrop` they are opaque and show a distant landscape, like an unbounded capture. The validation split
    repeats the test split. The same arguments always give the same files.
    """
    for name, value in (("size", size), ("train_views", train_views), ("test_views", test_views)):
        if value < 1:
            raise ValueError(f"{name} must be at least 1, not {value}.")
    world, focal = _still_life(), size / 2 / float(np.tan(CAMERA_ANGLE / 2))
    # Training views spiral evenly over the hemisphere; test views circle between them, where the scene looks best.
    poses = {
        "train": [_pose(i * _GOLDEN_ANGLE, 0.03 + 0.94 * (i + 0.5) / train_views) for i in range(train_views)],
        "test": [_pose(2 * np.pi * i / test_views - 1.4, 0.42 + 0.14 * (i % 2)) for i in range(test_views)],
    }
    frames: dict[str, list[dict[str, Any]]] = {split: [] for split in poses}
    for split, views in poses.items():
        for index, pose in enumerate(views):
            stem = f"./{split}/r_{index:03d}"
            with replacing(folder / f"{stem}.png") as partial:
                _photograph(world, pose, size, focal, backdrop).save(partial, compress_level=3)
            frames[split].append({"file_path": stem, "transform_matrix": pose.tolist()})

    for split, source in (("train", "train"), ("val", "test"), ("test", "test")):
        blender = {"camera_angle_x": CAMERA_ANGLE, "frames": frames[source]}
        write_files(folder, {f"transforms_{split}.json": json.dumps(blender, indent=2).encode()})
    together = [{**frame, "file_path": f"{frame['file_path']}.png"} for frame in frames["train"] + frames["test"]]
    intrinsics = {"fl_x": focal, "fl_y": focal, "cx": size / 2, "cy": size / 2, "w": size, "h": size}
    write_files(folder, {"transforms.json": json.dumps({**intrinsics, "frames": together}, indent=2).encode()})
