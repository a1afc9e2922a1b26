"""The client's side of MQTT as bytes, written apart from the broker's own code."""

import struct
from functools import partial
from itertools import count
from types import SimpleNamespace

from leveret.broker.mqtt.connection import Connection
from leveret.broker.mqtt.options import Options
from support.framed_socket import FramedSocket

KINDS = """- CONNECT CONNACK PUBLISH PUBACK PUBREC PUBREL PUBCOMP SUBSCRIBE SUBACK UNSUBSCRIBE
    UNSUBACK PINGREQ PINGRESP DISCONNECT AUTH""".split()  # noqa: SIM905
_PROPERTIES = {
    "payload_format": (0x01, "B"),
    "message_expiry": (0x02, "I"),
    "content_type": (0x03, "string"),
    "response_topic": (0x08, "string"),
    "correlation_data": (0x09, "string"),
    "subscription_ids": (0x0B, "variable"),
    "session_expiry": (0x11, "I"),
    "assigned_client_id": (0x12, "string"),
    "server_keep_alive": (0x13, "H"),
    "authentication_method": (0x15, "string"),
    "will_delay": (0x18, "I"),
    "reason": (0x1F, "string"),
    "receive_maximum": (0x21, "H"),
    "topic_alias_maximum": (0x22, "H"),
    "topic_alias": (0x23, "H"),
    "user": (0x26, "pair"),
    "maximum_packet_size": (0x27, "I"),
}
_BY_NUMBER = {number: (name, kind) for name, (number, kind) in _PROPERTIES.items()}
_LISTS = ("subscription_ids", "user")


