"""A material given as metallic-roughness textures, shaded with a GGX lobe over a diffuse base."""

import math
import re
from pathlib import Path

import torch
from jaxtyping import Float
from torch import Tensor

from hardmine_nerf.brdf.directions import Vectors, dot
from hardmine_nerf.captures.images import read_image, stored_size
from hardmine_nerf.settings import InputError

_NAMES = {
    "base_color": {"color", "colour", "basecolor", "basecolour", "albedo", "diffuse", "diff"},
    "roughness": {"roughness", "rough"},
    "metalness": {"metalness", "metallic", "metal"},
    "normal": {"normal", "normalgl", "nor"},
}
_DEFAULTS = {"metalness": (0.0, 0.0, 0.0), "normal": (0.5, 0.5, 1.0)}
_ENDINGS = {".png", ".jpg", ".jpeg", ".tif", ".tiff", ".tga", ".bmp", ".webp"}
_LEAST_ROUGHNESS = 0.05
"""A perfect mirror's peak has no finite value to fit."""


class TexturedMaterial:
    """`attributes` holds each texel's linear base colour, roughness, metalness and normal."""

    attributes: Float[Tensor, "height width 8"]

    def __init__(self, folder: Path) -> None:
        files = _find_maps(folder)
        width, height = size = stored_size(files["base_color"])
        maps = {name: torch.tensor(value).expand(height, width, 3) for name, value in _DEFAULTS.items()}
        for name, file in files.items():
            maps[name] = torch.from_numpy(read_image(file, stored_size(file), size))[..., :3] / 255
        srgb, normals = maps["base_color"], 2 * maps["normal"] - 1
        linear = torch.where(srgb < 0.04045, srgb / 12.92, ((srgb + 0.055) / 1.055) ** 2.4)
        normals = torch.nn.functional.normalize(
            torch.cat([normals[..., :2], normals[..., 2:].clamp(min=0.05)], 2), dim=2
        )
        self.attributes = torch.cat([linear, maps["roughness"][..., :1], maps["metalness"][..., :1], normals], 2)

    def reflectance(self, wi: Vectors, wo: Vectors, attributes: Tensor | None = None) -> Float[Tensor, "samples 3"]:
        """f times the cosine of wo, at the given texels."""
        assert attributes is not None
        colour, roughness, metalness, normal = attributes.split([3, 1, 1, 3], 1)
        half, spread = torch.nn.functional.normalize(wi + wo, dim=1), roughness.clamp(min=_LEAST_ROUGHNESS) ** 4
        cos_i, cos_o = dot(normal, wi).clamp(min=1e-4), dot(normal, wo).clamp(min=0)
        # The sine comes from a cross product: 1 - cos^2 would round away a sharp peak.
        off_axis = torch.linalg.cross(normal, half).square().sum(1, keepdim=True)
        facets = spread / (math.pi * (off_axis + spread * (1 - off_axis)) ** 2)
        slants = (a * (spread + (1 - spread) * b * b).sqrt() for a, b in ((cos_o, cos_i), (cos_i, cos_o)))
        grazing = (1 - dot(wi, half)).clamp(min=0) ** 5
        head_on = 0.04 * (1 - metalness) + colour * metalness
        specular = facets * 0.5 / sum(slants) * (head_on + (1 - head_on) * grazing)
        diffuse = colour / math.pi * (1 - metalness) * 0.96 * (1 - grazing)
        return (specular + diffuse) * cos_o * ((wi[:, 2:] > 0) & (wo[:, 2:] > 0))


def _find_maps(folder: Path) -> dict[str, Path]:
    """A map is known by the last word of its name, sizes aside, as in `Metal053_1K_Color.jpg` or `oak_rough_2k.png`."""
    found: dict[str, Path] = {}
    for file in sorted(folder.iterdir()):
        words = [word for word in re.split(r"[\W_]+", file.stem.lower()) if not re.fullmatch(r"\d*k?|gl|map", word)]
        role = next((role for role, names in _NAMES.items() if words and words[-1] in names), None)
        if role and file.suffix.lower() in _ENDINGS and not file.name.startswith("."):
            if role in found:
                raise InputError(f"{folder} has two {role} maps, {found[role].name} and {file.name}. Remove one")
            found[role] = file
    if missing := sorted(_NAMES.keys() - _DEFAULTS.keys() - found.keys()):
        raise InputError(f"{folder} has no {missing[0]} map. It needs base_color.png and roughness.png, or the like")
    return found
