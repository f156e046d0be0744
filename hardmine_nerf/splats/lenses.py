"""Splats are drawn through pinholes, so any other lens is cut into one pinhole view, or into the faces of a cube."""

import math
from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np
import torch
from jaxtyping import Float
from scipy.spatial import KDTree
from torch import Tensor
from torch.nn.functional import interpolate, normalize

from hardmine_nerf.geometry.pixel_table import Lens, lattice_pixels
from hardmine_nerf.ops.splats.interface import PinholeCamera, SplatImage

_WIDEST_SLOPE, _FACE_SLOPE = 1.5, 1.04
"""Tangents of the widest angle off the axis that one view takes, and of a face's, which overlaps its neighbours."""
_EXACT_PIXELS, _SEARCH_STRIDE = 0.05, 4
_CUBE = ((0, 0), (1, 0), (2, 0), (3, 0), (0, 1), (0, 3))
"""Quarter turns to the side, and up."""
OUTSIDE = -1e4


class Cut(NamedTuple):
    camera: PinholeCamera
    """Its pose is a rotation in the lens's own frame."""
    sources: Float[np.ndarray, "height width 2"] | None
    """Each pixel's column and row in the photo, or `OUTSIDE`. None if the photo is this very view."""

    def posed(self, pose: Float[Tensor, "3 4"], near: float) -> PinholeCamera:
        turned = pose[:, :3].float() @ self.camera.pose[:, :3]
        return self.camera._replace(pose=torch.cat([turned, pose[:, 3:].float()], 1), near=near)


def is_central(lens: Lens) -> bool:
    """Whether its rays meet in a point, as those of a stereo panorama or an orthophoto don't."""
    return bool(lens.origins.abs().max() < 1e-5)


