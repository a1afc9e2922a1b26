"""A headless browser on a real daemon. A console error or an outside request fails any test.

It is Chromium, unless the variable FIREFOX gives the path of a Firefox: see `make test-firefox`.
"""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from support.management import Management
from support.web_ui import FIREFOX, WebUI

OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]
# Each new window would load the address bar's two popups, which cost more than the page under test.
# This list replaces Playwright's, so it also has those that reach out, or would upset a test.
UNWANTED_FEATURES = [
    *("WebUIOmniboxPopup", "WebUIOmniboxAimPopup"),
    *("AimEnabled", "LensOverlay", "MediaRouter", "NetworkTimeServiceQuerying"),
    *("OptimizationHints", "PreconnectToSearch"),
    *("AvoidUnnecessaryBeforeUnloadCheckSync", "HttpsFirstBalancedModeAutoEnable", "HttpsUpgrades"),
    *("AvoidCorsURLLoaderRestartOnRedirect", "DestroyProfileOnBrowserClose", "PaintHolding"),
]
PATIENCE_MS = 15_000


@pytest.fixture(scope="session")
def browser():
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        if FIREFOX:
            # This channel drives an ordinary build, over WebDriver BiDi.
            yield playwright.firefox.launch(channel="moz-firefox", executable_path=FIREFOX)
        else:
            program = shutil.which("chromium")
            assert program, "these tests need chromium on PATH"
            options = [*OFFLINE, f"--disable-features={','.join(UNWANTED_FEATURES)}"]
            yield playwright.chromium.launch(executable_path=program, args=options)


@pytest.fixture
def make_ui(browser, make_daemon):
    """Opens the login form of a new daemon. Takes the daemon's options."""
    opened = []
    with browser.new_context() as context:
        context.set_default_timeout(PATIENCE_MS)

        def make(*options, prefix="", provider=None):
            options += ("--management-path-prefix", prefix)
            daemon = make_daemon(*options, management=True).start()
            opened.append(WebUI(context.new_page(), daemon, prefix, provider=provider))
            return opened[-1]

        yield make
    assert [fault for ui in opened for fault in ui.faults] == []


@pytest.fixture
def ui(make_ui):
    return make_ui().log_in()


@pytest.fixture
def api(ui):
    return Management(ui.daemon.management_port)


@pytest.fixture
def channel(ui):
    return ui.daemon.connect().channel()
