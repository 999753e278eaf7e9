"""Debian's Chromium, cut off from all but loopback."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]

expect.set_options(timeout=60_000)


@contextmanager
def launched():
    path = shutil.which("chromium") or pytest.fail("These tests need `chromium` on PATH.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=OFFLINE)


@contextmanager
def profile(browser, base_url):
    """A fresh one. No page may ask another host for anything, or run a script of a job's."""
    context = browser.new_context(base_url=base_url, color_scheme="light", timezone_id="Europe/Berlin")
    context.set_default_timeout(90_000)
    addresses, dialogs = [], []
    context.on("request", lambda request: addresses.append(request.url))
    context.on("dialog", lambda dialog: (dialogs.append(dialog.message), dialog.dismiss()))
    try:
        yield context
    finally:
        context.close()
    assert [url for url in addresses if not url.startswith(("http://127.0.0.1:", "blob:", "data:"))] == []
    assert dialogs == []


def logged_in(context, address, username, password):
    """Opens an address in a new tab, and logs in through the form to which that leads."""
    page = context.new_page()
    page.goto(address)
    page.locator("input[name=username]").fill(username)
    page.locator("input[name=password]").fill(password)
    page.locator("[type=submit]").click()
    page.wait_for_url(lambda url: "/auth/" not in url)
    return page
