"""The last administrator, protected users, and protected virtual hosts."""

import pytest

from leveret.broker.auth.passwords import hash_password

PROTECTION = "vhosts/v/deletion/protection"

LOCKOUTS = {
    "untagging": ("PUT", "users/guest", {"tags": "monitoring"}),
    "no password": ("PUT", "users/guest", {"password": ""}),
    "no hash": ("PUT", "users/guest", {"password_hash": ""}),
    "a blank password's hash": ("PUT", "users/guest", {"password_hash": hash_password("")}),
    "deleting": ("DELETE", "users/guest", None),
    "deleting in bulk": ("POST", "users/bulk-delete", {"users": ["other", "guest"]}),
}


@pytest.mark.parametrize("lockout", LOCKOUTS.values(), ids=LOCKOUTS)
def test_an_administrator_who_can_log_in_remains(api, lockout):
    api.add_user("other", "monitoring,policymaker")
    api.put("users/by-certificate", {"password_hash": "", "tags": "administrator"})
    before = api.get("users")
    refusal = api.request(*lockout)
    assert refusal.status == 400
    assert "no administrator" in refusal.body["reason"]
    assert api.get("users") == before

    api.add_user("second", "administrator")
    assert api.request(*lockout).status == 204


def test_administrators_cannot_all_go_at_once_but_the_last_can_change_its_password(api):
    api.add_user("second", "administrator")
    assert api.request("POST", "users/bulk-delete", {"users": ["second", "guest"]}).status == 400
    api.delete("users/second")
    api.put("users/guest", {"password": "new"})
    assert api.as_user("guest:new").get("whoami")["tags"] == ["administrator"]


def test_a_protected_user_is_neither_changed_nor_deleted(daemon, api, tmp_path):
    api.add_user("p", "protected,management")
    api.add_user("other", "")
    before = api.get("users")
    for request in [
        ("PUT", "users/p", {"password": "new", "tags": "management"}),
        ("DELETE", "users/p"),
        ("GET", "users/p/preview"),
        ("POST", "users/bulk-delete", {"users": ["other", "p"]}),
    ]:
        refusal = api.request(*request)
        assert refusal.status == 400
        assert refusal.body["reason"] == "Protected users cannot be modified via the HTTP API"
    assert api.get("users") == before
    api.put("permissions/%2F/p", {"configure": "", "write": "", "read": ""})

    (tmp_path / "users.json").write_text('{"users": [{"name": "p", "tags": ""}]}')
    daemon.options += ["--definitions", tmp_path]
    daemon.restart()
    api.delete("users/p")


def test_a_protected_virtual_host_is_not_deleted(daemon, api):
    api.put("vhosts/v")
    assert api.request("POST", PROTECTION).status == 204
    api.put("vhosts/v", {"description": "A plain PUT leaves it on."})
    daemon.restart()
    api.port = daemon.management_port
    shown = api.get("vhosts/v")
    assert shown["protected_from_deletion"] is shown["metadata"]["protected_from_deletion"] is True

    channel = daemon.connect(vhost="v").channel(confirm=True)
    channel.put(channel.queue(name="q"), "kept")
    for request in [("DELETE", "vhosts/v"), ("GET", "vhosts/v/preview")]:
        refusal = api.request(*request)
        assert (refusal.status, refusal.body["error"]) == (412, "precondition_failed")
    assert channel.drain("q") == ["kept"]

    assert api.request("DELETE", PROTECTION).status == 204
    assert api.get("vhosts/v")["protected_from_deletion"] is False
    api.delete("vhosts/v")
    assert [api.request(method, PROTECTION).status for method in ("POST", "DELETE")] == [404, 404]
    assert api.request("GET", "vhosts/v").status == 404
