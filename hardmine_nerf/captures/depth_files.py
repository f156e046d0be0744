"""Reads the depth maps that LiDAR phones and RGB-D cameras write."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from PIL import Image
from torch import Tensor

from hardmine_nerf.captures.record import Capture, Frame
from hardmine_nerf.settings import InputError

MILLIMETRES = 1e-3
_MOST_PIXELS = 1 << 27
_MOST_METRES = 50
"""Floats whose median is below this are metres: as millimetres, they would be nearer than any sensor measures."""
_MOST_STRETCH = 1.05


class DepthFile(NamedTuple):
    path: Path
    unit: float | None
    """In the capture's lengths. None for millimetres, or metres if the values plainly are."""
    scale: float
    """From the capture's lengths to the cameras'."""
    photo_aspect: float

    def read(self) -> Float[Tensor, "height width"]:
        """Along the camera's axis, with 0 where it is unknown."""
        values = read_depth(self.path)
        stretch = values.shape[1] / values.shape[0] / self.photo_aspect
        if max(stretch, 1 / stretch) > _MOST_STRETCH + 1 / min(values.shape):
            raise InputError(f"{self.path} is {values.shape[1]} x {values.shape[0]}, which is not its photo's shape")
        known = values[values > 0]
        in_metres = bool((known % 1).any()) and np.median(known) < _MOST_METRES
        return torch.from_numpy(values * np.float32((self.unit or (1 if in_metres else MILLIMETRES)) * self.scale))


def depth_files(
    capture: Capture, frames: Sequence[Frame | None], scale: float, unit: float | None = None
) -> list[DepthFile | None]:
    """`scale` takes the capture's poses to the cameras'. As in Nerfstudio, `applied_scale` has passed depths by."""
    unit, scale = unit or capture.depth_unit, scale * capture.applied_scale
    return [
        DepthFile(frame.depth, unit, scale, frame.camera.width / frame.camera.height) if frame and frame.depth else None
        for frame in frames
    ]


def read_depth(path: Path) -> Float[np.ndarray, "height width"]:
    """The file's own numbers, with 0 for all that are no depth."""
    try:
        values = np.squeeze(_decode(path))
        if values.ndim != 2 or values.dtype.kind not in "fiu" or not 0 < values.size <= _MOST_PIXELS:
            raise ValueError("it must hold one number for each pixel")
        if values.dtype.itemsize == 1:
            raise ValueError("it has 8 bits, so it is a picture of depths and no measurement")
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} can't be read as a depth map ({error})") from error
    saturated = values == 65535 if values.dtype.kind != "f" else False
    return np.where(np.isfinite(values) & (values > 0) & ~np.asarray(saturated), values, 0).astype(np.float32)


def _decode(path: Path) -> np.ndarray:
    if path.suffix.lower() == ".npy":
        return np.load(path, mmap_mode="r", allow_pickle=False)
    if path.suffix.lower() == ".exr":
        import OpenEXR

        with OpenEXR.File(str(path), separate_channels=True) as file:
            # Record3D fills only one of its three channels.
            return np.fmax.reduce([each.pixels for name, each in file.channels().items() if name != "A"])
    with Image.open(path) as image:
        return np.asarray(image)
