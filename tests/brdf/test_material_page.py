"""The latent textures and their shader, in GLSL ES 3.00 on the page, against torch."""

import numpy as np
import pytest
from browser import CHROMIUM, NAME, lose_and_restore_context, opened, picture
from materials import measured_fields, tensor_file, write_textures

from hardmine_nerf.brdf.engine import engine_files
from hardmine_nerf.brdf.fitting import first_values
from hardmine_nerf.brdf.neural import bake
from hardmine_nerf.brdf.pictures import compare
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
    (tmp_path / "page.html").write_bytes(material_page(NAME, engine_files(brdf), 1.5))
    with opened(tmp_path / "page.html", SIDE, SIDE) as page:
        for around, above in ((-35, 35), (70, -20)):
            for name, degrees in (("around", around), ("above", above)):
                page.locator(f"input[name={name}]").fill(str(degrees))
            assert np.quantile(np.abs(picture(page) - lit_sphere(brdf, SIDE, around, above, 1.5)), 0.98) < 2.5 / 255
        before = picture(page)
        page.keyboard.press("ArrowLeft")  # It is the slider's, which has the focus.
        assert page.input_value("input[name=above]") == "-21" and not page.evaluate("controls.rig.azimuth")
        page.keyboard.press("ArrowRight")
        lose_and_restore_context(page)
        assert np.array_equal(picture(page), before)
        assert page.title() == NAME and page.evaluate("document.body.id") == ""


def test_on_a_phone_a_dark_material_is_as_bright_as_its_picture_and_the_sliders_suit_a_finger(tmp_path):
    (tmp_path / "measured").write_bytes(tensor_file(measured_fields()))
    material, layout = open_material(tmp_path / "measured"), FitSettings().layout(False)
    brdf = bake(layout, first_values(layout, 1, 0)[0], material, "stable")
    _, sheet, exposure = compare(material, brdf)
    (tmp_path / "page.html").write_bytes(material_page(NAME, engine_files(brdf), exposure))
    with opened(tmp_path / "page.html", 320, 480, has_touch=True) as page:
        shown, fitted = picture(page)[80:400], np.asarray(sheet)[:, 256:512] / 255
        assert mean_of_sphere(shown, 0.85) == pytest.approx(mean_of_sphere(fitted, 0.94), rel=0.05)
        for slider in page.locator("input").all():
            box = slider.bounding_box()
            assert box["height"] >= 44 and box["width"] >= 160 and 0 <= box["x"] <= 320 - box["width"]
            slider.tap(position={"x": box["width"] - 1, "y": 3})
            assert slider.input_value() == slider.get_attribute("max")


def mean_of_sphere(square, radius):
    line = np.linspace(-1, 1, len(square))
    return square[np.hypot(line, line[:, None]) < radius].mean()
