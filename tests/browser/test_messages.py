"""Declaring queues, and publishing, browsing, moving, replaying and purging their messages."""

import pytest
from playwright.sync_api import expect

from support.amqp_client import texts
from support.amqp_wire import Field
from support.web_ui import AWKWARD

pytestmark = pytest.mark.browser


def test_a_queue_from_declaration_to_deletion(ui, channel):
    body = '{"id":9007199254740993,"note":"<script>alert(1)</script> 你好","tags":[]}'
    ui.tolerate("404")  # A poll may cross the deletion.
    ui.link("Queues").first.click()
    expect(ui.page.get_by_text("No queues yet")).to_be_visible()
    ui.click("New queue")
    ui.add_entries("Arguments", {"x-retry-delay": 500, "x-message-deduplication": "true"})
    ui.submit("Create", {"Name": AWKWARD})
    ui.link(AWKWARD).click()
    expect(ui.page.get_by_role("heading", level=1)).to_have_text(AWKWARD)
    expect(ui.card("Settings")).to_contain_text("x-retry-delay: 500")

    for _ in range(2):
        ui.click("Publish")
        ui.add_entries("Properties", {"message_id": AWKWARD})
        ui.submit("Publish", {"Body": body})
    expect(ui.tile("De-duplicated")).to_have_text("1")
    expect(ui.tile("Ready")).to_have_text("1")
    expect(ui.card("Messages")).to_contain_text(f"message_id: {AWKWARD}")
    assert ui.page.locator("pre").inner_text().splitlines() == [
        "{",
        '  "id": 9007199254740993,',
        '  "note": "<script>alert(1)</script> 你好",',
        '  "tags": []',
        "}",
    ]

    message = channel.fetch(AWKWARD)
    assert texts([message]) == [body]
    channel.reject(message, requeue=True)
    channel.sync()
    ui.click("Delete")
    ui.submit("Delete")
    expect(ui.page.get_by_text("No queues yet")).to_be_visible()
    assert not channel.connection.exists("queue", AWKWARD)


def test_a_purge_needs_more_than_a_stray_enter(ui, channel):
    queue = channel.queue()
    channel.put(queue, "a", "b")
    ui.open("queues", "/", queue)
    expect(ui.tile("Ready")).to_have_text("2")
    ui.click("Purge")
    expect(ui.dialog).to_contain_text("This destroys 2 messages.")
    ui.page.keyboard.press("Enter")
    expect(ui.dialog).to_have_count(0)
    assert channel.count(queue) == 2

    ui.click("Purge")
    ui.submit("Purge")
    expect(ui.card("Messages")).to_contain_text("No ready messages")
    assert channel.count(queue) == 0


def test_browsing_reaches_any_depth_and_consumes_nothing(ui, channel):
    queue, bodies = channel.queue(), [f"body {number}" for number in range(1, 96)]
    channel.put(queue, *bodies)
    channel.assert_count(queue, 95)
    ui.open("queues", "/", queue)
    ui.click("Next")
    expect(ui.card("Messages")).to_contain_text("11–20 of 95")
    ui.page.get_by_label("Go to message number").fill("90")
    ui.page.keyboard.press("Enter")
    expect(ui.page.locator("pre")).to_have_text(bodies[89:])
    assert channel.drain(queue) == bodies

    ui.click("1 h", ui.card("Message rates"))  # What is being read stays.
    expect(ui.card("Message rates")).to_contain_text("1 h ago")
    expect(ui.page.locator("pre")).to_have_text(bodies[89:])


def test_binary_bodies_and_odd_headers_are_shown(ui, channel):
    queue = channel.queue()
    headers = {"x-death": [AWKWARD, None], "big": Field("l", 2**63 - 1)}
    channel.put(queue, b"\xff\x00", headers=headers)
    channel.assert_count(queue, 1)
    ui.open("queues", "/", queue)
    expect(ui.page.locator("pre")).to_have_text("/wA=")
    expect(ui.card("Messages")).to_contain_text("big: 9223372036854775807")
    expect(ui.card("Messages")).to_contain_text('x-death: ["订单 <img')


def test_dead_letters_tell_their_story_and_are_replayed(ui, channel):
    dead = channel.queue()
    channel.queue({"x-dead-letter-exchange": "", "x-dead-letter-routing-key": dead}, name=AWKWARD)
    channel.put(AWKWARD, "lost")
    channel.reject(channel.fetch(AWKWARD), requeue=False)
    channel.assert_count(dead, 1)
    ui.open("queues", "/", dead)
    history = ui.page.get_by_label("Dead-letter history")
    expect(history).to_contain_text(f"Rejected by a consumer of {AWKWARD}")

    ui.click("Replay")
    ui.submit("Replay")
    expect(ui.card("Moves and replays")).to_contain_text("1 of 1")
    expect(ui.card("Messages")).to_contain_text("No ready messages")
    assert channel.drain(AWKWARD) == ["lost"]


def test_some_messages_are_moved(ui, channel):
    source, target = channel.queue(), channel.queue(name=AWKWARD)
    channel.put(source, "a", "b", "c")
    channel.assert_count(source, 3)
    ui.open("queues", "/", source)
    ui.click("Move")
    ui.submit("Move", {"To queue": target, "How many": 2})
    expect(ui.card("Moves and replays")).to_contain_text("2 of 2")
    assert channel.drain(target) == ["a", "b"]
    assert channel.drain(source) == ["c"]


def test_a_refusal_is_shown_and_the_form_keeps_its_values(ui):
    ui.tolerate("400")
    ui.open("queues")
    ui.click("New queue")
    ui.add_entries("Arguments", {"x-max-length": -5})
    ui.fill(ui.dialog, {"Name": "jobs"})
    ui.click("Create")
    expect(ui.dialog.get_by_role("alert")).to_contain_text("x-max-length")
    ui.submit("Create", {"x-max-length": 5})
    expect(ui.link("jobs")).to_be_visible()


def test_a_queue_named_dot_is_not_mistaken_for_another(ui, channel):
    channel.queue(name=".")
    channel.queue(name="contents")
    ui.open("queues", "/", ".")
    ui.click("Purge")
    ui.click("Purge", ui.dialog)
    expect(ui.dialog.get_by_role("alert")).to_contain_text("cannot address")
    assert channel.connection.exists("queue", "contents")


def test_a_stream_is_declared_and_browsed(ui):
    ui.open("queues")
    ui.click("New queue")
    ui.add_entries("Arguments", {"x-max-age": "7D"})
    ui.submit("Create", {"Name": "events", "Type": "stream"})
    ui.link("events").click()
    ui.click("Publish")
    ui.submit("Publish", {"Body": AWKWARD})
    expect(ui.page.locator("pre")).to_have_text(AWKWARD)
    expect(ui.card("Settings")).to_contain_text("x-queue-type: stream")
