"""Decodes a texture at its full depth."""

from pathlib import Path

import cv2
import numpy as np
import OpenEXR
import torch
from jaxtyping import Float
from torch import Tensor

from hardmine_nerf.captures.images import Size, read_image, stored_size
from hardmine_nerf.settings import InputError

ENDINGS = {".png", ".jpg", ".jpeg", ".tif", ".tiff", ".tga", ".bmp", ".webp", ".exr"}
LONGEST_SIDE = 8192


def texture_size(file: Path) -> Size:
    if file.suffix.lower() != ".exr":
        return stored_size(file)
    first, last = _open_exr(file, header_only=True).header()["dataWindow"]
    return int(last[0] - first[0] + 1), int(last[1] - first[1] + 1)


def read_texture(file: Path) -> tuple[Float[Tensor, "4 height width"], bool]:
    """RGBA from 0 to 1, and whether it was stored as floats, in which colours are linear."""
    size = texture_size(file)
    if max(size) > LONGEST_SIDE:
        raise InputError(f"{file} is {size[0]} x {size[1]}, and a texture's side may be at most {LONGEST_SIDE}")
    if file.suffix.lower() == ".exr":
        channels = _open_exr(file, separate_channels=True).channels()
        names = [name for name in "RGBA" if name in channels] or list(channels)[:1]
        pixels = np.stack([channels[name].pixels for name in names], 2)
    else:
        pixels = read_image(file, size, size)
        # Pillow keeps only the upper 8 of 16 bits in colour, and OpenCV spoils some 8-bit images with alpha.
        deep = cv2.imdecode(np.fromfile(file, np.uint8), cv2.IMREAD_UNCHANGED)
        if deep is not None and deep.dtype in (np.uint16, np.float32):
            pixels = deep[..., None] if deep.ndim == 2 else deep[..., [2, 1, 0, 3][: deep.shape[2]]]
    is_float = pixels.dtype.kind == "f"
    values = torch.from_numpy(pixels.astype(np.float32)).permute(2, 0, 1)
    values = values.nan_to_num_().clamp_(0, 1) if is_float else values.div_(np.iinfo(pixels.dtype).max)
    if len(values) < 4:
        values = torch.cat([values if len(values) == 3 else values[:1].expand(3, -1, -1), torch.ones_like(values[:1])])
    return values, is_float


def _open_exr(file: Path, **options: bool) -> OpenEXR.File:
    try:
        opened = OpenEXR.File(str(file), **options)
        opened.header()
    except (RuntimeError, ValueError, IndexError) as error:
        raise InputError(f"{file} can't be read as an image: {error}") from error
    return opened
