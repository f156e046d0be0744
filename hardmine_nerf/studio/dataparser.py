"""The default dataparser: a thin layer over our own reader."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from nerfstudio.data.dataparsers.base_dataparser import DataParser, DataParserConfig, DataparserOutputs
from nerfstudio.data.scene_box import SceneBox

from hardmine_nerf.captures.downscaling import automatic_factor
from hardmine_nerf.captures.judging import check_trainable, frames_in, judge, vetted_points
from hardmine_nerf.captures.reader import Folders, read_capture
from hardmine_nerf.captures.record import Capture, Frame, SparsePoints, poses_of, some
from hardmine_nerf.captures.splits import EvalMode, SplitRule, split_frames
from hardmine_nerf.captures.views import PhotoFile
from hardmine_nerf.geometry.poses import Similarity
from hardmine_nerf.settings import require, require_positive, require_ranges, require_share
from hardmine_nerf.studio.data.cameras import nerfstudio_cameras
from hardmine_nerf.studio.data.placement import Centring, Orientation, as_its_maker_placed_it, place


# The fields that it shares with Nerfstudio's parsers have their names, which programs and ns-render set.
@dataclass
class CaptureDataParserConfig(DataParserConfig):
    """Reads transforms files and COLMAP models in any usual layout."""

    _target: type = field(default_factory=lambda: CaptureDataParser)
    data: Path = Path()
    """The capture's folder, or its transforms file."""
    eval_mode: EvalMode | None = None
    """How views are held back. Left out: as the capture lists them, or interval for COLMAP, or fraction."""
    eval_interval: int | None = None
    """Hold back one view in this many. The interval mode's default is 8."""
    train_split_fraction: float | None = None
    """Train on this share of the views. The fraction mode's default is 0.9."""
    exclude: tuple[str, ...] = ()
    """Photos to leave out, by name or by a pattern such as 'night/*'."""
    downscale_factor: int | None = None
    """Make photos this many times smaller. Left out, they are halved until they fit in 1600 pixels."""
    colmap_path: Path | None = None
    """The COLMAP model's folder, within the capture. Left out, it is the largest model in the usual places."""
    images_path: Path | None = None
    """The folder of a COLMAP model's photos, within the capture."""
    masks_path: Path | None = None
    """A folder of masks named after the photos, within the capture. White marks the pixels to use."""
    mask_color: tuple[float, float, float] | None = None
    """Paint masked pixels this colour, from 0 to 1."""
    load_3D_points: bool = True
    """Use the capture's sparse points."""
    depth_unit_scale_factor: float | None = None
    """From the depth maps' numbers to the poses' units. Left out, it is 0.001, or 1 for floats that are metres."""
    orientation_method: Orientation = "up"
    """How the vertical is found."""
    center_method: Centring = "poses"
    """What becomes the origin."""
    auto_scale_poses: bool = True
    """Scale the cameras' positions to fit between -1 and 1."""
    scale_factor: float = 1.0
    """Scale the positions by this as well."""
    scene_scale: float = 1.0
    """Scale the box that ns-export and stock models take for the scene."""

    def check(self) -> None:
        require_ranges(self, "", eval_interval=(2, math.inf), downscale_factor=(1, 1024), scale_factor=(1e-6, 1e6))
        require_share(self, "", "train_split_fraction")
        require_positive(self, "", "scene_scale")
        require_positive(self, "", "depth_unit_scale_factor")
        require(self, "", "mask_color", all(0 <= each <= 1 for each in self.mask_color or ()), "between 0 and 1")


@dataclass
class CaptureOutputs(DataparserOutputs):
    """Its transform is in float64: on the globe, float32 would be off by a quarter of a metre."""

    frames: list[Frame] = field(default_factory=list)
    files: list[PhotoFile] = field(default_factory=list)

    def transform_poses_to_original_space(self, poses: torch.Tensor, *more: Any, **named: Any) -> torch.Tensor:
        return super().transform_poses_to_original_space(poses.double(), *more, **named)


