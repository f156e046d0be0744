"""The exported page, from disk in a real browser."""

import numpy as np
import pytest
from browser import CHROMIUM, NAME, opened, picture
from commands import run
from exported import psnr, train_moved_scene

from hardmine_nerf import load_scene

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs chromium on the path")


def page_of(trained):
    page = trained.scene.with_suffix(".html")
    run("hardmine-nerf", "export", "--load-config", trained.scene, "--output", page, "--name", NAME)
    return page


@pytest.fixture(scope="module")
def bounded(cpu, object_scene, tmp_path_factory):
    return page_of(train_moved_scene(object_scene, tmp_path_factory.mktemp("page")))


def expected(page_file, width, height, turn=0.0, zoom=1.0):
    """`turn` is about the up axis, and `zoom` scales the distance to the subject."""
    scene = load_scene(page_file.with_suffix(".nerf"))
    (pose, intrinsics), header = scene.opening_view(width, height), scene._renderer.header
    target, cross = scene._to_capture.points(np.array(header.target)), np.cross(np.eye(3), scene.up)
    rotation = np.eye(3) + np.sin(turn) * cross + (1 - np.cos(turn)) * cross @ cross
    pose = np.c_[rotation @ pose[:, :3], target + zoom * rotation @ (pose[:, 3] - target)]
    return scene.render(pose, intrinsics, width, height).colour


def test_it_shows_what_load_scene_does_and_follows_the_mouse(bounded):
    with opened(bounded) as page:
        first = picture(page)
        assert psnr(first, expected(bounded, 96, 128)) > 40 and first.std() > 0.1
        assert page.title() == page.text_content("h1") == NAME and page.get_attribute("body", "id") is None
        page.mouse.move(30, 70)
        page.mouse.down()
        page.mouse.move(54, 70, steps=3)
        page.mouse.up()
        assert psnr(picture(page), expected(bounded, 96, 128, turn=-0.5)) > 40
        page.keyboard.press("-")
        assert psnr(picture(page), expected(bounded, 96, 128, turn=-0.5, zoom=1 / 0.9)) > 40
        page.get_by_role("button").click()
        assert np.array_equal(picture(page), first)


def test_on_a_phone_it_fits_and_follows_fingers(bounded):
    with opened(bounded, 320, 200, has_touch=True, is_mobile=True) as page:
        picture(page)
        assert page.evaluate("document.documentElement.scrollWidth") == 320
        assert page.get_by_role("button").bounding_box()["x"] < 250
        touches = page.context.new_cdp_session(page)
        for gesture in ([[100], [150]], [[130, 190], [120, 200], [100, 220]]):
            for kind, places in zip(["touchStart", "touchMove", "touchMove"], gesture, strict=False):
                points = [{"x": x, "y": 110, "id": finger} for finger, x in enumerate(places)]
                touches.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
            touches.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
        # Each finger's move pans a little, at a distance that the other has changed.
        moved, unmoved = (expected(bounded, 320, 200, *view) for view in ((-0.5, 0.5), (0, 1)))
        assert psnr(picture(page), moved) > psnr(unmoved, moved) + 8


def test_an_unbounded_scene_with_networks_too_large_for_uniforms(cpu, open_scene, tmp_path):
    file = page_of(
        train_moved_scene(open_scene, tmp_path, "--pipeline.model.hidden-dim=80", "--pipeline.model.num-levels=5")
    )
    with opened(file, 48, 32) as page:
        assert psnr(picture(page), expected(file, 48, 32)) > 38


def test_a_browser_without_webgl2_is_told_so(bounded):
    with opened(bounded, first="HTMLCanvasElement.prototype.getContext = () => null") as page:
        page.wait_for_selector("body[data-state=failed]")
        assert "it has no WebGL2" in page.inner_text("#message")
