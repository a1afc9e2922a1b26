"""Searching a queue, handling one message, exporting and importing, and dead-letter summaries."""

import json
import struct
import tracemalloc
from base64 import b64encode
from contextlib import closing
from functools import partial
from http.client import HTTPConnection, IncompleteRead
from operator import itemgetter
from random import Random

import pytest

from support.amqp_client import eventually
from support.amqp_wire import Field

Q = "queues/%2F/q"
LOGIN = {"Authorization": "Basic " + b64encode(b"guest:guest").decode()}
ODD_HEADERS = {
    "small": Field("b", -3),
    "text": "5\nlines",
    "raw": Field("x", b"\x00\xff"),
    "nan": Field("d", float("nan")),
    "big": Field("l", 2**63 - 1),
    "nested": {"list": [Field("T", 7), None]},
}


@pytest.fixture
def channel(request):
    broker = request.getfixturevalue("daemon" if "daemon" in request.fixturenames else "embedded")
    channel = broker.connect().channel(confirm=True)
    channel.queue(name="q", durable=True)
    return channel


def payloads(api, query="", queue=Q):
    return [each["payload"] for each in api.get(f"{queue}/messages?{query}")["messages"]]


def ids(api, queue=Q):
    return {m["payload"]: m["id"] for m in api.get(f"{queue}/messages?state=all")["messages"]}


def download(api, path):
    with closing(HTTPConnection(api.host, api.port)) as connection:
        connection.request("GET", f"/api/{path}", headers=LOGIN)
        response = connection.getresponse()
        assert response.status == 200
        return response.read()


def finish(api, job):
    eventually(lambda: api.get(f"jobs/{job['id']}")["state"] != "running", "the job")
    return api.get(f"jobs/{job['id']}")


def test_each_filter_is_taken_from_the_query(api, channel):
    channel.put("q", "first", message_id="m1", headers={"order": 4711})
    channel.put("q", "second", correlation_id="c2", headers={"order": "4712", "a=b": "c&d"})
    channel.put("q", "order 4711 again")
    for query, expected in {
        "contains=4711": ["first", "order 4711 again"],
        "message_id=m1": ["first"],
        "correlation_id=c2": ["second"],
        "header.order=4712&header.a%3Db=c%26d": ["second"],
        "since=1h&contains=s": ["first", "second"],
        "until=1h": [],
        "since=2999-01-01T00:00:00Z": [],
    }.items():
        assert payloads(api, query) == expected, query


@pytest.mark.parametrize(
    "query",
    [
        "since=1893456000",
        "since=30",
        "since=yesterday",
        "until=2030-01-01T00:00",
        "state=lost",
        "cursor=x",
        "scan_ms=5001",
    ],
)
def test_a_bad_query_is_refused(api, channel, query):
    assert api.request("GET", f"{Q}/messages?{query}").status == 400


@pytest.mark.parametrize(
    "target",
    ["messages?messageid=1", "export?contain=a", "export?limit=1", "dead-letters?died-in=q"],
)
def test_a_misspelt_filter_does_not_choose_every_message(api, channel, target):
    answer = api.request("GET", f"{Q}/{target}")
    assert (answer.status, "unknown parameter" in answer.body["reason"]) == (400, True)


@pytest.mark.parametrize("query", ["contains=7&scan_ms=0", "contains=7&limit=30"])
def test_cursors_go_through_a_queue_once(api, channel, query):
    channel.put("q", *map(str, range(600)))
    pages = [api.get(f"{Q}/messages?{query}")]
    while "cursor" in pages[-1]:
        channel.put("q", "7, published meanwhile")
        pages.append(api.get(f"{Q}/messages?{query}&cursor={pages[-1]['cursor']}"))
    found = [(each["payload"], each["position"]) for page in pages for each in page["messages"]]
    assert found == [(str(number), number) for number in range(600) if "7" in str(number)]
    assert len(pages) > 2
    assert sum(page["scanned"] for page in pages) == 600


