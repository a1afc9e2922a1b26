"""Reading the audit log, and what reaches it from a running broker."""

import pytest

from support.auth_service import AuthService
from support.embedded import Embedded
from support.management import Management


def objects(api, query):
    return [each["object"] for each in api.get(f"audit?{query}")["entries"]]


def walk(api, query):
    pages = [api.get(f"audit?{query}")]
    while pages[-1]["cursor"]:
        pages.append(api.get(f"audit?{query}&cursor={pages[-1]['cursor']}"))
    return [each for page in pages for each in page["entries"]]


def test_a_client_is_named_by_its_user_and_address(embedded, api):
    api.add_user("app", "", "%2F")
    channel = embedded.connect("app", "app").channel()
    channel.put(channel.queue(name="q", durable=True), "a", "b")
    channel.call("queue.purge", queue="q")
    [entry], [client] = api.get("audit?category=messages")["entries"], api.get("connections")
    assert (entry["user"], entry["via"], entry["details"]) == ("app", "amqp", {"messages": 2})
    assert client["name"].startswith(f"{entry['address']} -> ")


def test_a_backends_user_does_not_pass_for_the_stored_one_of_its_name():
    with AuthService() as service, Embedded(management=True, **service.settings()) as broker:
        stored = Management(broker.management_port)
        namesake = stored.as_user("guest:guest:administrator")
        stored.put("queues/%2F/stored", {"durable": True})
        namesake.put("queues/%2F/by-http", {"durable": True})
        broker.connect("guest", "guest:").channel().queue(name="by-amqp", durable=True)
        ticket = namesake.post("backup/tickets")["ticket"]
        stored.as_user(None).get(f"backup/tickets/{ticket}")
        entries = stored.get("audit?user=guest")["entries"]
    assert [(each["object"], each["backend"]) for each in entries] == [
        *[(name, "http") for name in (None, "by-amqp", "by-http")],
        ("stored", None),
    ]


def test_the_broker_owns_up_to_an_expired_queue(embedded, api):
    api.put("queues/%2F/q", {"arguments": {"x-expires": 60_000}})
    embedded.connect().channel(confirm=True).put("q", "a")
    embedded.advance(61)
    [entry] = api.get("audit?action=queue.deleted")["entries"]
    assert (entry["user"], entry["via"], entry["address"]) == ("rmq-internal", "broker", None)
    assert entry["details"]["messages"] == 1


def test_filters(embedded, api):
    api.put("vhosts/v")
    ops = api.add_user("ops", "policymaker", "v")
    ops.put("queues/v/Orders")
    embedded.advance(3600)
    ops.put("policies/v/cap", {"pattern": "^Orders$", "definition": {"max-length": 1}})
    api.put("queues/%2F/mail")
    late_ms = api.get("audit?object=cap")["entries"][0]["time"]
    assert objects(api, "user=ops") == ["cap", "Orders"]
    assert objects(api, "action=queue") == ["mail", "Orders"]
    assert objects(api, "action=que") == []
    assert objects(api, "action=queue.created&vhost=v") == ["Orders"]
    assert objects(api, "category=policies") == ["cap"]
    assert objects(api, "contains=orders") == ["cap", "Orders"]
    assert objects(api, f"since={late_ms}") == objects(api, "since=30m") == ["mail", "cap"]
    assert objects(api, f"until={late_ms - 1}&user=ops") == ["Orders"]


@pytest.mark.parametrize("query", ["usr=ops", "category=all", "cursor=1.2", "limit=0", "since=x"])
def test_a_bad_query_is_refused(shared_api, query):
    assert shared_api.request("GET", f"audit?{query}").status == 400


def test_pages_hold_still_while_entries_come(api):
    for name in "abc":
        api.put(f"queues/%2F/{name}")
        api.put(f"global-parameters/{name}", {"value": 1})
    first = api.get("audit?limit=4")
    api.put("queues/%2F/late")
    rest = api.get(f"audit?limit=2&cursor={first['cursor']}")
    assert [each["id"] for each in first["entries"] + rest["entries"]] == [6, 5, 4, 3, 2, 1]
    assert rest["cursor"] is None


def test_it_is_read_back_from_disk_after_a_crash(daemon, api, spill):
    api.post("definitions/%2F", {"queues": [{"name": f"q{number}"} for number in range(600)]})
    spill(daemon)
    api.delete("queues/%2F/q0")
    daemon.kill()
    daemon.start()
    entries = walk(api, "limit=250")
    assert [each["id"] for each in entries] == list(range(604, 0, -1))
    assert (entries[0]["action"], entries[0]["object"]) == ("queue.deleted", "q0")
    assert api.get("audit?action=definitions")["entries"][0]["details"] == {"added": 600}


def test_what_was_dropped_is_reported():
    with Embedded(management=True, audit_log_size="1MiB") as broker:
        api = Management(broker.management_port)
        api.put("vhosts/v")
        api.post("definitions/v", {"queues": [{"name": f"q{number}"} for number in range(700)]})
        kept = walk(api, "category=topology&limit=1000")
        [topology] = [each for each in api.get("audit")["categories"] if each["dropped"]]
        assert (topology["name"], topology["kept"]) == ("topology", len(kept))
        assert (topology["dropped"], topology["complete_since"]) == (
            700 - len(kept),
            kept[-1]["time"],
        )
        metric = f'audit_entries_dropped_total{{category="topology"}} {700 - len(kept)}\n'
        assert metric in api.get("/metrics")
        assert objects(api, "action=vhost.created") == ["v"]
