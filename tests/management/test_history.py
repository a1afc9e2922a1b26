"""History and rewind, as the HTTP API gives them."""

from contextlib import closing
from datetime import UTC, datetime

import pytest

from support.amqp_client import Connection, eventually

KEEP = {"x-history-age": "24h"}
HISTORY = "history/%2F"


def rewind(api, queue, **order):
    job = api.post(f"queues/%2F/{queue}/rewind", order)
    eventually(lambda: api.get(f"jobs/{job['id']}")["state"] != "running", "the end of the rewind")
    return api.get(f"jobs/{job['id']}")


@pytest.fixture
def channel(embedded):
    """Its queue "shop.orders" dead-letters to "dead"."""
    channel = embedded.connect().channel(confirm=True)
    to_dead = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}
    channel.queue(KEEP | to_dead, name="shop.orders", durable=True)
    channel.queue(KEEP, name="dead", durable=True)
    return channel


def test_events_name_the_user_the_connection_and_the_consumer(embedded, api, channel):
    channel.put("shop.orders", "body", message_id="4711", correlation_id="c", delivery_mode=2)
    channel.consume("shop.orders", consumer_tag="worker")
    channel.reject(channel.delivery(), requeue=False)
    channel.consume("dead", consumer_tag="undertaker", no_ack=True)
    channel.delivery()
    client = {"user": "guest", "connection": api.get("connections")[0]["name"]}
    embedded.restart()

    found = api.get(f"{HISTORY}?message_id=4711")
    assert (found["gaps"], found["cursor"], found["queues"]) == ([], None, 2)
    assert found == api.get(f"{HISTORY}?correlation_id=c&since=1h")
    assert found == api.get(f"{HISTORY}?id={found['events'][0]['id']}")
    times = [event.pop("time") for event in found["events"]]
    assert times == sorted(times)
    assert len({event.pop("id") for event in found["events"]}) == 2
    orders, dead = {"queue": "shop.orders"}, {"queue": "dead"}
    assert found["events"] == [
        event | {"message_id": "4711", "correlation_id": "c"}
        for event in (
            orders | client | {"event": "enqueued"},
            orders | client | {"event": "delivered", "consumer": "worker"},
            orders | client | {"event": "rejected", "consumer": "worker"},
            dead | {"event": "enqueued", "reason": "dead_letter"},
            dead | client | {"event": "delivered", "consumer": "undertaker"},
            dead | client | {"event": "acked", "consumer": "undertaker", "reason": "no_ack"},
        )
    ]
    assert api.get(f"{HISTORY}?until={times[0]}")["events"] == []
    first = api.get(f"{HISTORY}?queue=dead&limit=2")
    rest = api.get(f"{HISTORY}?queue=dead&limit=2&cursor={first['cursor']}")
    assert ([each["event"] for each in rest["events"]], rest["cursor"]) == (["acked"], None)


@pytest.mark.parametrize(
    ("name", "shown"), [("billing 订单", "billing 订单"), ("é" * 200, "é" * 127), (7, None)]
)
def test_events_have_the_clients_name_after_it_has_gone(embedded, api, channel, name, shown):
    with closing(Connection(embedded.url).handshake(name=name)) as named:
        theirs = named.channel(confirm=True)
        theirs.put("shop.orders", "body")
        theirs.consume("shop.orders", no_ack=True)
        theirs.delivery()
    names = [event.get("client_name") for event in api.get(HISTORY)["events"]]
    assert [each and each[:127] for each in names] == [shown] * 3


def test_a_rewind_is_audited_with_its_span(api, channel):
    span = {"since": 1_700_000_000_000, "until": 1_700_000_060_000}
    api.post("queues/%2F/shop.orders/rewind", span)
    (entry,) = api.get("audit?action=job.started")["entries"]
    assert entry["details"] == {"destination": "shop.orders"} | span


@pytest.mark.parametrize("no_ack", [False, True])
def test_each_message_of_a_long_run_has_its_own_events(api, channel, no_ack):
    ids = [str(number) for number in range(600)]
    frames = [frame for each in ids for frame in channel.frames("", "dead", message_id=each)]
    channel.connection.write(b"".join(frames))
    channel.confirms(len(ids))
    channel.consume("dead", no_ack=no_ack)
    last = channel.deliveries(len(ids))[-1]
    if not no_ack:
        channel.ack(last, multiple=True)
    channel.sync()
    events, names = api.get(f"{HISTORY}?limit=2000")["events"], ["enqueued", "delivered", "acked"]
    for name in names:
        assert [each["message_id"] for each in events if each["event"] == name] == ids
    for number in (0, 255, 256, 599):
        found = api.get(f"{HISTORY}?message_id={number}")["events"]
        assert [each["event"] for each in found] == names


