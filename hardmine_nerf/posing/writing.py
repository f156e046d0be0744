"""Writes a COLMAP model as the files that Nerfstudio's methods read."""

import json
from pathlib import Path
from statistics import mode
from typing import Any

import numpy as np
import torch
import trimesh
from PIL import Image

from hardmine_nerf.captures.cameras import TERMS, Camera
from hardmine_nerf.captures.colmap.files import read_model
from hardmine_nerf.captures.colmap.points import read_colmap_points
from hardmine_nerf.captures.colmap.reader import posed_frames
from hardmine_nerf.captures.record import Frame, poses_of
from hardmine_nerf.files import write_files
from hardmine_nerf.geometry.staging import level_axes, upward
from hardmine_nerf.posing.layout import POINTS, TRANSFORMS
from hardmine_nerf.posing.request import IMAGES
from hardmine_nerf.posing.shot import Shot

_BLACK, _CLEAR_OF_RIM = 24, 0.98


def write_capture(folder: Path, model: Path, shots: list[Shot]) -> int:
    """With z up. Gives the number of points."""
    frames = sorted(posed_frames(model, read_model(model)), key=lambda frame: frame.name)
    poses, points = poses_of(frames), read_colmap_points(model, {}, {})
    assert points is not None
    right, up, back = level_axes(upward(torch.from_numpy(poses)), torch.from_numpy(poses[0, :, 2])).numpy()
    rotation, origins = np.array([right, -back, up]), {shot.name: shot.origin for shot in shots}
    usual = mode(frame.camera.model for frame in frames)
    entries = [
        {
            "file_path": f"{IMAGES}/{frame.name}",
            "original_name": origins[frame.name],
            "transform_matrix": [*pose.tolist(), [0, 0, 0, 1]],
            **_intrinsics(frame.camera),
            **({} if frame.camera.model == usual else {"camera_model": frame.camera.model}),
        }
        for frame, pose in zip(frames, rotation @ poses, strict=True)
    ]
    cloud = trimesh.PointCloud(points.positions @ rotation.T, points.colours)
    applied = np.c_[rotation, np.zeros(3)].tolist()
    meta: dict[str, Any] = {
        "camera_model": usual,
        "ply_file_path": POINTS,
        "applied_transform": applied,
        "frames": entries,
    }
    if radius := _image_circle(folder, [frame for frame in frames if frame.camera.model == "OPENCV_FISHEYE"]):
        meta["fisheye_crop_radius"] = radius
    write_files(folder, {POINTS: cloud.export(file_type="ply"), TRANSFORMS: json.dumps(meta, indent=1).encode()})
    return len(points.positions)


def _intrinsics(camera: Camera) -> dict[str, float]:
    pinhole = {"fl_x": camera.fx, "fl_y": camera.fy, "cx": camera.cx, "cy": camera.cy}
    return {
        "w": camera.width,
        "h": camera.height,
        **pinhole,
        **dict(zip(TERMS[camera.model], camera.terms, strict=True)),
    }


def _image_circle(folder: Path, frames: list[Frame]) -> float | None:
    """The radius beyond which a fisheye's images are all black. Training would take that for part of the scene."""
    if len(sizes := {frame.camera.size for frame in frames}) != 1:
        return None
    ((width, height),) = sizes
    brightest = np.zeros((height, width), np.uint8)
    for frame in frames[:: len(frames) // 12 + 1]:
        with Image.open(folder / IMAGES / frame.name) as image:
            brightest = np.maximum(brightest, np.asarray(image.convert("L")))
    y, x = np.mgrid[:height, :width] + 0.5
    rings = np.hypot(x - width / 2, y - height / 2).astype(int).ravel()
    lit = np.bincount(rings, brightest.ravel() > _BLACK) >= 0.5 * np.bincount(rings)
    last = int(np.flatnonzero(lit).max(initial=0))
    return float(_CLEAR_OF_RIM * last) if min(width, height) / 4 < last < _CLEAR_OF_RIM * len(lit) else None
