"""Dialogs destroy no more than they say, warn first, and replace nothing unseen."""

import pytest
from playwright.sync_api import expect

from support.backlog import delaying_exchange, mixed_queue
from support.web_ui import AWKWARD

pytestmark = pytest.mark.browser

POLICY = {"pattern": "^none$", "definition": {"max-length": 1}}
SHOVEL = {"src-uri": "amqp://", "src-queue": "a", "dest-uri": "amqp://", "dest-queue": "b"}
NARROW = {"configure": "^a", "write": "^a", "read": "^a"}


@pytest.fixture
def channel(ui):
    return ui.daemon.connect().channel(confirm=True)


def test_a_purge_and_a_deletion_count_everything_and_keep_counting(ui, channel):
    ui.tolerate("404")  # A poll may cross the deletion.
    ui.open("queues", "/", mixed_queue(channel))
    expect(ui.tile("Dead letters waiting")).to_have_text("4")
    ui.click("Purge")
    expect(ui.dialog).to_contain_text("8 messages (1 ready, 3 waiting for a retry, 4 waiting to be")
    channel.put("q", "late")
    expect(ui.dialog).to_contain_text("9 messages")
    ui.submit("Purge")
    expect(ui.toast).to_contain_text("Queue purged. Destroyed 9 messages")
    ui.click("Delete")
    expect(ui.dialog).to_contain_text("2 messages (2 unacknowledged)")
    ui.submit("Delete")
    expect(ui.toast).to_contain_text("Destroyed 2 messages")


def test_messages_that_the_dialog_has_not_shown_are_destroyed_only_if_allowed(ui, channel):
    def publish_first(route):
        channel.put("q", "late")
        route.fallback()

    ui.tolerate("412")
    ui.page.route(lambda url: "/contents" in url and "/preview" not in url, publish_first)
    ui.open("queues", "/", channel.queue(name="q"))
    ui.click("Purge")
    assert "would now destroy 1 message and not 0" in ui.refusal("Purge")
    assert channel.count("q") == 1
    ui.dialog.get_by_label("Also destroy messages that arrive meanwhile").check()
    ui.submit("Purge")
    expect(ui.toast).to_contain_text("Destroyed 2 messages")


def test_delayed_messages_are_counted_with_their_exchange_and_virtual_host(ui, channel):
    ui.open("exchanges", "/", delaying_exchange(channel, "x", 5))
    ui.click("Delete")
    expect(ui.dialog).to_contain_text("5 messages (5 delayed)")
    mixed_queue(channel)
    ui.open("vhosts")
    ui.click("Delete")
    expect(ui.dialog).to_contain_text("15 messages")
    expect(ui.dialog).to_contain_text("1 queue, 1 exchange, 1 permission and 1 connection")


def test_the_picker_and_the_page_never_name_different_virtual_hosts(ui, api, channel):
    api.put("vhosts/shop")
    api.put("queues/shop/q")
    channel.put(channel.queue(name="q"), "kept")
    ui.page.reload()
    picker = ui.page.get_by_label("Virtual host in view")
    ui.open("queues", "/", "q")
    expect(ui.tile("Ready")).to_have_text("1")
    picker.select_option("shop")
    expect(ui.page.get_by_role("heading", level=1)).to_have_text("Queues")
    ui.link("q").click()
    ui.click("Purge")
    expect(ui.dialog).to_contain_text("In virtual host shop")
    ui.submit("Purge")
    assert channel.count("q") == 1
    ui.open("exchanges", "/", "amq.topic")
    expect(picker).to_have_value("/")


def test_a_new_shovel_stays_in_the_virtual_host_picked_for_it(ui, api, channel):
    api.put("vhosts/shop")
    channel.put(channel.queue(name="in"), "kept")
    shop = ui.daemon.connect(vhost="shop").channel(confirm=True)
    shop.put(shop.queue(name="in"), "moved")
    shop.queue(name="out")
    ui.page.reload()
    ui.open("links")
    ui.click("New shovel")
    ends = {"src-queue": "in", "dest-uri": "amqp://", "dest-queue": "out"}
    ui.fill(ui.dialog, {"Name": "s", "Virtual host": "shop", **ends})
    ui.click("Save")
    expect(ui.warnings).to_have_text("This shovel delivers to virtual host '/', and not 'shop'.")
    ui.submit("Save", {"dest-uri": "amqp:///shop"})
    assert shop.fetch("out").text == "moved"
    assert channel.count("in") == 1


def test_no_new_form_replaces_what_has_that_name(ui, api):
    ui.tolerate("412")
    ends = {"src-queue": "c", "dest-uri": "amqp://", "dest-queue": "d"}
    for page, button, values, path, body in [
        ("vhosts", "New virtual host", {}, "vhosts/n", {"description": "theirs"}),
        ("users", "New user", {"Password": "x"}, "users/n", {"password": "theirs"}),
        ("links", "New shovel", ends, "parameters/shovel/%2F/n", {"value": SHOVEL}),
        (
            *("links", "New upstream", {"uri": "amqp://"}),
            *("parameters/federation-upstream/%2F/n", {"value": {"uri": "amqp:///theirs"}}),
        ),
        ("policies", "New policy", {"Pattern": "."}, "policies/%2F/n", POLICY),
        ("policies", "New operator policy", {"Pattern": "."}, "operator-policies/%2F/n", POLICY),
        ("queues", "New queue", {}, "queues/%2F/n", {}),
        ("exchanges", "New exchange", {}, "exchanges/%2F/n", {"type": "direct"}),
    ]:
        ui.open(page)
        ui.click(button)
        api.put(path, body)
        before = api.request("GET", path).headers["ETag"]
        action = "Create" if page in ("queues", "exchanges") else "Save"
        assert "'n' exists already" in ui.refusal(action, {"Name": "n", **values})
        assert api.request("GET", path).headers["ETag"] == before
        ui.click("Cancel")

    api.put("permissions/%2F/n", NARROW)
    ui.open("users", "n")
    ui.click("Grant access")
    assert "exists already" in ui.refusal("Save")
    assert api.get("permissions/%2F/n")["read"] == "^a"


