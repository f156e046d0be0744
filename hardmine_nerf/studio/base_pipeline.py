"""What the pipelines of all our methods share: clear errors, and what the other tools need of them."""

import statistics
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from time import perf_counter
from typing import Any

import torch
from nerfstudio.pipelines.base_pipeline import VanillaPipeline, VanillaPipelineConfig
from PIL import Image

from hardmine_nerf import checkpoints
from hardmine_nerf.files import replacing
from hardmine_nerf.geometry.staging import Stage
from hardmine_nerf.geometry.training_cameras import TrainingCameras
from hardmine_nerf.interrupts import exit_on_interrupt
from hardmine_nerf.progress import track
from hardmine_nerf.radiance.fingerprint import Fingerprint
from hardmine_nerf.settings import InputError
from hardmine_nerf.studio.base_model import BaseModel
from hardmine_nerf.studio.data.stored_cameras import StoredCamerasConfig
from hardmine_nerf.studio.data.trained_photos import TrainedPhotos
from hardmine_nerf.studio.data.training_cameras import training_cameras_of
from hardmine_nerf.studio.datamanager import HardmineDataManager, HardmineDataManagerConfig
from hardmine_nerf.studio.errors import explained, say
from hardmine_nerf.studio.eval.bands import LARGE_PIXELS
from hardmine_nerf.studio.eval.pictures import eval_pictures
from hardmine_nerf.studio.patches import tools
from hardmine_nerf.studio.patches.callers import runs_as_command
from hardmine_nerf.studio.patches.upright_paths import stand_paths_upright
from hardmine_nerf.studio.runs.stored_run import StoredRun
from hardmine_nerf.teardown import freeze_imports


@dataclass
class BasePipelineConfig(VanillaPipelineConfig):
    datamanager: HardmineDataManagerConfig = field(default_factory=HardmineDataManagerConfig)
    stored_run = None
    """Not a flag: a `StoredRun`, once Nerfstudio has read this from a config.yml."""

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "stored_run"}

    def setup(self, **kwargs: Any) -> Any:
        with explained():
            return super().setup(**kwargs) if self.stored_run is None else self._reopen(self.stored_run, **kwargs)

    def _reopen(self, run: StoredRun, **kwargs: Any) -> Any:
        if runs_as_command():
            exit_on_interrupt()
            freeze_imports()
        tools.prepare_tool(run.tool)
        saved, manager = run.check_checkpoint(), self.datamanager
        self.model.plain_outputs = tools.asks_only_for(run.tool, "rgb", "rgba", "accumulation", "depth")
        if run.config.machine.device_type == "cpu":  # The tools don't pass it on.
            kwargs["device"] = "cpu"
        photos = TrainedPhotos(saved["capture"] and Fingerprint(*saved["capture"]), manager.data in (None, run.capture))
        try:
            pipeline = super().setup(**kwargs)
        except InputError as error:
            if not (saved["filming"] and tools.needs_no_photos(run.tool)):
                raise
            say(f"{str(error).rstrip('.')}. The scene opens without its photos.")
            manager.data, manager.camera_res_scale_factor = Path(), 1.0
            manager.dataparser = StoredCamerasConfig(training_cameras=saved["filming"])
            pipeline = super().setup(**kwargs)
        pipeline.trained_photos = photos
        pipeline.stored_cameras = saved["filming"] and TrainingCameras.from_record(saved["filming"])
        stand_paths_upright(run.tool, pipeline.stage)
        tools.supply_eval_views(run.tool, pipeline.datamanager)
        return pipeline


class BasePipeline(VanillaPipeline):
    datamanager: HardmineDataManager
    trained_photos = TrainedPhotos()
    stored_cameras: TrainingCameras | None = None

    def stage(self) -> Stage:
        """As an export of the field in its present state would find it."""
        manager = self.datamanager
        cameras = (self.stored_cameras or training_cameras_of(manager))._replace(up=manager.config.up)
        return self.model.stage(cameras) if isinstance(self.model, BaseModel) else cameras.stage(None, None)

    @cached_property
    def capture_record(self) -> tuple[torch.Tensor, ...] | None:
        return tuple(Fingerprint.of(self.datamanager.pixel_table))

    def require_same_capture(self, record: tuple[torch.Tensor, ...]) -> None:
        ours, saved = Fingerprint(*self.capture_record or ()), Fingerprint(*record)
        if len(ours.poses) != len(saved.poses):
            raise checkpoints.mismatch(f"it was trained on {len(saved.poses)} photos, not {len(ours.poses)}")
        if found := ours.difference(saved):
            photo = self.datamanager.train_dataset.image_filenames[found[0]]
            raise checkpoints.mismatch(f"it was trained with another {found[1]} for {photo}")

    def load_whole(self, state: dict[str, Any]) -> None:
        """All or nothing, where the stock pipeline would quietly load what fits."""
        with explained():
            try:
                torch.nn.Module.load_state_dict(self, state, strict=True)
            except (RuntimeError, KeyError, TypeError) as error:
                raise checkpoints.mismatch(" ".join(str(error).split())) from error

    def get_average_eval_image_metrics(
        self, step: int | None = None, output_path: Path | None = None, get_std: bool = False
    ) -> dict[str, float]:
        if len(self.datamanager.eval_dataset) == 0:
            with explained():
                raise self.datamanager.no_eval_images()
        if self.test_mode == "test":
            self.model.scorer.allow_download()
        training = self.training
        self.eval()
        try:
            return super().get_average_eval_image_metrics(step, output_path, get_std)
        finally:
            self.train(training)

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
        for index, (camera, batch) in enumerate(track(data_loader, "Evaluating")):
            if is_large := int(camera.width * camera.height) > LARGE_PIXELS:
                batch["image"] = batch["image"].half()
            start = perf_counter()
            outputs = self.model.get_outputs_for_camera(camera, compact=is_large)
            fps = 1 / (perf_counter() - start)
            scores = self.model.scorer(outputs["rgb"], batch)
            for name, value in {
                **scores,
                "num_rays_per_sec": fps * int(camera.width * camera.height),
                "fps": fps,
            }.items():
                columns[name].append(value)
            if output_path is not None:
                for name, pixels in eval_pictures(outputs, batch["image"], torch.uint8):
                    with explained(), replacing(output_path / f"{image_prefix}_{name}_{index:04d}.png") as partial:
                        Image.fromarray(pixels.numpy()).save(partial)
            del outputs  # Or a large view would still be held while the next is rendered.
        averages = {}
        for name, values in columns.items():
            averages[name] = statistics.fmean(values)
            if get_std:
                averages[f"{name}_std"] = statistics.stdev(values) if len(values) > 1 else 0.0
        return averages
