"""Paints a texture from the views that see each texel, in two bands (Baumberg 2002).

Broad colour is a mean over many views, which hides seams and highlights. Detail comes from the best few, so that small
errors of the shape don't blur it.
"""

import math
from collections.abc import Callable

import cv2
import numpy as np
import torch
from jaxtyping import Float, UInt8
from scipy import ndimage
from scipy.spatial import KDTree
from torch import Tensor
from torch.nn.functional import grid_sample

from hardmine_nerf.export.mesh.atlas import Texels
from hardmine_nerf.export.mesh.depths import DepthMap, median_footprint
from hardmine_nerf.export.mesh.raycasting import MeshCaster
from hardmine_nerf.export.mesh.surfaces import Surface, unit
from hardmine_nerf.export.mesh.views import View, directions_of, project

_BROAD_PIXELS = 3.0
_DETAIL_POWER = 4
_SHARPENING = 0.7
"""Gives back what is lost by interpolating the photo, and then the texture."""
_SLACK_PIXELS = 2.0
_IN_FRONT, _DOUBT = 0.9, 0.005
"""Where the field has something this far in front of the mesh, or the mesh an outline, a view counts for little."""
_FULL_TRUST = 0.08
"""A texel that is seen less well than by one view at this squared cosine fades into the colours nearby."""
_LEAST_WEIGHT = 1e-6
_TEXELS_PER_CHUNK = 1 << 17
_FILLING_POINTS, _FILLING_NEIGHBOURS = 20_000, 24


def baked(
    surface: Surface, texels: Texels, side: int, maps: list[DepthMap], show: Callable[[float], None]
) -> UInt8[np.ndarray, "side side 3"]:
    """sRGB at the mean exposure. The surface is in scene coordinates."""
    caster, corners = MeshCaster(surface), surface.vertices[surface.faces]
    positions, counts = (
        torch.from_numpy(texels.interpolated(corners)),
        np.bincount(texels.faces, minlength=len(corners)),
    )
    normals, vertices = unit(surface.area_vectors()), torch.from_numpy(surface.vertices).float()
    usual_footprint = median_footprint(maps)
    sums = torch.zeros(len(positions), 9)
    for done, scan in enumerate(maps):
        show(done / len(maps))
        facing = np.einsum("ij,ij->i", normals, scan.camera.pose[:, 3].numpy() - corners[:, 0]) > 0
        framed = np.flatnonzero(np.repeat(facing & _in_picture(scan, vertices, surface.faces), counts))
        weights, limits = _weights_and_depth_limits(scan, caster, usual_footprint)
        if not len(framed) or not weights.any():
            continue
        bands = _bands(scan.view, len(framed) / float((weights[1] > 0).float().mean()))
        for chunk in torch.from_numpy(framed).split(_TEXELS_PER_CHUNK):
            sums.index_add_(0, chunk, _contributions(scan, positions.index_select(0, chunk), bands, weights, limits))
    broad, weight, detail, detail_weight, trust = sums.split([3, 1, 3, 1, 1], 1)
    colours = (broad / weight.clamp(min=1e-30) + detail / detail_weight.clamp(min=1e-30)).numpy()
    shares = (trust / _FULL_TRUST).clamp(max=1).square().numpy()
    seen = shares[:, 0] == 1
    unseen = Texels(*(each[~seen] for each in texels))
    filling = unseen.interpolated(_nearby(surface.vertices, positions.numpy(), colours, seen)[surface.faces])
    colours[~seen] = filling + shares[~seen] * (colours[~seen] - filling)
    return _padded(texels, colours, side)


def _in_picture(scan: DepthMap, vertices: Tensor, faces: np.ndarray) -> np.ndarray:
    """The faces that don't lie wholly beyond one edge of it."""
    pixels, depths = (each.numpy() for each in project(scan.camera, vertices))
    beyond = np.column_stack([pixels < 0, pixels > (scan.camera.width, scan.camera.height), depths <= 0])
    first, second, third = np.packbits(beyond, 1)[:, 0][faces.T]
    return first & second & third == 0


