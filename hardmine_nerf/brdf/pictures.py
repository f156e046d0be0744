"""A material on a lit sphere, how far a fit is from it, and how the ensemble's members fared."""

import math
from collections import defaultdict
from collections.abc import Callable
from itertools import pairwise
from typing import BinaryIO, NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from PIL import Image
from torch import Tensor

from hardmine_nerf.brdf.directions import Vectors
from hardmine_nerf.brdf.fitting import Reading
from hardmine_nerf.brdf.neural import NeuralBrdf, texels_at
from hardmine_nerf.brdf.samples import Material

_SIDE = 256
LIGHTS = (((-0.5, 0.6, 0.6), 2.0), ((0.8, 0.1, 0.4), 0.8), ((0.3, -0.7, -0.5), 1.5))
"""Key, fill and rim: their directions, with the viewer at +z, and their strengths."""


class Comparison(NamedTuple):
    flip: float
    """Mean HDR FLIP over the sphere."""
    picture: Image.Image
    exposure: float
    """The picture's gain on linear light, which brings the material to middle grey."""


def lit_sphere(reflectance: Callable[[Vectors, Vectors, Tensor], Tensor]) -> tuple[Float[Tensor, "y x 3"], Tensor]:
    """Linear light, and which pixels the sphere covers. wi points to the viewer, and wo to a light."""
    line = (torch.arange(_SIDE) + 0.5) * (2.1 / _SIDE) - 1.05
    y, x = torch.meshgrid(-line, line, indexing="ij")
    inside = x * x + y * y < 1
    x, y = x[inside], y[inside]
    normals = torch.stack([x, y, (1 - x * x - y * y).clamp(min=1e-8).sqrt()], 1)
    tangents = torch.nn.functional.normalize(torch.stack([normals[:, 2], 0 * x, -x], 1), dim=1)
    frames = torch.stack([tangents, torch.linalg.cross(normals, tangents), normals], 1)
    uv, picture = (
        torch.stack([torch.atan2(x, normals[:, 2]), -y.asin()], 1) / math.pi + 0.5,
        torch.zeros(_SIDE, _SIDE, 3),
    )
    for direction, strength in LIGHTS:
        light = torch.nn.functional.normalize(torch.tensor(direction), dim=0)
        picture[inside] += strength * reflectance(frames[..., 2], frames @ light, uv)
    return picture, inside


def compare(material: Material, brdf: NeuralBrdf) -> Comparison:
    import flip_evaluator
    from matplotlib import colormaps

    texture = material.attributes
    truth, inside = lit_sphere(
        lambda wi, wo, uv: material.reflectance(wi, wo, None if texture is None else texels_at(texture, uv))
    )
    fitted = lit_sphere(brdf.__call__)[0].nan_to_num(0).clamp(max=1e8)
    # FLIP finds its exposures from the median pixel, and gives up if that is black.
    floor = max(1e-4 * float(truth[inside].mean()), 1e-6)
    errors = flip_evaluator.evaluate((truth + floor).numpy(), (fitted + floor).numpy(), "HDR", applyMagma=False)[0][
        ..., 0
    ]
    exposure = 0.25 / float(truth[inside].mean(1).add(floor).log().mean().exp().clamp(min=0.01))
    shown = [((each * exposure / (1 + each * exposure)) ** (1 / 2.2)).numpy() for each in (truth, fitted)]
    pixels = np.concatenate([*shown, colormaps["magma"](errors)[..., :3]], 1)
    picture = Image.fromarray(np.rint(255 * pixels).astype(np.uint8))
    return Comparison(float(errors[inside.numpy()].mean()), picture, exposure)


def plot_losses(history: list[Reading], winner: int, file: BinaryIO) -> None:
    from matplotlib.figure import Figure

    curves = defaultdict(list)
    for progress, numbers, losses in history:
        for number, loss in zip(numbers, losses, strict=True):
            curves[number].append((progress, loss))
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for number, curve in curves.items():
        style = (
            {"color": "crimson", "zorder": 3, "label": "kept"} if number == winner else {"color": "grey", "alpha": 0.4}
        )
        axes.plot(*zip(*curve, strict=True), linewidth=1, **style)  # type: ignore[arg-type]
    for before, after in pairwise(history):
        if len(after.numbers) < len(before.numbers):
            axes.axvline(before.progress, color="black", linestyle=":", linewidth=1)
            axes.text(before.progress, 0.97, f" {len(after.numbers)}", transform=axes.get_xaxis_transform(), va="top")
    axes.set(
        xlabel="Part of the run",
        ylabel="Training loss",
        xscale="log",  # The prunings all come early.
        yscale="log",
        title=f"{len(curves)} members, and those left after each pruning",
    )
    axes.legend(loc="upper right")
    figure.savefig(file, format="png", dpi=110)
