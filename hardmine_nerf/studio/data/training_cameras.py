"""Notes how a capture was filmed, for exports."""

import torch

from hardmine_nerf.geometry.training_cameras import TrainingCameras
from hardmine_nerf.studio.datamanager import HardmineDataManager


def training_cameras_of(manager: HardmineDataManager) -> TrainingCameras:
    cameras = manager.train_dataset.cameras
    tan_half_fovs = torch.cat([cameras.width / cameras.fx, cameras.height / cameras.fy], 1) / 2
    poses = cameras.camera_to_worlds.cpu().float().clone()
    return TrainingCameras(
        poses, tan_half_fovs.cpu().float(), manager.train_dataset.background(), manager.placement(), manager.stated_up()
    )
