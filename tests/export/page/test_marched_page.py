"""The page that marches a field, from disk in a real browser."""

import re

import numpy as np
import pytest
import torch
from browser import NAME, drag, lose_and_restore_context, picture, view
from commands import run
from exported import psnr, train_moved_scene

from hardmine_nerf import load_scene
from hardmine_nerf.export.formats.web_page import page_bytes
from hardmine_nerf.export.frames import FieldRenderer, intrinsics_of
from hardmine_nerf.export.scene_file import read_scene_file


def page_of(trained):
    page = trained.scene.with_suffix(".html")
    run("hardmine-nerf", "export", "--load-config", trained.scene, "--output", page, "--name", NAME)
    return page


@pytest.fixture(scope="module")
def bounded(cpu, object_scene, tmp_path_factory):
    return page_of(train_moved_scene(object_scene, tmp_path_factory.mktemp("page")))


def opening(page_file, width, height):
    scene = load_scene(page_file.with_suffix(".nerf"))
    return scene.render(*scene.opening_view(width, height), width, height).colour


def expected(page_file, page):
    """From where the page's eye is now."""
    renderer, size = FieldRenderer(read_scene_file(page_file.with_suffix(".nerf"))), page.viewport_size.values()
    position, *axes = view(page).values()
    return renderer.render(
        torch.tensor(np.column_stack([*axes, position])), intrinsics_of(renderer.header.slope, *size), *size
    ).colour


def test_it_shows_what_load_scene_does_and_follows_the_mouse(opened, bounded):
    with opened(bounded) as page:
        first, back = picture(page), view(page)["back"]
        assert psnr(first, opening(bounded, 96, 128)) > 40 and first.std() > 0.1
        assert page.title() == page.text_content("h1") == NAME and page.get_attribute("body", "id") is None
        page.add_style_tag(content="header { display: none }")
        drag(page, 24)
        assert 0.3 < np.arccos(back @ view(page)["back"]) <= 0.5
        assert psnr(picture(page), expected(bounded, page)) > 40
        page.keyboard.press("-")
        assert (
            page.evaluate("controls.rig.zoomed") == pytest.approx(1 / 0.9)
            and psnr(picture(page), expected(bounded, page)) > 40
        )
        page.dispatch_event("#reset", "click")
        assert np.array_equal(picture(page), first)
        lose_and_restore_context(page)
        assert np.array_equal(picture(page), first)


def test_it_hides_what_stands_before_the_filmed_shell(opened, bounded):
    """With cameras that were all but at the subject's middle, that is its nearer half."""
    file = read_scene_file(bounded.with_suffix(".nerf"))
    target, poses = torch.tensor(file.header.target), file.poses.clone()
    poses[:, :, 3] = target.lerp(poses[:, :, 3], 0.02)
    position = tuple(target.lerp(torch.tensor(file.header.position), 0.02).tolist())
    near = bounded.with_name("near.html")
    near.write_bytes(
        page_bytes(file._replace(poses=poses, header=file.header.model_copy(update={"position": position})))
    )
    with opened(near, 48, 48) as page:
        picture(page)
        page.evaluate("controls.rig.zoomed = 50; controls.onMove()")
        assert psnr(picture(page), expected(bounded, page)) < 25 and picture(page).std() > 0.02


def test_its_shader_suits_mali_drivers_and_empty_tiles_leave_the_drafts_budget_alone(opened, bounded):
    spy = """self.sources = []; self.drafts = [];
    const gl = WebGL2RenderingContext.prototype, { shaderSource, blitFramebuffer } = gl;
    gl.shaderSource = function (...given) { sources.push(given[1]); shaderSource.apply(this, given); };
    gl.blitFramebuffer = function (...given) {
      if (this.getParameter(this.DRAW_FRAMEBUFFER_BINDING)) drafts.push(given[2] * given[3]);
      blitFramebuffer.apply(this, given);
    };
    gl.drawArrays = () => {};"""
    with opened(bounded, 640, 480, first=spy) as page:
        picture(page)
        page.keyboard.press("ArrowLeft")
        picture(page)
        *_, before, after = page.evaluate("drafts")
        assert after < 1.4 * before
        assert not re.search(r"\b(float|[iu]?vec\d) ?\[", "".join(page.evaluate("sources")))


@pytest.mark.slow
def test_an_unbounded_scene_with_networks_too_large_for_constants(opened, cpu, open_scene, tmp_path):
    file = page_of(
        train_moved_scene(open_scene, tmp_path, "--pipeline.model.hidden-dim=80", "--pipeline.model.num-levels=5")
    )
    with opened(file, 48, 32) as page:
        assert psnr(picture(page), opening(file, 48, 32)) > 38
