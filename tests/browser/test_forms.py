"""Forms keep what was typed, as it was typed, and need no mouse."""

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.browser


def add_header(ui, key, text, kind):
    ui.click("Add other")
    entry = ui.dialog.locator(".entry").last
    ui.fill(entry, {"Key": key, "Value": text, "Type of value": kind})


def test_published_headers_keep_their_types_and_line_breaks(ui, channel):
    ui.open("queues", "/", channel.queue(name="q"))
    ui.click("Publish")
    typed = {
        "lines": ("a\n b", "text", "a\n b"),
        "digits": ("1", "text", "1"),
        "whole": (str(2**62 + 1), "number", 2**62 + 1),
        "real": ("1.0", "number", 1.0),
        "flag": ("true", "boolean", True),
    }
    for key, (text, kind, _) in typed.items():
        add_header(ui, key, text, kind)
    add_header(ui, "flag", "", "text")
    assert ui.refusal("Publish") == "flag is given twice."
    ui.button("Remove").last.click()
    ui.submit("Publish")
    headers = channel.fetch("q").properties["headers"]
    assert {k: repr(v) for k, v in headers.items()} == {k: repr(v[2]) for k, v in typed.items()}


def test_an_edit_changes_no_value_that_was_left_alone(ui, api):
    definition = {"dead-letter-routing-key": "a\nb", "dead-letter-exchange": "", "ha-mode": "1\r\n"}
    api.put("policies/%2F/p", {"pattern": "^none$", "definition": definition})
    ui.open("policies")
    ui.click("Edit")
    ui.fill(ui.dialog, {"Priority": 3})
    ui.click("Save")
    ui.submit("Save anyway")  # Its dead letters reach no queue.
    saved = api.get("policies/%2F/p")
    assert (saved["priority"], saved["definition"]) == (3, definition)


def test_escape_closes_a_dialog_only_while_it_holds_no_draft(ui, channel):
    ui.open("queues", "/", channel.queue(name="q"))
    ui.click("Publish")
    ui.page.keyboard.press("Escape")
    expect(ui.dialog).to_have_count(0)
    ui.click("Publish")
    ui.page.keyboard.type("draft")
    for _ in range(3):
        ui.page.keyboard.press("Escape")
    expect(ui.dialog).to_contain_text("To discard it, choose Cancel")
    expect(ui.dialog.get_by_label("Body")).to_have_value("draft")
    ui.click("Cancel")
    expect(ui.dialog).to_have_count(0)


def test_neither_back_nor_a_reload_discards_a_draft(ui, channel):
    ui.open("queues", "/", channel.queue(name="q "))
    address, heading = ui.page.url, ui.page.get_by_role("heading", level=1)
    ui.click("Publish")
    expect(ui.dialog.get_by_role("heading")).to_have_text("Publish to q␣")
    ui.page.keyboard.type("draft")
    ui.page.evaluate("history.back()")
    expect(ui.dialog).to_contain_text("To discard it, choose Cancel")
    expect(ui.page).to_have_url(address)
    with ui.page.expect_event("dialog") as question:
        ui.page.once("dialog", lambda asked: asked.dismiss())
        ui.page.evaluate("setTimeout(() => location.reload())")
    assert question.value.type == "beforeunload"
    ui.submit("Publish")
    assert channel.drain("q ") == ["draft"]

    ui.click("Publish")
    ui.page.evaluate("history.back()")
    expect(heading).to_have_text("Overview")
    expect(ui.dialog).to_have_count(0)


def test_a_policy_shows_what_it_matches_as_it_is_typed_and_what_wins(ui, api, channel):
    channel.queue({"x-max-length": 5}, name="shop.short")
    for name in ("shop.plain", "shop.taken", "other"):
        channel.queue(name=name)
    api.put("policies/%2F/rival", {"pattern": "taken", "priority": 1, "definition": {"ha-mode": 1}})
    effects = [
        "max-length: 9 from the policy",
        "max-length: 5 from its own argument, over 9 from the policy",
        "outranked by rival",
    ]
    ui.open("policies")
    ui.click("New policy")
    ui.fill(ui.dialog, {"Pattern": "^shop"})
    expect(ui.dialog.locator("tbody a")).to_have_text(["shop.plain", "shop.short", "shop.taken"])
    ui.add_entries("Definition", {"max-length": 9})
    expect(ui.dialog.locator("tbody tr")).to_contain_text(effects)
    ui.submit("Save", {"Name": "p"})
    ui.link("p").click()
    expect(ui.page.locator("tbody tr")).to_contain_text(effects)
    ui.link("shop.short").click()
    expect(ui.card("Settings")).to_contain_text(effects[1])
    ui.link("p").click()
    expect(ui.page.get_by_role("heading", level=1)).to_have_text("p")


def tab_to(ui, control):
    control.wait_for()
    for _ in range(60):
        if control.evaluate("element => element === document.activeElement"):
            return
        ui.page.keyboard.press("Tab")
    pytest.fail(f"Tab never reaches {control}")


def test_the_keyboard_alone_logs_in_declares_publishes_and_purges(make_ui):
    ui = make_ui()
    keys = ui.page.keyboard
    expect(ui.page.get_by_label("User name")).to_be_focused()
    keys.type("guest")
    keys.press("Tab")
    keys.type("guest\n")
    tab_to(ui, ui.link("Queues"))
    keys.press("Enter")
    tab_to(ui, ui.button("New queue"))
    keys.press("Enter")
    keys.type("q\n")
    expect(ui.dialog).to_have_count(0)
    expect(ui.button("New queue")).to_be_focused()
    tab_to(ui, ui.link("q"))
    keys.press("Enter")

    tab_to(ui, ui.button("Publish"))
    keys.type("\nby keys")
    tab_to(ui, ui.button("Add other"))
    keys.press("Enter")
    tab_to(ui, ui.button("Remove"))
    keys.press("Enter")
    expect(ui.dialog.get_by_label("Add to Headers")).to_be_focused()
    keys.press("Control+Enter")
    expect(ui.card("Messages")).to_contain_text("by keys")

    tab_to(ui, ui.button("Purge"))
    keys.press("Enter")
    expect(ui.button("Cancel")).to_be_focused()
    expect(ui.button("Purge", ui.dialog)).to_be_enabled()
    keys.press("Tab")
    keys.press("Enter")
    expect(ui.tile("Ready")).to_have_text("0")
