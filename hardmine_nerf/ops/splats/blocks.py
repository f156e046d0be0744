"""Splats as the kernels hold them: in blocks of eight, with one vector for each of their numbers."""

from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from hardmine_nerf.ops.memory import aligned_empty
from hardmine_nerf.ops.splats.interface import PinholeCamera, Splats

LANES = 8
MEAN, LOG_SCALE, QUAT, OPACITY, HARMONICS = 0, 3, 6, 10, 11
"""Where each part of `Splats` begins among a block's rows."""
_INVISIBLE = -30.0

Triple = tuple[float, float, float]


def to_blocks(columns: Float[Tensor, "splats rows"]) -> Float[np.ndarray, "blocks rows 8"]:
    """The last block is filled with zeros."""
    count, rows = columns.shape
    blocks = aligned_empty((-(-count // LANES), rows, LANES), np.float32)
    padded = torch.nn.functional.pad(columns.detach().cpu().float(), (0, 0, 0, -count % LANES))
    torch.from_numpy(blocks).copy_(padded.view(len(blocks), LANES, rows).mT)
    return blocks


def from_blocks(blocks: Float[np.ndarray, "blocks rows 8"], count: int) -> Float[Tensor, "splats rows"]:
    return torch.from_numpy(blocks).mT.flatten(0, 1)[:count].clone()


def pack(splats: Splats) -> Float[np.ndarray, "blocks rows 8"]:
    splats.check_shapes()
    blocks = to_blocks(torch.cat([*splats[:3], splats.opacity_logits[:, None], splats.harmonics.flatten(1)], 1))
    if used := splats.size % LANES:
        blocks[-1, QUAT, used:], blocks[-1, OPACITY, used:] = 1, _INVISIBLE
    return blocks


def unpack(blocks: Float[np.ndarray, "blocks rows 8"], count: int) -> Splats:
    *shape, logits, harmonics = from_blocks(blocks, count).tensor_split([LOG_SCALE, QUAT, OPACITY, HARMONICS], 1)
    return Splats(*(part.contiguous() for part in (*shape, logits[:, 0], harmonics.unflatten(1, (-1, 3)))))


class Viewpoint(NamedTuple):
    """A `PinholeCamera` as plain numbers, in OpenCV's axes."""

    right: Triple
    down: Triple
    forward: Triple
    position: Triple
    fx: float
    fy: float
    cx: float
    cy: float
    x_limit: float
    y_limit: float
    near: float
    blur: float
    width: int
    height: int

    @staticmethod
    def of(camera: PinholeCamera) -> "Viewpoint":
        rotation, position = camera.world_to_camera()
        right, down, forward, origin = ((x, y, z) for x, y, z in (*rotation.tolist(), position.tolist()))
        fx, fy, cx, cy, near, blur = map(float, (camera.fx, camera.fy, camera.cx, camera.cy, camera.near, camera.blur))
        x_limit, y_limit = map(float, camera.slope_limits())
        size = int(camera.width), int(camera.height)
        return Viewpoint(right, down, forward, origin, fx, fy, cx, cy, x_limit, y_limit, near, blur, *size)
