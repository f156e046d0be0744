"""A material given as metallic-roughness textures, shaded with a GGX lobe over a diffuse base."""

import math

import torch
from jaxtyping import Float
from torch import Tensor

from hardmine_nerf.brdf.directions import Vectors, dot

_LEAST_ROUGHNESS = 0.05
"""A perfect mirror's peak has no finite value to fit."""


class TexturedMaterial:
    """`attributes` holds each texel's linear base colour, roughness, metalness and normal."""

    def __init__(self, attributes: Float[Tensor, "height width 8"]) -> None:
        self.attributes = attributes

    def reflectance(self, wi: Vectors, wo: Vectors, attributes: Tensor | None = None) -> Float[Tensor, "samples 3"]:
        """f times the cosine of wo, at the given texels."""
        assert attributes is not None
        colour, roughness, metalness, normal = attributes.split([3, 1, 1, 3], 1)
        cosine = dot(wi, torch.nn.functional.normalize(wi + wo, dim=1))
        specular = ggx_lobe(wi, wo, normal, roughness) * schlick(0.04 * (1 - metalness) + colour * metalness, cosine)
        diffuse = colour / math.pi * (1 - metalness) * (1 - schlick(0.04, cosine)) * dot(normal, wo).clamp(min=0)
        return (specular + diffuse) * ((wi[:, 2:] > 0) & (wo[:, 2:] > 0))


def ggx_lobe(wi: Vectors, wo: Vectors, normal: Vectors, roughness: Tensor) -> Float[Tensor, "samples 1"]:
    """Times the cosine of wo, and without Fresnel's factor.

    The distribution is Walter et al. 2007, Eq. 33, and the height-correlated masking is Heitz 2014, Eq. 99.
    """
    half, spread = torch.nn.functional.normalize(wi + wo, dim=1), roughness.clamp(min=_LEAST_ROUGHNESS) ** 4
    cos_i, cos_o = dot(normal, wi).clamp(min=1e-4), dot(normal, wo).clamp(min=0)
    # The sine comes from a cross product: 1 - cos^2 would round away a sharp peak.
    off_axis = torch.linalg.cross(normal, half).square().sum(1, keepdim=True)
    facets = spread / (math.pi * (off_axis + spread * (1 - off_axis)) ** 2)
    slants = (a * (spread + (1 - spread) * b * b).sqrt() for a, b in ((cos_o, cos_i), (cos_i, cos_o)))
    return facets * 0.5 / sum(slants) * cos_o


def schlick(head_on: Tensor | float, cosine: Tensor) -> Tensor:
    """Schlick 1994's approximation of Fresnel's factor."""
    return head_on + (1 - head_on) * (1 - cosine).clamp(min=0) ** 5
