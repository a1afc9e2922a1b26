"""A headless browser on a real daemon. A console error or an outside request fails any test.

It is Chromium, unless the variable FIREFOX gives the path of a Firefox: see `make test-firefox`.
"""

import os
import shutil
from contextlib import ExitStack
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
from playwright.sync_api import expect, sync_playwright

from support.cluster import patiently
from support.management import Management
from support.web_ui import WebUI

FIREFOX = os.environ.get("FIREFOX")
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
def playwright():
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as driver:
        yield driver


@pytest.fixture(scope="session")
def downloads(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


def launch_firefox(playwright, **settings):
    # This channel drives an ordinary build, over WebDriver BiDi.
    return playwright.firefox.launch(channel="moz-firefox", executable_path=FIREFOX, **settings)


@pytest.fixture(scope="session")
def browser(playwright, downloads):
    if FIREFOX:
        return launch_firefox(playwright, downloads_path=downloads)
    program = shutil.which("chromium")
    assert program, "these tests need chromium on PATH"
    options = [*OFFLINE, f"--disable-features={','.join(UNWANTED_FEATURES)}"]
    return playwright.chromium.launch(executable_path=program, args=options)


@pytest.fixture
def page_with(browser):
    """Opens a page on loopback that is not the broker's, and loads a library there."""
    with ExitStack() as stack:

        def open_page(library):
            assert library.exists(), f"{library.name} is not installed: run `make test-browser`"
            handler = partial(SimpleHTTPRequestHandler, directory=library.parent)
            site = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), handler))
            Thread(target=site.serve_forever).start()
            stack.callback(site.shutdown)
            page = stack.enter_context(browser.new_context()).new_page()
            page.goto(f"http://127.0.0.1:{site.server_port}/")
            page.add_script_tag(url=library.name)
            return page

        yield open_page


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


@pytest.fixture
def download(downloads, tmp_path_factory):
    """Clicks a button, and gives the file that the browser then saves, under the name it chose."""

    def finished():
        """Firefox writes to a file of its own, and keeps the name with an empty one meanwhile."""
        files = list(downloads.iterdir())
        is_whole = len(files) == 1 and files[0].suffix != ".part" and files[0].stat().st_size
        return is_whole and files[0]

    def run(ui, button):
        folder = tmp_path_factory.mktemp("download")
        if FIREFOX:  # Playwright is told of no download there.
            ui.click(button)
            file = patiently(finished, "the download")
            return file.rename(folder / file.name)
        with ui.page.expect_download() as event:
            ui.click(button)
        return event.value.path().rename(folder / event.value.suggested_filename)

    return run


@pytest.fixture
def on_a_dark_system(playwright):
    """Gives the same UI where the system's theme is dark. In Firefox, that takes a new browser."""
    opened = []
    with ExitStack() as browsers:

        def switch(ui):
            if not FIREFOX:
                ui.page.emulate_media(color_scheme="dark")
                return ui
            dark = launch_firefox(playwright, firefox_user_prefs={"ui.systemUsesDarkTheme": 1})
            opened.append(WebUI(browsers.enter_context(dark).new_page(), ui.daemon))
            return opened[-1].log_in()

        yield switch
    assert [fault for ui in opened for fault in ui.faults] == []
