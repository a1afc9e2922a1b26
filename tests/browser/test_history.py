"""The timeline, and rewinding."""

import pytest
from playwright.sync_api import expect

from support.web_ui import AWKWARD

pytestmark = pytest.mark.browser

KEEP = {"x-history-age": "1h"}


def entries(ui):
    return ui.page.get_by_role("list", name="Timeline").get_by_role("listitem")


def test_a_timeline_follows_a_message_and_shows_a_gap(ui, api, channel):
    to_dead = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}
    channel.queue(KEEP | to_dead, name=AWKWARD, durable=True)
    channel.queue(name="dead", durable=True)
    api.put("policies/%2F/p", {"pattern": "^dead$", "definition": {"history-age": "1h"}})
    for message_id in (AWKWARD, "other"):
        channel.publish("", AWKWARD, "body", message_id=message_id)
    channel.qos(1)
    tag = channel.consume(AWKWARD, consumer_tag="worker")
    message = channel.delivery()
    channel.cancel(tag)
    channel.reject(message, requeue=False)
    channel.assert_count("dead", 1)

    ui.link("History").click()
    expect(entries(ui)).to_have_count(6)
    ui.fill(ui.page, {"Id": AWKWARD})
    ui.click("Look up")
    story = [
        "Events of dead",
        f"enqueued {AWKWARD} in {AWKWARD}",
        "consumer worker",
        f"rejected {AWKWARD} in {AWKWARD}",
        f"enqueued {AWKWARD} in dead, as a dead letter",
    ]
    expect(entries(ui)).to_have_count(5)
    expect(entries(ui)).to_contain_text(story)
    ui.page.reload()
    expect(entries(ui)).to_have_count(5)

    ui.open("queues", "/", "dead")
    ui.link("Timeline").click()
    expect(entries(ui)).to_contain_text(story)

    ui.open("queues", "/", AWKWARD)
    ui.click("History")
    entries(ui).get_by_role("link", name="other").click()
    expect(entries(ui).filter(has_text="User guest")).to_have_count(1)
    expect(ui.page.get_by_label("Id", exact=True)).to_have_value("other")


def test_a_timeline_gives_the_clients_name(ui):
    channel = ui.daemon.dial().handshake(name=AWKWARD).channel(confirm=True)
    channel.put(channel.queue(KEEP, name="orders"), "body")
    ui.link("History").click()
    expect(entries(ui).get_by_role("link", name=AWKWARD, exact=True)).to_be_visible()
    expect(entries(ui)).to_contain_text("(127.0.0.1:")


def test_a_purge_is_undone(ui, channel):
    channel.queue(KEEP, name="orders", durable=True)
    for body in ("keep one", "skip", "keep two"):
        channel.publish("", "orders", body)
    channel.call("queue.purge", queue="orders")
    ui.open("queues", "/", "orders")
    ui.click("Rewind")
    ui.tolerate("400")
    assert "is not a time" in ui.refusal("Rewind", {"Left since": "lunch"})
    span = {"Left since": "2020-01-31 03:00", "Until": "2200-01-31"}
    ui.submit("Rewind", {**span, "Containing": "keep"})
    expect(ui.row("Rewind into")).to_contain_text("2 of 2")
    expect(ui.tile("Ready")).to_have_text("2")
    assert channel.drain("orders") == ["keep one", "keep two"]
