"""Defining shovels and upstreams, and watching their links."""

import pytest
from playwright.sync_api import expect

from support.web_ui import AWKWARD

pytestmark = pytest.mark.browser


def test_a_shovel_is_defined_mended_and_deleted(ui, channel):
    channel.put(channel.queue(name="in"), "m")
    ui.open("links")
    ui.click("New shovel")
    ends = {"src-queue": "in", "dest-uri": "amqp://u:s3cr3t@/absent", "dest-queue": "out"}
    ui.fill(ui.dialog, {"Name": AWKWARD, **ends})
    ui.click("Save")
    ui.submit("Save anyway")  # It delivers to another virtual host.
    expect(ui.row(AWKWARD)).to_contain_text("vhost absent not found")
    expect(ui.page.locator("body")).not_to_contain_text("s3cr3t")
    ui.click("Edit", ui.row(AWKWARD))
    ui.submit("Save", {"dest-uri": "amqp://"})
    expect(ui.row(AWKWARD)).to_contain_text("running")
    assert channel.fetch("out").text == "m"
    ui.click("Delete", ui.row(AWKWARD))
    ui.submit("Delete")
    expect(ui.card("Shovels")).to_contain_text("No shovels yet")


def test_deleting_a_shovel_counts_the_messages_that_wait_for_it(ui, api, channel):
    ends = {"src-uri": "amqp://", "src-exchange": "amq.fanout", "dest-uri": "amqp:///absent"}
    api.put("parameters/shovel/%2F/copier", {"value": ends | {"dest-queue": "out"}})
    ui.open("links")
    expect(ui.row("copier")).to_contain_text("vhost absent not found")
    ui.click("Delete", ui.row("copier"))
    for body in "abc":
        channel.publish("amq.fanout", "", body)
    expect(ui.dialog).to_contain_text("This destroys 3 messages")
    ui.submit("Delete")
    expect(ui.card("Shovels")).to_contain_text("No shovels yet")


def test_a_former_queue_that_is_out_of_reach_is_shown(ui, api):
    def copy_from(uri):
        ends = {"src-uri": uri, "src-exchange": "amq.fanout", "dest-uri": "amqp://"}
        api.put("parameters/shovel/%2F/copier", {"value": ends | {"dest-queue": "out"}})

    api.put("vhosts/old")
    copy_from("amqp:///old")
    ui.open("links")
    expect(ui.row("copier")).to_contain_text("running")
    api.delete("permissions/old/guest")
    copy_from("amqp://")
    expect(ui.row("copier")).to_contain_text("may wait in its former queue shovel: amq.fanout")
    expect(ui.row("copier")).to_contain_text("access to vhost 'old' refused")
    api.put("permissions/old/guest", dict.fromkeys(("configure", "write", "read"), ".*"))
    expect(ui.row("copier")).not_to_contain_text("former queue")


def test_an_upstream_and_a_policy_make_a_link(ui):
    ui.open("links")
    ui.click("New upstream")
    ui.add_entries("Definition", {"exchange": "amq.fanout"})
    ui.submit("Save", {"Name": "up", "uri": "amqp://"})
    ui.open("policies")
    ui.click("New policy")
    ui.add_entries("Definition", {"federation-upstream": "up"})
    ui.submit("Save", {"Name": "p", "Pattern": "^amq.topic$"})
    ui.open("links")
    expect(ui.card("Federation links").get_by_role("row").last).to_contain_text("running")


def test_a_federated_queue_shows_among_the_links(ui, api):
    api.put("queues/%2F/jobs", {"durable": True})
    upstream = {"uri": "amqp://", "queue": "theirs"}
    api.put("parameters/federation-upstream/%2F/up", {"value": upstream})
    api.put("policies/%2F/p", {"pattern": "^jobs$", "definition": {"federation-upstream": "up"}})
    ui.open("links")
    for text in ("queue", "theirs", "running"):
        expect(ui.card("Federation links").get_by_role("row").last).to_contain_text(text)
