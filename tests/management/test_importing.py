"""What an import over HTTP says that it did, and what it may not do."""

import pytest

REPORT = {"Prefer": "return=representation"}


def test_the_preview_and_the_result_say_what_is_added_changed_and_skipped(api):
    api.put("queues/%2F/kept", {"durable": True})
    api.add_user("clerk", "")
    document = {
        "users": [{"name": "clerk", "password": "hunter2"}],
        "vhosts": [{"name": "/"}],
        "queues": [{"vhost": "/", "name": name, "durable": False} for name in ("kept", "new")],
    }
    before, preview = api.get("definitions"), api.post("definitions-preview", document)
    assert api.get("definitions") == before
    assert api.request("POST", "definitions", document, REPORT).body == preview
    assert "inequivalent arg 'durable'" in preview["skipped"][0].pop("reason")
    assert preview == {
        "added": [{"kind": "queue", "vhost": "/", "name": "new"}],
        "changed": [{"kind": "user", "vhost": None, "name": "clerk", "fields": ["password_hash"]}],
        "skipped": [{"kind": "queue", "vhost": "/", "name": "kept"}],
        "unchanged": 1,
        "links": [],
    }
    again = api.post("definitions-preview", document)
    assert (again["added"], again["changed"], again["unchanged"]) == ([], [], 3)


@pytest.mark.parametrize(
    ("user", "reason"),
    [
        ({"name": "guest", "password": "guest", "tags": "management"}, "no administrator"),
        ({"name": "guest", "password_hash": "", "tags": "administrator"}, "no administrator"),
        ({"name": "robot", "password": "other", "tags": "protected"}, "Protected users"),
        ({"name": "robot", "password": "robot", "tags": ""}, "Protected users"),
    ],
)
def test_an_import_is_held_to_the_rules_for_changing_users(api, user, reason):
    api.add_user("robot", "protected")
    before = api.get("definitions")
    for path in ("definitions-preview", "definitions"):
        answer = api.request("POST", path, {"users": [{"name": "new", "password": "p"}, user]})
        assert answer.status == 400
        assert f"(name '{user['name']}'): " in answer.body["reason"]
        assert reason in answer.body["reason"]
    assert api.get("definitions") == before


def test_an_import_may_replace_the_administrator_and_repeat_a_protected_user(api):
    api.add_user("robot", "protected")
    api.post("definitions", api.get("definitions"))
    users = [
        {"name": "guest", "password": "guest", "tags": ""},
        {"name": "robot", "password": "robot", "tags": "protected"},
        {"name": "boss", "password": "boss", "tags": "administrator"},
    ]
    api.post("definitions", {"users": users})
    assert api.as_user("boss:boss").get("users/guest")["tags"] == []


def test_a_vhost_that_is_imported_as_protected_cannot_be_deleted(api):
    vhost = {"name": "v", "metadata": {"protected_from_deletion": True}}
    api.post("definitions", {"vhosts": [vhost]})
    assert api.request("DELETE", "vhosts/v").status == 412
