"""Launches Chromium and a dashboard server, and drives the dashboard's pages."""

import os
import subprocess
import sys
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.support import requirements

PASSWORD = "correct horse battery"
TIMEOUT_MS = 180_000
"""Long enough for a loaded machine. A wait returns as soon as its condition holds."""
_DISABLED_FEATURES = ("gpu", "quic", "background-networking", "component-update", "sync")


@contextmanager
def launch_chromium():
    executable_path = requirements.require_program("chromium")
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        flags = ["--no-first-run", *(f"--disable-{feature}" for feature in _DISABLED_FEATURES)]
        yield playwright.chromium.launch(executable_path=executable_path, args=flags)


@contextmanager
def run_dashboard_server(project, **environment):
    """Run `facemill serve` on a free port, and yield its process with the added attribute `url`."""
    command = [sys.executable, "-m", "app", "-C", str(project.root), "serve", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | environment) as server:
        try:
            server.url = server.stdout.readline().split()[1]
            yield server
        finally:
            server.terminate()


def open_page(page, title):
    page.get_by_test_id("stSidebarNav").get_by_role("link", name=title).click()
    expect(page.get_by_role("heading", name=title, level=1)).to_be_visible()


def click_button(page, label):
    page.get_by_role("button", name=label, exact=True).first.click()


def wait_for_cards(page):
    """Wait until the review grid has loaded, and return the locator of its cards."""
    expect(page.locator('.root[aria-busy="false"]')).to_be_visible()
    return page.locator("article.card")


def press_decision_key(page, key):
    """Press `key`, and wait until the decision that it triggers is saved."""
    with page.expect_response("**/desk/decide"):
        page.keyboard.press(key)
    expect(page.get_by_text("Saving…")).to_have_count(0)
