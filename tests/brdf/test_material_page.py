"""The latent textures and their shader, in GLSL ES 3.00 on the page, against torch."""

import math

import numpy as np
import pytest
import torch
from browser import CHROMIUM, NAME, opened, picture
from materials import measured_fields, tensor_file, write_textures

from hardmine_nerf.brdf.engine import engine_files
from hardmine_nerf.brdf.fitting import first_values
from hardmine_nerf.brdf.neural import bake
from hardmine_nerf.brdf.samples import open_material
from hardmine_nerf.brdf.settings import FitSettings
from hardmine_nerf.export.material_page import material_page

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs chromium on the path")
SIDE = 96


def expected(brdf, around, above):
    """From 4 radii away, on +z."""
    line = 0.3 * (2 * (torch.arange(SIDE) + 0.5) / SIDE - 1)
    y, x = torch.cartesian_prod(-line, line).T
    rays, eye = torch.nn.functional.normalize(torch.stack([x, y, -torch.ones_like(x)], 1)), torch.tensor([0.0, 0, 4])
    square = (rays @ eye) ** 2 - 15
    normals = eye - (rays @ eye + square.clamp(min=0).sqrt())[:, None] * rays
    x, y, z = normals.T
    tangents = torch.nn.functional.normalize(torch.stack([z, 0 * x, -x], 1))
    frames = torch.stack([tangents, torch.linalg.cross(normals, tangents), normals], 1)
    around, above = math.radians(around), math.radians(above)
    light = torch.tensor([math.sin(around) * math.cos(above), math.sin(above), math.cos(around) * math.cos(above)])
    uv = torch.stack([x.atan2(z), -y.clamp(-1, 1).asin()], 1) / math.pi + 0.5
    radiance = 3 * brdf(-(frames @ rays[..., None])[..., 0], frames @ light, uv)
    return ((radiance / (1 + radiance)) ** (1 / 2.2)).where(square[:, None] > 0, 0.15).view(SIDE, SIDE, 3).numpy()


@pytest.mark.parametrize("textured", [False, True])
def test_the_page_shows_what_torch_does_wherever_the_light_is(tmp_path, textured):
    (tmp_path / "measured").write_bytes(tensor_file(measured_fields()))
    material = open_material(write_textures(tmp_path / "textures") if textured else tmp_path / "measured")
    layout = FitSettings().layout(material.attributes is not None)
    brdf = bake(layout, 1.5 * first_values(layout, 1, 0)[0], material, "stable")
    (tmp_path / "page.html").write_bytes(material_page(NAME, engine_files(brdf)))
    with opened(tmp_path / "page.html", SIDE, SIDE) as page:
        for around, above in ((-35, 35), (70, -20)):
            for name, degrees in (("around", around), ("above", above)):
                page.locator(f"input[name={name}]").fill(str(degrees))
            assert np.quantile(np.abs(picture(page) - expected(brdf, around, above)), 0.98) < 2.5 / 255
        assert page.title() == NAME and page.evaluate("document.body.id") == ""