def test_what_an_operator_removes_is_told_of_and_can_be_brought_back(embedded, api, channel):
    channel.put("dead", "a", "b", "c", delivery_mode=2)
    first = api.get("queues/%2F/dead/messages")["messages"][0]
    api.delete(f"queues/%2F/dead/messages/{first['id']}")
    api.post("queues/%2F/dead/get", {"count": 1, "ackmode": "ack_requeue_false"})
    api.delete("queues/%2F/dead/contents")
    events = api.get(f"{HISTORY}?queue=dead")["events"][3:]
    assert [(each["event"], each["user"], each.get("reason")) for each in events] == [
        ("purged", "guest", "deleted"),
        *[(event, "guest", None) for event in ("delivered", "acked", "purged")],
    ]
    assert events[0]["id"] == first["id"]
    assert api.get("queues/%2F/dead")["history"]["bytes"] > 0

    job = rewind(api, "dead", since="1h")
    assert (job["kind"], job["state"], job["moved"], job["total"]) == ("rewind", "done", 3, 3)
    assert [each.body for each in embedded.messages("dead")] == [b"a", b"b", b"c"]
    since = datetime.fromtimestamp(events[0]["time"] // 1000, UTC).isoformat()
    rewind(api, "dead", since=since, contains="b", destination="shop.orders")
    rewind(api, "dead", since=since, filter={"contains": "c"}, destination="shop.orders")
    assert [each.body for each in embedded.messages("shop.orders")] == [b"b", b"c"]


def test_a_preview_says_what_a_rewind_cannot_bring_back(api, channel):
    channel.queue(name="late", durable=True)
    api.put("policies/%2F/p", {"pattern": "^late$", "definition": {"history-age": "1h"}})
    [warning] = api.post("queues/%2F/late/rewind/preview", {"since": "1h"})["warnings"]
    assert warning.endswith("may be missing, as history was off.")
    assert api.post("queues/%2F/dead/rewind/preview", {"since": "1h"}) == {"warnings": []}


def test_a_preview_warns_of_a_span_that_is_longer_than_the_history(embedded, api, channel):
    def warnings(since):
        return api.post("queues/%2F/dead/rewind/preview", {"since": since})["warnings"]

    assert warnings("2D") == [], "the queue is younger than its age"
    embedded.advance(25 * 3600)
    [warning] = warnings("2D")
    assert warning.endswith("may be missing, as the history keeps only 1 day.")
    assert warnings("1D") == []


def test_a_user_sees_and_rewinds_only_what_they_may(api, channel):
    channel.put("shop.orders", "body", message_id="4711")
    channel.reject(channel.fetch("shop.orders"), requeue=False)
    shop = api.add_user("shop", "management", "%2F", "^shop")
    found = shop.get(f"{HISTORY}?message_id=4711")
    assert ({each["queue"] for each in found["events"]}, found["queues"]) == ({"shop.orders"}, 1)
    assert shop.request("GET", f"{HISTORY}?queue=dead").status == 401
    for path in ("dead/rewind", "dead/rewind/preview", "shop.orders/rewind"):
        assert shop.request("POST", f"queues/%2F/{path}", {"since": "1h"}).status == 401
    api.put("permissions/%2F/shop", {"configure": "", "read": "^shop", "write": "^(shop|amq.def)"})
    assert rewind(shop, "shop.orders", since="1h")["moved"] == 1


@pytest.mark.parametrize(
    ("path", "body", "reason"),
    [
        (f"{HISTORY}?since=yesterday", None, "'yesterday' is not a time"),
        (f"{HISTORY}?id=4711", None, "'4711' is not an id"),
        (f"{HISTORY}?message_id={'x' * 256}", None, "longer than 255 bytes"),
        (f"{HISTORY}?mesage_id=1", None, "unknown field"),
        ("queues/%2F/dead/rewind", {}, "a rewind needs `since`"),
        ("queues/%2F/dead/rewind", {"since": "1h", "until": "2h"}, "must be later"),
        ("queues/%2F/dead/rewind", {"since": "1h", "mesage_id": "1"}, "unknown field"),
        ("queues/%2F/dead/rewind", {"since": "1h", "filter": {"since": "2h"}}, "beside `filter`"),
        ("queues/%2F/plain/rewind", {"since": "1h"}, "keeps no history"),
    ],
)
def test_a_bad_request_is_told_why(api, channel, path, body, reason):
    channel.queue(name="plain")
    answer = api.request("GET" if body is None else "POST", path, body)
    assert answer.status == 400
    assert reason in answer.body["reason"]
