"""Our cameras as Nerfstudio's, so that eval and render rays are the training rays for every camera model."""

from typing import Any

import torch
from nerfstudio.cameras.cameras import CAMERA_MODEL_TO_TYPE, Cameras, CameraType
from nerfstudio.cameras.rays import RayBundle
from torch import Tensor

from hardmine_nerf.captures.cameras import COLMAP_TERMS, OPENCV_TERMS, TERMS, Camera
from hardmine_nerf.captures.images import Size

_OWN_MODELS = ("OPENCV_FISHEYE", *COLMAP_TERMS)
"""Nerfstudio lacks COLMAP's, and its fisheye has no ray on the axis."""
_MOST_TERMS = max(map(len, TERMS.values()))


class AnyModelCameras(Cameras):
    """The model and its terms are in `metadata`, whose tensors follow the cameras when they are indexed or moved."""

    def _generate_rays_from_coords(
        self,
        camera_indices: Tensor,
        coords: Tensor,
        camera_opt_to_camera: Tensor | None = None,
        *more: Any,
        **named: Any,
    ) -> RayBundle:
        rays = super()._generate_rays_from_coords(camera_indices, coords, camera_opt_to_camera, *more, **named)
        del rays.metadata["model"], rays.metadata["terms"]
        camera_indices, coords = camera_indices.to(self.device), coords.to(self.device)
        rays.directions = rays.directions.clone()
        for index in camera_indices.reshape(-1, self.ndim).unique(dim=0):
            at = tuple(index.tolist())
            if (number := int(self.metadata["model"][at])) < 0:
                continue
            model, own = _OWN_MODELS[number], (camera_indices == index).all(-1)
            fx, fy, cx, cy = (float(each[at]) for each in (self.fx, self.fy, self.cx, self.cy))
            terms = tuple(self.metadata["terms"][at][: len(TERMS[model])].tolist())
            camera = Camera(model, int(self.width[at]), int(self.height[at]), fx, fy, cx, cy, terms)
            local = torch.from_numpy(camera.directions(coords[own].flip(-1).double().cpu().numpy())).to(rays.directions)
            if camera_opt_to_camera is not None:
                local = (camera_opt_to_camera[own][:, :, :3] @ local[..., None])[..., 0]
            rays.directions[own] = torch.nn.functional.normalize(local @ self.camera_to_worlds[at][:, :3].T, dim=1)
        return rays


def nerfstudio_cameras(cameras: list[Camera], sizes: list[Size], poses: Tensor) -> Cameras:
    """For photos resized to `sizes`."""

    def columns(rows: list[Any], width: int, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.tensor([[*row, *[0] * (width - len(row))] for row in rows], dtype=dtype).view(-1, width)

    pixels = columns(sizes, 2, torch.int64)
    scales = pixels / columns([each.size for each in cameras], 2, torch.float64)
    intrinsics = columns([(each.fx, each.fy, each.cx, each.cy) for each in cameras], 4, torch.float64)
    distortion = columns([each.terms if TERMS[each.model] == OPENCV_TERMS else () for each in cameras], 6)
    types = columns([[_nearest_type(each.model).value] for each in cameras], 1, torch.int64)
    fields = poses, *(intrinsics * scales.repeat(1, 2)).float().split(1, 1), *pixels.split(1, 1), distortion, types
    models = [[_OWN_MODELS.index(each.model) if each.model in _OWN_MODELS else -1] for each in cameras]
    if all(model == [-1] for model in models):
        return Cameras(*fields)
    terms = columns([each.terms for each in cameras], _MOST_TERMS)
    return AnyModelCameras(*fields, metadata={"model": columns(models, 1, torch.int64), "terms": terms})


def _nearest_type(model: str) -> CameraType:
    return CameraType.FISHEYE if "FISHEYE" in model else CAMERA_MODEL_TO_TYPE.get(model, CameraType.PERSPECTIVE)
