"""A split of a capture, with its images decoded alike and its cameras fitted to the files."""

import dataclasses
import math
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
from nerfstudio.cameras.cameras import Cameras, CameraType
from nerfstudio.data.dataparsers.base_dataparser import DataparserOutputs
from nerfstudio.data.datasets.base_dataset import InputDataset

from hardmine_nerf.captures.cameras import OFF_CENTRE_MODELS
from hardmine_nerf.captures.depth_files import DepthFile
from hardmine_nerf.captures.images import Size
from hardmine_nerf.captures.views import MaskMeaning, PhotoFile, View, shared_lenses
from hardmine_nerf.geometry.pixel_table import Lens, Photo, lattice_pixels, thumbnail
from hardmine_nerf.geometry.points import SeenPoints
from hardmine_nerf.geometry.poses import check_pose
from hardmine_nerf.ops.interface import PixelTable
from hardmine_nerf.settings import InputError
from hardmine_nerf.studio.dataparser import CaptureOutputs
from hardmine_nerf.studio.eval.bands import map_bands

_DECODERS = 4


class CaptureDataset(InputDataset):
    """Without `open_files`, the cameras are taken at their word, and no image need exist."""

    def __init__(self, outputs: DataparserOutputs, scale_factor: float, masks: MaskMeaning, open_files: bool) -> None:
        super().__init__(outputs)
        self.scale_factor, self.masks = scale_factor, masks
        cameras = self.cameras
        for path, pose in zip(self.image_filenames, cameras.camera_to_worlds.numpy(), strict=True):
            check_pose(str(path), pose)
        for path, focal in zip(self.image_filenames, cameras.fx.minimum(cameras.fy).flatten().tolist(), strict=True):
            if not 0 < focal < math.inf:
                raise InputError(f"{path} has a focal length of {focal:g}, which must be a positive number")
        self.find_points: Callable[[Any], list[SeenPoints] | None] = lambda outputs: None
        self.find_depth_maps: Callable[[Any], list[DepthFile | None]] = lambda outputs: [None] * len(self)
        """Both take the parser's outputs. The data manager sets them."""
        files = outputs.files if isinstance(outputs, CaptureOutputs) else _stock_files(outputs)
        found = [file.measure() if open_files else file.size for file in files]
        sizes = (torch.tensor(found).view(-1, 2) * scale_factor).long().clamp(min=1)
        across, down = (sizes / torch.tensor(_sizes(cameras)).view(-1, 2)).split(1, 1)
        # Blender's focal lengths come as float64, which ns-render can't mix with the poses.
        cameras.fx, cameras.cx = (cameras.fx * across).float(), (cameras.cx * across).float()
        cameras.fy, cameras.cy = (cameras.fy * down).float(), (cameras.cy * down).float()
        cameras.width, cameras.height = sizes[:, :1].contiguous(), sizes[:, 1:].contiguous()
        cameras.metadata = dict(cameras.metadata or {})  # ns-export notes each camera's index there.
        self._files = [
            file._replace(size=size, masks=masks, mask_colour=self.mask_color)
            for file, size in zip(files, _sizes(cameras), strict=True)
        ]

    def file(self, index: int) -> PhotoFile:
        return self._files[index]

    def first_mask(self) -> Path | None:
        return next(filter(None, (file.mask or file.dynamic_mask for file in self._files)), None)

    def points(self) -> list[SeenPoints] | None:
        """One for each view, in the cameras' frame. The capture's points are read at the first call."""
        return self.find_points(self._dataparser_outputs)

    def depth_maps(self) -> list[DepthFile | None]:
        return self.find_depth_maps(self._dataparser_outputs)

    def photo(self, index: int) -> Photo:
        return self.file(index).read()

    def views(self) -> list[View]:
        poses, points, depths = self.cameras.camera_to_worlds, self.points(), self.depth_maps()
        return [
            View(self.file(index), poses[index].clone(), lens, points[index] if points else None, depths[index])
            for index, lens in enumerate(self.lenses())
        ]

    def photos(self) -> Iterator[Photo]:
        """Decoded a few at a time, so that memory holds no more than those."""
        with ThreadPoolExecutor(_DECODERS) as pool:
            ahead: deque[Future[Photo]] = deque()
            for index in range(len(self)):
                ahead.append(pool.submit(self.photo, index))
                if len(ahead) == _DECODERS:
                    yield ahead.popleft().result()
            while ahead:
                yield ahead.popleft().result()

    def get_numpy_image(self, image_idx: int) -> np.ndarray:
        return self.photo(image_idx).rgba

    def get_data(self, image_idx: int, image_type: str = "float32") -> dict[str, Any]:
        """`image` is RGB over the background that renders get."""
        rgba, usable = self.photo(image_idx)
        pixels, transparent = torch.from_numpy(rgba), rgba[..., 3].min() < 255

        def colours(band: torch.Tensor) -> torch.Tensor:
            return self.background().lerp(band[..., :3], band[..., 3:]) if transparent else band[..., :3]

        data = {
            "image_idx": image_idx,
            "image": map_bands(colours, pixels, dtype=torch.uint8 if image_type == "uint8" else torch.float32),
        }
        return data if usable is None else {**data, "mask": torch.from_numpy(usable)[..., None]}

    def background(self) -> torch.Tensor:
        colour = self._dataparser_outputs.alpha_color
        return torch.ones(3) if colour is None else colour.float()

    def lenses(self) -> list[Lens]:
        """Cameras with the same intrinsics share one object."""
        cameras, outputs = self.cameras, self._dataparser_outputs
        if len(self) == 0:
            return []
        own = [frame.camera for frame in outputs.frames] if isinstance(outputs, CaptureOutputs) else []
        if own and not any(camera.model in OFF_CENTRE_MODELS for camera in own):
            return shared_lenses(own, _sizes(cameras))
        columns = [cameras.fx, cameras.fy, cameras.cx, cameras.cy, cameras.width, cameras.height, cameras.camera_type]
        if cameras.distortion_params is not None:
            columns.append(cameras.distortion_params)
        keys = [tuple(row) for row in torch.cat([column.double() for column in columns], 1).tolist()]
        made = {
            key: _lens(cameras[index : index + 1])
            for key, index in {key: index for index, key in enumerate(keys)}.items()
        }
        return [made[key] for key in keys]