def variable(value):
    return bytes([value]) if value < 128 else bytes([value % 128 + 128]) + variable(value // 128)


def string(text):
    raw = text.encode() if isinstance(text, str) else text
    return struct.pack(">H", len(raw)) + raw


def packet(kind, body=b"", flags=0):
    flags |= 2 if kind in ("PUBREL", "SUBSCRIBE", "UNSUBSCRIBE") else 0
    return bytes([KINDS.index(kind) << 4 | flags]) + variable(len(body)) + body


def _encode(kind, value):
    if kind == "pair":
        return string(value[0]) + string(value[1])
    return {"string": string, "variable": variable}.get(kind, partial(struct.pack, ">" + kind))(
        value
    )


class Codec:
    def __init__(self, version=5):
        self.version = version

    def properties(self, given):
        raw = b"".join(
            bytes([_PROPERTIES[name][0]]) + _encode(_PROPERTIES[name][1], each)
            for name, value in given.items()
            for each in (value if name in _LISTS else [value])
        )
        return variable(len(raw)) + raw if self.version == 5 else b""

    def connect(
        self, client_id="", clean=True, login=("guest", "guest"), keep_alive=0, will=None, **given
    ):
        """A will has a topic and a payload, and may have `qos`, `retain` and properties."""
        flags, tail = 2 * clean, string(client_id)
        if will is not None:
            will = dict(will)
            flags |= 4 | will.pop("qos", 0) << 3 | will.pop("retain", False) << 5
            content = string(will.pop("topic")) + string(will.pop("payload"))
            tail += self.properties(will) + content
        if login:
            flags, tail = flags | 0xC0, tail + string(login[0]) + string(login[1])
        name = string("MQIsdp" if self.version == 3 else "MQTT")
        head = name + struct.pack(">BBH", self.version, flags, keep_alive)
        return packet("CONNECT", head + self.properties(given) + tail)

    def publish(self, topic, payload=b"", qos=0, packet_id=1, retain=False, dup=False, **given):
        head = string(topic) + (struct.pack(">H", packet_id) if qos else b"")
        flags = dup << 3 | qos << 1 | retain
        return packet("PUBLISH", head + self.properties(given) + payload, flags)

    def subscribe(self, filters, options=0, **given):
        body = b"".join(string(each) + bytes([options]) for each in filters)
        return packet("SUBSCRIBE", b"\0\1" + self.properties(given) + body)

    def unsubscribe(self, filters):
        return packet("UNSUBSCRIBE", b"\0\1" + self.properties({}) + b"".join(map(string, filters)))

    def answer(self, kind, packet_id, code=None):
        return packet(kind, struct.pack(">H", packet_id) + (b"" if code is None else bytes([code])))

    def disconnect(self, code=0, **given):
        body = bytes([code]) + self.properties(given)
        return packet("DISCONNECT", body if self.version == 5 else b"")

    def take_packets(self, data):
        """Removes the whole packets from the front of a bytearray."""
        packets, reader, end = [], _Reader(bytes(data)), 0
        try:
            while True:
                first = reader.number("B")
                packets.append(self._decode(first, _Reader(reader.take(reader.variable()))))
                end = reader.offset
        except EOFError:
            del data[:end]
            return packets

    def _decode(self, first, body):
        found = SimpleNamespace(kind=KINDS[first >> 4], code=0, packet_id=0, properties={})
        is_v5 = self.version == 5
        if found.kind == "PUBLISH":
            found.dup, found.qos, found.retain = bool(first & 8), first >> 1 & 3, bool(first & 1)
            found.topic = body.string().decode()
            found.packet_id = body.number("H") if found.qos else 0
            found.properties = body.properties() if is_v5 else {}
            found.payload = body.rest()
        elif found.kind in ("SUBACK", "UNSUBACK"):
            found.packet_id = body.number("H")
            found.properties = body.properties() if is_v5 else {}
            found.codes = list(body.rest())
        else:
            if found.kind == "CONNACK":
                found.is_present = bool(body.number("B"))
            elif found.kind.startswith("PUB"):
                found.packet_id = body.number("H")
            found.code = body.number("B") if body.has_more() else 0
            found.properties = body.properties() if body.has_more() else {}
        return found


class _Reader:
    def __init__(self, data):
        self.data, self.offset = data, 0

    def has_more(self):
        return self.offset < len(self.data)

    def take(self, size):
        self.offset += size
        if self.offset > len(self.data):
            raise EOFError
        return self.data[self.offset - size : self.offset]

    def rest(self):
        return self.take(len(self.data) - self.offset)

    def number(self, layout):
        return int.from_bytes(self.take(struct.calcsize(layout)), "big")

    def variable(self):
        byte = self.number("B")
        return byte if byte < 128 else byte - 128 + 128 * self.variable()

    def string(self):
        return self.take(self.number("H"))

    def pair(self):
        return self.string().decode(), self.string().decode()

    def properties(self):
        inner, found = _Reader(self.take(self.variable())), {}
        while inner.has_more():
            name, kind = _BY_NUMBER[inner.number("B")]
            value = inner.number(kind) if len(kind) == 1 else getattr(inner, kind)()
            assert name in _LISTS or name not in found
            found[name] = [*found.get(name, []), value] if name in _LISTS else value
        return found


class MqttClient:
    """One of a `SocklessBroker`. Its keyword arguments are those of `Options`."""

    def __init__(self, broker, version=5, **options):
        self.codec = Codec(version)
        self.socket = broker.dial(partial(Connection, Options(**options)))
        self._packets, self._packet_ids = [], count(1)

    def try_connect(self, *arguments, **fields):
        self.socket.write(self.codec.connect(*arguments, **fields))
        self.connack = self.take("CONNACK")
        return self.connack.code

    def connect(self, *arguments, **fields):
        assert self.try_connect(*arguments, **fields) == 0, self.connack
        return self

    def resume(self, client_id, **fields):
        """With a session that is kept for an hour."""
        return self.connect(client_id, clean=False, **{"session_expiry": 3600} | fields)

    def subscribe(self, *filters, qos=0, no_local=False, as_published=False, handling=0, **given):
        options = qos | no_local << 2 | as_published << 3 | handling << 4
        self.socket.write(self.codec.subscribe(filters, options, **given))
        return self.take("SUBACK").codes

    def unsubscribe(self, *filters):
        self.socket.write(self.codec.unsubscribe(filters))
        return self.take("UNSUBACK").codes

    def send(self, *arguments, **fields):
        self.socket.write(self.codec.publish(*arguments, **fields))

    def publish(self, topic, payload=b"", qos=0, **fields):
        """It goes through the whole exchange, and returns the reason code."""
        packet_id = next(self._packet_ids)
        self.send(topic, payload, qos, packet_id, **fields)
        code = self.take("PUBACK" if qos == 1 else "PUBREC").code if qos else 0
        if qos == 2 and code < 0x80:
            self.answer("PUBREL", packet_id)
            self.take("PUBCOMP")
        return code

    def answer(self, *arguments):
        self.socket.write(self.codec.answer(*arguments))

    def disconnect(self, **fields):
        self.socket.write(self.codec.disconnect(**fields))

    def vanish(self):
        self.socket.close()
        self.socket.write(b"")

    def read(self):
        packets, self._packets = self._packets + self.codec.take_packets(self.socket.unread), []
        return packets

    def kinds(self):
        return [each.kind for each in self.read()]

    def take(self, kind):
        """The first packet of this kind. The others stay to be read."""
        self._packets = self.read()
        kinds = [each.kind for each in self._packets]
        assert kind in kinds, self._packets
        return self._packets.pop(kinds.index(kind))

    def receive(self):
        """All the messages that come, with each answered as it should be."""
        messages = []
        while packets := self.read():
            for each in packets:
                if each.kind == "PUBLISH":
                    messages.append(each)
                else:
                    assert each.kind == "PUBREL", each
                if each.packet_id:
                    kind = (
                        ["PUBACK", "PUBREC"][each.qos - 1] if each.kind == "PUBLISH" else "PUBCOMP"
                    )
                    self.answer(kind, each.packet_id)
        return messages

    def payloads(self):
        return [each.payload for each in self.receive()]

    def topics(self):
        return [each.topic for each in self.receive()]

    def farewell(self):
        """The code of the DISCONNECT that has ended the connection."""
        code = self.take("DISCONNECT").code
        assert self.socket.is_gone or self.socket.connection.channel is None
        return code


SocketClient = partial(FramedSocket, Codec().take_packets)
