"""Loads a capture as bytes, and only when rays are wanted."""

import copy
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated, Any

import psutil
import torch
import tyro
from nerfstudio.cameras.rays import RayBundle
from nerfstudio.data.datamanagers.base_datamanager import VanillaDataManager, VanillaDataManagerConfig
from nerfstudio.data.dataparsers.base_dataparser import DataparserOutputs
from nerfstudio.data.utils.dataloaders import FixedIndicesEvalDataloader, RandIndicesEvalDataloader

from hardmine_nerf.captures.depth_files import DepthFile
from hardmine_nerf.captures.judging import missing_photos
from hardmine_nerf.captures.record import MIN_VIEWS, too_few_views, with_flags
from hardmine_nerf.captures.views import MaskMeaning, require_masks
from hardmine_nerf.caveats import tell, warning_line
from hardmine_nerf.geometry.pixel_table import build_pixel_table, table_bytes
from hardmine_nerf.geometry.points import SeenPoints
from hardmine_nerf.geometry.poses import Similarity
from hardmine_nerf.ops.interface import PixelTable
from hardmine_nerf.ops.noise import random_bits
from hardmine_nerf.ops.reference.pixels import draw_rays
from hardmine_nerf.settings import UP_HELP, InputError, require_ranges, require_up
from hardmine_nerf.studio.data.dataset import CaptureDataset, UnopenedDataset
from hardmine_nerf.studio.data.geometry import OwnGeometry, StockGeometry
from hardmine_nerf.studio.data.parsing import AnyParserConfig, parsing
from hardmine_nerf.studio.data.stored_cameras import StoredCameras
from hardmine_nerf.studio.dataparser import CaptureDataParser, CaptureDataParserConfig

_SPARE_BYTES = 1 << 30
"""For the field, its optimizer, and a checkpoint on its way to disk."""


@dataclass
class HardmineDataManagerConfig(VanillaDataManagerConfig):
    """How the capture is read."""

    _target: type = field(default_factory=lambda: HardmineDataManager)
    dataparser: AnyParserConfig = field(default_factory=CaptureDataParserConfig)
    """Left out, it is hardmine-data, which reads every usual layout."""
    masks: MaskMeaning = "ignore"
    """What the black part of a mask is: pixels to ignore, or empty space around an object."""
    up: Annotated[str | None, tyro.conf.arg(prefix_name=False, metavar="SIDE", help=UP_HELP)] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_ranges(self, "pipeline.datamanager.", camera_res_scale_factor=(0.001, 1))
        require_up(self)


