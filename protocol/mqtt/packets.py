"""The packets that a client sends. Each is made from its fields, or raises MqttFault."""

from typing import Final, NamedTuple, final

from leveret.protocol.mqtt import fields as names
from leveret.protocol.mqtt.fields import FORWARDED, NONE, Fields, PacketProperties
from leveret.protocol.mqtt.reasons import (
    SUCCESS,
    UNSUPPORTED_VERSION,
    malformed,
    refusal,
    violation,
)

# A packet's first byte: its type, and the flags that the type must have.
CONNECT: Final = 0x10
CONNACK: Final = 0x20
PUBLISH: Final = 0x30
PUBACK: Final = 0x40
PUBREC: Final = 0x50
PUBREL: Final = 0x62
PUBCOMP: Final = 0x70
SUBSCRIBE: Final = 0x82
SUBACK: Final = 0x90
UNSUBSCRIBE: Final = 0xA2
UNSUBACK: Final = 0xB0
PINGREQ: Final = 0xC0
PINGRESP: Final = 0xD0
DISCONNECT: Final = 0xE0

# The flags of PUBLISH.
RETAIN: Final = 0x01
QOS_2: Final = 0x04
DUPLICATE: Final = 0x08

_VERSION_3_1: Final = 3
VERSION_5: Final = 5
VERSION_NAMES: Final = {3: "3-1", 4: "3-1-1", VERSION_5: "5-0"}
_PROTOCOL_NAMES: Final = {3: b"MQIsdp", 4: b"MQTT", VERSION_5: b"MQTT"}

# The flags of CONNECT.
_RESERVED: Final = 0x01
_CLEAN_START: Final = 0x02
_HAS_WILL: Final = 0x04
_WILL_RETAIN: Final = 0x20
_WILL_OPTIONS: Final = 0x38
_HAS_PASSWORD: Final = 0x40
_HAS_USER: Final = 0x80

# The properties that each packet may have.
_OF_CONNECT: Final = bytes(
    [
        *(names.SESSION_EXPIRY, names.RECEIVE_MAXIMUM, names.MAXIMUM_PACKET_SIZE),
        *(names.REQUEST_PROBLEM_INFORMATION, names.REQUEST_RESPONSE_INFORMATION),
        *(names.AUTHENTICATION_METHOD, names.AUTHENTICATION_DATA),
        *(names.TOPIC_ALIAS_MAXIMUM, names.USER_PROPERTY),
    ]
)
_OF_WILL: Final = FORWARDED + bytes([names.MESSAGE_EXPIRY, names.WILL_DELAY])
_OF_PUBLISH: Final = FORWARDED + bytes([names.MESSAGE_EXPIRY, names.TOPIC_ALIAS])
_OF_ACK: Final = bytes([names.REASON_STRING, names.USER_PROPERTY])
_OF_SUBSCRIBE: Final = bytes([names.SUBSCRIPTION_ID, names.USER_PROPERTY])
_OF_UNSUBSCRIBE: Final = bytes([names.USER_PROPERTY])
_OF_DISCONNECT: Final = _OF_ACK + bytes([names.SESSION_EXPIRY])


class Packet:
    def __init__(self, kind: int) -> None:
        self.kind = kind
        self.packet_id = 0
        self.properties: PacketProperties = NONE
        self.size_bytes = 0


@final
class Publish(Packet):
    """Its topic is not checked yet, as that is mostly the same as the last one's."""

    def __init__(self, topic: bytes, qos: int, *, retain: bool) -> None:
        super().__init__(PUBLISH)
        self.topic = topic
        self.qos = qos
        self.retain = retain
        self.is_duplicate = False
        self.payload = b""


@final
class Answer(Packet):
    """PUBACK, PUBREC, PUBREL, PUBCOMP or DISCONNECT."""

    def __init__(self, kind: int) -> None:
        super().__init__(kind)
        self.code: int = SUCCESS


class Request(NamedTuple):
    """For one subscription."""

    topic_filter: bytes
    qos: int = 0
    no_local: bool = False
    retain_as_published: bool = False
    retain_handling: int = 0


@final
class Subscribe(Packet):
    """Or UNSUBSCRIBE."""

    def __init__(self, kind: int) -> None:
        super().__init__(kind)
        self.requests: list[Request] = []
        self.codes: list[int] = []
        """For whoever handles it to note the outcomes so far."""

    def has_more(self) -> bool:
        return len(self.codes) < len(self.requests)