def test_unacknowledged_messages_name_who_holds_them(embedded, api, channel):
    channel.put("q", "got", "also got", "consumed", "ready", message_id="m")
    channel.fetch("q")
    channel.fetch("q")
    reader = embedded.connect().channel()
    reader.call("basic.qos", prefetch_count=1)
    reader.call("basic.consume", queue="q", consumer_tag="worker")
    eventually(lambda: payloads(api) == ["ready"], "the delivery")

    found = api.get(f"{Q}/messages?message_id=m")["messages"]
    assert [each["state"] for each in found] == ["unacked"] * 3 + ["ready"]
    assert [each["holder"] and each["holder"]["kind"] for each in found] == [
        *("get", "get", "consumer", None)
    ]
    refusal = api.request("DELETE", f"{Q}/messages/{found[2]['id']}")
    assert (refusal.status, "consumer 'worker' of user 'guest'" in refusal.body["reason"]) == (
        409,
        True,
    )

    reader.call("basic.cancel", consumer_tag="worker")
    holders = [(h["kind"], h["consumer_tag"], h["messages"]) for h in api.get(f"{Q}/holders")]
    assert holders == [("get", None, 2), ("cancelled_consumer", "worker", 1)]


def test_an_acknowledgement_in_an_open_transaction_still_has_its_holder(embedded, api, channel):
    channel.put("q", "held")
    reader = embedded.connect().channel()
    reader.call("tx.select")
    reader.ack(reader.fetch("q"))
    reader.sync()
    assert [each["messages"] for each in api.get(f"{Q}/holders")] == [1]


def test_a_deletion_outlasts_a_kill_and_ids_stay(daemon, api, channel):
    channel.put("q", "a", "b", "c", delivery_mode=2)
    before = ids(api)
    api.delete(f"{Q}/messages/{before['b']}")
    daemon.kill()
    daemon.start()
    api.port = daemon.management_port
    assert list(ids(api).items()) == [(body, before[body]) for body in "ac"]
    assert api.get(f"{Q}/messages/{before['c']}")["payload"] == "c"
    assert api.request("DELETE", f"{Q}/messages/{before['b']}").status == 404


def test_an_id_opens_no_other_queue(api, channel):
    channel.queue(name="mine")
    channel.put("q", "secret")
    user, secret = api.add_user("u", "management", "%2F", "^mine$"), ids(api)["secret"]
    for method, tail in [("GET", ""), ("GET", "/body"), ("DELETE", "")]:
        assert user.request(method, f"{Q}/messages/{secret}{tail}").status == 401
        assert user.request(method, f"queues/%2F/mine/messages/{secret}{tail}").status == 404
    for route in ("messages", "export", "holders", "dead-letters"):
        assert user.request("GET", f"{Q}/{route}").status == 401
    assert api.request("DELETE", f"{Q}/messages/order-4711").status == 400


def test_a_move_takes_ids_or_a_filter(api, channel):
    channel.queue(name="r", durable=True)
    channel.put("q", "a1", "b1", "a2", "b2", "a3")
    move = {"destination": "r"}
    assert finish(api, api.post(f"{Q}/move", move | {"ids": [ids(api)["b2"]]}))["moved"] == 1
    job = finish(api, api.post(f"{Q}/move", move | {"filter": {"contains": "1"}}))
    assert (job["moved"], job["passed"]) == (2, 2)
    both = {"ids": [ids(api)["a2"]], "filter": {"contains": "a"}}
    for bad in ({"ids": []}, {"filter": {"contians": "a"}}, {"filter": {"contains": ""}}, both):
        assert api.request("POST", f"{Q}/move", move | bad).status == 400
    assert (channel.drain("q"), channel.drain("r")) == (["a2", "a3"], ["b2", "a1", "b1"])


def test_a_whole_body_is_downloaded_as_a_file(api, channel):
    body = Random(1).randbytes(1_000_000)
    channel.put("q", body, "<script>", content_type="text/html")
    large, page = api.get(f"{Q}/messages")["messages"]
    assert download(api, f"{Q}/messages/{large['id']}/body") == body
    headers = api.request("GET", f"{Q}/messages/{page['id']}/body").headers
    assert headers["Content-Type"] == "application/octet-stream"


def test_large_bodies_do_not_shorten_a_page_that_shows_only_their_starts(api, channel):
    channel.put("q", *[bytes(12_000_000)] * 4)
    assert len(payloads(api, "offset=0")) == 4


def test_a_long_body_is_searched_in_pieces_that_overlap(api, channel):
    long = "a" * (2**20 - 3)
    channel.put("q", f"0{long}needle{long}", f"1{long}{long}", f"2{long}{long}needle")
    channel.put("q", f"3{long}{long}", headers={"note": "a needle"})
    assert payloads(api, "contains=needle&truncate=1") == ["0", "2", "3"]
    assert len(download(api, f"{Q}/export?contains=needle").splitlines()) == 3


