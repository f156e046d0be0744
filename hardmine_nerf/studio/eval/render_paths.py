"""The cameras from which `ns-render interpolate` and `ns-render spiral` make their paths.

Both read them off the DataManager, take a frame's size to be twice the first principal point, and drop distortion.
"""

import copy
import dataclasses
import re
import sys
from collections import Counter
from typing import Any

import torch
from nerfstudio.cameras.cameras import Cameras
from nerfstudio.data.datamanagers.base_datamanager import VanillaDataManager
from nerfstudio.data.datasets.base_dataset import InputDataset
from torch.nn.functional import normalize

from hardmine_nerf.studio.errors import say

_VIEWS_NEEDED = {"interpolate": 2, "spiral": 1}


def prepare_render_path(manager: VanillaDataManager) -> None:
    """Does nothing under any other command. ns-render tells a pipeline nothing of its own, so this reads argv."""
    command = sys.argv[1] if len(sys.argv) > 1 else ""
    if command not in _VIEWS_NEEDED:
        return
    manager.train_dataset = _reframed(manager.train_dataset)
    if re.search(r" --pose[-_]source[ =]train\b", " ".join(sys.argv)):
        return
    views, needed = len(manager.eval_dataset), _VIEWS_NEEDED[command]
    if views < needed:
        say(f"ns-render {command} uses the training cameras: this run has {'one' if views else 'no'} eval view.")
    manager.eval_dataset = manager.train_dataset if views < needed else _reframed(manager.eval_dataset)
    manager.eval_dataloader = _SpiralStart(manager.eval_dataset)


def centred(cameras: Cameras) -> Cameras:
    """Cameras of the commonest size and type, with principal points in the middle, that show what the photos do."""
    kinds = torch.cat([cameras.width, cameras.height, cameras.camera_type], 1)
    kind = Counter(map(tuple, kinds.tolist())).most_common(1)[0][0]
    width, height, camera_type = kind
    # By the longer side, so that a photo taken upright keeps its zoom.
    zooms = max(width, height) / torch.maximum(cameras.width, cameras.height)
    focals = torch.cat([cameras.fx, cameras.fy], 1) * zooms
    alike = cameras.camera_type[:, 0] == camera_type
    focals[~alike] = focals[alike].median(0).values  # Another projection's focal length means something else.
    fx, fy = focals.split(1, 1)
    return Cameras(_facing_the_middle(cameras), fx, fy, width / 2, height / 2, width, height, camera_type=camera_type)


def _facing_the_middle(cameras: Cameras) -> torch.Tensor:
    """Poses turned to the middle of each photo, which in a cropped one is far from the optical axis."""
    across, down = (cameras.width / 2 - cameras.cx) / cameras.fx, (cameras.height / 2 - cameras.cy) / cameras.fy
    backs = normalize(torch.cat([-across, down, torch.ones_like(down)], 1))
    rights = normalize(torch.cat([torch.ones_like(across), torch.zeros_like(across), across], 1))
    turns = torch.stack([rights, torch.linalg.cross(backs, rights), backs], 2)
    poses = cameras.camera_to_worlds
    return torch.cat([poses[..., :3] @ turns.to(poses), poses[..., 3:]], 2)


def unrolled(camera: Cameras) -> Cameras:
    """Cancels the roll of Nerfstudio's spiral, which takes the backward axis, in the world, for a local up."""
    pose = camera.camera_to_worlds.clone()
    angle = torch.atan2(pose[0, 0, 2], pose[0, 1, 2])
    right, up = camera.camera_to_worlds[0, :, :2].T
    pose[0, :, 0], pose[0, :, 1] = angle.cos() * right + angle.sin() * up, angle.cos() * up - angle.sin() * right
    return dataclasses.replace(camera, camera_to_worlds=pose)


def _reframed(dataset: InputDataset) -> InputDataset:
    reframed = copy.copy(dataset)
    reframed.cameras = centred(dataset.cameras)
    # --render-nearest-camera shows a photo, which is read with its own camera.
    reframed.get_numpy_image = dataset.get_numpy_image
    return reframed


class _SpiralStart:
    """Stands in for the eval loader, which would open a photo, and miss poses that a federated checkpoint brings."""

    def __init__(self, dataset: InputDataset) -> None:
        self._dataset = dataset

    def get_camera(self, image_idx: int = 0) -> tuple[Cameras, dict[str, Any]]:
        return unrolled(self._dataset.cameras[image_idx : image_idx + 1]), {}
