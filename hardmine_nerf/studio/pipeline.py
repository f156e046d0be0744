"""Joins the capture, the model and the learner."""

from dataclasses import dataclass, field
from typing import Any

import torch

from hardmine_nerf import checkpoints
from hardmine_nerf.mining.budget import Budget
from hardmine_nerf.mining.learner import Learner
from hardmine_nerf.mining.settings import MiningSettings
from hardmine_nerf.ops.backends import choose_backend
from hardmine_nerf.ops.interface import Backend, PixelTable
from hardmine_nerf.radiance.settings import SceneSettings, field_layout
from hardmine_nerf.radiance.space import SceneSpace, fit_space
from hardmine_nerf.settings import InputError
from hardmine_nerf.studio.base_pipeline import CarefulPipeline, CarefulPipelineConfig
from hardmine_nerf.studio.datamanager import run_seed
from hardmine_nerf.studio.errors import explained, say
from hardmine_nerf.studio.model import HardmineModel, HardmineModelConfig
from hardmine_nerf.studio.progress import Figures, FiguresPanel


@dataclass
class HardminePipelineConfig(CarefulPipelineConfig):
    """The capture, the field and the mining."""

    _target: type = field(default_factory=lambda: HardminePipeline)
    model: HardmineModelConfig = field(default_factory=HardmineModelConfig)
    mining: MiningSettings = field(default_factory=MiningSettings)


def backend_for(settings: SceneSettings, device: str | torch.device, trains: bool) -> Backend:
    """A run that named a GPU backend still opens on a machine without one."""
    like = field_layout(settings.recipe(contracted=False, on_gpu=True))
    try:
        return choose_backend(settings.backend, say, device, like)
    except InputError:
        if trains:
            raise
        say(f"This run was trained with the {settings.backend} backend, which can't run here.")
        return choose_backend("auto", say, device, like)


class HardminePipeline(CarefulPipeline):
    """With `test_mode` "val" it can train. Otherwise it loads no pixels, and a checkpoint supplies the space."""

    config: HardminePipelineConfig
    model: HardmineModel

    def __init__(self, config: HardminePipelineConfig, device: str | torch.device, **kwargs: Any) -> None:
        backend = backend_for(config.model, device, trains=kwargs.get("test_mode", "val") == "val")
        super().__init__(config, backend.device, **kwargs)
        self.budget, self.figures = Budget(), Figures()
        seed = run_seed()
        table = self.datamanager.pixel_table if self.test_mode == "val" else None
        space = SceneSpace((0, 0, 0), 1, False) if table is None else fit_space(table, config.model.space)
        self.model.build(space, self.datamanager.train_dataset.background(), backend, seed)
        self.learner = None if table is None else self.make_learner(table, seed)
        if self.learner is not None:
            self.mining = FiguresPanel()
            say(f"The scene is {'unbounded' if space.contracted else 'a bounded object'}.")

    def make_learner(self, table: PixelTable, seed: int) -> Learner:
        return Learner(self.model.parts, table, self.config.mining, seed)

    def get_train_loss_dict(self, step: int) -> tuple[dict, dict[str, torch.Tensor], dict[str, float]]:
        learner = self.learner
        assert learner is not None, 'training needs test_mode="val"'
        batch = learner.draw(self.budget.progress)
        scored = learner.score(batch)
        selection = learner.select(scored)
        loss = learner.learn(scored, selection)
        self.datamanager.train_pixel_sampler.num_rays_per_batch = len(batch.patches)
        self.figures.add(scored, selection, learner.rule.tau, self.budget)
        return {}, {"rgb_loss": loss}, self.figures.latest

    def load_pipeline(self, loaded_state: dict[str, Any], step: int) -> None:
        fitted = self.model.scene.space
        state = {
            key: value for key, value in loaded_state.items() if self.learner is not None or key.startswith("_model.")
        }
        saved_views = state.get("_model.corrections.values", self.model.corrections.values).shape[1]
        with explained():
            if saved_views != self.model.num_train_data and self.learner is None:
                # ns-render can look at the field through another capture's cameras, to which no correction applies.
                state.update(self.model.corrections.state_dict(prefix="_model.corrections."))
            self.load_whole(state)
            saved = self.model.scene.space
            moved = torch.tensor([*saved.centre, saved.radius]) - torch.tensor([*fitted.centre, fitted.radius])
            if self.learner is not None and (
                saved.contracted != fitted.contracted or moved.norm() > 1e-3 * saved.radius
            ):
                raise checkpoints.mismatch("its cameras or its kind of scene differ")
