"""Posed photos that have not been opened yet: a capture's frames as training takes them, without Nerfstudio."""

import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from hardmine_nerf.captures.cameras import OFF_CENTRE_MODELS, Camera
from hardmine_nerf.captures.depth_files import DepthFile, depth_files
from hardmine_nerf.captures.downscaling import nearest_copy
from hardmine_nerf.captures.images import Size, checked_size, read_image, read_mask
from hardmine_nerf.captures.judging import missing_photos, vetted_points
from hardmine_nerf.captures.reader import read_capture
from hardmine_nerf.captures.record import MIN_VIEWS, Capture, Frame, SparsePoints, poses_of, too_few_views
from hardmine_nerf.captures.splits import SplitRule, split_frames
from hardmine_nerf.geometry.pixel_table import Lens, Photo, build_pixel_table
from hardmine_nerf.geometry.points import PointCloud, SeenPoints
from hardmine_nerf.geometry.poses import Similarity
from hardmine_nerf.ops.interface import PixelTable
from hardmine_nerf.settings import InputError

MaskMeaning = Literal["ignore", "empty"]


class PhotoFile(NamedTuple):
    image: Path
    mask: Path | None
    stated: Size
    """The size that the camera's numbers refer to."""
    size: Size
    """The size to train at."""
    masks: MaskMeaning = "ignore"
    mask_colour: tuple[float, float, float] | None = None
    lit_radius: float | None = None
    """Of a fisheye's image circle, in stated pixels."""
    dynamic_mask: Path | None = None
    shrink: float = 1.0
    """How many times larger the file is than the capture's chosen size."""

    @classmethod
    def of(cls, frame: Frame, factor: int) -> "PhotoFile":
        """Downscaled by `factor`. Until it is measured, the photo is taken to have its camera's size."""
        camera, mask = frame.camera, nearest_copy(frame.masks, factor)[0] if frame.masks else None
        image, shrink = nearest_copy(frame.images or {1: frame.image}, factor)
        size = max(camera.width // factor, 1), max(camera.height // factor, 1)
        return cls(
            image, mask, camera.size, size, "ignore", None, camera.lit_radius, frame.dynamic_mask, max(shrink, 1)
        )

    def measure(self) -> Size:
        """Checks the headers of the photo and its masks, and gives its size after shrinking."""
        width, height = checked_size(self.image, self.stated)
        for mask in filter(None, (self.mask, self.dynamic_mask)):
            checked_size(mask, self.stated)
        return max(int(width / self.shrink), 1), max(int(height / self.shrink), 1)

    def read(self) -> Photo:
        (width, height), usable = self.size, None
        rgba = read_image(self.image, self.stated, self.size, draft=self.shrink > 1)
        if self.mask is not None:
            usable = read_mask(self.mask, self.stated, self.size)
            if self.masks == "empty":
                rgba[..., 3] *= usable
                usable = None
            elif self.mask_colour:
                rgba[~usable] = [*(round(255 * channel) for channel in self.mask_colour), 255]
        if self.dynamic_mask is not None:
            still = ~read_mask(self.dynamic_mask, self.stated, self.size)
            usable = still if usable is None else usable & still
        if self.lit_radius:
            y, x = np.ogrid[:height, :width]
            lit = np.hypot(x + 0.5 - width / 2, y + 0.5 - height / 2) <= self.lit_radius * width / self.stated[0]
            usable = lit if usable is None else usable & lit
        return Photo(rgba, usable)


class View(NamedTuple):
    file: PhotoFile
    pose: Float[Tensor, "3 4"]
    lens: Lens
    points: SeenPoints | None = None
    depth: DepthFile | None = None


def require_masks(meaning: MaskMeaning, files: Iterable[PhotoFile], capture: Path) -> None:
    if meaning == "empty" and not any(file.mask for file in files):
        raise InputError(
            f"--pipeline.datamanager.masks empty needs masks, and {capture} has none. "
            "Leave that flag out, or give the photos masks"
        )


def load_views(views: list[View]) -> PixelTable:
    poses = torch.stack([view.pose for view in views])
    return build_pixel_table(poses, [view.lens for view in views], (view.file.read() for view in views))


def points_of(views: list[View]) -> list[SeenPoints] | None:
    return [view.points for view in views if view.points is not None] or None


def read_views(folder: Path, split: str = "train", scale: float = 1.0, masks: MaskMeaning = "ignore") -> list[View]:
    """With their poses left as written."""
    return views_of(*read_split(folder, split), scale, masks, Similarity())


def read_split(folder: Path, split: str) -> tuple[Capture, list[Frame]]:
    """The frames that the capture lists for that split, or all of them if it has no lists."""
    file = folder / f"transforms_{split}.json"
    capture = read_capture(file if file.exists() else folder)
    frames = [frame for frame in capture.frames if frame.images]
    if capture.splits and not file.exists():
        frames = split_frames(capture, SplitRule())[0][split]
    if split == "train" and len(frames) < MIN_VIEWS:
        raise too_few_views(capture.source, len(frames))
    if models := {frame.camera.model for frame in frames}.intersection(OFF_CENTRE_MODELS):
        raise InputError(
            f'{capture.source}: the "camera_model" {min(models)} needs Nerfstudio, so train it with --data'
        )
    return capture, frames


def views_of(
    capture: Capture, frames: list[Frame], scale: float, masks: MaskMeaning, moved: Similarity, factor: int = 1
) -> list[View]:
    files = [PhotoFile.of(frame, factor)._replace(masks=masks) for frame in frames]
    sizes = [
        (max(int(width * scale), 1), max(int(height * scale), 1)) for width, height in map(PhotoFile.measure, files)
    ]
    lenses = shared_lenses([frame.camera for frame in frames], sizes)
    points = seen_points(vetted_points(capture, frames), [frame.name for frame in frames], moved)
    for warning in (*missing_photos(capture), *capture.warnings):
        warnings.warn(warning, stacklevel=2)
    poses = torch.from_numpy(moved.poses(poses_of(frames))).float()
    depths = depth_files(capture, frames, moved.scale)
    return [
        View(file._replace(size=size), pose, lens, points[index] if points else None, depths[index])
        for index, (pose, file, size, lens) in enumerate(zip(poses, files, sizes, lenses, strict=True))
    ]


def shared_lenses(cameras: list[Camera], sizes: list[Size]) -> list[Lens]:
    """Views with the same camera and size share one object."""
    pairs = list(zip(cameras, sizes, strict=True))
    made = {(camera, size): camera.lens(size) for camera, size in set(pairs)}
    return [made[pair] for pair in pairs]


def seen_points(points: SparsePoints | None, names: list[str], moved: Similarity) -> list[SeenPoints] | None:
    """What each of the frames named has of the points, once they are `moved`."""
    if points is None:
        return None
    cloud = PointCloud(
        torch.from_numpy(moved.points(points.positions)).float(),
        None if points.errors is None else torch.from_numpy(points.errors).float(),
        None if points.track_lengths is None else torch.from_numpy(points.track_lengths),
    )
    if points.seen is None:
        return [SeenPoints(cloud) for _ in names]
    return [SeenPoints(cloud, torch.from_numpy(points.seen.get(name, np.zeros(0, np.int64)))) for name in names]
