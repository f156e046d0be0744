"""Writes a COLMAP model as the files that Nerfstudio's methods read."""

import json
from pathlib import Path

import numpy as np
import torch
import trimesh

from hardmine_nerf.captures.cameras import Camera
from hardmine_nerf.captures.colmap.files import read_model
from hardmine_nerf.captures.colmap.points import read_colmap_points
from hardmine_nerf.captures.colmap.reader import posed_frames
from hardmine_nerf.captures.record import poses_of
from hardmine_nerf.files import write_files
from hardmine_nerf.geometry.staging import level_axes, upward
from hardmine_nerf.posing.layout import POINTS, TRANSFORMS
from hardmine_nerf.posing.request import IMAGES
from hardmine_nerf.posing.shot import Shot


def write_capture(folder: Path, model: Path, shots: list[Shot]) -> int:
    """With z up. Gives the number of points."""
    frames = sorted(posed_frames(model, read_model(model)), key=lambda frame: frame.name)
    poses, points = poses_of(frames), read_colmap_points(model, {}, {})
    assert points is not None
    right, up, back = level_axes(upward(torch.from_numpy(poses)), torch.from_numpy(poses[0, :, 2])).numpy()
    rotation, origins = np.array([right, -back, up]), {shot.name: shot.origin for shot in shots}
    entries = [
        {
            "file_path": f"{IMAGES}/{frame.name}",
            "original_name": origins[frame.name],
            "transform_matrix": [*pose.tolist(), [0, 0, 0, 1]],
            **_intrinsics(frame.camera),
        }
        for frame, pose in zip(frames, rotation @ poses, strict=True)
    ]
    cloud = trimesh.PointCloud(points.positions @ rotation.T, points.colours)
    applied = np.c_[rotation, np.zeros(3)].tolist()
    meta = {"camera_model": "OPENCV", "ply_file_path": POINTS, "applied_transform": applied, "frames": entries}
    write_files(folder, {POINTS: cloud.export(file_type="ply"), TRANSFORMS: json.dumps(meta, indent=1).encode()})
    return len(points.positions)


def _intrinsics(camera: Camera) -> dict[str, float]:
    k1, k2, _, _, p1, p2 = camera.terms
    pinhole = {"fl_x": camera.fx, "fl_y": camera.fy, "cx": camera.cx, "cy": camera.cy}
    return {"w": camera.width, "h": camera.height, **pinhole, "k1": k1, "k2": k2, "p1": p1, "p2": p2}
