"""Stands in for a capture that is gone, with the cameras that its checkpoint has."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from nerfstudio.cameras.cameras import Cameras
from nerfstudio.data.dataparsers.base_dataparser import DataParser, DataParserConfig, DataparserOutputs
from nerfstudio.data.scene_box import SceneBox

_HALF_WIDTH = 64


@dataclass
class StoredCamerasConfig(DataParserConfig):
    _target: type = field(default_factory=lambda: StoredCameras)
    training_cameras: dict[str, Any] = field(default_factory=dict)


class StoredCameras(DataParser):
    config: StoredCamerasConfig

    def _generate_dataparser_outputs(self, split: str = "train") -> DataparserOutputs:
        training_cameras = self.config.training_cameras
        tan_half_fov_x, tan_half_fov_y = training_cameras["slopes"].split(1, 1)
        focals = _HALF_WIDTH / tan_half_fov_x
        heights = (2 * focals * tan_half_fov_y).round().long().clamp(min=1)
        cameras = Cameras(
            training_cameras["poses"], focals, focals, float(_HALF_WIDTH), heights / 2, 2 * _HALF_WIDTH, heights
        )
        count = len(cameras) if split == "train" else 0
        return DataparserOutputs(
            [Path(f"view-{index}.png") for index in range(count)],
            cameras[:count],
            alpha_color=training_cameras["background"],
            scene_box=SceneBox(torch.tensor([[-1.0] * 3, [1.0] * 3])),
        )
