"""A page offers only what the broker would let its user do."""

import pytest
from playwright.sync_api import expect

from support.management import Management

pytestmark = pytest.mark.browser

LOOKING = ["Sum up dead letters", "Export", "Refresh", "Search", "Download body"]


def offered(ui, within):
    return ui.page.locator(within).get_by_role("button")


def grant(api, **patterns):
    api.put("permissions/%2F/clerk", {"configure": "", "write": "", "read": ""} | patterns)


def test_buttons_follow_permissions(make_ui):
    ui = make_ui()
    api, channel = Management(ui.daemon.management_port), ui.daemon.connect().channel()
    channel.put(channel.queue(name="q"), "m")
    channel.bind("q", channel.exchange(name="x"))
    api.add_user("clerk", "management")
    grant(api, read="^(q|x)$")
    ui.log_in("clerk", "clerk").open("queues", "/", "q")
    top, messages = offered(ui, ".heading"), ui.card("Messages").get_by_role("button")
    expect(top).to_have_text(["History", "Purge"])
    expect(messages).to_have_text([*LOOKING, "Delete message"])
    expect(ui.card("Bindings")).to_contain_text("Routing key")
    expect(ui.card("Bindings").get_by_role("button")).to_have_count(0)
    ui.page.keyboard.press("p")
    expect(ui.dialog).to_have_count(0)

    ui.open("exchanges", "/", "x")
    expect(top).to_have_count(0)
    expect(ui.card("Bindings").get_by_role("button")).to_have_text(["Add binding", "Unbind"])

    ui.tolerate("401")
    grant(api, configure="^q$", write=r"^amq\.default$")
    ui.open("queues", "/", "q")
    expect(top).to_have_text(["Publish", "Delete"])
    expect(ui.card("Messages")).to_contain_text("read access to queue 'q'")
    expect(messages).to_have_count(0)


def test_nothing_is_offered_that_a_stream_or_an_internal_exchange_refuses(ui, channel):
    channel.put(channel.queue({"x-queue-type": "stream"}, name="s", durable=True), "m")
    channel.exchange(name="inner", internal=True)
    ui.open("queues", "/", "s")
    expect(offered(ui, ".heading")).to_have_text(["Publish", "History", "Delete"])
    expect(offered(ui, ".message")).to_have_text(["Download body"])
    ui.open("exchanges", "/", "inner")
    expect(offered(ui, ".heading")).to_have_text(["Delete"])


def test_only_its_owner_or_an_administrator_may_stop_a_job(make_ui):
    ui = make_ui()
    ui.page.get_by_label("User name").wait_for()  # Its files have come before the restart.
    api = Management(ui.daemon.management_port)
    clerk = api.add_user("clerk", "management", "%2F")
    for name in ("q", "theirs", "own"):
        api.put(f"queues/%2F/{name}")
    ui.daemon.connect().channel(confirm=True).put("q", "m", delivery_mode=2)
    ui.daemon.options += ["--disk-free-limit", "100000GB"]  # No move ends under an alarm.
    ui.daemon.restart()
    api.post("queues/%2F/q/move", {"destination": "theirs"})
    clerk.post("queues/%2F/q/move", {"destination": "own"})
    ui.log_in("clerk", "clerk").open("queues", "/", "q")
    expect(ui.row("Move to theirs")).to_contain_text("running")
    expect(ui.button("Stop", ui.row("Move to theirs"))).to_have_count(0)
    ui.click("Stop", ui.row("Move to own"))
    ui.submit("Stop")
    expect(ui.row("Move to own")).to_contain_text("cancelled")


def test_a_user_with_no_virtual_host_is_told_so(make_ui):
    ui = make_ui()
    Management(ui.daemon.management_port).add_user("clerk", "management")
    ui.log_in("clerk", "clerk")
    for page in ("history", "topology"):
        ui.open(page)
        expect(ui.page.get_by_role("main")).to_contain_text(f"{page.title()}No virtual host")
    for page in ("queues", "exchanges"):
        ui.open(page)
        expect(ui.page.get_by_text(f"No {page} yet")).to_be_visible()
        expect(offered(ui, ".heading")).to_have_count(0)
