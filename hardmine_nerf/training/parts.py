"""What training changes of a model."""

from typing import NamedTuple

from hardmine_nerf.radiance.corrections import PoseMode, ViewCorrections
from hardmine_nerf.radiance.scene import Scene
from hardmine_nerf.training.hardness import HardnessMap


class Parts(NamedTuple):
    """What a learner trains. They belong to the model, which can be opened without any training pixels."""

    scene: Scene
    corrections: ViewCorrections
    hardness: HardnessMap

    @staticmethod
    def around(scene: Scene, views: int, pose_mode: PoseMode = "off", exposure: bool = False) -> "Parts":
        """On the device of the scene's backend."""
        device = scene.backend.device
        return Parts(scene.to(device), ViewCorrections(views, pose_mode, exposure).to(device), HardnessMap().to(device))