def _weights_and_depth_limits(scan: DepthMap, caster: MeshCaster, usual_footprint: float) -> tuple[Tensor, Tensor]:
    """For each pixel of the depth map: its weight and trust, and the depth beyond which a texel is hidden."""
    camera, hits = scan.camera, caster.picture(scan.camera)
    depths, around = hits["t_hit"].clip(max=1e9), np.ones((3, 3), np.uint8)
    cosines = np.abs(np.einsum("...i,...i", hits["primitive_normals"], unit(directions_of(camera).numpy())))
    cosines = cv2.GaussianBlur(cosines, (0, 0), 1.0)
    slack = _SLACK_PIXELS * depths / camera.fx / cosines.clip(min=0.15)
    on_outline = cv2.dilate(depths, around) - cv2.erode(depths, around) > 3 * slack
    doubted = on_outline | ((scan.depths.numpy() > 0) & (scan.depths.numpy() < _IN_FRONT * depths))
    # A photo's share fades towards its frame and its mask, or those would show as seams.
    unmasked = np.pad(~scan.view.masked(camera), 1).view(np.uint8)
    fade = cv2.distanceTransform(unmasked, cv2.DIST_L2, 3)[1:-1, 1:-1] / (0.05 * min(camera.width, camera.height))
    sharpness = (usual_footprint * scan.view.camera.fx / depths).clip(0.05, 3)
    trust = cosines**2 * np.where(doubted, _DOUBT, depths < 1e9)
    weights = np.stack([trust * sharpness * fade.clip(max=1), trust])
    return torch.from_numpy(weights).float(), torch.from_numpy(depths + slack).float()


def _bands(view: View, most_pixels: float) -> Float[Tensor, "9 height width"]:
    """Blurred and sharpened RGBA, and the plain alpha. A photo that is finer than the texture is shrunk."""
    assert view.photo is not None
    rgba = view.photo.copy()
    rgba[..., 0] = np.minimum(rgba[..., 0], rgba[..., 3])
    if (zoom := math.sqrt(2 * most_pixels / rgba[..., 0].size)) < 1:
        size = [math.ceil(zoom * each) for each in rgba.shape[1::-1]]
        rgba = cv2.resize(rgba, size, interpolation=cv2.INTER_AREA)
    rgba = cv2.multiply(rgba, 1 / (255 * np.array([*view.gains, 1.0])), dtype=cv2.CV_32F)
    alphas, blurred = rgba[..., 3:], cv2.GaussianBlur(rgba, (0, 0), _BROAD_PIXELS)
    sharp = cv2.addWeighted(rgba, 1 + _SHARPENING, cv2.GaussianBlur(rgba, (5, 5), 0.7), -_SHARPENING, 0)
    return torch.from_numpy(np.concatenate([blurred, sharp, alphas], 2)).permute(2, 0, 1)


def _contributions(
    scan: DepthMap, points: Tensor, bands: Tensor, weights: Tensor, limits: Tensor
) -> Float[Tensor, "points 9"]:
    pixels, depths = project(scan.camera, points)
    grid = (pixels * pixels.new_tensor([2 / scan.camera.width, 2 / scan.camera.height]) - 1).clamp(-2, 2)[None, None]

    def sampled(planes: Tensor, mode: str = "bilinear") -> Tensor:
        return grid_sample(planes[None], grid, mode, align_corners=False)[0, :, 0]

    blurred, sharpened, alpha = sampled(bands).split(4)
    broad, colours = (each[:3] / each[3].clamp(min=1e-3) for each in (blurred, sharpened))
    weight, trust = sampled(weights)[:, None] * ((depths > 0) & (depths < sampled(limits[None], "nearest"))) * alpha**4
    sharp = weight.clamp(min=_LEAST_WEIGHT) ** (_DETAIL_POWER - 1) * weight
    return torch.cat([broad * weight, weight, (colours - broad) * sharp, sharp, trust]).T


def _nearby(vertices: np.ndarray, positions: np.ndarray, colours: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """For what no view saw, such as a base: the mean colour of the seen texels nearest to each vertex."""
    if not seen.any():
        return np.full_like(vertices, 0.5)
    some = np.flatnonzero(seen)[:: seen.sum() // _FILLING_POINTS + 1]
    ranks = range(1, min(_FILLING_NEIGHBOURS, len(some)) + 1)
    return colours[some][KDTree(positions[some]).query(vertices, list(ranks))[1]].mean(1)


def _padded(texels: Texels, colours: np.ndarray, side: int) -> UInt8[np.ndarray, "side side 3"]:
    """The gaps take the nearest chart's colours, which filtering and mipmaps will read."""
    texture, empty = np.zeros((side * side, 3), np.uint8), np.ones(side * side, bool)
    texture[texels.places], empty[texels.places] = (colours.clip(0, 1) * 255).round(), False
    rows, columns = ndimage.distance_transform_edt(
        empty.reshape(side, side), return_distances=False, return_indices=True
    )
    return texture.take(rows * side + columns, 0)
