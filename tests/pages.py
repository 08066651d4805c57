"""Reports in a real browser."""

import shutil
from contextlib import contextmanager

import pytest

_CUT_OFF = """[...document.querySelectorAll("table")].filter(
    table => table.getBoundingClientRect().right > table.parentElement.getBoundingClientRect().right + 1
).map(table => table.innerText)"""


@contextmanager
def opened_report(path):
    """The page on a phone, once it is known to fetch nothing, and to show every table whole at 1,000 px."""
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    with playwright.sync_playwright() as driver:
        page, requests = driver.chromium.launch(executable_path=chromium).new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        page.set_viewport_size({"width": 1000, "height": 700})
        page.goto(path.as_uri())
        assert len([url for url in requests if not url.startswith("data:")]) == 1
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        assert page.evaluate(_CUT_OFF) == []
        page.set_viewport_size({"width": 400, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
        yield page


def meanings(page):
    return dict(zip(page.locator("dt").all_inner_texts(), page.locator("dd").all_inner_texts(), strict=True))
