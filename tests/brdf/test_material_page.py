"""The latent textures and their shader, in GLSL ES 3.00 on the page, against torch."""

import numpy as np
import pytest
from browser import CHROMIUM, NAME, lose_and_restore_context, opened, picture
from materials import measured_fields, tensor_file, write_textures

from hardmine_nerf.brdf.engine import engine_files
from hardmine_nerf.brdf.fitting import first_values
from hardmine_nerf.brdf.neural import bake
from hardmine_nerf.brdf.samples import open_material
from hardmine_nerf.brdf.settings import FitSettings
from hardmine_nerf.export.material_page import lit_sphere, material_page

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs chromium on the path")
SIDE = 96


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
            assert np.quantile(np.abs(picture(page) - lit_sphere(brdf, SIDE, around, above)), 0.98) < 2.5 / 255
        before = picture(page)
        page.keyboard.press("ArrowLeft")  # It is the slider's, which has the focus.
        assert page.input_value("input[name=above]") == "-21" and not page.evaluate("controls.rig.azimuth")
        page.keyboard.press("ArrowRight")
        lose_and_restore_context(page)
        assert np.array_equal(picture(page), before)
        assert page.title() == NAME and page.evaluate("document.body.id") == ""
