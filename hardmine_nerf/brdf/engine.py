"""A fitted material for an engine: its latents as ordinary textures, and the shader that samples them."""

import io
from typing import NamedTuple

import torch
from PIL import Image

from hardmine_nerf.brdf.glsl import numbers, write_glsl
from hardmine_nerf.brdf.neural import NeuralBrdf

_CHANNELS = 3
"""Of a texture. Importers tend to multiply colours by alpha, so there is none."""


class EngineFiles(NamedTuple):
    shader: str
    """For GLSL 3.30 and GLSL ES 3.00 alike."""
    textures: list[bytes]
    """PNG files."""
    rounded: NeuralBrdf
    """What the two compute together."""


def engine_files(brdf: NeuralBrdf) -> EngineFiles:
    if brdf.latents is None:
        return EngineFiles(_shader(brdf, "", "return neural_brdf(to_viewer, to_light);"), [], brdf)
    least, most = (each.float() for each in brdf.latents.flatten(0, 1).aminmax(dim=0))
    span = (most - least).clamp(min=1e-6)
    levels = ((brdf.latents - least) * (255 / span)).round_().byte()
    textures = []
    for channels in torch.nn.functional.pad(levels, (0, -levels.shape[2] % _CHANNELS)).split(_CHANNELS, 2):
        Image.fromarray(channels.contiguous().numpy()).save(file := io.BytesIO(), "png")
        textures.append(file.getvalue())
    uniforms = """// latents0.png to latents2.png, as linear data (not sRGB), uncompressed, with the top row at v = 0.
uniform highp sampler2D neural_latents0, neural_latents1, neural_latents2;

"""
    body = f"""vec3 a = texture(neural_latents0, uv).rgb, b = texture(neural_latents1, uv).rgb;
    vec4 first = vec4(a, b.r), second = vec4(b.gb, texture(neural_latents2, uv).rg);
    first = vec4({numbers(least[:4])}) + first * vec4({numbers(span[:4])});
    second = vec4({numbers(least[4:])}) + second * vec4({numbers(span[4:])});
    return neural_brdf(to_viewer, to_light, first, second);"""
    return EngineFiles(_shader(brdf, uniforms, body), textures, brdf._replace(latents=least + levels * (span / 255)))


def _shader(brdf: NeuralBrdf, uniforms: str, body: str) -> str:
    return f"""precision highp float;

{write_glsl(brdf)}
{uniforms}// Multiply this by a light's colour. The light's cosine is in it already.
// Both unit vectors point away from the surface: +x along u, +y up the texture, and +z along the normal.
vec3 neural_material(vec3 to_viewer, vec3 to_light, vec2 uv) {{
    {body}
}}
"""
