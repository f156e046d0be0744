"""A fitted material on a lit sphere, as one HTML file."""

import base64
import math

import numpy as np
import torch
from jaxtyping import Float
from torch.nn.functional import normalize

from hardmine_nerf.brdf.engine import EngineFiles
from hardmine_nerf.brdf.neural import NeuralBrdf
from hardmine_nerf.brdf.pictures import LIGHTS
from hardmine_nerf.export.page.template import ORBIT_HELP, Poster, filled_page, page_source

_DISTANCE, _TAN_HALF_FOV = 4.0, 0.3
_AROUND, _ABOVE = -40, 38
"""The direction of the first of `LIGHTS`, which the sliders move."""
_BACKDROP = 0.15
"""As in material/sphere.glsl."""
_POSTER_SIDE = 384
_SLIDERS = f"""<form>
<label>Light around <input type="range" name="around" min="-180" max="180" value="{_AROUND}"></label>
<label>Light above <input type="range" name="above" min="-90" max="90" value="{_ABOVE}"></label>
</form>"""


def material_page(name: str, files: EngineFiles, exposure: float) -> bytes:
    """With the lights of sphere.png. Given its `exposure`, the page opens as bright as that."""
    lights = [{"direction": direction, "strength": exposure * strength} for direction, strength in LIGHTS]
    textures = [base64.b64encode(texture).decode() for texture in files.textures]
    stage = {"position": [0, 0, _DISTANCE], "target": [0, 0, 0], "up": [0, 1, 0], "tanHalfFov": _TAN_HALF_FOV}
    return filled_page(
        name,
        Poster(lit_sphere(files.rounded, _POSTER_SIDE, _AROUND, _ABOVE, exposure), 1),
        3 * [_BACKDROP],
        scripts=("material/main.js",),
        settings={"stage": stage, "textures": textures, "lights": lights},
        parts={"shader": f"#version 300 es\n{files.shader}\n{page_source('material/sphere.glsl')}"},
        help_text=ORBIT_HELP,
        form=_SLIDERS,
    )


@torch.no_grad()
def lit_sphere(
    brdf: NeuralBrdf, side: int, around: float, above: float, exposure: float
) -> Float[np.ndarray, "side side 3"]:
    """The page's opening view, in torch. The key light's angles are in degrees."""
    line = _TAN_HALF_FOV * (2 * (torch.arange(side) + 0.5) / side - 1)
    y, x = torch.cartesian_prod(-line, line).T
    rays, eye = normalize(torch.stack([x, y, -torch.ones_like(x)], 1)), torch.tensor([0, 0, _DISTANCE])
    discriminants = (rays @ eye) ** 2 - _DISTANCE**2 + 1
    normals = eye - (rays @ eye + discriminants.clamp(min=0).sqrt())[:, None] * rays
    x, y, z = normals.T
    tangents = normalize(torch.stack([z, 0 * x, -x], 1))
    frames = torch.stack([tangents, torch.linalg.cross(normals, tangents), normals], 1)
    around, above = math.radians(around), math.radians(above)
    key = math.sin(around) * math.cos(above), math.sin(above), math.cos(around) * math.cos(above)
    uv = torch.stack([x.atan2(z), -y.clamp(-1, 1).asin()], 1) / math.pi + 0.5
    to_viewer, radiance = -(frames @ rays[..., None])[..., 0], torch.zeros_like(rays)
    for direction, strength in ((key, LIGHTS[0][1]), *LIGHTS[1:]):
        radiance += exposure * strength * brdf(to_viewer, frames @ normalize(torch.tensor(direction), dim=0), uv)
    colours = ((radiance / (1 + radiance)) ** (1 / 2.2)).where(discriminants[:, None] > 0, _BACKDROP)
    return colours.view(side, side, 3).numpy()
