"""Opening a connection: SASL's header, a login, AMQP's header, and open."""

from typing import Final, final

from leveret.broker.auth.login import mechanisms, sasl_login
from leveret.broker.engine.core import costs
from leveret.broker.hub.connection import ClientConnection, Negotiated
from leveret.protocol.amqp10 import descriptors, encoding, frames
from leveret.protocol.amqp10.errors import FRAME_SIZE_TOO_SMALL, ILLEGAL_STATE, Fault
from leveret.protocol.amqp10.performatives import Open, SaslInit
from leveret.protocol.amqp10.values import Values
from leveret.protocol.amqp10.writer import FrameWriter
from leveret.protocol.content.errors import ConnectionFault, Reply
from leveret.protocol.content.tables import Table

# What is awaited.
_SASL_HEADER: Final = 0
_SASL_INIT: Final = 1
_AMQP_HEADER: Final = 2
_OPEN: Final = 3
_NOTHING: Final = 4

_LOGGED_IN: Final = 0
_LOGIN_REFUSED: Final = 1
_CAPABILITIES: Final = ["LINK_PAIR_V1_0", "ANONYMOUS-RELAY"]
_VHOST_PREFIX: Final = "vhost:"


@final
class Handshake:
    def __init__(self, connection: ClientConnection, writer: FrameWriter) -> None:
        self.channel_max = connection.hub.limits.channel_max - 1
        """The highest number, which is one less than how many there may be."""
        self._connection = connection
        self._writer = writer
        self._hub = connection.hub
        self._step: int = _SASL_HEADER
        self._mechanism = ""
        self._init: SaslInit | None = None  # Kept only while a backend is asked.
        self._open: Open | None = None

    def negotiated(self) -> Negotiated:
        given, heartbeat_s = self._open, self._hub.limits.heartbeat_s
        if given is None:
            return Negotiated("AMQP 1-0", self._mechanism, {}, heartbeat_s)
        agreed = heartbeat_s, self.channel_max, min(given.frame_max, frames.FRAME_MAX)
        return Negotiated(
            "AMQP 1-0", self._mechanism, given.properties, *agreed, given.container_id
        )

    def receive(self, kind: int, data: bytes, start: int, end: int) -> None:
        self._connection.scheduler.budget -= (
            costs.METHOD + (end - start) // costs.PARSED_BYTES_PER_UNIT
        )
        if self._step in (_SASL_HEADER, _AMQP_HEADER):
            self._greet(data[start:end] if kind == frames.PROTOCOL_HEADER else b"")
        elif start < end:
            self._take(kind, Values(data, start, end))
            self.carry_on()

    def carry_on(self) -> None:
        """Take the step that is in hand, if any. It may have had to wait for a backend."""
        if self._step == _SASL_INIT and self._init is not None:
            self._log_in(self._init)
        elif self._step == _OPEN and self._open is not None:
            self._enter(self._open)

    def refuse(self) -> bool:
        """Returns whether a close may be sent.

        One before the open would need an open first, and RabbitMQ's client for Python would then
        reconnect for ever. So, as RabbitMQ does, the broker only hangs up.
        """
        if self._step == _SASL_INIT:
            self._send_outcome(_LOGIN_REFUSED)
        return self._step == _NOTHING

    def _greet(self, header: bytes) -> None:
        """The answer is the header that was expected, whether or not it came."""
        expected = frames.SASL_HEADER if self._step == _SASL_HEADER else frames.AMQP_HEADER
        self._writer.raw(expected)
        if header != expected:
            problem = "AMQP 1.0 must begin with SASL" if self._step == _SASL_HEADER else "no header"
            raise Fault(ILLEGAL_STATE, f"{problem}: expected {expected!r}")
        self._step += 1
        if self._step == _SASL_INIT:
            offered = encoding.symbols(mechanisms(self._connection.peer, self._hub.limits.logins))
            self._send_sasl(descriptors.SASL_MECHANISMS, offered)

    def _take(self, kind: int, frame: Values) -> None:
        found = kind, frame.descriptor if frame.advance() else descriptors.NONE
        if self._step == _SASL_INIT and found == (frames.SASL, descriptors.SASL_INIT):
            self._init = SaslInit(frame.items())
        elif self._step == _OPEN and found == (frames.AMQP, descriptors.OPEN):
            self._open = Open(frame.items())
        else:
            expected = "open" if self._step == _OPEN else "sasl-init"
            raise Fault(ILLEGAL_STATE, f"expected {expected}, got another frame")

    def _log_in(self, init: SaslInit) -> None:
        connection, self._mechanism = self._connection, init.mechanism
        login = sasl_login(connection.peer, self._hub.limits.logins, init.mechanism, init.response)
        if connection.authentication.log_in(login, "amqp10") is not None:
            self._init = None
            self._send_outcome(_LOGGED_IN)

    def _enter(self, given: Open) -> None:
        if given.frame_max < frames.MIN_FRAME_MAX:
            problem = f"max-frame-size {given.frame_max} is less than {frames.MIN_FRAME_MAX}"
            raise Fault(FRAME_SIZE_TOO_SMALL, problem)
        if 0 < given.idle_timeout_ms < 1000:
            problem = f"idle-time-out {given.idle_timeout_ms} is less than 1000 ms"
            raise ConnectionFault(Reply.NOT_ALLOWED, problem)
        self.channel_max = min(self.channel_max, given.channel_max)
        self._writer.set_frame_max(given.frame_max)
        is_named = given.hostname.startswith(_VHOST_PREFIX)
        vhost = (
            given.hostname.removeprefix(_VHOST_PREFIX)
            if is_named
            else self._hub.limits.default_vhost
        )
        own_beat_s = given.idle_timeout_ms and max(1, given.idle_timeout_ms // 2000)
        if self._connection.open(vhost, self._hub.limits.heartbeat_s, own_beat_s) is not None:
            self._send_open()

    def _send_open(self) -> None:
        self._step = _NOTHING
        entries = [
            part
            for name, value in self._properties().items()
            for part in (encoding.symbol(name), encoding.string(str(value)))
        ]
        fields = [
            encoding.string(self._hub.cluster_name()),
            encoding.NULL,
            encoding.uint(frames.FRAME_MAX),
            encoding.ushort(self.channel_max),
            encoding.uint(1000 * self._hub.limits.heartbeat_s // 2),
            *(encoding.NULL, encoding.NULL),
            encoding.symbols(_CAPABILITIES),
            encoding.NULL,
            encoding.map_of(entries),
        ]
        self._writer.frame(0, encoding.composite(descriptors.OPEN, *fields))

    def _properties(self) -> Table:
        """RabbitMQ's client for Python refuses any other `product`."""
        identity, name = self._hub.identity, self._hub.cluster_name()
        own = {"product_name": identity.get("product", ""), "cluster_name": name, "node": name}
        return identity | own | {"product": "RabbitMQ"}

    def _send_outcome(self, code: int) -> None:
        self._step = _AMQP_HEADER
        self._send_sasl(descriptors.SASL_OUTCOME, encoding.ubyte(code))

    def _send_sasl(self, descriptor: int, field: bytes) -> None:
        self._writer.frame(0, encoding.composite(descriptor, field), frames.SASL)
