"""Works on an image a band of rows at a time, as the temporaries of a 12-megapixel one would take gigabytes."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from nerfstudio.cameras.cameras import Cameras, CameraType
from nerfstudio.cameras.rays import RayBundle
from torch import Tensor

from hardmine_nerf.geometry.training_cameras import pinhole_rays

LARGE_PIXELS = 1 << 22
_PIXELS_PER_BAND = 1 << 15


def bands(height: int, width: int) -> Iterator[slice]:
    rows = max(_PIXELS_PER_BAND // width, 1)
    return (slice(top, min(top + rows, height)) for top in range(0, height, rows))


def map_bands(function: Callable[..., Tensor], *images: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """`function` takes and gives float32. Bytes stand for 0 to 1."""
    height, width = images[0].shape[:2]
    result = None
    for rows in bands(height, width):
        band = function(*(image[rows] / 255 if image.dtype == torch.uint8 else image[rows].float() for image in images))
        if result is None:
            result = band.new_empty(height, *band.shape[1:], dtype=dtype)
        result[rows] = _stored(band, dtype)
    assert result is not None
    return result


def _stored(band: Tensor, dtype: torch.dtype) -> Tensor:
    return (band * 255).round().clamp(0, 255) if dtype == torch.uint8 else band


def _compact_dtype(name: str) -> torch.dtype:
    """Bytes do for an output that is not scored, but only looked at."""
    return torch.float32 if "depth" in name else torch.float16 if name in ("rgb", "accumulation") else torch.uint8


def stock_rays(camera: Cameras, rows: slice, obb_box: Any) -> RayBundle:
    grid = torch.meshgrid(
        torch.arange(rows.start, rows.stop), torch.arange(int(camera.width.flatten()[0])), indexing="ij"
    )
    return camera.generate_rays(0, coords=torch.stack(grid, -1) + 0.5, obb_box=obb_box)


def bare_rays(camera: Cameras, rows: slice, obb_box: Any) -> RayBundle:
    """For a model that reads no pixel areas. Nerfstudio makes three rays a pixel to find those."""
    lens, kind = camera.distortion_params, int(camera.camera_type.flatten()[0])
    bent = (lens is not None and bool(lens.any())) or "terms" in (camera.metadata or {})
    if bent or kind != CameraType.PERSPECTIVE.value or obb_box is not None:
        return stock_rays(camera, rows, obb_box)
    pose, intrinsics = (
        camera.camera_to_worlds.view(-1, 3, 4)[0].cpu(),
        camera.get_intrinsics_matrices().view(-1, 3, 3)[0],
    )
    rays = pinhole_rays(pose, intrinsics, int(camera.width.flatten()[0]), range(rows.start, rows.stop))
    origins, directions = (part.unflatten(0, (rows.stop - rows.start, -1)).to(camera.device) for part in rays)
    return RayBundle(origins, directions, pixel_area=torch.zeros_like(origins[..., :1]))


@torch.no_grad()
def render_in_bands(
    model: Any,
    camera: Cameras,
    obb_box: Any,
    rays_of: Callable[[Cameras, slice, Any], RayBundle] = stock_rays,
    compact: bool = False,
) -> dict[str, Tensor]:
    """Nerfstudio would make all the rays first."""
    height, width = int(camera.height.flatten()[0]), int(camera.width.flatten()[0])
    outputs: dict[str, Tensor] = {}
    for rows in bands(height, width):
        for name, band in model.get_outputs_for_camera_ray_bundle(rays_of(camera, rows, obb_box)).items():
            if name not in outputs:
                outputs[name] = band.new_empty(height, *band.shape[1:], dtype=_compact_dtype(name) if compact else None)
            outputs[name][rows] = _stored(band, outputs[name].dtype)
    return outputs
