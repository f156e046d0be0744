"""The page of splats, from disk in a real browser: what it draws, and how it starts and fails."""

import io
import re

import numpy as np
import pytest
import torch
from browser import NAME, drag, lose_and_restore_context, picture, view
from exported import psnr
from PIL import Image
from splat_scenes import cloud, random_splats, rasterised

from hardmine_nerf.export.formats.splat_page import splat_page_bytes


@pytest.fixture(scope="module")
def scene():
    return cloud(NAME)


@pytest.fixture(scope="module")
def file(scene, tmp_path_factory):
    path = tmp_path_factory.mktemp("page") / "scene.html"
    path.write_bytes(splat_page_bytes(scene))
    return path


def screenshot(page):
    return np.asarray(Image.open(io.BytesIO(page.screenshot())).convert("RGB")) / 255


def shows_the_poster(page, scene):
    """In a window of 600 x 600, between the name and the message."""
    return psnr(screenshot(page)[150:450], rasterised(scene, 600, 600)[150:450]) > 28


def test_it_draws_what_the_rasteriser_does_at_the_screens_resolution(opened, scene, file):
    with opened(file, 64, 100, device_scale_factor=3) as page:
        first = picture(page)
        assert psnr(first, rasterised(scene, 192, 300)) > 40 and first.std() > 0.1
        assert page.title() == page.text_content("h1") == NAME and page.get_attribute("body", "id") is None
        for _ in range(12):
            page.keyboard.press("ArrowLeft")
        position = torch.from_numpy(view(page)["position"])
        assert (position - scene.position).norm() > 2
        assert psnr(picture(page), rasterised(scene, 192, 300, position)) > 40
        page.keyboard.press("r")
        assert np.array_equal(picture(page), first)
    assert b'<meta name="generator" content="hardmine-nerf">' in file.read_bytes()[:1000]


@pytest.mark.parametrize(("count", "coefficients"), [(0, 9), (1, 1), (300, 4)])
def test_few_splats_and_lower_degrees(opened, scene, tmp_path, count, coefficients):
    scene = scene._replace(splats=random_splats(count, coefficients))
    (tmp_path / "page.html").write_bytes(splat_page_bytes(scene))
    with opened(tmp_path / "page.html") as page:
        assert psnr(picture(page), rasterised(scene, 96, 128)) > 40


def test_without_javascript_it_shows_a_poster(opened, scene, file):
    with opened(file, 600, 600, java_script_enabled=False) as page:
        assert shows_the_poster(page, scene)
        assert page.locator("noscript p").is_visible() and not page.locator("#reset").is_visible()


def test_without_webgl2_it_says_so_over_the_poster(opened, scene, file):
    with opened(file, 600, 600, first="HTMLCanvasElement.prototype.getContext = () => null") as page:
        page.wait_for_selector("body[data-state=failed]")
        assert "it has no WebGL2" in page.inner_text("#message") and shows_the_poster(page, scene)


def test_a_file_that_is_cut_short_or_damaged_says_so(opened, file, tmp_path):
    whole, broken = file.read_bytes(), tmp_path / "broken.html"
    starts = [found.end() for found in re.finditer(rb'data-part="\w+" type="[^"]+">', whole)]
    assert len(starts) == 5
    cut = [whole[:end] for end in (whole.index(b"<noscript>"), starts[0] - 500, starts[0] + 500, len(whole) - 100)]
    changed = [whole[: start + 50] + b"}{" + whole[start + 52 :] for start in starts]
    broken.write_bytes(whole.replace(b"\n", b"\r\n"))  # As a mail program may do, and no damage.
    with opened(broken, strict=False) as page:
        picture(page)
        for contents in cut + changed:
            broken.write_bytes(contents)
            page.reload()
            page.wait_for_selector("body[data-state=failed]")
            assert "cut short or damaged" in page.inner_text("#message")


def test_help_names_the_keys_and_can_be_called_back(opened, file):
    with opened(file, 320, 240) as page:
        picture(page)
        assert page.is_visible("#help") and "arrow keys" in page.inner_text("#help")
        drag(page, 10)
        assert not page.is_visible("#help")
        page.keyboard.press("h")
        drag(page, 10)
        assert page.is_visible("#help")
        page.get_by_role("button", name="Help").click()
        assert not page.is_visible("#help")


def test_on_a_phone_it_fits_and_follows_fingers(opened, file):
    with opened(file, 320, 200, has_touch=True, is_mobile=True) as page:
        first, before = picture(page), view(page)["back"]
        assert page.evaluate("document.documentElement.scrollWidth") == 320
        touches = page.context.new_cdp_session(page)
        for gesture in ([[10], [60]], [[20, 80], [10, 90], [10, 130]]):
            for kind, places in zip(["touchStart", "touchMove", "touchMove"], gesture, strict=False):
                points = [{"x": x, "y": 150, "id": finger} for finger, x in enumerate(places)]
                touches.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
            touches.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
        assert psnr(picture(page), first) < 25 and page.evaluate("controls.rig.zoomed") == pytest.approx(0.5)
        assert np.arccos(before @ view(page)["back"]) == pytest.approx(0.5 * np.cos(np.radians(20)), rel=0.01)


def test_a_trackpads_pinch_zooms_as_a_touch_does(opened, file):
    """Each doubles the picture's size: as Chrome and Firefox report it, and then as Safari does."""
    chrome = "new WheelEvent('wheel', {deltaY: -10 * Math.LN2, ctrlKey: true})"
    safari = "Object.assign(new Event(step ? 'gesturechange' : 'gesturestart'), {scale: 2 ** (step / 9)})"
    with opened(file) as page:
        picture(page)
        for event in (chrome, safari):
            page.evaluate(
                f"for (let step = 0; step < 10; step++) document.querySelector('canvas').dispatchEvent({event})"
            )
            assert np.linalg.norm(view(page)["position"]) == pytest.approx(1.5, rel=0.01)
            page.keyboard.press("r")


def test_a_lost_context_is_restored(opened, file):
    with opened(file) as page:
        picture(page)
        page.keyboard.press("ArrowLeft")
        before = picture(page)
        lose_and_restore_context(page)
        assert np.array_equal(picture(page), before) and page.is_hidden("#poster")


def test_a_long_name_from_right_to_left_is_all_readable_on_a_phone(opened, scene, tmp_path):
    name = ("חדר השינה של סבתא " * 6 + "x" * 90)[:200]
    (tmp_path / "page.html").write_bytes(splat_page_bytes(scene._replace(name=name)))
    with opened(tmp_path / "page.html", 320, 568, is_mobile=True) as page:
        picture(page)
        assert page.eval_on_selector("h1", "title => getComputedStyle(title).direction") == "rtl"
        assert page.eval_on_selector("h1", "title => title.scrollWidth <= title.clientWidth")
        for part in ("h1", "#reset", "#ask"):
            box = page.locator(part).bounding_box()
            assert box["x"] >= 0 and box["x"] + box["width"] <= 320 and box["y"] + box["height"] < 284
