"""Names, filters and virtual hosts, which every list shares."""

import pika
import pytest
from playwright.sync_api import expect

from support.web_ui import AWKWARD

pytestmark = pytest.mark.browser


def test_names_that_look_blank_or_alike_are_told_apart_and_opened(ui, channel):
    shown = {" ": "␣", "q": "q", "q ": "q␣", "q\xa0": r"q\u{a0}", "q␣": r"q\u{2423}"}
    for depth, name in enumerate(shown):
        channel.put(channel.queue(name=name), *"x" * depth)
    for depth, text in enumerate(shown.values()):
        ui.open("queues")
        ui.link(text).click()
        expect(ui.page.get_by_role("heading", level=1)).to_have_text(text)
        expect(ui.tile("Ready")).to_have_text(str(depth))
    ui.click("Delete")
    expect(ui.dialog).to_contain_text(text)


def test_clients_are_listed_and_found_by_the_names_they_give(ui, api, channel):
    api.add_user("clerk", "", "%2F")
    channel.consume(channel.queue(name="q"))
    parameters = pika.URLParameters(ui.daemon.url_for("clerk", "clerk"))
    parameters.client_properties = {"connection_name": AWKWARD}
    with pika.BlockingConnection(parameters) as client:
        client.channel().basic_consume("q", print)
        for page, text in [
            ("connections", "订单"),
            ("connections", "clerk"),
            ("consumers", "订单"),
        ]:
            ui.open(page)
            expect(ui.page.locator("tbody tr")).to_have_count(2)
            ui.page.get_by_label(f"Filter {page}").fill(text)
            expect(ui.page.locator("tbody tr")).to_have_count(1)
            expect(ui.link(AWKWARD)).to_be_visible()


def test_a_filter_finds_any_name_in_a_row(ui, api):
    api.put("vhosts/shop", {"description": "tills"})
    api.add_user("clerk", "management", "%2F")
    for page, noun, text, name in [
        ("users", "users", "shop", "guest"),
        ("vhosts", "virtual hosts", "tills", "shop"),
    ]:
        ui.open(page)
        expect(ui.page.locator("tbody tr")).to_have_count(2)
        ui.page.get_by_label(f"Filter {noun}").fill(text)
        expect(ui.page.locator("tbody tr")).to_have_count(1)
        expect(ui.row(name)).to_be_visible()


def test_the_picker_follows_the_broker_and_the_overview_follows_the_picker(ui, api, channel):
    ui.tolerate("404")  # A poll may cross the deletion.
    channel.put(channel.queue(), "x")
    api.put("vhosts/shop")
    picker = ui.page.get_by_label("Virtual host in view")
    picker.select_option("shop")
    expect(ui.tile("Messages")).to_have_text("0")
    expect(ui.tile("Connections")).to_have_text("0")
    api.delete("vhosts/shop")
    expect(ui.toast).to_contain_text("Virtual host shop is gone")
    expect(picker.locator("option")).to_have_text(["All virtual hosts", "/"])
    expect(ui.tile("Messages")).to_have_text("1")


def test_a_phone_shows_every_cell_of_a_row(ui, channel):
    channel.put(channel.queue(name="long" * 60), *"x" * 7)
    ui.page.set_viewport_size({"width": 360, "height": 700})
    ui.open("queues")
    expect(ui.page.locator("td[data-label=Ready]")).to_have_text("7")
    assert all(map(ui.is_in_sight, ui.page.get_by_role("cell").all()))
