"""Opens a page from disk in a real browser, which may reach nothing else."""

import base64
import io
import shutil
from contextlib import contextmanager, nullcontext

import numpy as np
from PIL import Image
from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
NAME = "</title></script><img src=x onerror=\"document.body.id='run'\"> $scene & ñ"
_FLAGS = ["--enable-unsafe-swiftshader", "--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]


@contextmanager
def launched():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=_FLAGS)
        yield browser
        browser.close()


@contextmanager
def opened(file, width=96, height=128, first="", strict=True, browser=None, **options):
    """`first` runs before the page's scripts. If `strict`, the page may log no error."""
    with nullcontext(browser) if browser else launched() as running:
        page, requests, errors = running.new_page(viewport={"width": width, "height": height}, **options), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.set_default_timeout(180_000)
        page.add_init_script(first)
        page.goto(file.as_uri())
        yield page
        # The worker's code is a blob of the page's own.
        assert {url for url in requests if not url.startswith("blob:")} == {file.as_uri()}
        assert errors == [] or not strict
        page.close()


def picture(page):
    page.wait_for_selector("body[data-state=sharp], body[data-state=failed]")
    assert page.text_content("#message") == ""
    data = base64.b64decode(page.evaluate("document.querySelector('canvas').toDataURL()").partition(",")[2])
    return np.asarray(Image.open(io.BytesIO(data)).convert("RGB")) / 255


def view(page):
    """The eye's position, and its right, up and back."""
    vectors = page.evaluate("controls.rig.view")
    return {name: np.array(vectors[name], float) for name in ("position", "right", "up", "back")}


def drag(page, across):
    """From the middle of the window, in pixels."""
    x, y = (side / 2 for side in page.viewport_size.values())
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + across, y)
    page.mouse.up()


def lose_and_restore_context(page):
    page.evaluate(
        "self.loser = document.querySelector('canvas').getContext('webgl2').getExtension('WEBGL_lose_context')"
    )
    page.evaluate("loser.loseContext()")
    page.wait_for_selector("body[data-state=lost]")
    assert page.is_visible("#poster")
    page.evaluate("loser.restoreContext()")
