"""Reads a folder of textures as each texel's attributes, and says how."""

import math
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

import torch
from jaxtyping import Float
from torch import Tensor

from hardmine_nerf.brdf.settings import TextureChoices
from hardmine_nerf.brdf.texture_files import read_texture, texture_size
from hardmine_nerf.brdf.texture_names import Convention
from hardmine_nerf.brdf.texture_sets import MapSource, choose_maps, flag_of, stated_convention
from hardmine_nerf.settings import InputError

_GREY = 0.02
"""The most that a grey image's channels differ, on average."""
_CLEAR_CORRELATION = 0.5
_ABSENT = {"metalness": ("none, so no metal", (0.0,)), "normal": ("none, so flat", (0.0, 0.0, 1.0))}

Planes = Float[Tensor, "channels height width"]


def read_attributes(
    folder: Path, choices: TextureChoices, say: Callable[[str], None]
) -> Float[Tensor, "height width 8"]:
    """Linear base colour, roughness, metalness and normal, at the size of the largest map."""
    (sources, unused), read = choose_maps(folder, choices), lru_cache(1)(read_texture)
    width, height = max((texture_size(source.file) for source in sources.values()), key=math.prod)
    packed = sources["roughness"].channel == "g"
    maps = {}
    for wanted in ("base_color", "roughness", "metalness", "normal"):
        source, planes = sources.get(wanted), None
        if source is not None:
            rgba, is_float = read(source.file)
            if wanted == "base_color":
                planes, how = (rgba[:3], "linear") if is_float else (_linear(rgba[:3]), "sRGB")
            elif wanted == "normal":
                planes, how = _normals(rgba, source, stated_convention(source, choices), packed, say)
            else:
                planes, how = _scalar(rgba, source)
        if source is None or planes is None:
            said, values = _ABSENT[wanted]
            maps[wanted] = torch.tensor(values)[:, None, None].expand(-1, height, width)
        else:
            said = f"{source.file.name}, {how}"
            maps[wanted] = torch.nn.functional.interpolate(planes[None], (height, width), mode="bilinear")[0]
        say(f"{wanted.replace('_', ' ').capitalize()}: {said}")
    if unused:
        say(f"Unused: {', '.join(file.name for file in unused)}")
    maps["normal"] = torch.nn.functional.normalize(maps["normal"], dim=0)
    return torch.cat([each.permute(1, 2, 0) for each in maps.values()], 2)


def _linear(srgb: Tensor) -> Tensor:
    return torch.where(srgb < 0.04045, srgb / 12.92, ((srgb + 0.055) / 1.055) ** 2.4)


def _scalar(rgba: Planes, source: MapSource) -> tuple[Planes | None, str]:
    channel, grey = source.channel, float((rgba[:2] - rgba[1:3]).abs().mean()) < _GREY
    if source.name and channel == "b" and grey and source.name.words in ("metalrough", "metalroughness"):
        return None, ""  # As in rusty_metal_rough, where the metal is the material's name.
    if not (channel or grey or float(rgba[1:3].mean()) < _GREY):
        raise InputError(
            f"{source.file} is in colour, so it may hold several maps. Say which channel is the {source.role}, as "
            f"in {flag_of(source.role)} {source.file.name}:g"
        )
    if source.name and channel == "a" and bool((rgba[3] == 1).all()):
        raise InputError(
            f"{source.file} should hold the smoothness in its alpha channel, and is opaque. Export it with alpha, or "
            "name another image with --roughness or --smoothness"
        )
    planes, how = rgba["rgba".index(channel or "r")][None], f"channel {channel.upper()}" if channel else "grey"
    return (1 - planes, f"{how}, as smoothness") if source.role == "smoothness" else (planes, how)


def _normals(
    rgba: Planes, source: MapSource, convention: Convention | None, packed: bool, say: Callable[[str], None]
) -> tuple[Planes, str]:
    """Sets that pack roughness into green come in both conventions under one name, so there the slopes decide."""
    x, y, z = 2 * rgba[:3] - 1
    if float(z.mean()) < 0.1:
        if float(rgba[2].std().nan_to_num()) > _GREY:
            raise InputError(f"{source.file} is no tangent-space normal map. Name one with --normal, or give none")
        z = (1 - x * x - y * y).clamp(min=0).sqrt()  # Only two channels are stored.
    if convention is None and _looks_like_directx(x, y):
        convention = "directx" if packed else None
        if not packed:
            say(f"Warning: {source.file.name} looks like a DirectX map. If it is, give --normal-convention directx.")
    normals = torch.stack([x, -y if convention == "directx" else y, z.clamp(min=0.05)])
    return normals, "DirectX (green down)" if convention == "directx" else "OpenGL (green up)"


def _looks_like_directx(x: Tensor, y: Tensor) -> bool:
    """The slopes of a surface have no curl: x changes down the rows as a downward y does along them."""
    down, along = x[2:, 1:-1] - x[:-2, 1:-1], y[1:-1, 2:] - y[1:-1, :-2]
    return bool((down * along).sum() > _CLEAR_CORRELATION * down.norm() * along.norm())
