"""A browser tab on a daemon's web UI, driven by what a user sees: roles, labels and text."""

import re
from urllib.parse import quote

# A name that would show, or fetch from elsewhere, if it were ever taken for markup or a path.
AWKWARD = '订单 <img src="//img.invalid/x"> &amp; a/b?c#d%20'


class WebUI:
    def __init__(self, page, daemon, prefix="", origin=None, provider=None):
        """`origin` is that of a proxy or another port, and `provider` one that it may log in at."""
        self.page = page
        self.daemon = daemon
        self.url = f"{origin or daemon.management_url}{prefix}/"
        self.dialog = page.get_by_role("dialog")
        self.warnings = self.dialog.get_by_role("status")
        self.toast = page.locator(".toast")
        self.faults = []
        self._tolerated = []
        page.on("console", self._on_console)
        page.on("pageerror", self._on_error)
        # A pattern is matched in the driver, where a function would be asked about each request.
        inside = "|".join(map(re.escape, [self.url, f"{provider}/"] if provider else [self.url]))
        page.context.route(re.compile(f"^(?!{inside})"), self._on_outside_request)
        page.goto(self.url)

    def tolerate(self, failure):
        """Chromium logs every failed request as an error, also one that a test means to fail."""
        self._tolerated.append(failure)

    def log_in(self, user="guest", password="guest"):
        self.fill(self.page, {"User name": user, "Password": password})
        self.click("Log in")
        self.page.get_by_role("navigation").wait_for()
        return self

    def open(self, *segments):
        self.page.goto(f"{self.url}#/{'/'.join(quote(part, safe='') for part in segments)}")

    def button(self, name, within=None):
        return (within or self.page).get_by_role("button", name=name, exact=True)

    def click(self, name, within=None):
        self.button(name, within).click()

    def link(self, name):
        return self.page.get_by_role("link", name=name, exact=True)

    def card(self, title):
        return self.page.get_by_role("region", name=title, exact=True)

    def tile(self, label):
        return self.page.get_by_role("group", name=label, exact=True).locator("strong")

    def row(self, text):
        return self.page.get_by_role("row").filter(has_text=text)

    def is_in_sight(self, element):
        """Whether all of it can be seen without scrolling anything sideways."""
        return element.evaluate("""element => {
            const own = element.getBoundingClientRect();
            const card = element.closest(".card").getBoundingClientRect();
            return own.width > 0 && own.left >= card.left && own.right <= card.right;
        }""")

    def fill(self, within, values):
        for label, value in values.items():
            control = within.get_by_label(label, exact=True)
            if control.evaluate("element => element.tagName") == "SELECT":
                control.select_option(value)
            else:
                control.fill(str(value))

    def add_entries(self, legend, entries):
        """Choose known entries of a field table in the open dialog, and give their values."""
        for key, value in entries.items():
            self.fill(self.dialog, {f"Add to {legend}": key, key: value})

    def submit(self, action, values=None):
        """Fill in the open dialog, and wait until the broker has accepted it."""
        self.fill(self.dialog, values or {})
        self.click(action, self.dialog)
        self.dialog.wait_for(state="detached")

    def refusal(self, action, values=None):
        """Fill in the open dialog, submit it, and return why that failed."""
        self.fill(self.dialog, values or {})
        self.click(action, self.dialog)
        return self.dialog.get_by_role("alert").inner_text()

    def _on_console(self, message):
        is_tolerated = message.text.startswith("Failed to load resource") and any(
            failure in message.text for failure in self._tolerated
        )
        if message.type == "error" and not is_tolerated:
            self.faults.append(f"{message.text} at {message.location['url']}")

    def _on_error(self, error):
        self.faults.append(error)

    def _on_outside_request(self, route):
        self.faults.append(f"outside request for {route.request.url}")
        route.abort()
