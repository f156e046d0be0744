"""The colour pictures of a model's outputs."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch
from nerfstudio.utils import colormaps
from torch import Tensor

from hardmine_nerf.studio.eval.bands import map_bands

_RANKED_PIXELS = 100_000
_FENCE = 2
_USUAL_COLOURS = colormaps.ColormapOptions()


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
            yield name, depth_picture(values, accumulation, dtype)


def depth_picture(
    depth: Tensor,
    accumulation: Tensor,
    dtype: torch.dtype = torch.float32,
    options: colormaps.ColormapOptions = _USUAL_COLOURS,
) -> Tensor:
    """On a log scale between percentiles, and within Tukey's upper fence, so that a sky doesn't flatten the rest."""
    some = slice(None, None, depth.numel() // _RANKED_PIXELS + 1)
    logs, solid = depth.flatten()[some].float().clamp(min=1e-6).log(), accumulation.flatten()[some] > 0.5
    shares = torch.tensor([0.01, 0.25, 0.75, 0.99])
    near, lower, upper, far = (logs[solid] if solid.any() else logs).quantile(shares).tolist()
    far, options = min(far, upper + _FENCE * (upper - lower)), replace(options, normalize=False)
    return map_bands(
        lambda band, alphas: colormaps.apply_depth_colormap(band.clamp(min=1e-6).log(), alphas, near, far, options),
        depth,
        accumulation,
        dtype=dtype,
    )