class CaptureDataParser(DataParser):
    config: CaptureDataParserConfig

    def __init__(self, config: CaptureDataParserConfig, needs_photos: bool = True, shrinks: bool = True) -> None:
        """Without `shrinks`, large photos are only downscaled if the capture has smaller copies or a flag says so."""
        super().__init__(config)
        config.check()
        self._needs_photos, self._shrinks = needs_photos, shrinks

    @cached_property
    def capture(self) -> Capture:
        config = self.config
        folders = (each and Path(each) for each in (config.colmap_path, config.images_path, config.masks_path))
        return read_capture(Path(config.data), Folders(*folders))

    @cached_property
    def _splits(self) -> tuple[dict[str, list[Frame]], str]:
        config, capture = self.config, self.capture
        rule = SplitRule(config.eval_mode, config.eval_interval, config.train_split_fraction, tuple(config.exclude))
        splits, how = split_frames(capture, rule, self._needs_photos or any(frame.images for frame in capture.frames))
        check_trainable(capture, splits["train"])
        return splits, how

    @cached_property
    def _factor(self) -> int:
        used = set(map(id, frames_in(self._splits[0])))
        first = next(frame for frame in self.capture.frames if id(frame) in used)
        return self.config.downscale_factor or automatic_factor(first, self._shrinks)

    @cached_property
    def _as_made(self) -> Similarity | None:
        config = self.config
        asked = self.capture.orientation or config.orientation_method, config.center_method, config.auto_scale_poses
        return as_its_maker_placed_it(self.capture) if asked == ("up", "poses", True) else None

    @cached_property
    def placement(self) -> Similarity:
        """From the capture's frame to the cameras'."""
        config, capture = self.config, self.capture
        orientation = (config.orientation_method == "up" and capture.orientation) or config.orientation_method
        placed = self._as_made or place(capture, orientation, config.center_method, config.auto_scale_poses)
        return placed._replace(scale=placed.scale * config.scale_factor)

    @cached_property
    def points(self) -> SparsePoints | None:
        if not self.config.load_3D_points:
            return None
        return vetted_points(self.capture, frames_in(self._splits[0]), self._needs_photos)

    def choices(self) -> str:
        """What was read, and what was chosen for it."""
        (splits, how), points, factor = self._splits, self.points, self._factor
        files = [PhotoFile.of(frame, factor) for frame in splits["train"]]
        in_memory = sum(file.shrink > 1 for file in files)
        where = " in memory" if in_memory == len(files) else ", partly in memory" if in_memory else " on disk"
        smaller = f", downscaled {factor} times{where}" if factor > 1 else ""
        sentences = [
            f"Capture: {self.capture.source} ({self.capture.layout}), photos in {files[0].image.parent}{smaller}",
            f"{len(files)} training and {len(splits['test'])} eval views, {how}",
            f"Points: {len(points.positions):,}{', with tracks' if points.seen else ''}" if points else "No points",
        ]
        missing = [frame.name for frame in self.capture.frames if not frame.images]
        if missing and self.capture.layout == "Instant-NGP":
            sentences.append(f"Frames without a photo are skipped: {some(missing, 3)}")
        return ". ".join(sentences) + "."

    def warnings(self) -> list[str]:
        return judge(self.capture, self._splits[0], self.points)

    def _generate_dataparser_outputs(self, split: str = "train", **_: Any) -> CaptureOutputs:
        config, capture, placed, frames = self.config, self.capture, self.placement, self._splits[0][split]
        files = [PhotoFile.of(frame, self._factor) for frame in frames]
        poses = torch.from_numpy(placed.poses(poses_of(frames))).float()
        transform = placed.rotation @ (capture.applied_transform - np.outer(placed.centre, (0, 0, 0, 1)))
        transform[:, 3] /= capture.applied_scale
        reach = (1.5 if capture.layout == "Blender" else capture.aabb_scale / 2) if self._as_made else 1.0
        masks = [file.mask for file in files]
        return CaptureOutputs(
            image_filenames=[file.image for file in files],
            cameras=nerfstudio_cameras([frame.camera for frame in frames], [file.size for file in files], poses),
            alpha_color=torch.ones(3) if capture.layout == "Blender" else None,
            scene_box=SceneBox(torch.tensor([[-1.0] * 3, [1.0] * 3]) * reach * config.scene_scale),
            mask_filenames=masks if masks and all(masks) else None,
            metadata={"mask_color": config.mask_color},
            dataparser_transform=torch.from_numpy(transform),
            dataparser_scale=placed.scale * capture.applied_scale,
            frames=frames,
            files=files,
        )
