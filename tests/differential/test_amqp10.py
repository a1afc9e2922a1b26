"""The same frames of AMQP 1.0 to Leveret and to RabbitMQ. SEEDS=START:STOP chooses the scripts."""

import os
import uuid
from contextlib import ExitStack
from random import Random
from types import SimpleNamespace

import pytest
from proton import Array, Described, byte, float32, int32, symbol, timestamp, ubyte, uint, ulong

from support.amqp10 import SocketClient, bare, composite, message, section, symbolic
from support.amqp_client import eventually
from support.amqp_wire import Field
from support.daemon import Daemon
from support.sites import Site

pytestmark = pytest.mark.rabbitmq

SEEDS = range(*map(int, os.environ.get("SEEDS", "0:20").split(":")))
ID = uuid.UUID(int=2**100 + 10)
DEAD = {"dead_letter_exchange": "", "dead_letter_routing_key": "dead"}
VALUES = [
    None,
    True,
    "é",
    7,
    int32(-7),
    uint(7),
    ubyte(7),
    byte(-7),
    1.5,
    float32(1.5),
    timestamp(5999),
]
# RabbitMQ fails on an annotation that is null.
CHOICES = {
    "message_id": ["id", "i" * 300, ulong(7), ID, b"\xff"],
    "correlation_id": ["id", ulong(7), ID],
    "user_id": [b"guest"],
    "to": ["/queues/elsewhere"],
    "subject": ["s"],
    "reply_to": ["/queues/a%2Fb", "plain"],
    "content_type": ["a/b"],
    "content_encoding": ["c"],
    "creation_time": [timestamp(5999)],
    "group_id": ["g"],
    "durable": [False],
    "ttl": [600_000],
    "application": [{"k": each} for each in VALUES],
    "annotations": [{"x-k": each} for each in [*VALUES[1:], [1, "a"]]] + [{"x-basic-type": "t"}],
    "body": [b"", "text", {"k": [1]}],
}
CHOICES_091 = {
    "message_id": ["id", ID.urn],
    "correlation_id": ["id", ID.urn],
    "user_id": ["guest"],
    "reply_to": ["a/b"],
    "content_type": ["a/b"],
    "content_encoding": ["c"],
    "timestamp": [5],
    "app_id": ["app"],
    "message_type": ["t"],
    "delivery_mode": [1, 2],
    "expiration": ["600000"],
    "headers": [
        {name: each}
        for name in ("k", "x-k")
        for each in ("é", 7, True, None, 1.5, Field("x", b"\xff"), Field("T", 5), ["a"], {"a": "b"})
    ],
}
OUTCOMES = [
    ("accepted", {}),
    ("rejected", {}),
    ("released", {}),
    ("modified", {"failed": True}),
    ("modified", {"undeliverable": True}),
]


@pytest.fixture(scope="module")
def brokers(rabbitmq, tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("daemon"), management=True) as daemon:
        yield daemon.start(), rabbitmq


@pytest.fixture
def compare(brokers):
    """Gives a scene a client of each protocol in a new virtual host, on each broker in turn."""

    def run(scene):
        seen, vhost = [], None
        for broker in brokers:
            with ExitStack() as stack:
                site = stack.enter_context(Site(broker, vhost))
                client = stack.enter_context(SocketClient(("127.0.0.1", broker.port)))
                vhost = site.vhost
                seen.append(_plain(scene(client.open(hostname=f"vhost:{vhost}"), site.channel())))
        assert seen[0] == seen[1]

    return run


def _plain(value):
    """With each value's type, and without the fields that are left out."""
    if isinstance(value, SimpleNamespace):
        value = {key: item for key, item in vars(value).items() if item is not None}
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple, Array)):
        return [_plain(item) for item in getattr(value, "elements", value)]
    return f"{type(value).__name__} {value}"


def _pick(random, choices):
    return {name: random.choice(each) for name, each in choices.items() if random.random() < 0.4}


def _as_seen(found):
    """RabbitMQ counts a dead letter's failures in its header, and has finer times."""
    for death in found.annotations.get("x-opt-deaths", ()):
        death["first-time"] = death["last-time"] = found.header.delivery_count = None
        found.annotations.pop("x-delivery-count", None)
    return found.header, found.annotations, found.properties, found.application, found.body


def _as_seen_by_091(found):
    """A message that is not durable has no delivery mode here, and in RabbitMQ at times has 1."""
    properties = {key: value for key, value in found.properties.items() if value != 1}
    return found.body, properties


@pytest.mark.parametrize("seed", SEEDS)
def test_messages_are_converted_alike(compare, seed):
    def scene(client, channel):
        random, address = Random(seed), client.declare("q")
        for _ in range(2):
            client.put(address, *[message(**_pick(random, CHOICES)) for _ in range(8)])
            for _ in range(4):
                channel.put("q", "old", **_pick(random, CHOICES_091))
        taken = [_as_seen_by_091(channel.fetch("q", no_ack=True)) for _ in range(12)]
        return taken, [_as_seen(each) for each in client.take_all(address)]

    compare(scene)