class UnopenedDataset(CaptureDataset):
    """Gives grey for every photo."""

    def __init__(self, outputs: DataparserOutputs, scale_factor: float, masks: MaskMeaning, open_files: bool) -> None:
        super().__init__(outputs, scale_factor, masks, open_files=False)

    def photo(self, index: int) -> Photo:
        width, height = self.file(index).size
        return Photo(np.full((height, width, 4), (128, 128, 128, 255), np.uint8))


class Thumbnails:
    """Stands in for a loaded dataset before the viewer, which would decode every image again to shrink it."""

    def __init__(self, dataset: CaptureDataset, table: PixelTable) -> None:
        self.cameras, self._background, self._table = dataset.cameras, dataset.background(), table

    def __len__(self) -> int:
        return len(self.cameras)

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        rgb, alpha = (thumbnail(self._table, index).cpu() / 255).split([3, 1], 2)
        return {"image": self._background.lerp(rgb, alpha)}


def _stock_files(outputs: DataparserOutputs) -> list[PhotoFile]:
    masks, radius = outputs.mask_filenames, (outputs.cameras.metadata or {}).get("fisheye_crop_radius")
    return [
        PhotoFile(image, masks[index] if masks else None, size, size, lit_radius=radius and float(radius))
        for index, (image, size) in enumerate(zip(outputs.image_filenames, _sizes(outputs.cameras), strict=True))
    ]


def _sizes(cameras: Cameras) -> list[Size]:
    return list(zip(cameras.width[:, 0].tolist(), cameras.height[:, 0].tolist(), strict=True))


def _lens(camera: Cameras) -> Lens:
    """Nerfstudio makes the lattice's rays, so that every camera model it has works here."""
    width, height = _sizes(camera)[0]
    at_origin = dataclasses.replace(camera, camera_to_worlds=torch.eye(4)[None, :3])
    pixels = lattice_pixels(width, height)
    rays = at_origin.generate_rays(camera_indices=0, coords=pixels)
    origins, directions = rays.origins.float(), rays.directions.float()
    if int(camera.camera_type) == CameraType.PERSPECTIVE.value:  # On the image plane, interpolation is exact.
        directions = directions / -directions[..., 2:]
    # A fisheye model gives no direction on its axis.
    return Lens(width, height, origins, directions.where(directions.isfinite(), torch.tensor([0.0, 0.0, -1.0])))
