"""Saves the depth maps of a LiDAR app's export, as 16-bit PNGs in millimetres with zeros where it is unsure."""

from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from hardmine_nerf.captures.app_exports import AppExport
from hardmine_nerf.captures.depth_files import read_depth
from hardmine_nerf.captures.images import stored_size
from hardmine_nerf.captures.record import some
from hardmine_nerf.caveats import warn
from hardmine_nerf.files import replacing
from hardmine_nerf.posing.layout import DEPTHS
from hardmine_nerf.settings import InputError

_MOST_MILLIMETRES = 65535


def save_depths(export: AppExport, copies: dict[Path, Path], work: Path) -> dict[Path, str]:
    """Gives each photo's `depth_file_path`. All photos have one or none has, as Nerfstudio's parser demands."""
    if not (files := {file.stem: file for file in export.depth_maps}):
        return {}
    saved, missing = {}, []
    for photo, copy in copies.items():
        try:
            millimetres = _millimetres(export, files[photo.stem], photo)
        except (KeyError, InputError):
            millimetres = np.zeros(stored_size(copy)[::-1], np.uint16)
            missing.append(photo.name)
        saved[photo] = f"{DEPTHS}/{copy.stem}.png"
        with replacing(work / saved[photo]) as partial:
            Image.fromarray(millimetres).save(partial)
    if missing:
        warn(f"the depth maps of {some(missing)} are missing or can't be read. The photos are used without")
    return saved


def _millimetres(export: AppExport, file: Path, photo: Path) -> np.ndarray:
    depth = read_depth(file) * (1000 if file.suffix.lower() == ".exr" else 1)
    with suppress(OSError, ValueError), Image.open(export.root / "confidence" / f"{file.stem}.png") as confidence:
        depth[np.asarray(confidence.convert("L").resize(depth.shape[::-1], Image.Resampling.NEAREST)) == 0] = 0
    image = Image.fromarray(np.rint(np.where(depth <= _MOST_MILLIMETRES, depth, 0)).astype(np.uint16))
    if export.border:  # As the photo was cropped.
        x, y = export.border * np.divide(image.size, stored_size(photo))
        image = image.resize(image.size, Image.Resampling.NEAREST, (x, y, image.width - x, image.height - y))
    return np.asarray(image)
