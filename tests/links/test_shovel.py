import struct

import pytest

from support import amqp_wire as wire
from support.amqp_client import eventually, texts
from support.daemon import Daemon
from support.sites import pairs

# What a client library would rewrite: narrow numbers, a float, unsorted keys, bytes that are not
# UTF-8, and a timestamp in nanoseconds.
HEADERS = b"\x01zb\x07\x01as\x00\x07\x01ff\x3f\x8c\xcc\xcd\x01sS\x00\x00\x00\x02\xff\xfe"
PROPERTIES = b"\x24\x40" + struct.pack(">I", len(HEADERS)) + HEADERS + b"\x02\xff\x00" + b"\x17" * 8


@pairs(rabbitmq_near=True)
@pytest.mark.parametrize("direction", ["push", "pull"])
def test_messages_cross_in_order(near, far, direction):
    source, destination = (near, far) if direction == "push" else (far, near)
    remote = {"dest_uri" if direction == "push" else "src_uri": far.uri()}
    near.shovel(src_queue="in", dest_queue="out", **remote)
    near.await_link(state="running")
    source.fill("", "in", 300)
    assert list(destination.collect("out", 300).elements()) == list(range(300))


@pairs(rabbitmq_near=False)
@pytest.mark.parametrize("body", [b"", bytes(range(256)) * 2000], ids=["empty", "long"])
def test_properties_and_body_cross_byte_for_byte(near, far, body):
    near.shovel("there", src_queue="in", dest_uri=far.uri(), dest_queue="via")
    near.shovel("back", src_uri=far.uri(), src_queue="via", dest_queue="out")
    for name in ("there", "back"):
        near.await_link(name=name, state="running")

    def pass_through(channel, first, last):
        frames = channel.frames("", first, body)
        header = struct.pack(">HHQ", 60, 0, len(body)) + PROPERTIES
        frames[1] = wire.frame(wire.HEADER, channel.number, header)
        channel.connection.write(b"".join(frames))
        message = channel.fetch(last)
        return message.raw_properties, message.body

    expected = PROPERTIES, body
    if not isinstance(far.broker, Daemon):  # RabbitMQ 4 sorts the headers of any message.
        direct = far.channel(confirm=False)
        expected = pass_through(direct, direct.queue(name="direct"), "direct")
    assert pass_through(near.channel(confirm=False), "in", "out") == expected


@pytest.mark.parametrize("mode", ["on-confirm", "on-publish", "no-ack"])
def test_each_ack_mode_empties_the_source(near, far, mode):
    near.channel().queue(name="in", durable=True)
    near.fill("", "in", 50)
    near.shovel(
        src_queue="in", dest_uri=far.uri(), dest_queue="out", ack_mode=mode, prefetch_count=7
    )
    near.await_link(forwarded=50, pending=0)
    far.collect("out", 50)
    eventually(lambda: near.api.get(f"queues/{near.path}/in")["messages"] == 0, "the acks")


@pairs(rabbitmq_near=False)
def test_from_an_exchange_messages_wait_out_an_outage(near, far, cable):
    channel = near.channel()
    channel.bind(channel.queue(name="out"), "amq.topic", "#")
    near.shovel(src_uri=far.uri(cable.port), src_exchange="amq.topic", src_exchange_key="eu.*")
    near.await_link(state="running")
    cable.cut()
    near.await_link(state="terminated")
    for key in ("us.a", "eu.a"):
        far.channel().publish("amq.topic", key, key)
    cable.mend()
    [message] = channel.take("out", 1)
    assert (message.exchange, message.routing_key) == ("amq.topic", "eu.a")
    near.api.delete(f"shovels/vhost/{near.path}/s")
    eventually(lambda: far.queues() == [], "the shovel's queue to go")


