"""Joins the capture, the model and the learner."""

from dataclasses import dataclass, field
from typing import Any

import torch

from hardmine_nerf import checkpoints
from hardmine_nerf.caveats import tell
from hardmine_nerf.geometry.depth_maps import PatchDepths
from hardmine_nerf.geometry.space import SceneSpace, describe_space, fit_to_poses, locate_scene
from hardmine_nerf.migration.checkpoints import migrate_pipeline
from hardmine_nerf.mining.settings import MiningSettings
from hardmine_nerf.ops.backends import choose_backend, limited_torch_threads
from hardmine_nerf.ops.interface import Backend, PixelTable
from hardmine_nerf.progress import backend_news
from hardmine_nerf.radiance.settings import SceneSettings, field_layout
from hardmine_nerf.settings import InputError
from hardmine_nerf.studio.base_pipeline import BasePipeline, BasePipelineConfig
from hardmine_nerf.studio.datamanager import run_seed
from hardmine_nerf.studio.errors import explained, say
from hardmine_nerf.studio.model import HardmineModel, HardmineModelConfig
from hardmine_nerf.studio.progress import TrainMetrics
from hardmine_nerf.training.budget import Budget
from hardmine_nerf.training.learner import Learner, Step
from hardmine_nerf.training.settings import LossSettings


@dataclass
class HardminePipelineConfig(BasePipelineConfig):
    """The capture, the field and the mining."""

    _target: type = field(default_factory=lambda: HardminePipeline)
    model: HardmineModelConfig = field(default_factory=HardmineModelConfig)
    mining: MiningSettings = field(default_factory=MiningSettings)
    losses: LossSettings = LossSettings()  # noqa: RUF009  It is frozen, and a config.yml that lacks it finds it here.


def backend_for(settings: SceneSettings, device: str | torch.device, trains: bool) -> Backend:
    """A run that named a GPU backend still opens on a machine without one."""
    like = field_layout(settings.preset(None, on_gpu=True))
    try:
        return choose_backend(settings.backend, backend_news, device, like)
    except InputError:
        if trains:
            raise
        say(f"This run was trained with the {settings.backend} backend, which can't run here.")
        return choose_backend("auto", backend_news, device, like)


class HardminePipeline(BasePipeline):
    """With `test_mode` "val" it can train. Otherwise it loads no pixels, and a checkpoint supplies the space."""

    config: HardminePipelineConfig
    model: HardmineModel

    def __init__(self, config: HardminePipelineConfig, device: str | torch.device, **kwargs: Any) -> None:
        backend = backend_for(config.model, device, trains=kwargs.get("test_mode", "val") == "val")
        super().__init__(config, backend.device, **kwargs)
        self.budget, self.metrics = Budget(), TrainMetrics()
        manager, seed = self.datamanager, run_seed()
        self.learner: Learner | None = None
        table = manager.pixel_table if self.test_mode == "val" else None
        space, depths = SceneSpace((0, 0, 0), 1, False), None
        if table is not None:
            dataset = manager.train_dataset
            with limited_torch_threads(backend.name):
                space, depths = locate_scene(table, dataset.points(), config.model.space, dataset.depth_maps())
        self.model.build(space, manager.train_dataset.background(), backend, seed)
        self.model.show_corrections(manager.train_dataset, manager.eval_dataset, self.trained_photos)
        if table is not None:
            self.learner = self.make_learner(table, depths, seed)
            # It depends on the poses alone, so a resumed run can tell by it whether they are the same.
            cameras = fit_to_poses(table, config.model.space, with_strays=True)
            self.register_buffer("camera_box", torch.tensor([*cameras.centre, cameras.radius, cameras.contracted]))
            tell(*describe_space(space, depths))

    def make_learner(self, table: PixelTable, depths: PatchDepths | None, seed: int) -> Learner:
        return Learner(self.model.parts, table, self.config.mining, seed, depths, self.config.losses)

    def get_train_loss_dict(self, step: int) -> tuple[dict, dict[str, torch.Tensor], dict[str, float]]:
        """Runs the scoring pass. The `backward` of `rgb_loss` is the gradient pass, for all the losses."""
        learner = self.learner
        assert learner is not None, 'training needs test_mode="val"'
        mined = learner(self.budget.progress)
        losses, metrics = self.report(mined)
        return {}, {**losses, "rgb_loss": learner.loss(mined)}, metrics

    def report(self, step: Step) -> tuple[dict[str, torch.Tensor], dict[str, float]]:
        """Counts the step in the metrics, and gives its losses and those."""
        assert self.learner is not None
        self.datamanager.train_pixel_sampler.num_rays_per_batch = len(step.scored.batch.patches)
        self.metrics.add(step, self.learner.rule.tau, self.budget)
        return {"rgb_loss": step.scored.loss, **step.scored.other_losses}, self.metrics.latest

    def load_pipeline(self, loaded_state: dict[str, Any], step: int) -> None:
        trains, manager = self.learner is not None, self.datamanager
        loaded_state = migrate_pipeline(loaded_state)  # Nerfstudio's tools read the file themselves.
        state = {key: value for key, value in loaded_state.items() if trains or key.startswith("_model.")}
        if trains:
            fitted = self.camera_box.cpu().clone()
        elif (saved_gains := state.get("_model.corrections.exposures.log_gains.values")) is not None:
            self.model.build_parts(self.model.scene, len(saved_gains))  # ns-render can bring another capture.
        self.load_whole(state)
        self.model.show_corrections(manager.train_dataset, manager.eval_dataset, self.trained_photos)
        if trains and ((saved := self.camera_box.cpu())[4] != fitted[4] or (saved - fitted).norm() > 1e-3 * saved[3]):
            with explained():
                raise checkpoints.mismatch("its cameras or its kind of scene differ")
