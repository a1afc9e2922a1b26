"""The connections, links and messages of AMQP 1.0."""

import pytest
from playwright.sync_api import expect

from support.amqp10 import dial, message
from support.web_ui import AWKWARD

pytestmark = pytest.mark.browser


def test_links_and_a_message_are_shown(ui):
    with dial(ui.daemon.port) as client:
        client.put(client.declare("q"), message("a <b>text</b>", subject=AWKWARD))
        client.receiver("/queues/q", 0, name=AWKWARD)
        ui.open("consumers")
        ui.page.locator("tbody a").last.click()
        expect(ui.card("Connection")).to_contain_text("AMQP 1-0")
        link = ui.card("Links").get_by_role("row").filter(has_text="/queues/q")
        expect(link).to_contain_text(f"{AWKWARD}receives")
        ui.open("queues", "/", "q")
        expect(ui.card("Messages")).to_contain_text(f"subject: {AWKWARD}")
        expect(ui.page.locator("pre")).to_have_text("a <b>text</b>")