@pytest.mark.parametrize("seed", SEEDS)
def test_outcomes_are_alike(compare, seed):
    def scene(client, channel):
        random, seen = Random(seed), []
        kind = {"queue_type": "quorum", "delivery_limit": 2} if seed % 2 else {}
        client.declare("dead")
        address = client.declare("q", **kind, **DEAD)
        for number in range(4):
            client.put(address, message(b"%d" % number, **_pick(random, {"ttl": [600_000]})))
            handle = client.receiver(address, 0)
            while found := client.drain(handle, 1):
                seen.append(_as_seen(found[0]))
                outcome, fields = random.choice(OUTCOMES + OUTCOMES[2:4])
                client.settle(found[0], outcome, **fields)
            client.detach(handle)
        return seen, [_as_seen(each) for each in client.take_all("/queues/dead")]

    compare(scene)


def test_annotations_of_modified_are_alike(compare):
    def scene(client, channel):
        address = client.declare("q", queue_type="quorum")
        client.put(address, message(b"", {"x-a": 1}))
        client.receiver(address)
        client.settle(client.delivery(), "modified", annotations=symbolic({"x-a": "b", "x-c": [1]}))
        return _as_seen(client.delivery())

    compare(scene)


def test_links_are_refused_alike(compare):
    targets = ["/queues/none", "/queues/", "/exchanges/none", "/exchanges//k", "/exchanges/a/b/c"]
    targets += ["/exchanges/amq.default/q", "/exchanges/amq.rabbitmq.trace", "/other/q"]
    sources = [
        "/queues/none",
        "/amq/queue/none",
        "/exchange/none/k",
        "/exchanges/amq.topic/k",
        None,
    ]

    def scene(client, channel):
        attaches = [(False, composite("target", address=each)) for each in targets]
        attaches += [(True, composite("source", address=each)) for each in sources]
        attaches.append((False, composite("coordinator")))
        return [(client.attach(*each), client.error()) for each in attaches]

    compare(scene)


def test_publishes_have_the_same_outcomes(compare):
    def scene(client, channel):
        relay, full = (
            client.sender(None),
            client.declare("q", max_length=1, overflow="reject-publish"),
        )
        targets = [full, full, "/queues/none", "/exchanges/amq.topic/k", "/exchanges/none", None]
        states = [client.publish(relay, message(to=each)) for each in targets]
        seen = [each.kind for each in states]
        client.transfer(relay, message(to=full, user_id=b"other"))
        return seen, states[4].error.condition, states[5].error.condition, client.error()

    compare(scene)


def test_requests_have_the_same_answers(compare):
    binding = {"source": "x", "destination_queue": "q", "binding_key": "k/1", "arguments": {}}
    requests = [
        *[("PUT", "/queues/q", {"arguments": {"x-max-length": 5}})] * 2,
        ("PUT", "/queues/q", {"durable": False}),
        ("PUT", "/queues/amq.q", {}),
        ("PUT", "/queues/", {}),
        ("PUT", "/queues/r", {"other": 1}),
        ("PUT", "/queues/r", {"arguments": {"x-max-length": "many"}}),
        ("GET", "/queues/q", None),
        ("GET", "/queues/none", None),
        ("PUT", "/exchanges/x", {"type": "topic"}),
        ("PUT", "/exchanges/x", {"type": "fanout"}),
        ("PUT", "/exchanges/y", {"type": "other"}),
        ("PUT", "/exchanges/amq.y", {}),
        ("POST", "/bindings", binding),
        ("POST", "/bindings", binding | {"source": "none"}),
        ("GET", "/bindings?src=x&dstq=q&key=k%2F1", None),
        *[("DELETE", "/bindings/src=x;dstq=q;key=k%2F1;args=", None)] * 2,
        ("DELETE", "/queues/q/messages", None),
        ("DELETE", "/queues/none/messages", None),
        *[("DELETE", "/queues/q", None)] * 2,
        *[("DELETE", "/exchanges/x", None)] * 2,
        ("DELETE", "/exchanges/amq.topic", None),
    ]

    def scene(client, channel):
        answers = [client.request(*each) for each in requests]
        for _, body in answers:
            if isinstance(body, dict) and "name" in body:
                del body["leader"], body["replicas"]
                body["arguments"].pop("x-queue-type", None)
        return [(status, status >= 400 or body) for status, body in answers]

    compare(scene)


def test_streams_are_filtered_alike(compare):
    kept = [
        bare(b"0", {"n": 1}, subject="a.b"),
        bare(b"1", {"n": 2}) + section(0x78, {}),
        bare("2"),
    ]
    filters = [
        ("amqp:properties-filter", symbolic({"subject": "&p:a."})),
        ("amqp:application-properties-filter", {"n": 2}),
        ("amqp:sql-filter", "n IS NULL OR n % 2 = 0 AND NOT p.subject LIKE '_.%'"),
    ]

    def scene(client, channel):
        address, seen = client.declare("s", queue_type="stream"), []
        client.put(address, *kept)
        eventually(lambda: client.take_all(address, filters=first), "the stream's messages")
        for name, value in filters:
            chosen = first | {name.removeprefix("amqp:"): Described(symbol(name), value)}
            seen.append([(e.bare, e.annotations) for e in client.take_all(address, filters=chosen)])
        return seen

    first = {"start": Described(symbol("rabbitmq:stream-offset-spec"), "first")}
    compare(scene)
