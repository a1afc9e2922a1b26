"""Live figures, long lists, the keyboard and the themes."""

import json
import re

import pytest
from playwright.sync_api import expect

from support.cluster import patiently
from support.web_ui import AWKWARD

pytestmark = pytest.mark.browser


def test_the_overview_follows_the_traffic(ui, channel):
    expect(ui.tile("Messages")).to_have_text("0")
    channel.put(channel.queue(name=AWKWARD), *["x"] * 1200)

    def shows_a_rate():
        """That of one burst passes in two seconds, which a slow page could miss."""
        channel.put("nowhere", "x")
        return re.search(r"Published[1-9]", ui.card("Message rates").text_content())

    patiently(shows_a_rate, "a rate")
    expect(ui.card("Queued messages")).to_contain_text("Ready1,200")
    expect(ui.card("Deepest queues")).to_contain_text(AWKWARD)
    lines = ui.card("Queued messages").locator(".series-0 polyline").all()
    points = [point for line in lines for point in line.get_attribute("points").split()]
    heights = [float(point.split(",")[1]) for point in points]
    assert heights[-1] < heights[0], "the line rises"


def test_an_alarm_and_an_outage_are_announced(make_ui):
    ui = make_ui("--disk-free-limit", "100000GB").log_in()
    expect(ui.page.get_by_role("alert")).to_contain_text("Disk alarm")
    expect(ui.card("Nodes")).to_contain_text("disk alarm")
    ui.tolerate("net::ERR_")
    ui.daemon.stop()
    expect(ui.page.get_by_role("alert")).to_contain_text("does not answer")


def test_a_consumer_leads_to_its_connection_which_is_closed(ui, channel):
    ui.tolerate("404")  # A poll may cross the closing.
    channel.consume(channel.queue(), consumer_tag=AWKWARD)
    ui.open("consumers")
    ui.row(AWKWARD).get_by_role("link").last.click()
    expect(ui.card("Channels").get_by_role("row")).to_have_count(2)
    ui.click("Close")
    ui.submit("Close connection")
    with channel.connection.fails(320):
        channel.sync()
    expect(ui.page.get_by_text("No connections yet")).to_be_visible()


def test_ten_thousand_queues_are_paged_filtered_and_sorted(make_ui, tmp_path):
    rights = dict.fromkeys(("configure", "write", "read"), ".*")
    definitions = {
        "users": [{"name": "guest", "password": "guest", "tags": ["administrator"]}],
        "vhosts": [{"name": "/"}],
        "permissions": [{"user": "guest", "vhost": "/", **rights}],
        "queues": [{"vhost": "/", "name": f"q{n:04}", "durable": True} for n in range(10_000)],
    }
    (tmp_path / "definitions.json").write_text(json.dumps(definitions))
    ui = make_ui("--definitions", tmp_path).log_in()
    ui.daemon.connect().channel().put("q7777", "x")
    names = ui.page.locator("tbody a")
    ui.open("queues")
    ui.click("Last")
    expect(names).to_have_text([f"q{n}" for n in range(9950, 10_000)])
    ui.click("Ready")
    expect(names.first).to_have_text("q7777")
    ui.page.get_by_label("Filter queues").fill("q123")
    expect(names).to_have_count(10)
    ui.page.reload()
    expect(names).to_have_count(10)

    ui.open("topology")
    expect(ui.card("Diagram")).to_contain_text("9,920 more are not drawn")
    ui.fill(ui.page, {"Exchange": "amq.default", "Routing key": "q9999"})
    ui.click("Explain")
    expect(ui.page.locator(".node.lit > title")).to_have_text(["amq.default", "q9999"])


def test_polling_leaves_focus_and_typing_alone(ui, channel):
    channel.queue(name="middle")
    ui.open("queues")
    ui.link("middle").focus()
    channel.queue(name="first")
    expect(ui.link("first")).to_be_visible()
    expect(ui.link("middle")).to_be_focused()

    ui.page.keyboard.type("nhalf a na")
    channel.queue(name="second")
    expect(ui.page.locator("tbody tr")).to_have_count(3)
    expect(ui.dialog.get_by_label("Name", exact=True)).to_be_focused()
    expect(ui.dialog.get_by_label("Name", exact=True)).to_have_value("half a na")


def test_the_keyboard_alone_reaches_a_queue(ui, channel):
    for name in ("alpha", "beta", "better"):
        channel.queue(name=name)
    ui.page.keyboard.type("gq")
    expect(ui.page.get_by_label("Filter queues")).to_be_visible()
    ui.page.keyboard.type("/bet\n")
    expect(ui.page.locator("tbody a")).to_have_text(["beta", "better"])
    ui.page.keyboard.type("jj\n")
    expect(ui.page.get_by_role("heading", level=1)).to_have_text("better")


def test_the_theme_follows_the_system_until_it_is_switched(ui, on_a_dark_system):
    light, dark = "rgb(247, 246, 243)", "rgb(18, 20, 19)"
    expect(ui.page.locator("body")).to_have_css("background-color", light)
    ui = on_a_dark_system(ui)
    body = ui.page.locator("body")
    expect(body).to_have_css("background-color", dark)
    ui.click("Switch theme")
    ui.page.reload()
    expect(body).to_have_css("background-color", light)


def test_no_page_is_wider_than_a_phone(ui, channel):
    queue = channel.queue({"x-history-age": "1h"}, name="long" * 60, durable=True)
    channel.put(queue, "x" * 500)
    ui.page.set_viewport_size({"width": 380, "height": 700})
    pages = ("", "queues", "topology", "policies", "history", "audit", "backup")
    for address in [*zip(pages), ("queues", "/", queue)]:
        ui.open(*address)
        expect(ui.page.locator("[aria-busy]")).to_have_count(0)
        assert ui.page.evaluate("document.documentElement.scrollWidth") <= 380, address


def test_a_small_laptop_shows_the_whole_menu(ui):
    ui.page.set_viewport_size({"width": 1366, "height": 660})
    expect(ui.page.get_by_role("navigation").get_by_role("link").last).to_be_in_viewport(ratio=1)


def test_the_ui_works_under_a_path_prefix(make_ui):
    ui = make_ui(prefix="/ops/mq").log_in()
    channel = ui.daemon.connect().channel()
    channel.put(channel.queue(name=AWKWARD), "x")
    ui.link("Queues").click()
    ui.link(AWKWARD).click()
    expect(ui.page.get_by_role("heading", level=1)).to_contain_text(AWKWARD)
    assert ui.page.url.startswith(f"{ui.daemon.management_url}/ops/mq/#/")


def test_a_session_ends_on_time_despite_a_reload(make_ui):
    ui = make_ui("--management-session-timeout", 60)
    ui.page.clock.install()
    ui.log_in().page.clock.fast_forward("40:00")
    ui.page.reload()
    expect(ui.page.get_by_role("navigation")).to_be_visible()
    ui.page.clock.fast_forward("21:00")
    expect(ui.button("Log in")).to_be_visible()
