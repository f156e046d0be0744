"""Makes a client's upload of its trained field."""

import zlib

import torch
from torch import Tensor

from hardmine_nerf.export.compression.packing import pack
from hardmine_nerf.export.scene_file import MAX_VIEWS
from hardmine_nerf.federated.distillation.views import FileViews
from hardmine_nerf.geometry.poses import Similarity
from hardmine_nerf.geometry.training_cameras import TrainingCameras
from hardmine_nerf.settings import InputError
from hardmine_nerf.training.learner import Learner

_BYTES_PER_ARRAY = 160
_CUBE_FACES = torch.tensor([[0, 1, 2], [1, 2, 0], [2, 0, 1]])


def uploaded_views(count: int) -> range:
    """A scene file holds only so many."""
    return range(0, count, -(-count // MAX_VIEWS))


def pack_upload(learner: Learner, most_bytes: int) -> bytes:
    """Its header has no name, and its coordinates are the common ones."""
    scene, corrections, _ = learner.parts
    kept, space = uploaded_views(len(learner.views.given_poses)), scene.space
    views, poses = FileViews.of_table(learner.views.table, corrections.log_gains(), kept), learner.views.given_poses
    poses, arrays, tan_half_fovs = poses[kept].cpu(), views.arrays(), views.tan_half_fovs()
    positions = poses[..., 3:] * space.radius + torch.tensor(space.centre)[:, None]
    cameras = TrainingCameras(torch.cat([poses[..., :3], positions], 2), tan_half_fovs, torch.ones(3), Similarity())
    stage = cameras.stage(space, None)
    if (views.lattices[..., 5] > 0).any():  # The rows that matter are found through pinholes.
        cameras = cameras._replace(poses=_all_round(cameras.poses), tan_half_fovs=torch.ones(6 * len(poses), 2))
    room = most_bytes - sum(len(zlib.compress(each.tobytes(), 1)) + _BYTES_PER_ARRAY for each in arrays.values())
    while True:
        try:
            file = pack(scene, cameras, room, stage=stage)
        except InputError as error:
            raise InputError(str(error).replace("--megabytes", "--pipeline.traffic-mb")) from error
        upload = file._replace(poses=poses, tan_half_fovs=tan_half_fovs, photos=arrays).to_bytes()
        if len(upload) <= most_bytes:
            return upload
        room -= 2 * (len(upload) - most_bytes)


def _all_round(poses: Tensor) -> Tensor:
    """Six cameras in the place of each."""
    axes = torch.cat([poses[:, :, :3][:, :, face] for face in _CUBE_FACES])
    axes = torch.cat([axes, axes * torch.tensor([-1, 1, -1])])
    return torch.cat([axes, poses[..., 3:].repeat(6, 1, 1)], 2)
