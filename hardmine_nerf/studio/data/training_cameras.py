"""Notes how a capture was filmed, for exports."""

from pathlib import Path
from typing import Any

import torch

from hardmine_nerf.geometry.training_cameras import TrainingCameras
from hardmine_nerf.studio.datamanager import HardmineDataManager


def training_cameras_of(manager: HardmineDataManager) -> TrainingCameras:
    cameras = manager.train_dataset.cameras
    tan_half_fovs = torch.cat([cameras.width / cameras.fx, cameras.height / cameras.fy], 1) / 2
    poses = cameras.camera_to_worlds.cpu().float().clone()
    return TrainingCameras(poses, tan_half_fovs.cpu().float(), manager.train_dataset.background(), manager.placement())


def open_run(config: Path) -> tuple[Path, dict[str, Any]]:
    """Its checkpoint and training cameras, for a run that has to read its capture's poses for that."""
    import nerfstudio.scripts.train  # noqa: F401  Its other modules only import in this one's order.
    from nerfstudio.utils.eval_utils import eval_setup

    _, pipeline, checkpoint, _ = eval_setup(config, test_mode="inference")
    return checkpoint, training_cameras_of(pipeline.datamanager).record()
