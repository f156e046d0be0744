"""Writes a COLMAP model as the files that Nerfstudio's methods read."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
import trimesh

from hardmine_nerf.files import write_files
from hardmine_nerf.geometry.staging import level_axes, upward
from hardmine_nerf.posing.photos import Shot

TRANSFORMS, POINTS, MODEL = "transforms.json", "sparse_pc.ply", "colmap"


def write_capture(folder: Path, model: Any, shots: list[Shot]) -> None:
    """With z up. The model itself goes beside them, for its tracks."""
    images = sorted((model.images[number] for number in model.reg_image_ids()), key=lambda image: image.name)
    poses = np.array([image.cam_from_world().inverse().matrix() * (1, -1, -1, 1) for image in images])
    right, up, back = level_axes(upward(torch.from_numpy(poses)), torch.from_numpy(poses[0, :, 2])).numpy()
    turn, origins = np.array([right, -back, up]), {shot.name: shot.origin for shot in shots}
    frames = []
    for image, pose in zip(images, turn @ poses, strict=True):
        focal, cx, cy, k1 = image.camera.params.tolist()
        lens = {"w": image.camera.width, "h": image.camera.height, "fl_x": focal, "fl_y": focal, "cx": cx, "cy": cy}
        frames.append(
            {
                "file_path": f"images/{image.name}",
                "original_name": origins[image.name],
                "transform_matrix": [*pose.tolist(), [0, 0, 0, 1]],
                **{**lens, "k1": k1, "k2": 0, "p1": 0, "p2": 0},
            }
        )
    points = list(model.points3D.values())
    cloud = trimesh.PointCloud(np.array([each.xyz for each in points]) @ turn.T, [each.color for each in points])
    applied = np.c_[turn, np.zeros(3)].tolist()
    meta = {"camera_model": "OPENCV", "ply_file_path": POINTS, "applied_transform": applied, "frames": frames}
    (folder / MODEL / "sparse/0").mkdir(parents=True, exist_ok=True)
    model.write_binary(folder / MODEL / "sparse/0")
    write_files(folder, {POINTS: cloud.export(file_type="ply"), TRANSFORMS: json.dumps(meta, indent=1).encode()})
