"""Each target takes any bytes, and raises only if the broker is at fault."""

from contextlib import suppress
from functools import partial

from librt.strings import BytesWriter
from proton import Described, symbol

from leveret.broker.stomp.connection import Connection
from leveret.broker.stomp.options import Options
from leveret.broker.websocket.adapter import WebSocket
from leveret.broker.websocket.upgrade import Endpoint
from leveret.protocol.amqp.frames import MIN_FRAME_MAX, FrameReader
from leveret.protocol.amqp.methods import decode_method
from leveret.protocol.amqp10.annex import Annex, is_annex_of, make_annex
from leveret.protocol.amqp10.messages import routing_entries, sections_of, write_up_to_body
from leveret.protocol.amqp10.sections import Sections
from leveret.protocol.amqp10.sql import Candidate, parse_sql
from leveret.protocol.amqp10.to_amqp091 import to_properties
from leveret.protocol.content.errors import AmqpError
from leveret.protocol.content.properties import Properties, Summary
from leveret.protocol.content.tables import decode_table, encode_table
from leveret.storage.disks import files
from leveret.storage.disks.memory_disk import MemoryDisk
from leveret.storage.formats.journal import Journal, replay
from leveret.storage.formats.log import LogWriter, Segment, begin_log
from leveret.storage.formats.message import Message
from support import amqp10 as version_1
from support import amqp_wire as wire
from support.mqtt import Codec, MqttClient
from support.sockless import SocklessBroker, publish_frames
from support.stomp import StompClient, connect_frame, frame
from support.websocket import upgrade_request

_SALT = 7
_BATCHES = [b"first", b"", b"BTCH inside a body", b"last"]


