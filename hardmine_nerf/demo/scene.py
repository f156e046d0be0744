"""The demo's still life, photographed from all round and written as a dataset."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from hardmine_nerf.demo import textures
from hardmine_nerf.demo.raytracer import Array, Box, Cone, Material, Sphere, Torus, World, column, unit
from hardmine_nerf.files import replacing, write_files

CAMERA_DISTANCE = 4.0
CAMERA_ANGLE = 0.68  # Field of view in radians: the plinth just fits from every side.

_TABLE = -0.2  # Height of the plinth's top.
_GOLDEN_ANGLE = np.pi * (3 - np.sqrt(5))
_RAYS_PER_BATCH = 40_000  # Bounds memory at any image size, and keeps the working arrays near the CPU's cache.


def _still_life() -> World:
    porcelain, marble = Material(textures.porcelain, gloss=0.7), Material(textures.marble, gloss=0.6)
    gold = Material(textures.plain(textures.GOLD), gloss=0.9, mirror=0.55, metal=True)
    silver = Material(textures.plain(column(0.85, 0.88, 0.92)), gloss=1.0, mirror=0.8, metal=True)
    shapes = [
        Cone(marble, (0, 0, _TABLE - 0.17), (1.18, 1.12, 0.09)),
        Cone(Material(textures.inlaid_wood, gloss=0.12, mirror=0.05), (0, 0, _TABLE - 0.04), (1.1, 1.1, 0.04)),
        # A vase: belly, neck, lip, and a dark disc for its mouth.
        Sphere(porcelain, (-0.2, 0.22, _TABLE + 0.4), (0.35, 0.35, 0.43)),
        Cone(porcelain, (-0.2, 0.22, _TABLE + 0.97), (0.09, 0.15, 0.18)),
        Torus(gold, (-0.2, 0.22, _TABLE + 1.15), (0.14, 0.035, 0)),
        Cone(Material(textures.plain(0.2 * textures.NAVY), gloss=0), (-0.2, 0.22, _TABLE + 1.15), (0.12, 0.12, 0.005)),
        Sphere(silver, (0.5, -0.2, _TABLE + 0.27), (0.27, 0.27, 0.27)),
        Box(Material(textures.checks), (-0.5, -0.46, _TABLE + 0.2), (0.2, 0.2, 0.2), turn=0.5),
        Torus(gold, (-0.5, -0.46, _TABLE + 0.62), (0.17, 0.052, 0), turn=0.9, tilt=np.pi / 2),
        Cone(Material(textures.spiral), (0.45, 0.5, _TABLE + 0.38), (0.24, 0.01, 0.38)),
        Sphere(Material(textures.peel, gloss=0.25), (0.1, -0.68, _TABLE + 0.14), (0.15, 0.15, 0.14)),
        Sphere(marble, (-0.17, 0.76, _TABLE + 0.14), (0.14, 0.14, 0.14)),
        Sphere(Material(textures.plain(textures.CORAL), gloss=0.9), (-0.75, 0.2, _TABLE + 0.11), (0.11, 0.11, 0.11)),
    ]
    return World(shapes, sun=unit(column(0.45, -0.6, 0.75)), sky=textures.sky)


def orbit_pose(azimuth: float, height: float) -> Array:
    """Camera-to-world matrix in OpenGL axes, facing the origin; `height` is the sine of the elevation."""
    flat = np.sqrt(1 - height**2)
    back = np.array([flat * np.cos(azimuth), flat * np.sin(azimuth), height])
    right = np.array([-np.sin(azimuth), np.cos(azimuth), 0])
    pose = np.eye(4)
    pose[:3] = np.stack([right, np.cross(back, right), back, CAMERA_DISTANCE * back], axis=1)
    return pose


def pixel_rays(pose: Array, size: int, focal: float) -> Array:
    """Unit directions through the pixels' centres of a square picture, row after row."""
    steps = (np.arange(size) + 0.5 - size / 2) / focal
    x, y = (grid.ravel() for grid in np.meshgrid(steps, -steps))
    return unit((pose[:3, :3] @ np.stack([x, y, -np.ones_like(x)])).astype(np.float32))


def photograph(world: World, pose: Array, size: int, focal: float, backdrop: bool) -> Image.Image:
    """Render with 2 x 2 samples a pixel."""
    batches = []
    for batch in np.array_split(pixel_rays(pose, 2 * size, 2 * focal), 1 + 4 * size**2 // _RAYS_PER_BATCH, axis=1):
        origins = np.broadcast_to(column(*pose[:3, 3]), batch.shape)
        colour, hit = world.trace(origins, batch)
        if backdrop:
            colour = np.where(hit, colour, textures.landscape(origins, batch))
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
        "train": [orbit_pose(i * _GOLDEN_ANGLE, 0.03 + 0.94 * (i + 0.5) / train_views) for i in range(train_views)],
        "test": [orbit_pose(2 * np.pi * i / test_views - 1.4, 0.42 + 0.14 * (i % 2)) for i in range(test_views)],
    }
    frames: dict[str, list[dict[str, Any]]] = {split: [] for split in poses}
    for split, views in poses.items():
        for index, pose in enumerate(views):
            stem = f"./{split}/r_{index:03d}"
            with replacing(folder / f"{stem}.png") as partial:
                photograph(world, pose, size, focal, backdrop).save(partial, compress_level=3)
            frames[split].append({"file_path": stem, "transform_matrix": pose.tolist()})

    for split, source in (("train", "train"), ("val", "test"), ("test", "test")):
        blender = {"camera_angle_x": CAMERA_ANGLE, "frames": frames[source]}
        write_files(folder, {f"transforms_{split}.json": json.dumps(blender, indent=2).encode()})
    together = [{**frame, "file_path": f"{frame['file_path']}.png"} for frame in frames["train"] + frames["test"]]
    intrinsics = {"fl_x": focal, "fl_y": focal, "cx": size / 2, "cy": size / 2, "w": size, "h": size}
    write_files(folder, {"transforms.json": json.dumps({**intrinsics, "frames": together}, indent=2).encode()})
