"""One picture for the viewer: rendered in bands that can be abandoned, then coloured."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from nerfstudio.cameras.cameras import Cameras
from nerfstudio.model_components.renderers import background_color_override_context
from nerfstudio.utils.colormaps import ColormapOptions, apply_colormap
from torch import Tensor

from hardmine_nerf.studio.base_model import BaseModel
from hardmine_nerf.studio.eval.pictures import depth_picture

Outputs = dict[str, Tensor]
_PLAIN = {"rgb", "accumulation", "depth"}


@contextmanager
def rendering(model: Any, names: set[str], background: tuple[int, int, int] | None) -> Iterator[None]:
    """Meanwhile, the model finds no slow output that `names` leaves out."""
    colour = background and background_color_override_context(torch.tensor(background, device=model.device) / 255)
    can_skip = isinstance(model, BaseModel)
    if can_skip:
        model.config.plain_outputs = names <= _PLAIN
    try:
        with colour or nullcontext():
            yield
    finally:
        if can_skip:
            model.config.plain_outputs = False


def render_frame(model: Any, camera: Cameras, box: Any, band_rays: int, is_stale: Callable[[], bool]) -> Outputs | None:
    """None if it went stale on the way."""
    height, rows, bands = int(camera.height), max(band_rays // int(camera.width), 1), list[Outputs]()
    for top in range(0, height, rows):
        if top and is_stale():
            return None
        band = replace(camera, cy=camera.cy - top, height=torch.full_like(camera.height, min(rows, height - top)))
        bands.append(model.get_outputs_for_camera(band.to(model.device), obb_box=box))
    return {name: torch.cat([band[name] for band in bands]).cpu() for name in bands[0]}


def coloured(outputs: Outputs, name: str, options: ColormapOptions) -> Tensor:
    if "depth" in name:
        return depth_picture(outputs[name], outputs["accumulation"], options=options)
    return apply_colormap(outputs[name], options).float()


def z_depths(outputs: Outputs, camera: Cameras) -> Tensor:
    """Along the optical axis, so that the scene hides the frustums and paths behind it. Empty space hides nothing."""
    across = (torch.arange(int(camera.width)) + 0.5 - camera.cx[0]) / camera.fx[0]
    down = (torch.arange(int(camera.height)) + 0.5 - camera.cy[0]) / camera.fy[0]
    depths = outputs["depth"][..., 0] / (1 + across**2 + down[:, None] ** 2).sqrt()
    return depths.where(outputs["accumulation"][..., 0] > 0.5, torch.inf)


def letterboxed(image: np.ndarray, aspect: float) -> np.ndarray:
    """The browser stretches a picture over its canvas, and a path's preview has the video's shape."""
    height, width = image.shape[:2]
    bars = (max(int((full - side) / 2), 0) for full, side in ((width / aspect, height), (height * aspect, width)))
    return np.pad(image, [*((bar, bar) for bar in bars), (0, 0)])
