"""A Chromium fixture and helpers for the tests of HTML reports."""

import math
import shutil

import pytest


@pytest.fixture(scope="module")
def browser():
    """Launch headless Chromium, or skip the test if it is not installed."""
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


def open_page(browser, path, width=1200, scheme="light"):
    """Open `path` in a viewport of `width` pixels and the colour `scheme`, and expand every `<details>`.

    Asserts that the page runs no script, requests no other resource and has no horizontal overflow.
    """
    page = browser.new_page(viewport={"width": width, "height": 800}, color_scheme=scheme, offline=True)
    events, requests = [], []
    for event_name in ("console", "pageerror", "dialog"):
        page.on(event_name, lambda event: events.append(event))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri())
    page.evaluate("document.querySelectorAll('details').forEach(element => element.open = true)")
    assert (events, requests) == ([], [path.as_uri()])
    assert page.locator("script, img, iframe").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    return page


def is_in_viewport(locator, width, height=math.inf):
    """Whether every element that `locator` matches lies within `width` by `height` pixels."""
    boxes = locator.evaluate_all("nodes => nodes.map(node => node.getBoundingClientRect().toJSON())")
    assert boxes
    return all(box["right"] <= width and box["bottom"] <= height for box in boxes)
