"""The browser that the tests of notebooks and pages share."""

import shutil

import pytest
from playwright.sync_api import sync_playwright


@pytest.fixture(scope="module")
def browser():
    names = ("chromium", "chromium-browser", "google-chrome")
    program = next(filter(None, map(shutil.which, names)), None)
    assert program, f"Put one of {names} on PATH."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-quic"])
