"""Defining shovels and upstreams, and watching their links."""

import re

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
    ui.click("Restart")
    ui.submit("Restart")
    expect(ui.toast).to_have_text("Restarted.")


def test_a_federated_queue_shows_among_the_links(ui, api):
    api.put("queues/%2F/jobs", {"durable": True})
    upstream = {"uri": "amqp://", "queue": "theirs"}
    api.put("parameters/federation-upstream/%2F/up", {"value": upstream})
    api.put("policies/%2F/p", {"pattern": "^jobs$", "definition": {"federation-upstream": "up"}})
    ui.open("links")
    for text in ("queue", "theirs", "running"):
        expect(ui.card("Federation links").get_by_role("row").last).to_contain_text(text)


def test_a_link_says_whether_it_retries_and_when_it_failed_and_can_be_restarted(ui, api):
    vhost = "absent" * 30
    ends = {"src-uri": "amqp://", "src-queue": "a", "dest-uri": f"amqp:///{vhost}"}
    for name, delay in (("eager", 1), ("once", 0)):
        value = ends | {"dest-queue": "b", "reconnect-delay": delay}
        api.put(f"parameters/shovel/%2F/{name}", {"value": value})
    ui.open("links")
    expect(ui.row("eager")).to_contain_text(re.compile(r"retrying.*not found.*:\d\d, \d+ s ago"))
    expect(ui.row("once")).to_contain_text("stopped")
    assert ui.is_in_sight(ui.button("Delete", ui.row("eager")))

    api.put(f"vhosts/{vhost}")
    ui.click("Restart", ui.row("once"))
    ui.submit("Restart")
    expect(ui.row("once")).to_contain_text("running")
    expect(ui.row("eager")).to_contain_text("runningRecovered from an error at")
    expect(ui.row("eager").get_by_text("not found")).to_be_hidden()


def test_a_uri_is_shown_whole_and_its_passwords_are_not(ui, api):
    uris = ["amqp://u:s%33cr3t@/absent?password=k3y", "amqp://v:other@/absent"]
    api.put("parameters/federation-upstream/%2F/up", {"value": {"uri": uris}})
    ui.open("links")
    expect(ui.row("up").last).to_contain_text("amqp://u@/absent?password=amqp://v@/absent")
    ui.click("Edit")
    field = ui.dialog.get_by_label("uri 1", exact=True)
    expect(field).to_have_value("amqp://u@/absent?password=")
    assert field.bounding_box()["width"] > 450
    password = ui.dialog.get_by_label("Password of uri 1", exact=True)
    expect(password).to_have_value("")
    expect(password).to_have_attribute("placeholder", "Unchanged")
    ui.submit("Save", {"Password of uri 2": "n@w/$1"})
    saved = api.get("parameters/federation-upstream/%2F/up")["value"]["uri"]
    assert saved == [uris[0], "amqp://v:n%40w%2F%241@/absent"]


def test_a_changed_uri_needs_its_password_again(ui, api):
    ui.tolerate("400")
    api.put("parameters/federation-upstream/%2F/up", {"value": {"uri": "amqp://u:s3cr3t@/one"}})
    ui.open("links")
    ui.click("Edit")
    ui.fill(ui.dialog, {"uri": "amqp://u@/two"})
    ui.click("Save")
    expect(ui.dialog.get_by_role("alert")).to_contain_text("uri is new or has changed")
    ui.submit("Save", {"Password of uri": "again"})
    assert api.get("parameters/federation-upstream/%2F/up")["value"]["uri"] == "amqp://u:again@/two"
