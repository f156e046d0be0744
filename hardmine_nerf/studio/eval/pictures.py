"""The colour pictures of a model's outputs."""

from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from nerfstudio.utils import colormaps
from torch import Tensor

from hardmine_nerf.studio.eval.bands import is_stored_compactly, map_bands, paint

_RANKED_PIXELS = 100_000


def eval_pictures(outputs: dict[str, Tensor], truth: Tensor) -> dict[str, Tensor]:
    """Takes ns-eval's large outputs out of their dict, to free each as soon as it is painted."""
    outputs = outputs if is_stored_compactly(*truth.shape[:2]) else dict(outputs)
    pictures, accumulation = {}, outputs["accumulation"].cpu()
    for name in sorted(outputs, key=lambda name: "depth" not in name):
        values = outputs.pop(name).cpu()
        if name == "rgb":
            pictures["img"] = paint(lambda *pair: torch.cat(pair, 1), truth.cpu(), values)
        elif "depth" in name:
            pictures[name] = _depth_picture(values, accumulation)
        elif name in ("accumulation", "normals"):
            pictures[name] = paint(colormaps.apply_colormap, values)
        else:
            pictures[name] = paint(partial(colormaps.apply_float_colormap, colormap="inferno"), values)
    return pictures


def _depth_picture(depth: Tensor, accumulation: Tensor) -> Tensor:
    """On a log scale between percentiles, so that a few far pixels don't flatten the rest."""
    some = slice(None, None, depth.numel() // _RANKED_PIXELS + 1)
    logs, solid = depth.flatten()[some].float().clamp(min=1e-6).log(), accumulation.flatten()[some] > 0.5
    near, far = (logs[solid] if solid.any() else logs).quantile(torch.tensor([0.01, 0.99])).tolist()
    return paint(
        lambda band, opacities: colormaps.apply_depth_colormap(band.clamp(min=1e-6).log(), opacities, near, far),
        depth,
        accumulation,
    )


def banded_colormaps() -> Any:
    """Stands in for Nerfstudio's module in ns-render."""

    def apply_colormap(image: Tensor, colormap_options: Any) -> Tensor:
        if not is_stored_compactly(*image.shape[:2]):
            return colormaps.apply_colormap(image, colormap_options)
        if colormap_options.normalize:  # That needs the whole image at once.
            return paint(torch.clone, colormaps.apply_colormap(map_bands(torch.clone, image), colormap_options))
        return paint(partial(colormaps.apply_colormap, colormap_options=colormap_options), image)

    def apply_depth_colormap(depth: Tensor, accumulation: Tensor, **options: Any) -> Tensor:
        if not is_stored_compactly(*depth.shape[:2]):
            return colormaps.apply_depth_colormap(depth, accumulation, **options)
        if options["colormap_options"].normalize:
            return paint(torch.clone, colormaps.apply_depth_colormap(depth.float(), accumulation, **options))
        for name, extreme in (("near_plane", depth.min()), ("far_plane", depth.max())):
            options[name] = float(extreme) if options[name] is None else options[name]
        return paint(partial(colormaps.apply_depth_colormap, **options), depth, accumulation)

    replaced = {"apply_colormap": apply_colormap, "apply_depth_colormap": apply_depth_colormap}
    return SimpleNamespace(**{**vars(colormaps), **replaced})
