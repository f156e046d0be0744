"""The coordinator's view of a capture: eval images, and as little of the training side as the run allows."""

import math
from dataclasses import dataclass, field
from pathlib import Path

import torch
import tyro
from nerfstudio.cameras.cameras import Cameras
from nerfstudio.data.dataparsers.base_dataparser import DataParser, DataParserConfig, DataparserOutputs
from nerfstudio.data.scene_box import SceneBox

from hardmine_nerf.geometry.points import SeenPoints
from hardmine_nerf.geometry.poses import Similarity
from hardmine_nerf.geometry.space import SceneSpace
from hardmine_nerf.geometry.training_cameras import TrainingCameras
from hardmine_nerf.settings import InputError
from hardmine_nerf.studio.data.dataset import CaptureDataset, UnopenedDataset
from hardmine_nerf.studio.data.stored_cameras import StoredCamerasConfig
from hardmine_nerf.studio.datamanager import HardmineDataManager, HardmineDataManagerConfig

_STAND_INS, _SIDE, _SHOWN_SCALE = 24, 256, 4


def _stand_in_outputs(count: int) -> DataparserOutputs:
    cameras = Cameras(
        torch.eye(4)[:3].repeat(count, 1, 1), 1.3 * _SIDE, 1.3 * _SIDE, _SIDE / 2, _SIDE / 2, _SIDE, _SIDE
    )
    box = SceneBox(torch.tensor([[-1.0] * 3, [1.0] * 3]))
    return DataparserOutputs([Path(f"stand-in-{index}.png") for index in range(count)], cameras, scene_box=box)


@dataclass
class NoCaptureConfig(DataParserConfig):
    """For a coordinator that has no photo at all."""

    _target: type = field(default_factory=lambda: NoCapture)


class NoCapture(DataParser):
    def _generate_dataparser_outputs(self, split: str = "train") -> DataparserOutputs:
        outputs = _stand_in_outputs(1)
        outputs.image_filenames, outputs.cameras = [], outputs.cameras[:0]
        return outputs


@dataclass
class CoordinatorDataManagerConfig(HardmineDataManagerConfig):
    """How the capture is read."""

    _target: type = field(default_factory=lambda: CoordinatorDataManager)
    knows_poses: tyro.conf.Suppress[bool] = True
    opens_photos: tyro.conf.Suppress[bool] = True


class CoordinatorDataManager(HardmineDataManager):
    """The viewer and ns-export need training cameras. Where the real ones are secret, they get stand-ins."""

    config: CoordinatorDataManagerConfig
    train_dataparser_outputs: DataparserOutputs
    _shown: TrainingCameras | None = None

    @staticmethod
    def opens_photos(config: CoordinatorDataManagerConfig) -> bool:
        return config.opens_photos and config.knows_poses

    def report(self) -> list[str]:
        """A capture that only supplies eval images is not judged."""
        return super().report() if self.config.knows_poses else []

    def check_masks(self) -> None:
        """Clients with their own folders check those."""
        if self.config.knows_poses:
            super().check_masks()

    def placement(self) -> Similarity:
        if self._shown is not None:
            return self._shown.placement
        return super().placement() if self.config.knows_poses else Similarity()

    def stated_up(self) -> str | None:
        """The stand-in cameras are level about z."""
        return super().stated_up() if self.config.knows_poses else None if self._shown else "z"

    def _points(self, outputs: DataparserOutputs) -> list[SeenPoints] | None:
        return super()._points(outputs) if self.config.knows_poses else None

    def create_train_dataset(self) -> CaptureDataset:
        if not self.config.knows_poses:
            colour = self.train_dataparser_outputs.alpha_color
            self.train_dataparser_outputs = _stand_in_outputs(_STAND_INS)
            self.train_dataparser_outputs.alpha_color = colour
        elif self.config.opens_photos or self.test_mode != "val":
            return super().create_train_dataset()
        return self._dataset(self.train_dataparser_outputs, UnopenedDataset)

    def eval_photos(self) -> list[Path]:
        """Those that training scores, and those that ns-eval will."""
        return sorted(self.eval_poses())

    def eval_poses(self) -> dict[Path, torch.Tensor]:
        splits = (self.dataparser.get_dataparser_outputs(split=split) for split in ("val", "test"))
        return {
            path: pose
            for outputs in splits
            for path, pose in zip(outputs.image_filenames, outputs.cameras.camera_to_worlds, strict=True)
        }

    def show(self, cameras: TrainingCameras) -> None:
        """Those that clients have revealed become the training cameras. They have no photos."""
        outputs = StoredCamerasConfig(training_cameras=cameras.record()).setup().get_dataparser_outputs()
        outputs.cameras.rescale_output_resolution(_SHOWN_SCALE)
        self._shown, self.train_dataset = cameras, UnopenedDataset(outputs, 1.0, "ignore", open_files=False)
        if not self.config.knows_poses:
            self.train_dataparser_outputs = outputs

    def no_eval_images(self) -> InputError:
        if self.config.knows_poses:
            return super().no_eval_images()
        return InputError(
            "This coordinator has no eval images. Train with --data, naming a capture in the clients' frame"
        )

    def look_at(self, space: SceneSpace) -> None:
        """Puts the stand-in cameras on a spiral over the scene."""
        if self.config.knows_poses:
            return
        turns = torch.arange(_STAND_INS)
        azimuths, heights = turns * math.pi * (3 - 5**0.5), 0.05 + 0.8 * turns / _STAND_INS
        level = (1 - heights**2).sqrt()
        backs = torch.stack([level * azimuths.cos(), level * azimuths.sin(), heights], 1)
        rights = torch.stack([-azimuths.sin(), azimuths.cos(), torch.zeros(_STAND_INS)], 1)
        positions = torch.tensor(space.centre) + backs * space.radius * (2 if space.contracted else 2.7)
        poses = torch.stack([rights, torch.linalg.cross(backs, rights), backs, positions], 2)
        for cameras in (self.train_dataset.cameras, self.train_dataparser_outputs.cameras):
            cameras.camera_to_worlds = poses.float()
