"""The colour pictures of a model's outputs."""

from collections.abc import Iterator
from functools import partial

import torch
from nerfstudio.utils import colormaps
from torch import Tensor

from hardmine_nerf.studio.eval.bands import map_bands

_RANKED_PIXELS = 100_000


def eval_pictures(
    outputs: dict[str, Tensor], truth: Tensor, dtype: torch.dtype = torch.float32
) -> Iterator[tuple[str, Tensor]]:
    """With their names, one at a time. It empties `outputs`, to free each as soon as it is painted."""
    paint, accumulation = partial(map_bands, dtype=dtype), outputs["accumulation"].cpu()
    for name in sorted(outputs, key=lambda name: name == "rgb"):  # Its picture is the largest.
        values = outputs.pop(name).cpu()
        if name == "rgb":
            yield "img", paint(lambda *pair: torch.cat(pair, 1), truth.cpu(), values)
        elif name in ("accumulation", "normals"):
            yield name, paint(colormaps.apply_colormap, values)
        elif "depth" not in name:
            yield name, paint(partial(colormaps.apply_float_colormap, colormap="inferno"), values)
        elif name != "expected_depth":
            yield name, _depth_picture(values, accumulation, dtype)


def _depth_picture(depth: Tensor, accumulation: Tensor, dtype: torch.dtype) -> Tensor:
    """On a log scale between percentiles, so that a few far pixels don't flatten the rest."""
    some = slice(None, None, depth.numel() // _RANKED_PIXELS + 1)
    logs, solid = depth.flatten()[some].float().clamp(min=1e-6).log(), accumulation.flatten()[some] > 0.5
    near, far = (logs[solid] if solid.any() else logs).quantile(torch.tensor([0.01, 0.99])).tolist()
    return map_bands(
        lambda band, opacities: colormaps.apply_depth_colormap(band.clamp(min=1e-6).log(), opacities, near, far),
        depth,
        accumulation,
        dtype=dtype,
    )