class HardmineDataManager(VanillaDataManager):
    config: HardmineDataManagerConfig
    train_dataset: CaptureDataset
    eval_dataset: CaptureDataset

    def __init__(self, config: HardmineDataManagerConfig, **kwargs: Any) -> None:
        self._capture = config.data = config.dataparser.data = Path(config.data or config.dataparser.data)
        with parsing(config.dataparser, self._capture):
            pointed = copy.copy(config)
            pointed.dataparser = copy.copy(config.dataparser)
            if isinstance(config.dataparser, CaptureDataParserConfig):
                # A scale factor is of the photos as they are stored, so it takes the place of halving them.
                pointed.dataparser._target = partial(
                    config.dataparser._target,
                    needs_photos=kwargs.get("test_mode") != "inference" and self.opens_photos(config),
                    shrinks=config.camera_res_scale_factor == 1,
                )
            super().__init__(pointed, **kwargs)
        self.config = config
        # ns-export sets this count; while training, it follows the learner.
        self.train_pixel_sampler = SimpleNamespace(num_rays_per_batch=config.train_num_rays_per_batch)
        self._speak()

    @staticmethod
    def opens_photos(config: Any) -> bool:
        return True

    @cached_property
    def _geometry(self) -> OwnGeometry | StockGeometry:
        if isinstance(self.dataparser, CaptureDataParser):
            return OwnGeometry(self.dataparser)
        return StockGeometry(
            self.dataparser, self._capture, self.train_dataparser_outputs, self.opens_photos(self.config)
        )

    def _speak(self) -> None:
        if self.test_mode == "val":
            tell(*self.report())
        elif self.test_mode == "test" and isinstance(self.dataparser, CaptureDataParser):
            tell(*map(warning_line, missing_photos(self.dataparser.capture)))  # They would change the scores.

    def report(self) -> list[str]:
        """What was chosen, and what is wrong with the capture."""
        return self._geometry.report()

    def placement(self) -> Similarity:
        """From the capture's own coordinates to the cameras'."""
        return self._geometry.placement()

    def stated_up(self) -> str | None:
        capture = self._geometry.capture()
        return None if capture is None else capture.stated_up

    def create_train_dataset(self) -> CaptureDataset:
        views = len(self.train_dataparser_outputs.image_filenames)
        if views < MIN_VIEWS:
            raise too_few_views(self._capture, views)
        return self._dataset(self.train_dataparser_outputs)

    def create_eval_dataset(self) -> CaptureDataset:
        return self._dataset(self.dataparser.get_dataparser_outputs(split=self.test_split))

    def no_eval_images(self) -> InputError:
        return InputError(
            f"{self._capture} has no eval images: all {len(self.train_dataset)} views went to training. "
            f"To hold some back, train again and {with_flags('--eval-mode interval')}"
        )

    def _dataset(self, outputs: DataparserOutputs, kind: type[CaptureDataset] = CaptureDataset) -> CaptureDataset:
        kind = UnopenedDataset if isinstance(self.dataparser, StoredCameras) else kind
        dataset = kind(outputs, self.config.camera_res_scale_factor, self.config.masks, self.test_mode != "inference")
        dataset.find_points, dataset.find_depth_maps = self._points, self._depth_maps
        return dataset

    def _points(self, outputs: Any) -> list[SeenPoints] | None:
        return self._geometry.points(outputs)

    def _depth_maps(self, outputs: Any) -> list[DepthFile | None]:
        return self._geometry.depth_maps(outputs)

    def setup_train(self) -> None:
        """Nothing: most tools never draw a training ray. See `pixel_table`."""

    def setup_eval(self) -> None:
        self.fixed_indices_eval_dataloader = FixedIndicesEvalDataloader(self.eval_dataset, device=self.device)
        self.eval_dataloader = RandIndicesEvalDataloader(self.eval_dataset, device=self.device)

    @cached_property
    def pixel_table(self) -> PixelTable:
        """In world coordinates."""
        dataset = self.train_dataset
        lenses = dataset.lenses()
        self.check_memory(table_bytes(lenses))
        table = build_pixel_table(dataset.cameras.camera_to_worlds, lenses, dataset.photos())
        if len(table.corners) == 0 or not any(part[..., 3].any() for part in table.pixels.split(4096)):
            if mask := dataset.first_mask():
                raise InputError(f"The masks hide everything, starting with {mask}. White marks the pixels to use")
            raise InputError(f"Every training image is wholly transparent, starting with {dataset.image_filenames[0]}")
        return table.to(self.device)

    @property
    def _halves_photos(self) -> bool:
        """Whether a scale factor would take the place of halving them in memory."""
        return isinstance(self.dataparser, CaptureDataParser) and self.dataparser.config.downscale_factor is None

    def check_masks(self) -> None:
        require_masks(self.config.masks, map(self.train_dataset.file, range(len(self.train_dataset))), self._capture)

    def check_memory(self, needed: int) -> None:
        free = available_memory() - _SPARE_BYTES
        if torch.device(self.device).type == "cuda":
            free = min(free, torch.cuda.mem_get_info(self.device)[0] - _SPARE_BYTES)
        if needed > free:
            factor = self.config.camera_res_scale_factor * (max(free, 0) / needed) ** 0.5
            factor /= self.train_dataset.file(0).shrink if self._halves_photos else 1
            raise InputError(
                f"The images of {self._capture} need {needed / 1e9:.1f} GB, "
                f"and {max(free, 0) / 1e9:.1f} GB is free for them. "
                f"Downscale them with --pipeline.datamanager.camera-res-scale-factor {max(0.9 * factor, 0.01):.2f}"
            )

    def next_train(self, step: int) -> tuple[RayBundle, dict[str, torch.Tensor]]:
        """Even rays, for ns-export and for stock models. Our learner draws its own."""
        self.train_count += 1
        seed = random_bits(self.train_count, run_seed())
        batch = draw_rays(self.pixel_table, None, self.get_train_rays_per_batch(), 0.0, seed)
        usable = batch.targets.loss_weights > 0
        origins, views = batch.rays.origins[usable], batch.views[usable, None]
        bundle = RayBundle(origins, batch.rays.directions[usable], torch.zeros_like(origins[:, :1]), views)
        rgb, alpha = (batch.targets.pixels[usable] / 255).split([3, 1], 1)
        return bundle, {"image": self.train_dataset.background().to(rgb).lerp(rgb, alpha)}

    def next_eval(self, step: int) -> tuple[RayBundle, dict[str, torch.Tensor]]:
        """Random pixels of one eval image."""
        camera, batch = self.next_eval_image(step)
        usable = (
            batch["mask"][..., 0].cpu() if "mask" in batch else torch.ones(batch["image"].shape[:2], dtype=torch.bool)
        )
        pixels = usable.nonzero()
        pixels = pixels[torch.randperm(len(pixels))[: self.get_eval_rays_per_batch()]]
        return camera.generate_rays(0, coords=pixels + 0.5), {"image": batch["image"][tuple(pixels.T)]}


def run_seed() -> int:
    """--machine.seed, which ns-train hands to torch and to nothing of ours."""
    return torch.initial_seed() & 0xFFFFFFFF


def available_memory() -> int:
    """In bytes, within a container's limit if there is one."""
    available = psutil.virtual_memory().available
    try:
        return min(available, int(Path("/sys/fs/cgroup/memory.max").read_text()) - psutil.Process().memory_info().rss)
    except (OSError, ValueError):
        return available
