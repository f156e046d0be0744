"""ns-render spreads its depth colours from the nearest ray to the farthest, so one distant ray flattens the rest."""

import sys
from types import SimpleNamespace
from typing import Any

from nerfstudio.utils import colormaps
from torch import Tensor

from hardmine_nerf.studio.eval.pictures import depth_picture


def _colour_depth(
    depth: Tensor, accumulation: Tensor, near_plane: Any, far_plane: Any, colormap_options: Any
) -> Tensor:
    if near_plane is None and far_plane is None:
        return depth_picture(depth.cpu(), accumulation.cpu(), options=colormap_options)
    return colormaps.apply_depth_colormap(depth, accumulation, near_plane, far_plane, colormap_options)


def colour_depths_by_quantiles(flags: Any) -> None:
    """`flags` are those of ns-render."""
    own = SimpleNamespace(**{**vars(colormaps), "apply_depth_colormap": _colour_depth})
    vars(sys.modules[type(flags).__module__])["colormaps"] = own
