from functools import partial

import browser
import pytest


@pytest.fixture(scope="module")
def opened():
    """A module's tests share one browser, as starting it takes longer than most of them."""
    if browser.CHROMIUM is None:
        pytest.skip("needs chromium on the path")
    with browser.launched() as running:
        yield partial(browser.opened, browser=running)
