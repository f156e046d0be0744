"""Materials that are hard for a small network, made from a seed: turning anisotropy, steep normals, and layers."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import interpolate, normalize

from hardmine_nerf.brdf.directions import Vectors, dot
from hardmine_nerf.brdf.textured import TexturedMaterial, ggx_lobe, schlick

_SIDE = 256
_SCRATCHES = 150
_BRASS, _STEEL, _PAINT = (0.91, 0.78, 0.42), (0.56, 0.57, 0.58), (0.55, 0.02, 0.03)

Plane = Float[Tensor, "side side"]


class BrushedMetal(NamedTuple):
    attributes: Float[Tensor, "side side 8"]
    """Brightness, roughness along and across the brushing, the cosine and sine of twice its angle, and the normal."""

    def reflectance(self, wi: Vectors, wo: Vectors, attributes: Tensor | None = None) -> Float[Tensor, "samples 3"]:
        assert attributes is not None
        brightness, along, across, cosine, sine, normal = attributes.split([1, 1, 1, 1, 1, 3], 1)
        angle = torch.atan2(2 * sine - 1, 2 * cosine - 1) / 2
        bitangent = normalize(torch.linalg.cross(normal, torch.cat([angle.cos(), angle.sin(), 0 * angle], 1)), dim=1)
        frame = torch.stack([torch.linalg.cross(bitangent, normal), bitangent, normal], 1)
        widths, half = torch.cat([along, across, torch.ones_like(along)], 1).square(), normalize(wi + wo, dim=1)
        own_i, own_o, own_half = ((frame * each[:, None]).sum(2) for each in (wi, wo, half))
        facets = 1 / (math.pi * widths.prod(1, keepdim=True) * dot(own_half / widths, own_half / widths) ** 2)
        cos_i, cos_o = own_i[:, 2:].clamp(min=1e-4), own_o[:, 2:].clamp(min=0)
        slants = sum(a * (b * widths).norm(dim=1, keepdim=True) for a, b in ((cos_o, own_i), (cos_i, own_o)))
        tint = schlick(brightness * wi.new_tensor(_BRASS), dot(wi, half))
        return facets * 0.5 / slants * tint * cos_o * ((wi[:, 2:] > 0) & (wo[:, 2:] > 0))


class CoatedFlakes(NamedTuple):
    attributes: Float[Tensor, "side side 8"]
    """The flakes' cover, brightness and roughness, the coat's roughness and thickness, and the flakes' normal."""

    def reflectance(self, wi: Vectors, wo: Vectors, attributes: Tensor | None = None) -> Float[Tensor, "samples 3"]:
        assert attributes is not None
        cover, brightness, roughness, coat_roughness, thickness, normal = attributes.split([1, 1, 1, 1, 1, 3], 1)
        cos_i, cos_o, flat = wi[:, 2:].clamp(min=1e-4), wo[:, 2:].clamp(min=1e-4), wi.new_tensor([0, 0, 1])
        coat = ggx_lobe(wi, wo, flat.expand_as(wi), coat_roughness) * schlick(0.04, dot(wi, normalize(wi + wo, dim=1)))
        paint = wi.new_tensor(_PAINT)
        base = cover * brightness * paint**0.3 * ggx_lobe(wi, wo, normal, roughness)
        base += (1 - cover) * paint * cos_o / math.pi
        passed = (1 - schlick(0.04, cos_i)) * (1 - schlick(0.04, cos_o)) * paint ** (0.05 * thickness / cos_i)
        return (coat + passed * paint ** (0.05 * thickness / cos_o) * base) * ((wi[:, 2:] > 0) & (wo[:, 2:] > 0))


def _noise(cells: int, generator: torch.Generator, mode: str = "bilinear") -> Plane:
    return interpolate(torch.rand(1, 1, cells, cells, generator=generator), (_SIDE, _SIDE), mode=mode)[0, 0]


def _normals(heights: Plane) -> tuple[Tensor, ...]:
    """Heights are in texels."""
    down, along = torch.gradient(heights)
    return normalize(torch.stack([-along, down, torch.ones_like(heights)]), dim=0).unbind()


def _brushed_metal(generator: torch.Generator) -> BrushedMetal:
    rows, columns = torch.meshgrid(*[torch.linspace(-1, 1, _SIDE)] * 2, indexing="ij")
    twice = 2 * (torch.atan2(columns, rows) + 2 * _noise(4, generator))
    shades = 0.7 + 0.3 * _noise(32, generator), 0.15 + 0.1 * _noise(16, generator), 0.4 + 0.2 * _noise(64, generator)
    turn = twice.cos() / 2 + 0.5, twice.sin() / 2 + 0.5
    return BrushedMetal(torch.stack([*shades, *turn, *_normals(5 * _noise(16, generator))], 2))


def _scratched_steel(generator: torch.Generator) -> TexturedMaterial:
    texels, grooves = torch.cartesian_prod(*[torch.arange(float(_SIDE))] * 2), torch.zeros(_SIDE**2)
    for row, column, turn, length, depth in torch.rand(_SCRATCHES, 5, generator=generator).tolist():
        cosine, sine = math.cos(math.pi * turn), math.sin(math.pi * turn)
        offsets = (texels - _SIDE * torch.tensor([row, column])) @ torch.tensor([[cosine, -sine], [sine, cosine]])
        reach = (offsets / torch.tensor([10 + 60 * length, 1.5])).square().sum(1)
        grooves = grooves.maximum(depth * (-reach.clamp(max=30)).exp())
    grooves = grooves.view(_SIDE, _SIDE)
    colour = torch.tensor(_STEEL)[:, None, None] * (0.8 + 0.2 * _noise(32, generator))
    roughness = 0.15 + 0.1 * _noise(16, generator) + 0.25 * grooves
    normals = _normals(14 * _noise(20, generator) - 2.5 * grooves)
    return TexturedMaterial(torch.stack([*colour, roughness, torch.ones_like(grooves), *normals], 2))


def _coated_flakes(generator: torch.Generator) -> CoatedFlakes:
    cover, brightness, roughness, x, y = (_noise(_SIDE // 4, generator, "nearest") for _ in range(5))
    coat = 0.1 + 0.08 * _noise(8, generator), _noise(6, generator)
    normals = normalize(torch.stack([0.8 * x - 0.4, 0.8 * y - 0.4, torch.ones_like(x)]), dim=0)
    return CoatedFlakes(torch.stack([cover**0.5, 0.6 + 0.4 * brightness, 0.2 + 0.15 * roughness, *coat, *normals], 2))


GENERATORS: dict[str, Callable[[torch.Generator], BrushedMetal | TexturedMaterial | CoatedFlakes]] = {
    "brushed-metal": _brushed_metal,
    "scratched-steel": _scratched_steel,
    "coated-flakes": _coated_flakes,
}
