"""What a checkpoint notes of its capture, so that the scene can be shown without it."""

from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from hardmine_nerf.geometry.gravity import stood_up
from hardmine_nerf.geometry.poses import Similarity
from hardmine_nerf.geometry.space import SceneSpace
from hardmine_nerf.geometry.staging import Stage
from hardmine_nerf.geometry.surfaces import PictureRenderer, Surfaces


class TrainingCameras(NamedTuple):
    poses: Float[Tensor, "views 3 4"]
    """Of the training views, in the field's world."""
    tan_half_fovs: Float[Tensor, "views 2"]
    """Half of each photo's width and height, over its focal length."""
    background: Float[Tensor, "3"]
    placement: Similarity
    """From the capture's own coordinates to the field's world."""
    stated_up: str | None = None
    """What the capture says, as a value of `--up`."""
    up: str | None = None
    """The value of `--up`. It is in config.yml, and not in the record."""

    def stage(self, space: SceneSpace | None, render: PictureRenderer | None) -> Stage:
        """The one answer, for the viewer and every export. Without a field to `render`, the cameras alone give it."""
        stage = Stage.of(self.poses, float(self.tan_half_fovs.amin(1).median()), space)
        surfaces = Surfaces.seen(self.poses, self.tan_half_fovs, render) if render else Surfaces.none()
        return stood_up(stage, surfaces, torch.from_numpy(self.placement.rotation).T, self.stated_up, self.up)

    def record(self) -> dict[str, Any]:
        rotation, centre, scale = self.placement
        placement = [np.asarray(rotation).tolist(), np.asarray(centre).tolist(), float(scale)]
        return {
            "poses": self.poses,
            "slopes": self.tan_half_fovs,
            "background": self.background,
            "placement": placement,
            "stated_up": self.stated_up,
        }

    @staticmethod
    def from_record(record: dict[str, Any]) -> "TrainingCameras":
        rotation, centre, scale = record["placement"]
        placement = Similarity(np.array(rotation, float), np.array(centre, float), scale)
        return TrainingCameras(record["poses"], record["slopes"], record["background"], placement, record["stated_up"])


def pinhole_rays(pose: Tensor, intrinsics: Tensor, width: int, rows: range) -> tuple[Tensor, Tensor]:
    """Through the pixels' centres, row after row. A direction's length along the optical axis is 1."""
    y, x = torch.meshgrid(torch.arange(rows.start, rows.stop) + 0.5, torch.arange(width) + 0.5, indexing="ij")
    (fx, _, cx), (_, fy, cy) = intrinsics[:2].tolist()
    local = torch.stack([(x - cx) / fx, (cy - y) / fy, -torch.ones_like(x)], -1).view(-1, 3)
    return pose[:, 3].float().expand_as(local), local @ pose[:, :3].float().T
