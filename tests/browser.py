"""Headless Chromium for tests: the system's own, driven by Playwright, able to reach only 127.0.0.1."""

import os
import shutil
from contextlib import contextmanager
from dataclasses import dataclass, field
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import Page, sync_playwright

HOST = "127.0.0.1"
WAIT_SECONDS = 60

_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-sandbox",
    "--no-proxy-server",
    f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {HOST}",
]


@dataclass
class Tab:
    """`errors` holds uncaught exceptions and console errors, among them what a page's own policy blocked."""

    page: Page
    requests: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)

    @property
    def outside_requests(self):
        return [url for url in self.requests if urlsplit(url).hostname not in (None, HOST)]


def give_up(reason):
    """Skips the test, or fails it if DECOCT_TEST_ALL=1."""
    (pytest.fail if os.environ.get("DECOCT_TEST_ALL") == "1" else pytest.skip)(reason)


@contextmanager
def chromium():
    names = ("chromium", "chromium-browser", "google-chrome")
    if not (program := next(filter(None, map(shutil.which, names)), None)):
        give_up("needs Chromium on the path (Debian: apt-get install chromium)")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, headless=True, args=_FLAGS)
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def visit(browser, url, width=1280, height=900, dark=False, scale=1):
    """Yields a `Tab` that has loaded `url`. Its page's locators wait for what a script has yet to draw."""
    size, scheme = {"width": width, "height": height}, "dark" if dark else "light"
    with browser.new_context(viewport=size, color_scheme=scheme, device_scale_factor=scale) as context:
        context.set_default_timeout(WAIT_SECONDS * 1000)
        tab = Tab(context.new_page())
        context.on("request", lambda request: tab.requests.append(request.url))
        tab.page.on("pageerror", lambda error: tab.errors.append(str(error)))
        tab.page.on("console", lambda line: tab.errors.append(line.text) if line.type == "error" else None)
        tab.page.goto(url)
        yield tab