@final
class Connect(Packet):
    def __init__(self, fields: Fields, version: int) -> None:
        """`fields` are those after the version."""
        super().__init__(CONNECT)
        flags, is_v5 = fields.byte(), version == VERSION_5
        if flags & _RESERVED or (flags & _WILL_OPTIONS and not flags & _HAS_WILL):
            raise malformed(f"CONNECT cannot have the flags 0x{flags:02x}")
        self.clean_start = flags & _CLEAN_START != 0
        self.keep_alive_s = fields.short()
        self.properties = fields.properties(_OF_CONNECT) if is_v5 else NONE
        self.client_id = fields.text()
        self.will = _read_will(fields, flags, is_v5=is_v5) if flags & _HAS_WILL else None
        self.user = fields.text() if flags & _HAS_USER else None
        self.password = fields.binary() if flags & _HAS_PASSWORD else None


def read_version(fields: Fields) -> int:
    name, version = fields.binary(), fields.byte()
    if name not in _PROTOCOL_NAMES.values():
        raise malformed(f"CONNECT names the protocol {name[:40]!r}")
    if _PROTOCOL_NAMES.get(version) != name:
        problem = f"the broker speaks MQTT 3.1, 3.1.1 and 5, and not protocol level {version}"
        raise refusal(UNSUPPORTED_VERSION, problem)
    return version


def read_packet(first: int, fields: Fields, version: int) -> Packet:
    """Any but CONNECT, given its first byte."""
    is_v5 = version == VERSION_5
    if first & 0xF0 == PUBLISH:
        return read_publish(first, fields, is_v5=is_v5)
    if version == _VERSION_3_1 and first ^ DUPLICATE in (PUBREL, SUBSCRIBE, UNSUBSCRIBE):
        first ^= DUPLICATE  # That version marks a retry of these too.
    if first in (PUBACK, PUBREC, PUBREL, PUBCOMP, DISCONNECT):
        return _read_answer(first, fields, is_v5=is_v5)
    if first in (SUBSCRIBE, UNSUBSCRIBE):
        return _read_subscribe(first, fields, is_v5=is_v5)
    if first == PINGREQ:
        return Packet(PINGREQ)
    if first == CONNECT:
        raise violation("the connection is already open")
    raise malformed(f"no packet that a client may send here begins with 0x{first:02x}")


def read_publish(first: int, fields: Fields, *, is_v5: bool) -> Publish:
    packet = Publish(fields.binary(), _qos(first >> 1), retain=first & RETAIN != 0)
    if packet.qos:
        packet.packet_id, packet.is_duplicate = _packet_id(fields), first & DUPLICATE != 0
    elif first & DUPLICATE:
        raise malformed("a PUBLISH of QoS 0 cannot be a duplicate")
    if is_v5:
        packet.properties = fields.properties(_OF_PUBLISH)
    packet.payload = fields.rest()
    return packet


def _read_will(fields: Fields, flags: int, *, is_v5: bool) -> Publish:
    properties = fields.properties(_OF_WILL) if is_v5 else NONE
    will = Publish(fields.text(), _qos(flags >> 3), retain=flags & _WILL_RETAIN != 0)
    will.properties, will.payload = properties, fields.binary()
    return will


def _read_answer(kind: int, fields: Fields, *, is_v5: bool) -> Answer:
    packet = Answer(kind)
    if kind != DISCONNECT:
        packet.packet_id = _packet_id(fields)
    if is_v5 and fields.has_more():
        packet.code = fields.byte()
        if fields.has_more():
            packet.properties = fields.properties(_OF_DISCONNECT if kind == DISCONNECT else _OF_ACK)
    return packet


def _read_subscribe(kind: int, fields: Fields, *, is_v5: bool) -> Subscribe:
    packet = Subscribe(kind)
    packet.packet_id = _packet_id(fields)
    if is_v5:
        packet.properties = fields.properties(
            _OF_SUBSCRIBE if kind == SUBSCRIBE else _OF_UNSUBSCRIBE
        )
    while fields.has_more():
        topic_filter = fields.text()
        options = fields.byte() if kind == SUBSCRIBE else 0
        if options >> 4 > 2 or (options > 2 and not is_v5):
            raise malformed(f"a subscription cannot have the options 0x{options:02x}")
        flags = options & 0x04 != 0, options & 0x08 != 0
        packet.requests.append(Request(topic_filter, _qos(options), *flags, options >> 4))
    if not packet.requests:
        raise violation("a SUBSCRIBE or an UNSUBSCRIBE must have a topic filter")
    return packet


def _qos(bits: int) -> int:
    if bits & 3 == 3:
        raise malformed("there is no QoS 3")
    return bits & 3


def _packet_id(fields: Fields) -> int:
    packet_id = fields.short()
    if packet_id == 0:
        raise violation("a packet identifier cannot be 0")
    return packet_id