def cut_lens(lens: Lens) -> list[Cut]:
    rays, pixels = normalize(lens.directions.float(), dim=2), lattice_pixels(lens.width, lens.height).flip(-1)
    middle_row, middle_column = rays[len(rays) // 2], rays[:, rays.shape[1] // 2]
    fx, fy = _focal(middle_row, pixels[0, :, 0]), _focal(middle_column, pixels[:, 0, 1])
    slopes = _slopes(rays)
    if slopes.abs().max() > _WIDEST_SLOPE:
        faces = (_covering(rays, _rotation(*turns), min(fx, fy), min(fx, fy), _FACE_SLOPE) for turns in _CUBE)
        return [Cut(face, _sources(face, rays, pixels)) for face in faces if face is not None]
    focals = (pixels[-1, -1] - pixels[0, 0]) / (slopes[-1, -1] - slopes[0, 0])
    centre = pixels[0, 0] - focals * slopes[0, 0]
    if (slopes * focals + centre - pixels).abs().max() < _EXACT_PIXELS and (focals > 0).all():
        (fx, fy), (cx, cy) = focals.tolist(), centre.tolist()
        return [Cut(PinholeCamera(torch.eye(3, 4), fx, fy, cx, cy, lens.width, lens.height), None)]
    camera = _covering(rays, torch.eye(3), fx, fy, _WIDEST_SLOPE)
    return [] if camera is None else [Cut(camera, _sources(camera, rays, pixels))]


def through_lens(
    draw: Callable[[PinholeCamera], SplatImage], lens: Lens, cuts: list[Cut], pose: Float[Tensor, "3 4"], near: float
) -> Float[Tensor, "height width 4"]:
    """Colours over black, and opacities, at the photo's own pixels."""
    picture, best = torch.zeros(lens.height, lens.width, 4), torch.full((lens.height, lens.width), torch.inf)
    for cut in cuts:
        image, camera = draw(cut.posed(pose, near)), cut.camera
        rgba = torch.cat([image.colours, image.opacities[..., None]], 2)
        if cut.sources is None:
            return rgba
        slopes = _slopes(lens_directions(lens) @ camera.pose[:, :3])
        at = slopes * slopes.new_tensor([camera.fx, camera.fy]) + slopes.new_tensor([camera.cx, camera.cy]) - 0.5
        warped = resampled(rgba.numpy(), at.nan_to_num(0, 0, 0).numpy())
        off_axis = slopes.abs().amax(2)
        picture, best = torch.from_numpy(warped).where((off_axis < best)[..., None], picture), best.minimum(off_axis)
    return picture


def resampled(
    picture: np.ndarray, sources: Float[np.ndarray, "height width 2"], how: int = cv2.INTER_CUBIC
) -> np.ndarray:
    return cv2.remap(picture, sources[..., 0], sources[..., 1], how, borderMode=cv2.BORDER_REPLICATE)


def lens_directions(lens: Lens) -> Float[Tensor, "height width 3"]:
    return _at_every_pixel(lens.directions, lens)


def lens_origins(lens: Lens) -> Float[Tensor, "height width 3"]:
    return _at_every_pixel(lens.origins, lens)


def pixel_directions(camera: PinholeCamera, columns: Tensor, rows: Tensor) -> Float[Tensor, "... 3"]:
    """In the frame of the camera's pose, with a length of 1 along the optical axis."""
    x, y = torch.broadcast_tensors((columns + 0.5 - camera.cx) / camera.fx, (camera.cy - rows - 0.5) / camera.fy)
    return torch.stack([x, y, -torch.ones_like(x)], -1) @ camera.pose[:, :3].T


def project(camera: PinholeCamera, points: Float[np.ndarray, "points 3"]) -> tuple[np.ndarray, np.ndarray]:
    """Columns and rows from the picture's corner, and depths. What lies behind the camera is far off the picture."""
    pose = camera.pose.numpy()
    x, y, z = ((points - pose[:, 3]) @ pose[:, :3]).T
    ahead = np.maximum(-z, 1e-3 * camera.near)
    return np.stack([camera.cx + camera.fx * x / ahead, camera.cy - camera.fy * y / ahead], 1), -z


def _at_every_pixel(lattice: Float[Tensor, "down across 3"], lens: Lens) -> Float[Tensor, "height width 3"]:
    planes = lattice.float().permute(2, 0, 1)[None]
    return interpolate(planes, (lens.height, lens.width), mode="bilinear", align_corners=True)[0].permute(1, 2, 0)


def _slopes(rays: Float[Tensor, "... 3"]) -> Float[Tensor, "... 2"]:
    """Right and down, over the depth. Infinite behind the camera."""
    return (rays[..., :2] * rays.new_tensor([1, -1]) / -rays[..., 2:]).where(rays[..., 2:] < 0, torch.inf)


def _focal(rays: Float[Tensor, "nodes 3"], pixels: Float[Tensor, " nodes"]) -> float:
    """Pixels a radian, in the middle of a line of the lattice."""
    after = len(rays) // 2
    return float((pixels[after] - pixels[after - 1]) / (rays[after] - rays[after - 1]).norm().clamp(min=1e-9))


def _rotation(sideways: int, upwards: int) -> Float[Tensor, "3 3"]:
    quarter_side, quarter_up = torch.tensor([[[0, 0, 1], [0, 1, 0], [-1, 0, 0]], [[1, 0, 0], [0, 0, -1], [0, 1, 0]]])
    return (quarter_side.matrix_power(sideways) @ quarter_up.matrix_power(upwards)).float()


def _covering(rays: Tensor, rotation: Tensor, fx: float, fy: float, widest: float) -> PinholeCamera | None:
    """The smallest view in that direction that holds the rays within the `widest` slope."""
    slopes = _slopes(rays @ rotation).view(-1, 2)
    if (slopes.abs().amax(1) <= widest).sum() < 4:
        return None
    slopes = slopes[slopes.abs().amax(1) < 1.1 * widest].clamp(-widest, widest)
    (left, top), (right, bottom) = slopes.amin(0).tolist(), slopes.amax(0).tolist()
    size = math.ceil((right - left) * fx) + 1, math.ceil((bottom - top) * fy) + 1
    return PinholeCamera(torch.nn.functional.pad(rotation, (0, 1)), fx, fy, 0.5 - left * fx, 0.5 - top * fy, *size)


def _sources(camera: PinholeCamera, rays: Tensor, pixels: Tensor) -> Float[np.ndarray, "height width 2"]:
    """Inverts the lens: a Gauss-Newton step from the nearest node of its lattice."""
    spacing, size = pixels[1, 1] - pixels[0, 0], pixels[-1, -1] + 0.5
    down, across = torch.gradient(rays, spacing=spacing.flip(0).tolist(), dim=(0, 1), edge_order=1)
    jacobians = torch.stack([across, down], 3).view(-1, 3, 2)
    inverses = torch.linalg.solve(jacobians.mT @ jacobians + 1e-14 * torch.eye(2), jacobians.mT)
    wanted = normalize(
        pixel_directions(camera, torch.arange(camera.width), torch.arange(camera.height)[:, None]), dim=2
    )
    stride = min(_SEARCH_STRIDE, math.ceil(spacing.min() / 2))
    rays, pixels = rays.view(-1, 3), pixels.reshape(-1, 2)
    nodes = torch.from_numpy(KDTree(rays.numpy()).query(wanted[::stride, ::stride].numpy())[1])
    nodes = nodes[torch.arange(camera.height)[:, None] // stride, torch.arange(camera.width) // stride]
    off = wanted - rays[nodes]
    sources = pixels[nodes] + (inverses[nodes] * off[:, :, None]).sum(3)
    close = off.norm(dim=2) < 2 * spacing.max() / min(camera.fx, camera.fy)
    inside = close & ((sources >= 0) & (sources <= size)).all(2)
    return (sources - 0.5).where(inside[..., None], OUTSIDE).numpy()