def test_headers_keep_their_types(api, channel):
    channel.put("q", "", headers=ODD_HEADERS)
    [message] = api.get(f"{Q}/messages?typed_headers=true")["messages"]
    items = [{"type": "timestamp", "value": "7"}, {"type": "void", "value": "null"}]
    assert [tuple(each.values()) for each in message["typed_headers"]] == [
        ("small", "int8", "-3"),
        ("text", "string", "5\nlines"),
        ("raw", "bytes", "00 ff"),
        ("nan", "double", "nan"),
        ("big", "int64", "9223372036854775807"),
        ("nested", "table", [{"name": "list", "type": "array", "value": items}]),
    ]


def on_the_wire(channel, queue, count):
    taken = [channel.fetch(queue) for _ in range(count)]
    return [(each.exchange, each.routing_key, each.raw_properties, each.body) for each in taken]


def test_an_export_is_imported_byte_for_byte(api, channel):
    channel.queue(name="copy", durable=True)
    channel.call("queue.bind", queue="q", exchange="amq.fanout")
    channel.put("q", "", "línea\n\u2028", b"\xff\x00", Random(2).randbytes(500_001), "x" * 400_000)
    channel.put("q", "odd", headers=ODD_HEADERS, delivery_mode=2, priority=3, expiration="9999999")
    channel.publish("amq.fanout", b"key \xfe", "not UTF-8", message_id=b"\xfd")
    channel.assert_count("q", 7)
    unacknowledged = on_the_wire(channel, "q", 1)
    lines = download(api, f"{Q}/export")
    assert json.loads(lines.split(b"\n")[1])["payload"] == "línea\n\u2028"
    answer = api.post("queues/%2F/copy/import", lines)
    assert answer == {"imported": 7, "error": None, "next_line": None}
    assert len(download(api, f"{Q}/export?header.small=-3").splitlines()) == 1
    assert on_the_wire(channel, "copy", 7) == unacknowledged + on_the_wire(channel, "q", 6)


@pytest.mark.parametrize("ensure_ascii", [True, False])
def test_a_long_line_is_decoded_in_pieces_that_split_no_letter(api, channel, ensure_ascii):
    random = Random(3)
    text, raw = "".join(random.choices('é🐇"\\\nu', k=1_100_000)), random.randbytes(1_700_000)
    decoy = {"properties": {"headers": {"payload": '"payload":"{', "list": ["["]}}}
    lines = [
        decoy | {"payload": text},
        {"payload": b64encode(raw).decode(), "payload_encoding": "base64"},
    ]
    file = "\n".join(json.dumps(each, ensure_ascii=ensure_ascii) for each in lines)
    assert api.post(f"{Q}/import", file.replace("/", "\\/").encode("utf-8-sig"))["imported"] == 2
    assert [channel.fetch("q").body for _ in lines] == [text.encode(), raw]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (b'{"payload": "%b', "cut short"),
        (b'{"payload": "%b\\ud83d"}', "not valid JSON"),
        (b'{"payload": "%b\xff"}', "UTF-8"),
        (b'{"payload": "%b", "payload": "b"}', "two payloads"),
        (b'{"payload": "AA==%b", "payload_encoding": "base64"}', "not base64"),
        (b'{"payload": "%bA", "payload_encoding": "base64"}', "not base64"),
        (b'{"payload": "", "note": "%b"}', "at most 2 MiB"),
        (b'{"note": "%b", "payload": ""}', "at most 2 MiB"),
    ],
)
def test_a_bad_long_line_is_refused(api, channel, line, reason):
    answer = api.request("POST", f"{Q}/import", line % (b"A" * 2_200_000))
    assert (answer.status, channel.count("q")) == (400, 0)
    assert reason in answer.body["reason"]


def test_a_large_body_is_imported_and_shown_with_few_copies(api, channel):
    body = Random(4).randbytes(24_000_000)
    line = b'{"payload_encoding": "base64", "payload": "%b"}' % b64encode(body)
    tracemalloc.start()
    try:
        api.post(f"{Q}/import", line)
        assert tracemalloc.get_traced_memory()[1] < 3 * len(body)
        tracemalloc.reset_peak()
        with closing(HTTPConnection(api.host, api.port)) as connection:
            connection.request("GET", f"/api/{Q}/messages?truncate=99999999", headers=LOGIN)
            read = partial(connection.getresponse().read, 65536)
            assert sum(map(len, iter(read, b""))) > len(line)
        assert tracemalloc.get_traced_memory()[1] < 2 * len(body)
    finally:
        tracemalloc.stop()


