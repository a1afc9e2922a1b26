"""Downloading a backup, and resuming the links of the broker that is restored from it."""

import subprocess

import pytest
from playwright.sync_api import expect

from support.daemon import LEVERET
from support.management import Management
from support.web_ui import AWKWARD

pytestmark = pytest.mark.browser


def test_a_download_restores_with_its_links_paused(make_ui, download):
    ui = make_ui(prefix="/under").log_in()
    daemon, api = ui.daemon, Management(ui.daemon.management_port)
    channel = daemon.connect().channel(confirm=True)
    channel.put(channel.queue(name="q", durable=True), "m", delivery_mode=2)
    ends = {"src-uri": "amqp://", "src-queue": "in", "dest-uri": "amqp://", "dest-queue": "out"}
    shovels = [
        {"vhost": "/", "component": "shovel", "name": name, "value": ends}
        for name in (AWKWARD, "second", "third")
    ]
    api.post("/under/api/definitions", {"parameters": shovels})
    ui.open("backup")
    file = download(ui, "Download")
    assert file.suffix == ".backup"
    expect(ui.card("Recent backups").get_by_role("row").last).to_contain_text("done")

    ui.page.goto("about:blank")
    assert daemon.stop() == 0
    daemon.data_dir = daemon.home / "restored"
    subprocess.run([LEVERET, "data", "restore", file, "--data-dir", daemon.data_dir], check=True)
    assert daemon.start().connect().channel().drain("q") == ["m"]

    ui.open("links")
    paused, states = ui.card("Paused since a restore"), ui.card("Shovels").locator(".badge")
    expect(states).to_have_text(["paused"] * 3)
    expect(ui.button("Restart")).to_have_count(0)
    ui.click("Resume", paused.get_by_role("row").filter(has_text=AWKWARD))
    ui.submit("Resume")
    expect(states).to_have_text(["paused", "paused", "running"])
    ui.click("Resume all")
    ui.submit("Resume")
    expect(states).to_have_text(["running"] * 3)
    expect(paused).to_have_count(0)
