"""Opens a page from disk in a real browser, which may reach nothing else."""

import base64
import io
import shutil
from contextlib import contextmanager

import numpy as np
from PIL import Image
from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
NAME = "</title></script><img src=x onerror=\"document.body.id='run'\"> $scene & ñ"
_FLAGS = ["--enable-unsafe-swiftshader", "--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]


@contextmanager
def opened(file, width=96, height=128, first="", **options):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=_FLAGS)
        page, requests, errors = browser.new_page(viewport={"width": width, "height": height}, **options), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.set_default_timeout(180_000)
        page.add_init_script(first)
        page.goto(file.as_uri())
        yield page
        assert requests == [file.as_uri()] and errors == []
        browser.close()


def picture(page):
    page.wait_for_selector("body[data-state=sharp], body[data-state=failed]")
    assert page.text_content("#message") == ""
    data = base64.b64decode(page.evaluate("document.querySelector('canvas').toDataURL()").partition(",")[2])
    return np.asarray(Image.open(io.BytesIO(data)).convert("RGB")) / 255