def test_no_edit_form_undoes_a_change_made_meanwhile(ui, api):
    ui.tolerate("412")
    moved = {"value": SHOVEL | {"dest-queue": "c"}}
    for page, button, path, body, change in [
        (["users", "n"], "Edit user", "users/n", {"password": "old"}, {"password": "new"}),
        (["users", "n"], "Edit", "permissions/%2F/n", NARROW, {"read": ""}),
        (["policies"], "Edit", "policies/%2F/n", POLICY, {"priority": 5}),
        (["links"], "Edit", "parameters/shovel/%2F/n", {"value": SHOVEL}, moved),
        (["vhosts"], "Edit", "vhosts/%2F", {}, {"description": "theirs"}),
    ]:
        api.put(path, body)
        ui.open(*page)
        ui.click(button)
        ui.dialog.wait_for()
        api.put(path, body | change)
        theirs = api.request("GET", path).headers["ETag"]
        assert "was changed since" in ui.refusal("Save")
        ui.click("Cancel")
        ui.click(button)
        ui.submit("Save")
        assert api.request("GET", path).headers["ETag"] == theirs


def test_deleting_what_others_rely_on_is_warned_of(ui, channel):
    channel.bind(channel.queue(name="dead"), channel.exchange(name="x", auto_delete=True))
    channel.queue({"x-dead-letter-exchange": "x"}, name=AWKWARD)
    ui.open("queues", "/", "dead")
    for button in ("Delete", "Unbind"):
        ui.click(button)
        expect(ui.dialog).to_contain_text(f"Dead letters from queue '{AWKWARD}'")
        expect(ui.dialog).to_contain_text("last binding of auto-delete exchange 'x'")
        ui.click("Cancel")


def test_a_risky_policy_or_move_takes_a_second_click(ui, api, channel):
    ui.open("policies")
    ui.click("New policy")
    ui.add_entries("Definition", {"dead-letter-exchange": "absent", "message-ttl": 600_000})
    ui.fill(ui.dialog, {"Name": "p", "Pattern": "^brief$"})
    ui.click("Save")
    expect(ui.warnings).to_contain_text("exchange 'absent' does not exist")
    assert api.get("policies") == []
    ui.submit("Save anyway")

    channel.put(channel.queue(name="q"), "m")
    ui.open("queues", "/", "q")
    ui.click("Move")
    ui.fill(ui.dialog, {"To queue": channel.queue(name="brief")})
    ui.click("Move", ui.dialog)
    expect(ui.warnings).to_contain_text("discards each message once it has been there for 10 min")
    assert api.get("jobs") == []
    ui.submit("Move anyway")
    channel.assert_count("brief", 1)

    ui.open("policies")
    ui.click("Delete")
    ui.click("Delete", ui.dialog)
    expect(ui.warnings).to_contain_text("takes the dead-letter exchange from queue 'brief'")
    ui.submit("Delete anyway")
    assert api.get("policies") == []


def test_a_publish_says_who_took_it(ui, channel):
    channel.bind(channel.queue({"x-message-deduplication": True}, name="once"), "amq.fanout")
    full = {"x-max-length": 0, "x-overflow": "reject-publish"}
    channel.bind(channel.queue(full, name="full"), "amq.fanout")
    ui.open("exchanges", "/", "amq.fanout")
    for outcome in ("Published to queue 'once'.", "Dropped as a repeat by queue 'once'."):
        ui.click("Publish")
        ui.add_entries("Properties", {"message_id": "1"})
        ui.submit("Publish")
        expect(ui.toast).to_have_text(f"{outcome} Refused by full queue 'full'.")


def test_a_protected_user_and_the_last_administrator_stay(ui, api):
    ui.tolerate("400")
    ui.open("users", "guest")
    ui.click("Edit user")
    ui.dialog.get_by_label("administrator").uncheck()
    assert "no administrator" in ui.refusal("Save")
    api.add_user("app", "")
    ui.open("users", "app")
    ui.click("Edit user")
    ui.dialog.get_by_label("protected").check()
    ui.submit("Save")
    expect(ui.button("Edit user")).to_be_disabled()
    ui.click("Delete")
    expect(ui.dialog).to_contain_text("Protected users cannot be modified")


def test_a_virtual_host_is_protected_and_unprotected(ui, api):
    ui.open("vhosts")
    ui.click("Protect")
    ui.submit("Protect")
    expect(ui.row("protected")).to_be_visible()
    expect(ui.button("Delete")).to_be_disabled()
    assert api.request("DELETE", "vhosts/%2F").status == 412
    ui.click("Unprotect")
    ui.submit("Unprotect")
    expect(ui.button("Delete")).to_be_enabled()
