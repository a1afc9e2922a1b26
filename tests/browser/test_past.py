"""Charts of the broker's history, the age of the oldest message, and the audit log."""

import os
import re
import signal

import pytest
from playwright.sync_api import expect

from support.amqp_client import eventually
from support.cluster import patiently
from support.management import Management
from support.web_ui import AWKWARD

pytestmark = pytest.mark.browser

RIGHT_EDGE = 600


def lines_of(card):
    """Each stretch of the first line, as its points."""
    read = "lines => lines.map(line => [...line.points].map(({x, y}) => [x, y]))"
    return card.locator(".series-0 polyline").evaluate_all(read)


def test_a_chart_opens_full_and_leaves_a_gap_for_an_outage(make_ui):
    ui = make_ui()
    api, channel = Management(ui.daemon.management_port), ui.daemon.connect().channel()
    channel.put(channel.queue(name="q"), *"abc")
    past = "queues/%2F/q?lengths_age=60&lengths_incr=2"
    eventually(lambda: len(api.get(past)["messages_details"]["samples"]) > 2, "samples")
    ui.log_in().open("queues", "/", "q")
    depth, rates = ui.card("Queued messages"), ui.card("Message rates")
    expect(depth).to_contain_text("10 min ago")
    ui.click("1 min", depth)
    expect(rates).to_contain_text("1 min ago")
    expect(ui.button("1 min", rates)).to_have_attribute("aria-pressed", "true")
    ui.page.reload()
    expect(depth).to_contain_text("Ready3")
    [line] = lines_of(depth)
    assert (len(line) > 2, line[0][0] < RIGHT_EDGE - 20, line[-1][0]) == (True, True, RIGHT_EDGE)
    expect(ui.tile("Oldest message")).to_have_text(re.compile(r"^[1-9]\d* s$"))

    ui.tolerate("net::ERR_")
    os.kill(ui.daemon.pid, signal.SIGSTOP)
    try:
        expect(rates).to_contain_text(re.compile(r"Published\D+Delivered"))
        # Two of these seconds may precede the freeze, and the broker overlooks a shorter one.
        patiently(lambda: lines_of(depth)[-1][-1][0] < RIGHT_EDGE - 100, "a gap of ten seconds")
    finally:
        os.kill(ui.daemon.pid, signal.SIGCONT)
    expect(depth.locator(".series-0 polyline")).to_have_count(2)
    expect(depth).to_contain_text("Ready3")


def test_the_audit_log_is_searched_and_paged(ui, api, channel):
    channel.put(channel.queue(name=AWKWARD, durable=True), "a", "b")
    channel.call("queue.purge", queue=AWKWARD)
    api.post("definitions/%2F", {"queues": [{"name": f"q{number}"} for number in range(60)]})
    ui.link("Audit log").click()
    rows = ui.page.locator("tbody tr")
    expect(rows).to_have_count(50)
    expect(rows.first).to_contain_text("definitions.imported")
    ui.click("Older")
    expect(rows).to_have_count(13)
    expect(ui.button("Older")).to_be_disabled()
    ui.fill(ui.page, {"Filter entries": "订单"})
    expect(rows).to_have_count(2)
    ui.fill(ui.page, {"Category": "messages"})
    ui.page.reload()
    expect(rows).to_have_count(1)
    for text in ("guest", "amqp 127.0.0.1:", "queue.purged", AWKWARD, "messages: 2"):
        expect(rows).to_contain_text(text)


def test_a_shortened_audit_log_says_so_and_is_for_administrators_only(make_ui):
    ui = make_ui("--audit-log-size", "1MiB").log_in()
    api = Management(ui.daemon.management_port)
    api.post("definitions/%2F", {"queues": [{"name": f"q{number}"} for number in range(700)]})
    ui.open("audit")
    expect(ui.page.get_by_text("The log of topology goes back only to")).to_be_visible()
    api.add_user("watcher", "monitoring")
    ui.click("Log out")
    ui.log_in("watcher", "watcher")
    expect(ui.link("Audit log")).to_have_count(0)
