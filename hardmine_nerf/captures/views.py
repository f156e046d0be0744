"""A posed photo that has not been opened yet, and a reader of transforms files that needs no Nerfstudio."""

import math
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from hardmine_nerf.captures.images import Size, checked_size, read_image, read_mask, stored_size
from hardmine_nerf.captures.transforms import read_checked
from hardmine_nerf.ops.interface import PixelTable
from hardmine_nerf.radiance.views import Lens, Photo, build_pixel_table, lattice_pixels
from hardmine_nerf.settings import InputError

MaskMeaning = Literal["ignore", "empty"]

_DISTORTION = ("k1", "k2", "k3", "k4", "p1", "p2")
_MODELS = ("OPENCV", "OPENCV_FISHEYE", "PINHOLE", "SIMPLE_PINHOLE", "RADIAL", "SIMPLE_RADIAL")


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

    def read(self) -> Photo:
        (width, height), rgba, usable = self.size, read_image(self.image, self.stated, self.size), None
        if self.mask is not None:
            usable = read_mask(self.mask, self.stated, self.size)
            if self.masks == "empty":
                rgba[..., 3] *= usable
                usable = None
            elif self.mask_colour:
                rgba[~usable] = [*(round(255 * channel) for channel in self.mask_colour), 255]
        if self.lit_radius:
            y, x = np.ogrid[:height, :width]
            lit = np.hypot(x + 0.5 - width / 2, y + 0.5 - height / 2) <= self.lit_radius * width / self.stated[0]
            usable = lit if usable is None else usable & lit
        return Photo(rgba, usable)


class View(NamedTuple):
    file: PhotoFile
    pose: Float[Tensor, "3 4"]
    lens: Lens


def load_views(views: list[View]) -> PixelTable:
    poses = torch.stack([view.pose for view in views])
    return build_pixel_table(poses, [view.lens for view in views], (view.file.read() for view in views))


def read_views(folder: Path, split: str = "train", scale: float = 1.0, masks: MaskMeaning = "ignore") -> list[View]:
    """The frames of `transforms_SPLIT.json`, or else of `transforms.json`, with their poses left exactly as written."""
    file = folder / f"transforms_{split}.json"
    file = file if file.exists() else folder / "transforms.json"
    meta, lenses, views = read_checked(file), {}, []
    for frame in meta["frames"]:
        camera, image = {**meta, **frame}, folder / frame["file_path"]
        image = image if image.is_file() or image.suffix else image.with_name(f"{image.name}.png")
        stated = (round(camera["w"]), round(camera["h"])) if "w" in camera and "h" in camera else stored_size(image)
        width, height = (max(int(side * scale), 1) for side in checked_size(image, stated))
        key = (width, height, stated, _intrinsics(file, camera, stated))
        if key not in lenses:
            lenses[key] = _lens(*key)
        mask = folder / frame["mask_path"] if "mask_path" in frame else None
        photo = PhotoFile(image, mask, stated, (width, height), masks, None, camera.get("fisheye_crop_radius"))
        views.append(View(photo, torch.tensor(frame["transform_matrix"], dtype=torch.float32)[:3], lenses[key]))
    return views


def _intrinsics(file: Path, camera: dict[str, Any], stated: Size) -> tuple[Any, ...]:
    model = camera.get("camera_model", "OPENCV_FISHEYE" if camera.get("is_fisheye") else "OPENCV")
    if model not in _MODELS:
        raise InputError(f'{file}: "camera_model" must be one of {", ".join(_MODELS)} here, not {model}')
    if "fl_x" not in camera and "camera_angle_x" not in camera:
        raise InputError(f'{file} gives neither "fl_x" nor "camera_angle_x"')
    fx = camera.get("fl_x") or stated[0] / 2 / math.tan(camera["camera_angle_x"] / 2)
    centre = camera.get("cx", stated[0] / 2), camera.get("cy", stated[1] / 2)
    distortion = camera.get("distortion_params") or (camera.get(name, 0) for name in _DISTORTION)
    return model == "OPENCV_FISHEYE", fx, camera.get("fl_y", fx), *centre, *distortion


def _lens(width: int, height: int, stated: Size, intrinsics: tuple[Any, ...]) -> Lens:
    fisheye, fx, fy, cx, cy, k1, k2, k3, k4, p1, p2 = intrinsics
    rows, columns = lattice_pixels(width, height).double().unbind(-1)
    seen_x, seen_y = x, y = (columns * stated[0] / width - cx) / fx, (rows * stated[1] / height - cy) / fy
    for _ in range(50):  # OpenCV's distortion, undone by fixed-point iteration.
        r = x * x + y * y
        radial = 1 + r * (k1 + r * (k2 + r * (k3 + r * k4)))
        x, y = (
            (seen_x - 2 * p1 * x * y - p2 * (r + 2 * x * x)) / radial,
            (seen_y - 2 * p2 * x * y - p1 * (r + 2 * y * y)) / radial,
        )
    angle = x.hypot(y) if fisheye else torch.zeros_like(x)
    sideways = torch.sinc(angle / math.pi)
    directions = torch.stack([x * sideways, -y * sideways, -angle.cos()], -1).float()
    return Lens(width, height, torch.zeros_like(directions), directions)
