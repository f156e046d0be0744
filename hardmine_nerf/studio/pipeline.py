"""Joins the capture, the model and the learner."""

import statistics
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from time import perf_counter
from typing import Any

import torch
from nerfstudio.pipelines.base_pipeline import VanillaPipeline, VanillaPipelineConfig
from PIL import Image
from rich.progress import track

from hardmine_nerf.mining.budget import Budget
from hardmine_nerf.mining.learner import Learner
from hardmine_nerf.mining.settings import MiningSettings
from hardmine_nerf.radiance.space import SceneSpace, fit_space
from hardmine_nerf.settings import InputError
from hardmine_nerf.studio import checkpoints
from hardmine_nerf.studio.datamanager import HardmineDataManager, HardmineDataManagerConfig
from hardmine_nerf.studio.errors import explained, quiet_known_warnings
from hardmine_nerf.studio.ffmpeg import ensure_ffmpeg
from hardmine_nerf.studio.model import HardmineModel, HardmineModelConfig, say
from hardmine_nerf.studio.progress import Figures, FiguresPanel

_EMPTY_BATCHES = 32


@dataclass
class HardminePipelineConfig(VanillaPipelineConfig):
    """The capture, the field and the mining."""

    _target: type = field(default_factory=lambda: HardminePipeline)
    datamanager: HardmineDataManagerConfig = field(default_factory=HardmineDataManagerConfig)
    model: HardmineModelConfig = field(default_factory=HardmineModelConfig)
    mining: MiningSettings = field(default_factory=MiningSettings)

    def setup(self, **kwargs: Any) -> Any:
        quiet_known_warnings()
        with explained():
            return super().setup(**kwargs)


class HardminePipeline(VanillaPipeline):
    """With `test_mode` "val" it can train. Otherwise it loads no pixels, and a checkpoint supplies the space."""

    config: HardminePipelineConfig
    datamanager: HardmineDataManager
    model: HardmineModel

    def __init__(self, config: HardminePipelineConfig, device: str | torch.device, **kwargs: Any) -> None:
        if config.model.backend != "torch" and torch.device(device).type != "cpu":
            say("Running on the CPU, where the fast kernels are. --pipeline.model.backend torch would use the GPU.")
            device = "cpu"
        super().__init__(config, device, **kwargs)
        ensure_ffmpeg()
        self.budget, self.figures = Budget(), Figures()
        seed = torch.initial_seed() & 0xFFFFFFFF  # ns-train has set it from --machine.seed.
        table = self.datamanager.pixel_table if self.test_mode == "val" else None
        space = SceneSpace((0, 0, 0), 1, False) if table is None else fit_space(table, config.model.space)
        self.model.build(space, self.datamanager.train_dataset.background(), seed)
        self.learner = None if table is None else Learner(self.model.parts, table, config.mining, seed)
        if self.learner is not None:
            self.mining = FiguresPanel()
            say(f"The scene is {'unbounded' if space.contracted else 'a bounded object'}.")
        elif self.test_mode == "test":
            self._empty_batches = 0
            self.model.register_forward_hook(self._refuse_endless_export)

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

    def _refuse_endless_export(self, model: Any, inputs: Any, outputs: dict[str, torch.Tensor]) -> None:
        """ns-export draws training rays until enough of them hit something."""
        if self.datamanager.train_count:
            self._empty_batches = 0 if (outputs["accumulation"] > 0.5).any() else self._empty_batches + 1
            if self._empty_batches == _EMPTY_BATCHES:
                with explained():
                    raise InputError(
                        "There is nothing to export: no training ray meets anything opaque. Train for longer"
                    )

    def get_average_eval_image_metrics(
        self, step: int | None = None, output_path: Path | None = None, get_std: bool = False
    ) -> dict[str, float]:
        if len(self.datamanager.eval_dataset) == 0:
            with explained():
                raise InputError(
                    f"{self.datamanager.get_datapath()} has no eval images: all {len(self.datamanager.train_dataset)} "
                    "views went to training. Train with `nerfstudio-data --eval-mode interval` to hold some back"
                )
        return super().get_average_eval_image_metrics(step, output_path, get_std)

    def get_average_image_metrics(
        self,
        data_loader: Iterable,
        image_prefix: str,
        step: int | None = None,
        output_path: Path | None = None,
        get_std: bool = False,
    ) -> dict[str, float]:
        """Unlike the stock one, it allows a score that some images lack, and a single image."""
        columns = defaultdict(list)
        for index, (camera, batch) in enumerate(track(data_loader, "Evaluating", transient=True)):
            start = perf_counter()
            outputs = self.model.get_outputs_for_camera(camera)
            fps = 1 / (perf_counter() - start)
            scores, images = self.model.get_image_metrics_and_images(outputs, batch)
            for name, value in {
                **scores,
                "num_rays_per_sec": fps * int(camera.width * camera.height),
                "fps": fps,
            }.items():
                columns[name].append(value)
            if output_path is not None:
                output_path.mkdir(parents=True, exist_ok=True)
                for name, image in images.items():
                    pixels = (image * 255).round().clamp(0, 255).byte().numpy()
                    Image.fromarray(pixels).save(output_path / f"{image_prefix}_{name}_{index:04d}.png")
        averages = {}
        for name, values in columns.items():
            averages[name] = statistics.fmean(values)
            if get_std:
                averages[f"{name}_std"] = statistics.stdev(values) if len(values) > 1 else 0.0
        return averages

    def load_pipeline(self, loaded_state: dict[str, Any], step: int) -> None:
        """All or nothing, where the stock one would quietly load what fits."""
        fitted = self.model.scene.space
        state = {
            key: value for key, value in loaded_state.items() if self.learner is not None or key.startswith("_model.")
        }
        saved_views = state.get("_model.corrections.values", self.model.corrections.values).shape[1]
        with explained():
            if saved_views != self.model.num_train_data and self.learner is None:
                # ns-render can look at the field through another capture's cameras, to which no correction applies.
                state.update(self.model.corrections.state_dict(prefix="_model.corrections."))
            try:
                torch.nn.Module.load_state_dict(self, state, strict=True)
            except (RuntimeError, KeyError, TypeError) as error:
                raise checkpoints.mismatch(" ".join(str(error).split())) from error
            saved = self.model.scene.space
            moved = torch.tensor([*saved.centre, saved.radius]) - torch.tensor([*fitted.centre, fitted.radius])
            if self.learner is not None and (
                saved.contracted != fitted.contracted or moved.norm() > 1e-3 * saved.radius
            ):
                raise checkpoints.mismatch("its cameras or its kind of scene differ")
