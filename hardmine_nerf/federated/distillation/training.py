"""How each client, and then the coordinator, trains a field alone. It is as hardmine-ngp does."""

from typing import Any, NamedTuple

from hardmine_nerf.geometry.depth_maps import PatchDepths
from hardmine_nerf.geometry.space import SceneSpace
from hardmine_nerf.mining.settings import MiningSettings
from hardmine_nerf.ops.interface import Backend, PixelTable
from hardmine_nerf.radiance.corrections import PoseMode
from hardmine_nerf.radiance.scene import Scene
from hardmine_nerf.radiance.settings import SceneSettings
from hardmine_nerf.training.learner import Learner, Step
from hardmine_nerf.training.parts import Parts
from hardmine_nerf.training.settings import LossSettings


class TrainingPlan(NamedTuple):
    field: SceneSettings
    mining: MiningSettings
    losses: LossSettings = LossSettings()
    pose_mode: PoseMode = "off"
    exposure: bool | None = None
    """None learns it in an unbounded scene."""
    seed: int = 0

    def parts(self, space: SceneSpace, views: int, backend: Backend) -> Parts:
        exposure = space.contracted if self.exposure is None else self.exposure
        return Parts.around(Scene(self.field, space, backend, self.seed), views, self.pose_mode, exposure)

    def learner(self, parts: Parts, table: PixelTable, depths: PatchDepths | None) -> Learner:
        return Learner(parts, table.to(parts.scene.backend.device), self.mining, self.seed, depths, self.losses)


class RunningError:
    """The batches' mean squared error, over the last few dozen steps that were not replayed."""

    def __init__(self) -> None:
        self.value = 0.0

    def add(self, step: Step) -> None:
        if step.selection is not None:
            error = float(step.scored.scores.squared_errors.mean())
            self.value += (error - self.value) * (0.05 if self.value else 1)


def state_of(**modules: Any) -> dict[str, Any]:
    return {name: each.state_dict() for name, each in modules.items()}


def load_state(state: dict[str, Any], **modules: Any) -> None:
    for name, each in modules.items():
        each.load_state_dict(state[name])
