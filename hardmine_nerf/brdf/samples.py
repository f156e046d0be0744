"""Opens a material, and draws training samples of it."""

import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

import torch
from jaxtyping import Float
from torch import Tensor

from hardmine_nerf.brdf.directions import Vectors, describe, dot, draw_pairs, mirrored, spherical
from hardmine_nerf.brdf.generated import GENERATORS
from hardmine_nerf.brdf.measured import MeasuredMaterial
from hardmine_nerf.brdf.settings import Parameterisation, TextureChoices
from hardmine_nerf.brdf.texture_maps import read_attributes
from hardmine_nerf.brdf.textured import TexturedMaterial
from hardmine_nerf.ops.material_layout import ATTRIBUTES, SAMPLE, TARGET
from hardmine_nerf.settings import InputError

_IMPORTANT_SHARE, _CANDIDATES = 0.05, 12
_SAMPLES_PER_CHUNK = 1 << 14


class Material(Protocol):
    @property
    def attributes(self) -> Float[Tensor, "height width 8"] | None:
        """None if it is the same all over."""

    def reflectance(self, wi: Vectors, wo: Vectors, attributes: Tensor | None = None) -> Float[Tensor, "samples 3"]: ...


def open_material(
    path: Path, choices: TextureChoices | None = None, say: Callable[[str], None] = lambda _: None
) -> Material:
    if path.is_dir():
        return TexturedMaterial(read_attributes(path, choices or TextureChoices(), say))
    if choices not in (None, TextureChoices()):
        raise InputError(f"The flags that name maps are for a folder of textures, and {path} is none")
    generated = None if path.exists() else re.fullmatch(rf"({'|'.join(GENERATORS)})(?:-(\d{{1,9}}))?", str(path))
    if generated:
        return GENERATORS[generated[1]](torch.Generator().manual_seed(int(generated[2] or 0)))
    return MeasuredMaterial(path)


def encoder_inputs(attributes: Float[Tensor, "... 8"]) -> Float[Tensor, "... 8"]:
    """About zero."""
    return torch.cat([2 * attributes[..., :5] - 1, attributes[..., 5:] - attributes.new_tensor([0, 0, 1])], -1)


def draw_samples(material: Material, count: int, parameterisation: Parameterisation, seed: int) -> Tensor:
    """[count, SAMPLE], in random order."""
    generator, samples = torch.Generator().manual_seed(seed), torch.zeros(count, SAMPLE)
    for chunk in samples.split(_SAMPLES_PER_CHUNK):
        (wi, wo), attributes = draw_pairs(len(chunk), generator), None
        if material.attributes is not None:
            texels = material.attributes.flatten(0, 1)
            attributes = texels[torch.randint(len(texels), (len(chunk),), generator=generator)]
            chunk[:, ATTRIBUTES:] = encoder_inputs(attributes)
        some = (torch.rand(len(chunk), generator=generator) < _IMPORTANT_SHARE).nonzero()[:, 0]
        wo[some] = _important(material, wi[some], wo[some], None if attributes is None else attributes[some], generator)
        chunk[:, :TARGET] = describe(wi, wo, parameterisation)
        chunk[:, TARGET : TARGET + 3] = material.reflectance(wi, wo, attributes) ** (1 / 3)
    return samples


def _important(
    material: Material, wi: Vectors, wo: Vectors, attributes: Tensor | None, generator: torch.Generator
) -> Vectors:
    """A wo about in proportion to the reflectance, by resampling candidates. It works for any material."""
    wi, attributes = (None if each is None else each.repeat_interleave(_CANDIDATES, 0) for each in (wi, attributes))  # type: ignore[assignment]
    spread, turn, luck = torch.rand(3, len(wi), generator=generator)
    theta = spread**2 * (math.pi / 2)
    half = spherical(theta, turn * (2 * math.pi))
    candidates = mirrored(wi, half)
    inverse_densities = spread * theta.sin() * dot(wi, half)[:, 0].abs()
    weights = material.reflectance(wi, candidates, attributes).sum(1) * inverse_densities
    best, index = (weights / -luck.log()).view(-1, _CANDIDATES).max(1)
    return candidates.view(-1, _CANDIDATES, 3)[torch.arange(len(wo)), index].where(best[:, None] > 0, wo)