def frames(data):
    reader = FrameReader(MIN_FRAME_MAX)
    with suppress(AmqpError):
        for chunk in (data[: len(data) // 2], data[len(data) // 2 :]):
            reader.feed(chunk)
            while reader.advance():
                assert reader.end - reader.start <= MIN_FRAME_MAX
                assert reader.data[reader.start : reader.end] + wire.FRAME_END in data


def method(data):
    with suppress(AmqpError):
        decode_method(data, 0, len(data))


def table(data):
    try:
        decoded = decode_table(data)
    except AmqpError:
        return
    encoded = encode_table(decoded)
    assert encode_table(decode_table(encoded)) == encoded


def properties(data):
    try:
        Summary().scan(data)
    except AmqpError:
        return
    Properties(data).decode()
    assert Properties(data).encode() == data
    write_up_to_body(BytesWriter(), data, b"", b"", routing_entries("", ""))
    Candidate(sections_of(data, b""), 0, 0)


def journal(data):
    with suppress(ValueError, IndexError):  # What `replay` promises for bytes that are not records.
        replay(data, _Sink())


class _Sink:
    def _ignore(self, *_):
        pass

    define = undefine = append = settle = count = defer = drop = _ignore


def segment(data):
    """Overwrite part of a segment, at the offset in the first byte: no batch may be invented."""
    disk, position = MemoryDisk(), 0
    begin_log(disk, 0)
    writer = LogWriter(disk, _SALT, 0, 1 << 20)
    for records in _BATCHES:
        writer.append(position, 0, [records])
        position += len(records)
    written = list(Segment(disk, _SALT, 0).batches())
    assert [batch.records for batch in written] == _BATCHES
    disk.open(files.numbered(files.LOG, 0)).write(sum(data[:1]), [data[1:]])
    assert set(Segment(disk, _SALT, 0).batches()) <= set(written)


def handshake(data):
    broker = SocklessBroker()
    _converse(broker, broker.dial(), wire.PROTOCOL_HEADER + data)


def connection(data):
    broker = SocklessBroker()
    _converse(broker, broker.connect(channels=2), data)


def mqtt(data):
    broker = SocklessBroker()
    _converse(broker, MqttClient(broker).socket, data)


def mqtt_session(data):
    """It comes back to whatever it has left, after a crash."""
    broker = SocklessBroker()
    _converse(broker, MqttClient(broker).resume("id").socket, data)
    broker.crash()
    _converse(broker, MqttClient(broker).resume("id").socket, data)


def stomp(data):
    broker = SocklessBroker()
    _converse(broker, StompClient(broker).connect().socket, data)


def amqp10(data):
    broker = SocklessBroker()
    _converse(broker, version_1.SocklessClient(broker).socket, data)


def amqp10_message(data):
    try:
        sections = Sections(data, 0, len(data))
        converted = to_properties(sections)
        annex = make_annex(sections, converted)
    except AmqpError:
        return
    Summary().scan(converted)
    assert b"".join(Annex(annex).around(sections.body())) == data[sections.bare_start :]
    assert is_annex_of(annex, converted, sections.body())
    _deliver_by_amqp10(converted, annex, sections.body())


def amqp10_annex(data):
    """A link or an import may bring any."""
    if is_annex_of(data, _CONVERTED, b"onetwo"):
        _deliver_by_amqp10(_CONVERTED, data, b"onetwo")


def _deliver_by_amqp10(raw_properties, annex, body):
    edited = Properties(raw_properties)
    edited.put_header("x-added", 1)
    for each in (annex, b""):
        head = BytesWriter()
        rest = write_up_to_body(head, edited.encode(), each, body, routing_entries("", "q"))
        whole = b"".join([head.getvalue(), *rest])
        Sections(whole, 0, len(whole))
        Candidate(sections_of(raw_properties, each), 0, 0)


def sql(data):
    with suppress(AmqpError):
        parse_sql(data.decode(errors="surrogateescape"))(Candidate(_SECTIONS, 0, 0))


def websocket(data):
    broker, kind = SocklessBroker(), partial(Connection, Options())
    _converse(broker, broker.dial(partial(WebSocket, Endpoint("/ws", ()), kind)), data)


def _converse(broker, client, data):
    client.write(data[: len(data) // 2])
    client.write(data[len(data) // 2 :])
    broker.wait(3000, step_ms=1000)
    assert not any("INTERNAL_ERROR" in error.text for error in broker.hub.errors)
    client.close()
    broker.settle()
    assert not broker.hub.connections
    assert (broker.node.memory.input_bytes, broker.node.memory.client_bytes) == (0, 0)


def _records():
    recorded = Journal()
    recorded.define(b"key", b"value")
    recorded.append(1, 0, Message(b"\x00\x01q", b"\x00\x00", b"body", 0))
    recorded.count(1, 0, 2)
    recorded.defer(1, 0, 3)
    recorded.settle(1, 0, 1)
    recorded.drop(1)
    recorded.undefine(b"key")
    return recorded.take()


_TABLE = {"CC": ["q"], "n": {"d": wire.Field("D", (2, 5)), "f": 1.5, "v": None, "x": b"\xff"}}
_ARGUMENTS = {"x-message-ttl": 1000, "x-dead-letter-exchange": "amq.topic", "x-max-priority": 2}
_OPENING = (
    wire.method_frame(0, "connection.start-ok", mechanism="PLAIN", response="\0guest\0guest")
    + wire.method_frame(0, "connection.tune-ok", channel_max=9, frame_max=4096, heartbeat=1)
    + wire.method_frame(0, "connection.open", virtual_host="/")
)
_SESSION = (
    wire.method_frame(1, "queue.declare", queue="q", durable=True, arguments=_ARGUMENTS)
    + wire.method_frame(1, "queue.bind", exchange="amq.topic", routing_key="#.q")
    + wire.method_frame(1, "confirm.select")
    + publish_frames(1, "q", b"one", headers=_TABLE, delivery_mode=2, expiration="5")
    + wire.method_frame(1, "basic.qos", prefetch_count=1)
    + wire.method_frame(1, "basic.consume", consumer_tag="c")
    + wire.method_frame(2, "tx.select")
    + publish_frames(2, "q", b"two", mandatory=True, priority=1)
    + wire.method_frame(2, "tx.commit")
    + wire.method_frame(1, "basic.nack", multiple=True)
    + wire.method_frame(1, "basic.get")
    + wire.method_frame(1, "channel.close")
)
_MESSAGE = {"user": [("k", "v"), ("k", "w")], "response_topic": "r.1", "message_expiry": 2}


def _mqtt(codec):
    return (
        codec.subscribe(["a/+", "$share/g/#"], 2, subscription_ids=[1])
        + codec.publish("a/b.c", b"one", 2, retain=True, topic_alias=1, **_MESSAGE)
        + codec.answer("PUBREL", 1)
        + codec.subscribe(["#"], 1)
        + codec.publish("a/b", b"two", 1, correlation_data=b"\xff", payload_format=1)
        + b"".join(codec.answer(kind, 3073) for kind in ("PUBREC", "PUBCOMP", "PUBACK"))
        + codec.unsubscribe(["a/+", "$share/g/#"])
        + codec.disconnect(code=4, session_expiry=9)
    )


_WILL = {"topic": "w", "payload": "x", "qos": 1, "retain": True, "will_delay": 1} | _MESSAGE
_CONNECT = Codec().connect("id", will=_WILL, session_expiry=2, keep_alive=1, receive_maximum=1)
_STOMP = (
    frame("SUBSCRIBE", destination="/topic/a.*", id=1, ack="client", durable="true", receipt=1)
    + frame("SUBSCRIBE", destination="/queue/q", x_max_length=1, prefetch_count=1)
    + frame("BEGIN", transaction="t")
    + frame("SEND", b"one", destination="/topic/a.b", transaction="t", priority=1, k=r"\c")
    + frame("COMMIT", transaction="t", receipt=2)
    + frame("SEND", b"two", destination="q", content_length=3, reply_to="/temp-queue/r", receipt=3)
    + frame("UNSUBSCRIBE", id=1, durable="true")
    + frame("NACK", id="x-1")
)
# Masked with zeros, so that a mutation of the payload is one of the frames inside.
_WRAPPED = b"".join(
    b"\x82\xfe" + len(part).to_bytes(2, "big") + bytes(4) + part + b"\x89\x80" + bytes(4)
    for part in (connect_frame() + _STOMP[:100], _STOMP[100:])
)
_UPGRADED = upgrade_request() + _WRAPPED + b"\x88\x80" + bytes(4)

_DEATH = {"count": 1, "first-time": None, "routing-keys": ["k"], "ttl": 1}
_ANNOTATIONS = {"x-cc": ["s"], "x-opt-deaths": [version_1.symbolic(_DEATH)], "x-k": {"k": [1.5]}}
_ANNOTATED = version_1.message(b"", _ANNOTATIONS, priority=1, ttl=5000)[:-5] + version_1.DELICATE
_SECTIONS = Sections(_ANNOTATED, 0, len(_ANNOTATED))
_CONVERTED = to_properties(_SECTIONS)
_SQL = "NOT (n * -2 % 3 IN (1.5, 0x01) OR [s] IS NULL) AND p.subject LIKE '_!%%' ESCAPE '!'"


def _amqp10():
    """A conversation that has been recorded."""
    client, written = version_1.SocklessClient(SocklessBroker()), []
    write = client.write
    client.write = lambda data: (written.append(data), write(data))
    client.open(frame_max=512, idle_ms=2000)
    address = client.declare("q", queue_type="quorum", dead_letter_exchange="amq.fanout")
    client.request("POST", "/bindings", {"source": "amq.fanout", "destination_queue": "q"})
    chosen = {"sql-filter": Described(symbol("amqp:sql-filter"), _SQL)}
    client.receiver(client.declare("s", queue_type="stream"), filters=chosen)
    handle = client.receiver(address)
    client.publish(client.sender(address), _ANNOTATED, piece=100)
    client.settle(client.delivery(), "modified", annotations=version_1.symbolic({"x-k": 1}))
    client.settle(client.delivery(), "rejected")
    client.publish(client.sender(None), version_1.message(bytes(600), to=address))
    client.drain(handle)
    client.receiver("/topic/#")
    client.write(version_1.frame("detach", handle=handle) + version_1.frame("end"))
    client.send("close")
    return b"".join(written)


SEEDS = {
    frames: _SESSION,
    method: wire.encode_method("queue.declare", queue="q", arguments=_TABLE),
    table: wire.encode("table", _TABLE)[4:],
    properties: wire.encode_properties(headers=_TABLE, priority=1, expiration="5", timestamp=1),
    journal: b"".join(_records()),
    segment: b"\x30BTCH",
    handshake: _OPENING,
    connection: _SESSION,
    mqtt: _CONNECT + _mqtt(Codec()),
    mqtt_session: _mqtt(Codec()),
    stomp: _STOMP,
    amqp10: _amqp10(),
    amqp10_message: _ANNOTATED,
    amqp10_annex: make_annex(_SECTIONS, _CONVERTED),
    sql: _SQL.encode(),
    websocket: _UPGRADED,
}
"""Every target, with a well-formed input for mutation to start from."""
