"""The viewer in a real browser, during training and after it."""

import io
import os
import re
import shutil
import signal
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import pytest
from commands import Command, federated_words, run_folder, train_words
from PIL import Image
from playwright.sync_api import expect, sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
_FLAGS = [
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--enable-unsafe-swiftshader",
]
_ONLY_LOOPBACK = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
# Drawing 60 frames a second in software would take the cores that training needs.
_FEW_FRAMES = """
window.requestAnimationFrame = (draw) => setTimeout(() => draw(performance.now()), 200);
window.cancelAnimationFrame = clearTimeout;
"""


@contextmanager
def viewer_page(command):
    command.wait_until(lambda: re.search(r"Viewer running locally|disabled local writer", command.output))
    port = re.search(r"http://127\.0\.0\.1:(\d+)", command.output)[1]
    listening = [
        each.laddr.ip for each in psutil.Process(command.process.pid).net_connections() if each.status == "LISTEN"
    ]
    assert set(listening) == {"127.0.0.1"}
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=[*_FLAGS, _ONLY_LOOPBACK])
        page = browser.new_page(viewport={"width": 900, "height": 700})
        page.add_init_script(_FEW_FRAMES)
        page.set_default_timeout(60_000)
        page.goto(f"http://127.0.0.1:{port}")
        expect(page.get_by_role("button", name="Show Train Cams")).to_be_visible(timeout=60_000)
        try:
            yield page
        finally:
            print(command.output)
            browser.close()


def wait_for_picture(page, name, condition):
    """The canvas without the panels, once it meets the condition. HARDMINE_SCREENSHOTS names a folder to keep it in."""
    for _ in range(40):
        shot = Image.open(io.BytesIO(page.screenshot())).convert("RGB")
        if folder := os.environ.get("HARDMINE_SCREENSHOTS"):
            shot.save(Path(folder, f"{name}.png"))
        canvas = np.asarray(shot, float)[100:650, 20:500]
        if condition(canvas):
            return canvas
        page.wait_for_timeout(1000)
    pytest.fail(f"the viewer never showed {name}")


def shows_object_on_white(canvas):
    return (canvas.min(-1) > 240).mean() > 0.2 and (np.ptp(canvas, axis=-1) > 30).mean() > 0.01


@pytest.mark.skipif(CHROMIUM is None, reason="needs chromium on the path")
def test_the_viewer_shows_the_scene_live_and_afterwards(cpu, object_scene, tmp_path):
    capture = shutil.copytree(object_scene, tmp_path / "capture")
    words = train_words(capture, tmp_path, "run", "--max-seconds", 300, "blender-data")
    with Command(*words) as training:
        with viewer_page(training) as page:
            expect(page.get_by_text(re.compile(r"Resolution: \d+x512px"))).to_be_visible(timeout=60_000)
            wait_for_picture(page, "training", shows_object_on_white)
            expect(page.get_by_text(re.compile(r"Share kept: \d+%"))).to_be_visible(timeout=60_000)
        os.kill(training.process.pid, signal.SIGINT)
        assert training.finish() == 0 and "Traceback" not in training.output

    shutil.rmtree(capture)
    with (
        Command("ns-viewer", "--load-config", run_folder(tmp_path, "run") / "config.yml") as viewing,
        viewer_page(viewing) as page,
    ):
        shown = wait_for_picture(page, "rgb", shows_object_on_white)
        for output in ("depth", "normals", "hard_samples"):
            page.get_by_label("Output type").first.click()
            page.get_by_role("option", name=output).first.click()
            shown = wait_for_picture(page, output, lambda canvas, last=shown: np.abs(canvas - last).mean() > 20)
        page.get_by_label("Enable", exact=True).last.check()
        wait_for_picture(page, "cropped", lambda canvas: np.abs(canvas - shown).mean() > 0.5)
        assert "Traceback" not in viewing.output


@pytest.mark.slow
@pytest.mark.skipif(CHROMIUM is None, reason="needs chromium on the path")
def test_a_coordinator_without_photos_shows_the_global_model_and_a_clients(cpu, object_scene, tmp_path):
    flags = [
        "--pipeline.client-folders",
        object_scene,
        object_scene,
        "--pipeline.rounds",
        4,
        "--pipeline.local-steps",
        60,
    ]
    with Command(*federated_words(tmp_path, "run", *flags)) as training, viewer_page(training) as page:
        training.wait_until(lambda: "Round 4 of 4" in training.output)
        shown = wait_for_picture(page, "global", shows_object_on_white)
        page.get_by_label("Shown model").first.click()
        page.get_by_role("option", name="client 1").first.click()
        wait_for_picture(
            page, "client", lambda canvas: shows_object_on_white(canvas) and np.abs(canvas - shown).mean() > 0.2
        )
        assert "Traceback" not in training.output