@pairs(rabbitmq_near=True)
def test_forwarding_headers_are_rabbitmqs(near, far):
    channel = far.channel()
    channel.bind(channel.queue(name="out"), "amq.direct", "k")
    near.shovel(
        src_queue="in",
        dest_uri=far.uri(),
        dest_exchange="amq.direct",
        dest_exchange_key="k",
        add_forward_headers=True,
        dest_add_timestamp_header=True,
        dest_publish_properties={"app_id": "shovel"},
    )
    near.await_link(state="running")
    near.channel().put("in", "m", headers={"own": "kept"})
    properties = channel.fetch("out").properties
    assert properties["app_id"] == "shovel"
    assert properties["headers"].pop("x-shovelled-timestamp") > 1_600_000_000
    stamp = {
        "shovelled-by": near.api.get("cluster-name")["name"],
        "shovel-type": "dynamic",
        "shovel-name": "s",
        "shovel-vhost": near.vhost,
        "src-uri": near.here,
        "src-queue": "in",
        "dest-uri": f"amqp://127.0.0.1:{far.broker.port}/{far.path}",
        "dest-exchange": "amq.direct",
        "dest-exchange-key": "k",
    }
    assert properties["headers"] == {"own": "kept", "x-shovelled": [stamp]}


@pytest.mark.parametrize(("limit", "moved"), [("queue-length", 10), (4, 4), (0, 0)])
def test_it_deletes_itself_after_its_quota(near, far, limit, moved):
    channel, bodies = near.channel(), [str(number) for number in range(10)]
    channel.put(channel.queue(name="in"), *bodies)
    near.shovel(src_queue="in", dest_uri=far.uri(), dest_queue="out", src_delete_after=limit)
    eventually(lambda: not near.api.get(f"parameters/shovel/{near.path}"), "the shovel to end")
    assert far.channel().drain("out") == bodies[:moved]
    assert channel.drain("in") == bodies[moved:]
    assert near.links() == []


@pairs(rabbitmq_near=False)
def test_what_is_nacked_is_offered_again_and_counts_towards_no_delivery_limit(near, far):
    source, destination = near.channel(), far.channel()
    source.queue({"x-queue-type": "quorum", "x-delivery-limit": 0}, name="in", durable=True)
    destination.queue({"x-max-length": 5, "x-overflow": "reject-publish"}, name="out")
    near.fill("", "in", 30)
    near.shovel(src_queue="in", dest_uri=far.uri(), dest_queue="out")
    near.await_link(state="flow", forwarded=5, pending=25)
    assert far.collect("out", 30).total() == 30
    near.await_link(state="running", forwarded=30, failures=0)


@pairs(rabbitmq_near=False)
@pytest.mark.parametrize("predeclared", [False, True])
def test_a_destination_queue_that_vanishes_loses_nothing(near, far, predeclared):
    channel = far.channel()
    channel.queue(name="out", durable=True)
    near.shovel(src_queue="in", dest_uri=far.uri(), dest_queue="out", dest_predeclared=predeclared)
    near.await_link(state="running")
    channel.call("queue.delete", queue="out")
    near.channel().put("in", "a", "b", "c")
    if predeclared:
        near.await_link("NOT_FOUND", state="terminated")
        channel.queue(name="out", durable=True)
    near.await_link("no queue 'out'", forwarded=3)
    assert texts(channel.take("out", 3)) == ["a", "b", "c"]


@pairs(rabbitmq_near=False)
def test_a_missing_destination_exchange_uses_up_no_delivery_limit(near, far):
    source, destination = near.channel(), far.channel()
    source.queue({"x-queue-type": "quorum", "x-delivery-limit": 0}, name="in", durable=True)
    source.put("in", "m")
    destination.queue(name="out")
    near.shovel(src_queue="in", dest_uri=far.uri(), dest_exchange="late", reconnect_delay=0)
    near.await_link("no exchange 'late'", state="terminated")
    destination.bind("out", destination.exchange("fanout", name="late"))
    near.api.delete(f"shovels/vhost/{near.path}/s/restart")
    assert destination.fetch("out").text == "m"


