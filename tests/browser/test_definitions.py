"""The Definitions page says what an import would do, and then what it did."""

import json

import pytest
from playwright.sync_api import expect

from support.management import Management
from support.web_ui import AWKWARD

pytestmark = pytest.mark.browser

SHOVEL = {"src-uri": "amqp://", "src-queue": AWKWARD, "dest-uri": "amqp://", "dest-queue": "kept"}


def choose(ui, tmp_path, document, encoding="utf-8"):
    file = tmp_path / "definitions.json"
    file.write_text(json.dumps(document, ensure_ascii=False), encoding)
    ui.page.get_by_label("Definitions file").set_input_files(file)
    ui.click("Import")


def section(ui, title):
    return ui.dialog.get_by_role("group", name=title, exact=True)


def test_an_import_is_previewed_and_its_skips_are_reported(ui, channel, tmp_path):
    api = Management(ui.daemon.management_port)
    api.add_user("clerk", "")
    channel.queue(name="kept")
    document = {
        "users": [{"name": "clerk", "password": "other"}],
        "queues": [{"vhost": "/", "name": name} for name in ("kept", AWKWARD)],
        "parameters": [{"vhost": "/", "component": "shovel", "name": "out", "value": SHOVEL}],
    }
    ui.open("definitions")
    choose(ui, tmp_path, document)
    expect(section(ui, "Adds")).to_contain_text(f"queue {AWKWARD}")
    expect(section(ui, "Changes")).to_contain_text("password_hash")
    expect(section(ui, "Skips")).to_contain_text("the one that exists is kept")
    expect(section(ui, "Links that start")).to_contain_text("with the rights of user guest")
    assert not channel.connection.exists("queue", AWKWARD)

    ui.click("Import", ui.dialog)
    result = ui.page.get_by_role("dialog", name="Not everything was imported")
    expect(result).to_contain_text("2 added, 1 changed, 1 skipped, 0 unchanged")
    expect(section(ui, "Skipped")).to_contain_text("queue kept")
    assert [shovel["name"] for shovel in api.get("shovels")] == ["out"]


def test_a_whole_brokers_file_is_not_merged_into_the_host_in_view(ui, tmp_path):
    ui.tolerate("400")
    api = Management(ui.daemon.management_port)
    api.put("vhosts/shop")
    api.put("queues/%2F/outside")
    ui.page.reload()
    ui.fill(ui.page, {"Virtual host in view": "shop"})
    ui.open("definitions")
    choose(ui, tmp_path, api.get("definitions"))
    expect(ui.card("Import").get_by_role("alert")).to_contain_text("a whole broker's file")
    assert api.get("queues/shop") == []


def test_a_file_in_another_encoding_is_refused(ui, tmp_path):
    ui.open("definitions")
    choose(ui, tmp_path, {"queues": [{"vhost": "/", "name": "café"}]}, "latin-1")
    expect(ui.card("Import").get_by_role("alert")).to_contain_text("not JSON in UTF-8")


def test_an_export_can_leave_its_secrets_out(ui, download):
    ui.open("definitions")
    expect(ui.card("Export")).to_contain_text("it has users’ password hashes and links’ passwords")
    for leaves_out in (False, True):
        ui.page.get_by_label("Leave out secrets").set_checked(leaves_out)
        [user] = json.loads(download(ui, "Download").read_bytes())["users"]
        assert ("password_hash" not in user) == leaves_out
