"""The field's depths, as a range scanner would give them."""

from typing import NamedTuple

import cv2
import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import cosine_similarity

from hardmine_nerf.export.frames import FieldRenderer
from hardmine_nerf.export.mesh.views import View, directions_of, intrinsics_matrix, resized
from hardmine_nerf.ops.splats.interface import PinholeCamera

FAR = 1e6
"""The depth of a clear pixel."""
_OPAQUE, _CLEAR = 0.5, 0.3


class DepthMap(NamedTuple):
    camera: PinholeCamera
    depths: Float[Tensor, "height width"]
    """Along the optical axis. 0 where the photo is masked, or the field is neither opaque nor clear."""
    view: View
    """With the field's own render, if it had no photo."""

    def positions(self) -> Float[Tensor, "height width 3"]:
        return self.camera.pose[:, 3] + self.depths[..., None] * directions_of(self.camera)

    def hits(self) -> Tensor:
        return (self.depths > 0) & (self.depths < FAR)

    def points(self) -> Float[Tensor, "points 3"]:
        return self.positions()[self.hits()]

    def incidences(self) -> Float[Tensor, "height width"]:
        """The cosine between each pixel's ray and the surface's normal. It is near 0 at an outline."""
        smooth = torch.from_numpy(cv2.GaussianBlur(self.depths.numpy(), (5, 5), 1.0))
        down, across = torch.gradient(self._replace(depths=smooth).positions(), dim=(0, 1))
        return cosine_similarity(torch.linalg.cross(down, across), directions_of(self.camera), 2, 1e-20).abs()


def depth_map(field: FieldRenderer, view: View, pixels: float, quantile: float = 0.5) -> DepthMap:
    """The depths are where that share of the opacity is reached."""
    camera = resized(view.camera, pixels)
    colours, depths, opacities = field.render(
        camera.pose, intrinsics_matrix(camera), camera.width, camera.height, quantile
    )
    depths = np.where(opacities > _OPAQUE, depths, np.float32(FAR) * (opacities < _CLEAR)) * ~view.masked(camera)
    if view.photo is None:
        alphas = opacities[..., None].clip(0, 1)
        premultiplied = (colours - (1 - alphas) * np.array(field.header.background)).clip(0, alphas)
        view = View(camera, (np.dstack([premultiplied, alphas]) * 255).round().astype(np.uint8))
    return DepthMap(camera, torch.from_numpy(depths).float(), view)


def median_footprint(maps: list[DepthMap]) -> float:
    """The usual width of a photo's pixel on the surface."""
    seeing = (each for each in maps if each.hits().any())
    return float(np.median([float(each.depths[each.hits()].median()) / each.view.camera.fx for each in seeing]))
