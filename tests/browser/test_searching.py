"""Finding one message, handling it, carrying messages in files, and dead-letter queues."""

import json

import pytest
from playwright.sync_api import expect

from support.amqp_wire import Field
from support.web_ui import AWKWARD

pytestmark = pytest.mark.browser


def search(ui, text):
    ui.page.get_by_label("Contains").fill(text)
    ui.click("Search")
    return ui.card("Messages")


def test_a_message_is_found_downloaded_and_deleted(ui, channel, download):
    queue, needle = channel.queue(name=AWKWARD), b"order 4711 \xff" * 20_000
    channel.put(queue, *map(str, range(300)), needle, "last")
    channel.assert_count(queue, 302)
    ui.open("queues", "/", queue)
    expect(ui.card("Messages")).to_contain_text("1–10 of 302")
    expect(ui.button("Show all ready")).to_have_count(0)
    expect(search(ui, "order 4711")).to_contain_text("Found 1 message in all 302.")
    ui.page.reload()
    expect(ui.card("Messages")).to_contain_text("Found 1 message in all 302.")
    assert download(ui, "Download body").read_bytes() == needle

    ui.tolerate("404")  # It is looked up again.
    ui.click("Delete message")
    ui.submit("Delete")
    expect(ui.card("Messages")).to_contain_text("Found 0 messages")
    assert channel.drain(queue)[-2:] == ["299", "last"]


def test_exported_matches_include_those_that_are_delayed(ui, channel, download):
    later = channel.exchange("x-delayed-message", arguments={"x-delayed-type": "fanout"})
    queue = channel.bound_queue(later)
    channel.publish(later, "", "order 2", headers={"x-delay": 600_000})
    channel.put(queue, "order 1", "other")
    channel.assert_count(queue, 2)
    ui.open("queues", "/", queue)
    expect(search(ui, "order")).to_contain_text("Found 2 messages")
    lines = download(ui, "Export matches").read_text().splitlines()
    assert [json.loads(line)["state"] for line in lines] == ["ready", "delayed"]


def test_a_search_is_stopped_and_goes_on_and_its_matches_are_moved(ui, channel):
    queue, target = channel.queue(), channel.queue()
    channel.put(queue, *[f"{'even' if n % 2 == 0 else 'odd'} {n}" for n in range(30)])
    channel.assert_count(queue, 30)
    ui.open("queues", "/", queue)
    expect(search(ui, "odd")).to_contain_text("Found 10 messages in 21 of 30.")
    ui.page.route("**/messages?*cursor*", lambda _: None, times=1)  # It gets no answer.
    with ui.page.expect_request("**/messages?*cursor*"):
        ui.click("Go on")
    ui.click("Stop")
    ui.click("Go on")
    expect(ui.card("Messages")).to_contain_text("Found 15 messages in all 30.")

    ui.tolerate("404")
    ui.click("Move matches")
    ui.submit("Move", {"To queue": target})
    expect(ui.card("Moves and replays")).to_contain_text("15 of 15")
    assert channel.drain(queue) == [f"even {n}" for n in range(0, 30, 2)]


def test_a_search_that_is_refused_gives_no_figures(ui, channel):
    ui.tolerate("400")
    ui.open("queues", "/", channel.queue())
    ui.page.get_by_text("More conditions").click()
    ui.fill(ui.page, {"Since": "lunch"})
    expect(search(ui, "").get_by_role("alert")).to_contain_text("'lunch' is not a time")
    expect(ui.card("Messages").get_by_role("status")).to_have_text("Nothing was searched.")


def test_holders_are_named_and_headers_keep_their_types_and_lines(ui, channel):
    queue = channel.queue()
    headers = {"text": "5", "number": Field("I", 5), "trace": f"at one\nat {AWKWARD}"}
    channel.put(queue, "got", headers=headers)
    channel.put(queue, "consumed")
    channel.fetch(queue)
    channel.call("basic.consume", queue=queue, consumer_tag="worker")
    ui.open("queues", "/", queue)
    holders = ui.card("Unacknowledged").get_by_role("row")
    expect(holders).to_contain_text(["Held by", "basic.get", "Consumer worker"])

    expect(search(ui, "at one")).to_contain_text("basic.get of guest on 127.0.0.1")
    expect(ui.button("Delete message")).to_have_count(0)
    assert ui.page.locator(".headers").inner_text().splitlines() == [
        'text: "5" string',
        "number: 5 int32",
        'trace: "at one',
        f'at {AWKWARD}" string',
    ]


def test_an_export_is_imported_and_goes_on_from_where_it_stopped(ui, channel, download):
    source, small = channel.queue(), channel.queue({"x-max-length": 3})
    bodies = ["a" * 700_000, "b" * 1_500_000, "c", "d", "e"]
    channel.put(source, *bodies)
    channel.assert_count(source, 5)
    ui.open("queues", "/", source)
    file = download(ui, "Export")
    assert json.loads(file.read_text().splitlines()[2])["payload"] == "c"

    ui.open("queues", "/", small)
    expect(ui.page.get_by_role("heading", level=1)).to_have_text(small)
    ui.click("Import")
    ui.dialog.get_by_label("File").set_input_files(file)
    ui.click("Import", ui.dialog)
    expect(ui.dialog.get_by_role("alert")).to_contain_text("Imported 3 messages. Stopped at line 4")
    first = channel.drain(small)
    ui.submit("Import")
    assert first + channel.drain(small) == bodies


def test_a_dead_letter_queue_is_marked_linked_summed_up_and_replayed(ui, channel):
    dead = channel.queue(name="dead")
    to_dead = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": dead}
    for name in (AWKWARD, "other"):
        channel.put(channel.queue(to_dead, name=name), "lost")
        channel.reject(channel.fetch(name), requeue=False)
    channel.assert_count(dead, 2)
    ui.open("queues")
    expect(ui.row("dead letters").get_by_role("link")).to_have_text(["dead"])
    ui.link(AWKWARD).click()
    ui.card("Dead letters").get_by_role("link", name="dead").click()
    expect(ui.card("Dead letters")).to_contain_text(f"Receives them fromother, {AWKWARD}")

    ui.click("Sum up dead letters")
    ui.click("Replay group", ui.row(AWKWARD))
    ui.submit("Replay")
    expect(ui.card("Moves and replays")).to_contain_text("1 of 1")
    expect(ui.card("Messages")).to_contain_text("Found 1 group in all 1.")
    assert (channel.drain(AWKWARD), channel.count("other"), channel.count(dead)) == (["lost"], 0, 1)