def test_it_fails_over_to_the_next_uri(near, far, cable):
    near.shovel(src_queue="in", dest_uri=[far.uri(cable.port), far.uri()], dest_queue="out")
    assert f":{cable.port}/" in near.await_link(state="running")["dest_uri"]
    cable.cut()
    assert f":{far.broker.port}/" in near.await_link(state="running", failures=1)["dest_uri"]
    near.channel().put("in", "m")
    assert far.channel().fetch("out").text == "m"


def test_heartbeats_find_a_connection_that_has_gone_silent(near, far, cable):
    near.shovel(src_queue="in", dest_uri=far.uri(cable.port) + "?heartbeat=1", dest_queue="out")
    near.await_link(state="running")
    cable.is_silent = True
    near.channel().put("in", "m")
    near.await_link(state="terminated")
    cable.cut()
    cable.mend()
    assert far.channel().fetch("out").text == "m"


def test_without_a_reconnect_delay_it_waits_for_a_restart(near, far, cable):
    cable.cut()
    near.shovel(src_queue="in", dest_uri=far.uri(cable.port), dest_queue="out", reconnect_delay=0)
    near.await_link(state="terminated", failures=1)
    cable.mend()
    near.api.delete(f"shovels/vhost/{near.path}/s/restart")
    near.await_link(state="running", failures=0)


def test_a_port_that_is_not_amqps_is_named_as_such(near, far):
    near.shovel(src_queue="in", dest_uri=far.uri(far.broker.management_port))
    near.await_link("does not speak AMQP 0-9-1", state="terminated")


def test_redefining_it_in_full_flow_repeats_nothing(near, far):
    near.channel().queue(name="in", durable=True)
    near.fill("", "in", 2000)
    for prefetch in (10, 20, 30):
        near.shovel(src_queue="in", dest_uri=far.uri(), dest_queue="out", prefetch_count=prefetch)
        eventually(lambda: near.links()[0]["forwarded"] or not near.channel().count("in"), "flow")
    eventually(lambda: near.api.get(f"queues/{near.path}/in")["messages"] == 0, "the last ack")
    assert far.channel().count("out") == 2000


@pytest.mark.parametrize(("kind", "mode"), [("quorum", 2), ("stream", 2), ("classic", None)])
def test_what_its_source_stored_is_published_as_persistent(near, far, kind, mode):
    channel = near.channel()
    channel.put(channel.queue({"x-queue-type": kind}, name="in", durable=True), "m")
    offset = {"x-stream-offset": "first"} if kind == "stream" else {}
    near.shovel(src_queue="in", src_consumer_args=offset, dest_uri=far.uri(), dest_queue="out")
    near.await_link(forwarded=1)
    assert far.channel().fetch("out").properties.get("delivery_mode") == mode


@pairs(rabbitmq_near=False)
@pytest.mark.parametrize("direction", ["push", "pull"])
@pytest.mark.parametrize(
    "route", [{"dest_queue": "out"}, {"dest_exchange": "amq.direct", "dest_exchange_key": "out"}]
)
def test_copy_keys_are_no_part_of_a_new_route(near, far, direction, route):
    source, destination = (near, far) if direction == "push" else (far, near)
    sender, reader = source.channel(), destination.channel()
    for name in ("out", "open", "blind"):
        reader.bind(reader.queue(name=name), "amq.direct", name)
    sender.put(sender.queue(name="in"), "m", headers={"CC": ["open"], "BCC": ["blind"], "n": 1})
    near.shovel(src_uri=source.uri(), src_queue="in", dest_uri=destination.uri(), **route)
    assert reader.fetch("out").properties["headers"] == {"n": 1, "x-original-cc": ["open"]}
    assert reader.count("open") == reader.count("blind") == 0


def test_copy_keys_stay_with_a_messages_own_key(near, far):
    sender, reader = near.channel(), far.channel()
    for channel in (sender, reader):
        channel.bind(channel.queue(name="q"), "amq.direct", "copy")
    sender.publish("amq.direct", "unbound", "m", headers={"CC": ["copy"]})
    near.shovel(src_queue="q", dest_uri=far.uri())
    assert reader.fetch("q").routing_key == "unbound"
