"""Drives the live viewer of a running command in a real browser, which may reach nothing but that command."""

import io
import os
import re
import shlex
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import psutil
import pytest
from browser import CHROMIUM
from PIL import Image
from playwright.sync_api import expect, sync_playwright

_FLAGS = [
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--enable-unsafe-swiftshader",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
# Drawing 60 frames a second in software would take the cores that training needs.
_FEW_FRAMES = """
window.requestAnimationFrame = (draw) => setTimeout(() => draw(performance.now()), 250);
window.cancelAnimationFrame = clearTimeout;
"""
# The page makes a blob of each picture that it is sent. Those of colours are JPEG, and those of depths PNG.
_KEEP_PICTURES = """
self.pictures = [];
self.Blob = class extends Blob {
  constructor(parts, options) {
    super(parts, options);
    if (parts?.[0]?.[0] === 0xff) pictures.push(parts[0].slice());
  }
};
"""
_NOTE_REFUSALS = """
self.refused = [];
addEventListener("securitypolicyviolation", (event) => refused.push(event.blockedURI));
"""
_PATIENCE = 120
expect.set_options(timeout=1000 * _PATIENCE)


class LiveViewer:
    def __init__(self, command, page):
        self.command, self.page, self._outside = command, page, []
        page.route(lambda url: urlsplit(url).hostname != "127.0.0.1", self._abort)

    def _abort(self, route):
        self._outside.append(route.request.url)
        route.abort()

    def outside_requests(self):
        """With those that the page's own policy stopped."""
        return self._outside + self.page.evaluate("refused")

    def says(self, pattern):
        text = self.page.get_by_text(re.compile(pattern)).first
        expect(text).to_be_visible()
        return re.search(pattern, text.inner_text())

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def field(self, label):
        """The inputs in a row of the open tab."""
        row = self.page.locator("label:visible", has_text=re.compile(rf"^{label}\s*$")).last
        return row.locator("xpath=ancestor::div[.//input][1]").locator("input:visible")

    def fill(self, label, *values):
        for index, value in enumerate(values):
            self.field(label).nth(index).fill(str(value))

    def choose(self, label, option):
        self.field(label).click()
        self.page.get_by_role("option", name=option, exact=True).click()

    def tab(self, name):
        self.page.get_by_role("tab", name=name).click()

    def drag(self, across):
        self.page.mouse.move(200, 400)
        self.page.mouse.down()
        self.page.mouse.move(200 + across, 400, steps=2)
        self.page.mouse.up()

    def generated(self, index=0):
        """What the dialogue of a Generate Command button shows."""
        self.button("Generate Command").nth(index).click()
        dialogue = self.page.get_by_role("dialog")
        text = dialogue.locator("pre").last.inner_text()
        self.keep("dialogue")
        dialogue.get_by_role("button", name="Close").click()
        expect(dialogue).to_be_hidden()
        return text.strip()

    def generated_words(self, index=0):
        return shlex.split(self.generated(index))

    def pictures(self):
        return self.page.evaluate("pictures.length")

    def picture(self, condition=lambda _: True, side=0):
        """The latest that the page was sent, once it meets the condition and its longer side has this size."""
        deadline, seen = time.monotonic() + _PATIENCE, 0
        while time.monotonic() < deadline:
            if (count := self.pictures()) > seen:
                data = self.page.evaluate("pictures.at(-1).join()")
                seen, image = count, Image.open(io.BytesIO(bytes(map(int, data.split(",")))))
                if max(image.size) >= side and condition(pixels := np.asarray(image, float)):
                    return pixels
            self.page.wait_for_timeout(250)
        self.keep("failure")
        pytest.fail("the viewer never showed the picture")

    def keep(self, name):
        """A screenshot, if HARDMINE_SCREENSHOTS names a folder for it."""
        if folder := os.environ.get("HARDMINE_SCREENSHOTS"):
            self.page.screenshot(path=Path(folder, f"{name}.png"))


@contextmanager
def watching(command, width=800, height=800):
    command.wait_until(lambda: re.search(r"Viewer running locally|disabled local writer", command.output), 400)
    port = re.search(r"http://127\.0\.0\.1:(\d+)", command.output)[1]
    connections = psutil.Process(command.process.pid).net_connections()
    assert {each.laddr.ip for each in connections if each.status == "LISTEN"} == {"127.0.0.1"}
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=_FLAGS)
        # The canvas has a quarter of the pixels.
        page = browser.new_page(viewport={"width": width, "height": height}, device_scale_factor=0.5)
        page.add_init_script(_FEW_FRAMES + _KEEP_PICTURES + _NOTE_REFUSALS)
        page.set_default_timeout(1000 * _PATIENCE)
        viewer = LiveViewer(command, page)
        try:
            page.goto(f"http://127.0.0.1:{port}")
            expect(viewer.button("Show Train Cams")).to_be_visible()
            yield viewer
            assert viewer.outside_requests() == [] and "Traceback" not in command.output
        finally:
            print(command.output)
            browser.close()
