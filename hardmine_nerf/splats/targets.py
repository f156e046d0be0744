"""A pinhole view that the splats learn from, at its own size and at smaller ones."""

from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Int32, UInt8

from hardmine_nerf.ops.splats.blending import TILE
from hardmine_nerf.ops.splats.blocks import Triple
from hardmine_nerf.ops.splats.interface import PinholeCamera
from hardmine_nerf.ops.splats.loss import IGNORED

BORDER = TILE - 1
"""Of ignored pixels around a picture, so that every pixel is in some whole tile however the tiles are shifted."""
_FEWEST_PIXELS = 50_000
_HALVED_BLUR = 0.14
"""What is left of the viewers' blur at half the size, and that of averaging four pixels."""


class Level(NamedTuple):
    camera: PinholeCamera
    words: Int32[np.ndarray, "height width"]
    """As `ops.splats.loss` reads them, with the border."""

    def rgba(self) -> UInt8[np.ndarray, "height width 4"]:
        """An ignored pixel has no alpha."""
        return self.words[..., None].view(np.uint8)


class Target(NamedTuple):
    levels: list[Level]
    """The finest, and one of half its width unless that would be tiny."""
    gains: Triple
    shrink: float = 1.0
    """How many times coarser its finest level is than the other targets'."""


def make_target(
    camera: PinholeCamera,
    rgba: UInt8[np.ndarray, "height width 4"],
    usable: Bool[np.ndarray, "height width"] | None,
    gains: Triple,
    most_pixels: float,
) -> Target:
    """The colours are premultiplied. The picture is halved until it has at most `most_pixels`."""
    levels: list[Level] = []
    while True:
        if camera.width * camera.height <= max(most_pixels, 4 * _FEWEST_PIXELS):
            words = np.ascontiguousarray(rgba).view(np.int32)[..., 0]
            words = np.pad(
                words if usable is None else np.where(usable, words, np.int32(IGNORED)), BORDER, constant_values=IGNORED
            )
            height, width = words.shape
            levels.append(
                Level(camera._replace(cx=camera.cx + BORDER, cy=camera.cy + BORDER, width=width, height=height), words)
            )
        width, height = camera.width // 2, camera.height // 2
        if len(levels) == 2 or (levels and width * height < _FEWEST_PIXELS):
            return Target(levels, gains)
        fx, fy, cx, cy = (each / 2 for each in camera[1:5])
        camera = PinholeCamera(camera.pose, fx, fy, cx, cy, width, height, camera.near, _HALVED_BLUR)
        rgba = cv2.resize(rgba[: 2 * height, : 2 * width], (width, height), interpolation=cv2.INTER_AREA)
        if usable is not None:
            usable = usable[: 2 * height, : 2 * width].reshape(height, 2, width, 2).all((1, 3))
