"""Logging in, what each tag is offered, and users, virtual hosts, policies and definitions."""

import json

import pytest
from playwright.sync_api import expect

from support.web_ui import AWKWARD

pytestmark = pytest.mark.browser

COMMON = ["Overview", "Queues", "Exchanges", "Topology", "History", "Connections", "Consumers"]
COMMON += ["MQTT sessions"]


def test_a_login_is_checked_survives_a_reload_and_ends(make_ui):
    ui = make_ui()
    ui.tolerate("401")
    ui.fill(ui.page, {"User name": "guest", "Password": "wrong"})
    ui.click("Log in")
    expect(ui.page.get_by_role("alert")).to_contain_text("refused", ignore_case=True)
    ui.log_in()
    ui.page.reload()
    ui.click("Log out")
    expect(ui.button("Log in")).to_be_visible()
    assert ui.page.evaluate("sessionStorage.length") == 0


@pytest.mark.parametrize(
    ("tag", "more", "sees_nodes"),
    [
        ("management", [], False),
        ("monitoring", ["Cluster"], True),
        ("policymaker", ["Policies", "Links"], False),
        (
            "administrator",
            [
                "Policies",
                "Links",
                "Users",
                "Virtual hosts",
                "Definitions",
                "Backup",
                "Audit log",
                "Cluster",
            ],
            True,
        ),
    ],
)
def test_each_tag_is_offered_what_it_may_use(make_ui, tmp_path, tag, more, sees_nodes):
    rights = dict.fromkeys(("configure", "write", "read"), ".*")
    definitions = {
        "users": [{"name": "李", "password": "密码:1", "tags": [tag]}],
        "vhosts": [{"name": "shop"}, {"name": "other"}],
        "permissions": [{"user": "李", "vhost": "shop", **rights}],
    }
    (tmp_path / "definitions.json").write_text(json.dumps(definitions))
    ui = make_ui("--definitions", tmp_path).log_in("李", "密码:1")
    menu = ui.page.get_by_role("navigation").get_by_role("link")
    expect(menu).to_have_text(COMMON + more)
    expect(ui.card("Nodes")).to_have_count(int(sees_nodes))
    for title in COMMON + more:
        menu.filter(has_text=title).click()
        expect(ui.page.get_by_role("heading", level=1)).to_have_text(title)
        expect(ui.page.locator("[aria-busy], .notice.bad:visible")).to_have_count(0)


def test_a_new_user_gets_into_a_new_virtual_host(ui):
    ui.tolerate("404")  # A poll may cross a deletion.
    ui.open("vhosts")
    ui.click("New virtual host")
    ui.submit("Save", {"Name": AWKWARD, "Most queues": 7})
    expect(ui.row(AWKWARD)).to_contain_text("max-queues: 7")
    ui.open("users")
    ui.click("New user")
    ui.submit("Save", {"Name": "<b>李</b>", "Password": "secret"})
    ui.click("Grant access")
    ui.submit("Save", {"Virtual host": AWKWARD})
    ui.click("Edit user")
    ui.dialog.get_by_label("monitoring").check()
    ui.submit("Save")
    expect(ui.card("Account")).to_contain_text("monitoring")
    client = ui.daemon.connect(user="<b>李</b>", password="secret", vhost=AWKWARD)

    ui.click("Delete")
    ui.submit("Delete")
    with client.fails(320):
        client.channel()
    ui.open("vhosts")
    ui.click("Delete", ui.row(AWKWARD))
    ui.submit("Delete")
    picker = ui.page.get_by_label("Virtual host in view")
    expect(picker.get_by_role("option")).to_have_text(["All virtual hosts", "/"])


def test_a_new_user_does_not_replace_an_old_one(ui):
    ui.tolerate("412")
    ui.open("users")
    ui.click("New user")
    ui.fill(ui.dialog, {"Name": "guest", "Password": "other"})
    ui.click("Save")
    expect(ui.dialog.get_by_role("alert")).to_contain_text("user 'guest' exists already")


def test_a_policy_is_set_edited_and_deleted(ui, channel):
    ui.tolerate("412")
    queue = channel.queue(name="jobs")
    channel.put(queue, *"abcde")
    ui.open("policies")
    ui.click("New policy")
    ui.add_entries("Definition", {"max-length": 3})
    ui.fill(ui.dialog, {"Name": AWKWARD, "Pattern": "^jobs$"})
    ui.click("Save")
    expect(ui.warnings).to_contain_text("below what is in queue 'jobs'")
    ui.submit("Save anyway")
    channel.assert_count(queue, 3)
    ui.click("New policy")
    ui.fill(ui.dialog, {"Name": AWKWARD, "Pattern": "."})
    ui.click("Save")
    expect(ui.dialog.get_by_role("alert")).to_contain_text("exists already")
    ui.click("Cancel")
    ui.click("Edit")
    expect(ui.dialog.get_by_label("max-length", exact=True)).to_have_value("3")
    ui.fill(ui.dialog, {"max-length": 1})
    ui.click("Save")
    ui.submit("Save anyway")
    channel.assert_count(queue, 1)
    ui.click("Delete")
    ui.submit("Delete")
    expect(ui.page.get_by_text("No policies yet")).to_be_visible()


def test_exported_definitions_bring_a_queue_back(ui, channel, download):
    channel.queue(name=AWKWARD, durable=True)
    ui.open("definitions")
    file = download(ui, "Download")
    channel.call("queue.delete", queue=AWKWARD)

    ui.page.get_by_label("Definitions file").set_input_files(file)
    ui.click("Import")
    expect(ui.dialog).to_contain_text("queues: 1")
    ui.submit("Import")
    assert channel.connection.exists("queue", AWKWARD)


def test_choosing_a_virtual_host_narrows_every_page_to_it(ui, channel):
    channel.consume(channel.queue(name="outside"))
    ui.open("vhosts")
    ui.click("New virtual host")
    ui.submit("Save", {"Name": AWKWARD})
    ui.fill(ui.page, {"Virtual host in view": AWKWARD})
    for page in ("connections", "consumers", "policies", "queues"):
        ui.open(page)
        expect(ui.page.get_by_text(f"No {page} yet")).to_be_visible()
    ui.click("New queue")
    ui.submit("Create", {"Name": "inside"})
    expect(ui.page.locator("tbody a")).to_have_text(["inside"])
    assert ui.daemon.connect(vhost=AWKWARD).exists("queue", "inside")