def test_a_long_payload_is_shown_as_a_short_one_is(api, channel):
    text = '"é\n' * 1_100_000 + "é"
    cut = text.encode()[:-1]
    channel.put("q", text, cut)
    expected = [("string", text), ("base64", b64encode(cut).decode())]
    shown = itemgetter("payload_encoding", "payload")
    listed = api.get(f"{Q}/messages?truncate=9999999")["messages"]
    assert [shown(each) for each in listed] == expected
    start = api.get(f"{Q}/messages/{listed[0]['id']}?truncate={len(cut)}")
    assert shown(start) == ("string", text[:-1])
    taken = api.post(f"{Q}/get", {"count": 2, "ackmode": "ack_requeue_false"})
    assert [shown(each) for each in taken] == expected


def test_an_export_that_loses_its_queue_is_cut_off(api, channel):
    channel.put("q", *[bytes(1_000_000)] * 30)
    with closing(HTTPConnection(api.host, api.port)) as connection:
        connection.request("GET", f"/api/{Q}/export", headers=LOGIN)
        response = connection.getresponse()
        api.delete(Q)
        with pytest.raises((IncompleteRead, ConnectionError)):
            response.read()


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ({"body": "x"}, "missing required field `payload`"),
        ({"payload": "*", "payload_encoding": "base64"}, "not base64"),
        ({"payload": "x", "payload_bytes": 9}, "not the whole body"),
        ({"payload": "x", "raw_properties": b64encode(struct.pack(">H", 0x8000)).decode()}, "past"),
        ({"payload": "x", "raw_properties": "AAA=", "properties": {"type": "t"}}, "differ"),
        ({"payload": "x", "raw_address": "AAAA"}, "raw_address"),
        ({"payload": "x", "properties": {"expiration": "soon"}}, "invalid expiration"),
        ({"payload": "x", "properties": {"user_id": "another"}}, "user_id"),
    ],
)
def test_a_bad_line_is_named_and_nothing_is_imported(api, channel, line, reason):
    lines = f'{{"payload": "good"}}\n\n{json.dumps(line)}'.encode()
    answer = api.request("POST", f"{Q}/import?first_line=11", lines)
    assert (answer.status, answer.body["reason"][:8]) == (400, "line 13:")
    assert reason in answer.body["reason"]
    assert channel.count("q") == 0


def test_an_import_pushes_nothing_out_of_a_full_queue(api, channel):
    channel.queue({"x-max-length": 2}, name="small")
    channel.put("small", "old")
    answer = api.post("queues/%2F/small/import", b'{"payload": "a"}\r\n\r\n{"payload": "b"}\r\n')
    assert (answer["imported"], answer["next_line"], answer["error"][-4:]) == (1, 3, "full")
    assert channel.drain("small") == ["old", "a"]


def test_an_import_needs_the_rights_to_publish_its_messages(api, channel):
    user, line = api.add_user("u", "management"), b'{"payload": "x", "exchange": "amq.topic"}'
    for read, write, status in [
        ("", ".*", 401),
        (".*", "^amq", 401),
        (".*", "^(q|amq.default)$", 401),
        ("^q$", "^(q|amq.default|amq.topic)$", 200),
    ]:
        api.put("permissions/%2F/u", {"configure": "", "read": read, "write": write})
        assert user.request("POST", f"{Q}/import", line).status == status, (read, write)
    assert channel.count("q") == 1


def test_dead_letters_are_summed_up_and_one_group_is_replayed(api, channel):
    to_q = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "q"}
    channel.queue(to_q, name="a", durable=True)
    channel.queue(to_q | {"x-max-length": 0}, name="b", durable=True)
    channel.put("q", "stray")
    for body in ("a1", "a2"):
        channel.put("a", body)
        channel.reject(channel.fetch("a"), requeue=False)
        channel.put("b", "pushed out")
    channel.assert_count("q", 5)

    groups = api.get(f"{Q}/dead-letters?period=1000Y")["groups"]
    assert [(g["died_in"], g["reason"], g["messages"], g["message_bytes"]) for g in groups] == [
        *((None, None, 1, 5), ("a", "rejected", 2, 4), ("b", "maxlen", 2, 20))
    ]
    chosen = {name: groups[1][name] for name in ("died_in", "reason", "since", "until")}
    assert finish(api, api.post(f"{Q}/replay", {"filter": chosen}))["moved"] == 2
    assert channel.drain("a") == ["a1", "a2"]
    assert payloads(api) == ["stray", "pushed out", "pushed out"]

    [route] = api.get("dead-letter-routes/%2F?queue=b")
    assert (route["sources"], route["targets"]) == (["b", "a"], ["q"])
    assert api.get("dead-letter-routes/%2F?queue=other") == []
