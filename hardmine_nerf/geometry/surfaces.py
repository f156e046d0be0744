"""A coarse sample of the surfaces that the photos show, in which every pixel counts alike."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import avg_pool2d, normalize

PictureRenderer = Callable[[Tensor, np.ndarray, int, int], Sequence[Any]]
"""From a pose, intrinsics, a width and a height, to colours, depths along the optical axis, and opacities."""

_VIEWS, _SIDE = 32, 32
_WIDEST_TAN_HALF_FOV = 1.2
_SMOOTH = 0.8
"""The least cosine between the normals on a pixel's two sides. Below it, the pixel is on an edge or in haze."""


class Surfaces(NamedTuple):
    points: Float[Tensor, "points 3"]
    normals: Float[Tensor, "points 3"]
    """Towards the camera that saw them, and zero where the surface is not smooth."""
    directions: Float[Tensor, "points 3"]
    picture_offsets: Float[Tensor, "points 3"]
    """From the middle of the image plane to the pixel."""
    distances: Float[Tensor, " points"]
    recession: Float[Tensor, " points"]
    """The logarithm of the depth, less its mean in that picture."""
    brightness: Float[Tensor, " points"]
    detail: Float[Tensor, " points"]
    """How much the brightness differs from the neighbouring pixels'."""

    @staticmethod
    def none() -> "Surfaces":
        return Surfaces(*torch.zeros(4, 0, 3).double(), *torch.zeros(4, 0).double())

    @staticmethod
    def seen(
        poses: Float[Tensor, "views 3 4"], tan_half_fovs: Float[Tensor, "views 2"], render: PictureRenderer
    ) -> "Surfaces":
        views = torch.linspace(0, len(poses) - 1, min(len(poses), _VIEWS)).round().long()
        spans = tan_half_fovs.clamp(max=_WIDEST_TAN_HALF_FOV)
        parts = (_seen_from(poses[view].cpu().double(), spans[view], render) for view in views)
        return Surfaces(*map(torch.cat, zip(*parts, strict=True)))


def _seen_from(pose: Float[Tensor, "3 4"], span: Float[Tensor, "2"], render: PictureRenderer) -> Surfaces:
    """The picture is square whatever the photo's shape, so a photo on its side gives the same points."""
    half, (across, down) = _SIDE / 2, span.tolist()
    intrinsics = np.array([[half / across, 0, half], [0, half / down, half], [0, 0, 1]])
    colours, depths, opacities = (torch.as_tensor(each).double() for each in render(pose, intrinsics, _SIDE, _SIDE))
    steps = (torch.arange(_SIDE).double() + 0.5) / half - 1
    y, x = torch.meshgrid(-down * steps, across * steps, indexing="ij")
    offsets = (torch.stack([x, y, -torch.ones_like(x)], -1) * depths[..., None]) @ pose[:, :3].T

    inner = offsets[1:-1, 1:-1]
    arms = [each - inner for each in (offsets[1:-1, 2:], offsets[:-2, 1:-1], offsets[1:-1, :-2], offsets[2:, 1:-1])]
    faces = normalize(torch.stack([torch.linalg.cross(arms[index - 1], arms[index]) for index in range(4)]), dim=-1)
    smooth = (faces[:2] * faces[2:]).sum(-1).amin(0) > _SMOOTH
    normals = normalize(faces.sum(0), dim=-1)
    normals *= -(normals * inner).sum(-1, keepdim=True).sign() * smooth[..., None]  # A pose may be mirrored.
    solid = ((opacities > 0.5) & (depths > 0))[1:-1, 1:-1]
    greys = colours.mean(-1)
    detail = (greys[1:-1, 1:-1] - avg_pool2d(greys[None], 3, 1)[0]).abs()
    seen, log_depths = inner[solid], depths[1:-1, 1:-1][solid].log()
    return Surfaces(
        points=seen + pose[:, 3],
        normals=normals[solid],
        directions=normalize(seen, dim=1),
        picture_offsets=torch.stack([x, y], -1)[1:-1, 1:-1][solid] @ pose[:, :2].T,
        distances=seen.norm(dim=1),
        recession=log_depths - log_depths.mean(),
        brightness=greys[1:-1, 1:-1][solid],
        detail=detail[solid],
    )
