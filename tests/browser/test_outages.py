"""What the UI says and does while the broker is frozen or gone, and afterwards."""

import signal
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.browser


@pytest.fixture
def queue(ui):
    ui.tolerate("net::ERR_")
    channel = ui.daemon.connect().channel(confirm=True)
    channel.put(channel.queue(name="q", durable=True), "kept", delivery_mode=2)
    return "q"


@contextmanager
def frozen(daemon):
    daemon.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        daemon.process.send_signal(signal.SIGCONT)


def open_purge(ui, queue):
    ui.open("queues", "/", queue)
    ui.click("Purge")
    expect(ui.dialog).to_contain_text("This destroys 1 message")


def hold_purges(ui):
    """The list gets each request to purge, which goes no further until it is let."""
    held = []

    def hold(route):
        held.append(route)

    ui.page.route("**/contents?*", hold)
    return held


def test_a_frozen_broker_is_announced_and_a_purge_cancelled_meanwhile_never_happens(ui, api, queue):
    open_purge(ui, queue)
    figures = ui.page.locator(".live", has=ui.tile("Ready"))
    with frozen(ui.daemon):
        ui.click("Purge", ui.dialog)
        ui.click("Cancel")
        expect(ui.page.get_by_role("alert")).to_contain_text("does not answer. What you see is")
        expect(figures).to_have_css("opacity", "0.5")
    expect(ui.page.get_by_role("alert")).to_have_count(0)
    expect(figures).to_have_css("opacity", "1")
    assert api.get("queues/%2F/q")["messages"] == 1


def test_a_change_that_was_sent_offers_no_cancel_and_is_followed_to_its_end(ui, queue):
    held = hold_purges(ui)
    open_purge(ui, queue)
    with ui.page.expect_request("**/contents?*"):
        ui.click("Purge", ui.dialog)
    expect(ui.dialog).to_contain_text("cannot be taken back")
    expect(ui.button("Cancel")).to_have_count(0)
    ui.click("Close")
    expect(ui.toast).to_contain_text("waits for the broker")
    held[0].fallback()
    expect(ui.toast).to_have_text(["Queue purged. Destroyed 1 message."])


def test_a_change_that_gets_no_answer_is_not_called_a_failure(ui, queue):
    ui.page.route("**/contents?*", lambda route: route.abort())
    open_purge(ui, queue)
    assert "may or may not have been done" in ui.refusal("Purge")


def test_cards_that_failed_to_load_fill_afterwards(ui, queue):
    ui.daemon.kill()
    ui.open("queues", "/", queue)
    expect(ui.card("Messages")).to_contain_text("This loads when the broker answers")
    ui.daemon.start()
    expect(ui.card("Messages")).to_contain_text("kept")
    expect(ui.card("Bindings")).to_contain_text("No bindings")
    expect(ui.tile("Ready")).to_have_text("1")


def test_a_move_that_a_crash_cuts_short_stays_on_the_page(ui, api, queue):
    api.put("queues/%2F/other")
    ui.daemon.options += ["--disk-free-limit", "100000GB"]  # No move ends under an alarm.
    ui.daemon.restart()
    ui.open("queues", "/", queue)
    ui.click("Move")
    ui.submit("Move", {"To queue": "other"})
    expect(ui.row("Move to")).to_contain_text("running")
    ui.daemon.kill()
    ui.daemon.start()
    expect(ui.row("Move to")).to_contain_text("interrupted")
    expect(ui.row("Move to")).to_contain_text("at least 0 of 1")
