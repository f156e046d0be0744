"""Writes a fitted material as one GLSL function, with its weights as constants."""

import torch
from torch import Tensor

from hardmine_nerf.brdf.neural import NeuralBrdf
from hardmine_nerf.ops.material_layout import FRAMES, LEAK, SMOOTHING, Activation

_ACTIVATIONS = {
    Activation.LEAKY_RELU: f"    return max(x, {LEAK} * x);",
    Activation.LEAKY_SMELU: f"""    vec4 bend = clamp(x + {SMOOTHING}, 0.0, {2 * SMOOTHING});
    return {LEAK} * x + {1 - LEAK} * (bend * bend / {4 * SMOOTHING} + max(x - {SMOOTHING}, 0.0));""",
}
_DIRECTIONS = {
    "stable": [],
    "rusinkiewicz": [
        "vec2 turn = dot(h.xy, h.xy) > 0.0 ? normalize(h.xy) : vec2(1.0, 0.0);",
        "d.xy = vec2(dot(turn, d.xy), turn.x * d.y - turn.y * d.x);",
    ],
    "plain": ["h = d = vec3(0.0);"],
}


def write_glsl(brdf: NeuralBrdf) -> str:
    textured = brdf.latents is not None
    lines = [
        "if (wi.z <= 0.0 || wo.z <= 0.0) return vec3(0.0);",
        "vec3 h = normalize(wi + wo), axis = vec3(h.y, -h.x, 0.0);",
        "vec3 d = h.z * wi + cross(axis, wi) + dot(axis, wi) * axis / (1.0 + h.z);",
        *_DIRECTIONS[brdf.directions],
        "mat3x4 w = transpose(mat4x3(wi, wo, h, d));",
    ]
    inputs = ["w[0]", "w[1]", "w[2]"]
    if textured:
        latents = ["latents0", "latents1"]
        lines += _layer("offset", brdf.layers[0][0], torch.zeros(1, 6 * FRAMES), latents, activated=False)
        offsets, inputs = [f"offset{index // 4}.{'xyzw'[index % 4]}" for index in range(6 * FRAMES)], []
        for frame in range(FRAMES):
            normal, tangent = (", ".join(offsets[6 * frame + at :][:3]) for at in (0, 3))
            lines.append(f"vec3 n{frame} = normalize(vec3({normal}) + vec3(0.0, 0.0, 1.0));")
            lines.append(f"vec3 t{frame} = normalize(vec3({tangent}) + vec3(1.0, 0.0, 0.0));")
            lines.append(f"mat3x4 frame{frame} = w * mat3(t{frame}, cross(n{frame}, t{frame}), n{frame});")
            inputs += [f"frame{frame}[{axis}]" for axis in range(3)]
        inputs += latents
    for name, (matrix, bias, activation) in zip(("first", "second", "logs"), brdf.layers[-3:], strict=True):
        lines += _layer(name, matrix, bias, inputs, activated=activation != Activation.NONE)
        inputs = [f"{name}{index}" for index in range(-(-matrix.shape[1] // 4))]
    body = "\n".join(f"    {line}" for line in [*lines, "return exp(logs0.rgb);"])
    latent_note = "// latents0 and latents1 are channels 0-3 and 4-7 of the latent texture.\n" if textured else ""
    return f"""vec4 neural_brdf_activate(vec4 x) {{
{_ACTIVATIONS[Activation(brdf.layers[-2][2])]}
}}

// The reflectance times the cosine of wo, for unit vectors in the surface's frame, where +z is the normal.
// wi points to the viewer, and wo to the light.
{latent_note}vec3 neural_brdf(vec3 wi, vec3 wo{", vec4 latents0, vec4 latents1" if textured else ""}) {{
{body}
}}
"""


def _layer(name: str, matrix: Tensor, bias: Tensor, inputs: list[str], activated: bool) -> list[str]:
    """As products of 4 x 4 blocks. GLSL fills a matrix by columns, which are the rows of an [in, out] block."""
    matrix = torch.nn.functional.pad(matrix, (0, -matrix.shape[1] % 4, 0, -matrix.shape[0] % 4))
    biases, lines = torch.nn.functional.pad(bias[0], (0, -bias.shape[1] % 4)).split(4), []
    for index, columns in enumerate(matrix.split(4, 1)):
        products = (f"mat4({numbers(block)}) * {each}" for block, each in zip(columns.split(4), inputs, strict=True))
        total = "\n        + ".join([f"vec4({numbers(biases[index])})", *products])
        lines.append(f"vec4 {name}{index} = {f'neural_brdf_activate({total})' if activated else total};")
    return lines


def numbers(values: Tensor) -> str:
    return ", ".join(f"{value:.8e}" for value in values.flatten().tolist())
