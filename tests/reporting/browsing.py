"""Fixtures for the tests that open a site in a real browser."""

import contextlib
import functools
import http.server
import shutil
import threading

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.world.parts import program

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("google-chrome") or program("chromium", "chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def visit(browser, site):
    """Opens the module's `site`. Every visit is held to this: no error, no alert, and no request beyond the site."""
    trouble = []
    pages = []

    def open_page(fragment="", address=None, **settings):
        address = address or site.as_uri()
        page = browser.new_page(**settings)
        pages.append(page)
        page.on("pageerror", trouble.append)
        page.on("dialog", trouble.append)
        page.on("console", lambda message: trouble.append(message.text))
        page.on("request", lambda request: request.url.startswith(address) or trouble.append(request.url))
        page.goto(f"{address}/index.html#{fragment}")
        return page

    yield open_page
    for page in pages:
        page.context.close()
    assert trouble == []


@contextlib.contextmanager
def served(folder):
    """Serve a folder on loopback, as a static host would, and yield its address."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def chips(page):
    return page.locator(".suite a.chip:visible")


def search(page, text):
    page.get_by_label("I hit an error").fill(text)
