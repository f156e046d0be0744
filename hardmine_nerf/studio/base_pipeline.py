"""What the pipelines of all our methods share: clear errors, and what the other tools need of them."""

import statistics
import sys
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
from rich.progress import track

from hardmine_nerf import checkpoints
from hardmine_nerf.files import replacing
from hardmine_nerf.radiance.fingerprint import Fingerprint
from hardmine_nerf.settings import InputError
from hardmine_nerf.studio.datamanager import HardmineDataManager, HardmineDataManagerConfig
from hardmine_nerf.studio.errors import explained, quiet_known_warnings, say
from hardmine_nerf.studio.eval.opening_view import OpeningView
from hardmine_nerf.studio.eval.render_paths import prepare_render_path
from hardmine_nerf.studio.patches.ffmpeg import ensure_ffmpeg

_EMPTY_BATCHES = 32


@dataclass
class BasePipelineConfig(VanillaPipelineConfig):
    datamanager: HardmineDataManagerConfig = field(default_factory=HardmineDataManagerConfig)
    cpu_only = False
    """Not a flag: it stands for the run's --machine.device-type, which the other tools don't pass on."""
    stand_in_capture = None
    """Not a flag: a parser's config, for the tools that need no photo."""

    def setup(self, **kwargs: Any) -> Any:
        quiet_known_warnings()
        if self.cpu_only:
            kwargs["device"] = "cpu"
        with explained():
            try:
                return super().setup(**kwargs)
            except InputError as error:
                if self.stand_in_capture is None:
                    raise
                say(f"{str(error).rstrip('.')}. The scene opens without its photos.")
            manager = self.datamanager
            manager.data, manager.dataparser, manager.camera_res_scale_factor = Path(), self.stand_in_capture, 1.0
            return super().setup(**kwargs)


class BasePipeline(VanillaPipeline):
    datamanager: HardmineDataManager

    def __init__(self, config: BasePipelineConfig, device: str | torch.device, **kwargs: Any) -> None:
        super().__init__(config, device, **kwargs)
        ensure_ffmpeg()
        self.opening_view = OpeningView(self.datamanager.train_dataset)
        if self.test_mode == "test":
            self._empty_batches = 0
            self.model.register_forward_hook(self._refuse_endless_export)
            prepare_render_path(self.datamanager)
        elif self.test_mode == "inference" and len(self.datamanager.eval_dataset) == 0 and _renders_eval_split():
            raise self.datamanager.no_eval_images()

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
            # Or they would still be held while the pictures are saved, and the next view is rendered.
            outputs.clear()
            batch.clear()
            if output_path is not None:
                for name in images:
                    _save_picture(images[name], output_path / f"{image_prefix}_{name}_{index:04d}.png")
            images.clear()
        averages = {}
        for name, values in columns.items():
            averages[name] = statistics.fmean(values)
            if get_std:
                averages[f"{name}_std"] = statistics.stdev(values) if len(values) > 1 else 0.0
        return averages


def _save_picture(image: torch.Tensor, path: Path) -> None:
    pixels = image if image.dtype == torch.uint8 else (image * 255).round().clamp(0, 255).byte()
    with explained(), replacing(path) as partial:
        Image.fromarray(pixels.numpy()).save(partial)


def _renders_eval_split() -> bool:
    """`ns-render dataset` tells a pipeline nothing of its split, and fails obscurely on an empty one."""
    return sys.argv[1:2] == ["dataset"] and not {"train", "--split=train"} & set(sys.argv)
