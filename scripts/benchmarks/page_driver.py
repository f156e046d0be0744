"""Drives an exported page in Chromium with software rendering. It needs Playwright, from the extra [test]."""

import base64
import io
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

_TIMED_FRAME = """() => new Promise((resolve) => {
  const start = performance.now();
  new MutationObserver(() => document.body.dataset.state === "sharp" && resolve((performance.now() - start) / 1000))
    .observe(document.body, { attributes: true });
  [...document.querySelectorAll("button")].find((button) => button.textContent.startsWith("Reset")).click();
})"""
_VISIT = """([position, back, farther]) => {
  const rig = controls.rig;
  rig.reset();
  rig.face(rig.walk ? back : unit(minus(position, rig.target)));
  if (rig.walk) rig.position = position;
  rig.zoom(farther);
  controls.onMove();
}"""


@contextmanager
def open_page(file: Path, width: int, height: int, first: str = "") -> Iterator[Any]:
    """Once it has drawn its opening view. `first` runs before the page's scripts."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        flags = ["--enable-unsafe-swiftshader", "--disable-background-networking"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        tab = browser.new_page(viewport={"width": width, "height": height})
        tab.add_init_script(first)
        tab.goto(file.resolve().as_uri())
        picture(tab)
        yield tab


def picture(tab: Any) -> np.ndarray:
    """In bytes, once it is sharp."""
    tab.wait_for_selector("body[data-state=sharp], body[data-state=failed]", timeout=0)
    if message := tab.text_content("#message"):
        raise RuntimeError(message)
    address = tab.evaluate("document.querySelector('canvas').toDataURL()")
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(address.partition(",")[2]))).convert("RGB"))


def timed_frame(tab: Any) -> float:
    """The seconds from a reset of the view to its sharp picture."""
    return float(tab.evaluate(_TIMED_FRAME))


def turn_sheet(tab: Any, poses: np.ndarray, columns: int = 12) -> Image.Image:
    """The page from each camera's direction, or in a room from its place. Under each row, from 1.5 times as far."""
    pictures: list[list[np.ndarray]] = [[], []]
    for pose in poses:
        for row, farther in zip(pictures, (1, 1.5), strict=True):
            tab.evaluate(_VISIT, [pose[:, 3].tolist(), pose[:, 2].tolist(), farther])
            row.append(picture(tab))
    rows = [row[first : first + columns] for first in range(0, len(poses), columns) for row in pictures]
    return Image.fromarray(np.vstack([np.hstack(row + [0 * row[0]] * (columns - len(row))) for row in rows]))
