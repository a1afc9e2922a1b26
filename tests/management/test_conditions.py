"""Create-only and unchanged-since, for everything that a PUT can make."""

import pytest

from support.amqp_client import unique

RIGHTS = {"configure": "^a", "write": "^a", "read": "^a"}
SHOVEL = {"src-uri": "amqp://", "src-queue": "a", "dest-uri": "amqp://", "dest-queue": "b"}
POLICY = {"pattern": "^none$", "definition": {"max-length": 1}}
TOPIC = {"exchange": "x", "write": "a", "read": "a"}

# A path, a body, and what a second version changes in it.
CHANGEABLE = [
    ("vhosts/{0}-new", {"description": "a"}, {"description": "b"}),
    ("users/{0}-new", {"password": "a", "tags": ""}, {"password": "b"}),
    ("permissions/{0}/{0}", RIGHTS, {"read": ".*"}),
    ("topic-permissions/{0}/{0}", TOPIC, {"read": ".*"}),
    ("policies/{0}/p", POLICY, {"priority": 2}),
    ("operator-policies/{0}/p", POLICY, {"priority": 2}),
    ("parameters/shovel/{0}/s", {"value": SHOVEL}, {"value": SHOVEL | {"dest-queue": "c"}}),
    (
        "parameters/federation-upstream/{0}/u",
        {"value": {"uri": "amqp://"}},
        {"value": {"uri": "amqp:///b"}},
    ),
    ("global-parameters/{0}", {"value": None}, {"value": 1}),
]
DECLARED = [
    ("queues/{0}/q", {"durable": True}, {"durable": False}),
    ("exchanges/{0}/x", {"type": "direct"}, {"type": "topic"}),
]
CREATE_ONLY = {"If-None-Match": "*"}


def each(cases):
    return pytest.mark.parametrize(("path", "body", "change"), cases, ids=[c[0] for c in cases])


@pytest.fixture
def name(shared_api):
    """That of a new virtual host, and of a new user."""
    name = unique("v")
    shared_api.put(f"vhosts/{name}")
    shared_api.add_user(name, "")
    return name


def etag(api, path):
    return api.request("GET", path).headers["ETag"]


@each(CHANGEABLE + DECLARED)
def test_create_only_replaces_nothing(shared_api, name, path, body, change):
    api, path = shared_api, path.format(name)
    assert api.request("PUT", path, body, {"If-Match": "*"}).status == 412
    assert api.request("PUT", path, body, CREATE_ONLY).status == 201
    before = api.get(path)
    refusal = api.request("PUT", path, body | change, CREATE_ONLY)
    assert (refusal.status, refusal.body["error"]) == (412, "precondition_failed")
    assert refusal.body["reason"].endswith("exists already")
    assert api.get(path) == before


@each(CHANGEABLE)
def test_only_the_version_that_was_read_is_changed(shared_api, name, path, body, change):
    api, path = shared_api, path.format(name)
    api.put(path, body)
    stale = etag(api, path)
    assert api.request("PUT", path, body | change).status == 204  # A plain PUT replaces.
    current, before = etag(api, path), api.get(path)
    for condition in (stale, f"W/{current}", "not an etag"):
        assert api.request("PUT", path, body, {"If-Match": condition}).status == 412
        assert api.request("DELETE", path, None, {"If-Match": condition}).status == 412
    assert api.get(path) == before

    assert api.request("PUT", path, body, {"If-Match": f"{stale}, {current}"}).status == 204
    last = {"If-Match": etag(api, path)}
    assert api.request("DELETE", path, None, last).status == 204
    assert api.request("PUT", path, body, last).status == 412
    assert api.request("GET", path).status == 404


@each(DECLARED)
def test_what_was_declared_anew_is_not_deleted(shared_api, name, path, body, change):
    api, path = shared_api, path.format(name)
    api.put(path, body)
    stale = etag(api, path)
    api.delete(path)
    api.put(path, body | change)
    assert api.request("DELETE", path, None, {"If-Match": stale}).status == 412
    assert api.request("DELETE", path, None, {"If-Match": etag(api, path)}).status == 204


def test_an_etag_outlasts_traffic_and_a_restart(daemon, api):
    api.put("queues/%2F/q", {"arguments": {"x-max-length": 9, "a": 1}})
    api.put("policies/%2F/p", POLICY)
    paths = ["queues/%2F/q", "vhosts/%2F", "policies/%2F/p", "users/guest", "permissions/%2F/guest"]
    before = [etag(api, path) for path in paths]
    assert all(before)
    daemon.connect().channel(confirm=True).put("q", "m", delivery_mode=2)
    daemon.restart()
    api.port = daemon.management_port
    assert [etag(api, path) for path in paths] == before

    api.put("vhost-limits/%2F/max-queues", {"value": 5})
    assert etag(api, "vhosts/%2F") != before[1]
