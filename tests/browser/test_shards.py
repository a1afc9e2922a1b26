"""What the UI shows of a node with several shards."""

import os
import signal

import pytest
from playwright.sync_api import expect

from support.amqp_client import eventually
from support.management import Management
from support.shards import move, pid_of

pytestmark = pytest.mark.browser


def test_it_follows_a_move_and_shows_a_shard_that_is_not_answering(make_ui):
    ui = make_ui("--shards", 3).log_in()
    api, alert = Management(ui.daemon.management_port), ui.page.get_by_role("alert")
    ui.link("Virtual hosts").click()
    ui.click("New virtual host")
    ui.submit("Save", {"Name": "shop", "Most queues": 7})
    expect(ui.row("shop")).to_contain_text("shard 1")
    move(api, "shop", 2)
    ui.page.reload()
    expect(ui.row("shop").get_by_text("shard 2", exact=True)).to_be_visible()
    expect(ui.row("shop")).to_contain_text("max-queues: 7")

    ui.link("Cluster").click()
    copies = ui.card("Shards").get_by_role("row")
    expect(copies).to_contain_text(["Shard", "in sync", "in sync", "in sync"])
    expect(alert).to_have_count(0)
    ui.tolerate("503")  # For a request that is under way.
    os.kill(pid_of(api, 2), signal.SIGSTOP)
    eventually(lambda: api.get("status")["alarms"], "the shard to be missed")
    ui.page.reload()
    expect(alert).to_contain_text("A shard is not answering")
    expect(copies).to_contain_text(["Shard", "in sync", "in sync", "down"])
