"""Opening a connection: start, tune, open."""

from collections.abc import Callable
from typing import Any, Final, final

from pamqp.commands import Connection

from leveret.broker.auth.login import mechanisms, sasl_login
from leveret.broker.hub.connection import ClientConnection, Negotiated
from leveret.protocol.amqp.frames import FRAME_MAX, MIN_FRAME_MAX
from leveret.protocol.amqp.methods import Method, encode_method, method_name
from leveret.protocol.content.errors import ConnectionFault, Reply
from leveret.protocol.content.properties import ANNEX_CAPABILITY
from leveret.protocol.content.tables import Table

CAPABILITIES: Final[Table] = {
    "authentication_failure_close": True,
    "basic.nack": True,
    "connection.blocked": True,
    "consumer_cancel_notify": True,
    "consumer_priorities": True,
    "direct_reply_to": True,
    "exchange_exchange_bindings": True,
    "per_consumer_qos": True,
    "publisher_confirms": True,
    ANNEX_CAPABILITY: True,
}


@final
class Handshake:
    """Its attributes are what has been agreed so far."""

    def __init__(self, connection: ClientConnection) -> None:
        self.client_properties: Table = {}
        self.mechanism = ""
        self.channel_max = connection.hub.limits.channel_max
        self.frame_max = FRAME_MAX
        self.heartbeat_s = 0
        self._connection = connection
        self._hub = connection.hub
        self._peer = connection.peer
        self._step = 0

    def negotiated(self) -> Negotiated:
        agreed = self.heartbeat_s, self.channel_max, self.frame_max
        return Negotiated("AMQP 0-9-1", self.mechanism, self.client_properties, *agreed)

    def client_can(self, capability: str) -> bool:
        capabilities = self.client_properties.get("capabilities")
        return isinstance(capabilities, dict) and capabilities.get(capability) is True

    def start(self) -> bytes:
        properties = self._hub.identity | {"capabilities": CAPABILITIES}
        properties["cluster_name"] = self._hub.cluster_name()
        if self._hub.alarms.reason and self._peer.is_loopback:  # For `leveret ping --alarms`.
            properties["alarm"] = self._hub.alarms.reason
        return encode_method(
            Connection.Start,
            version_major=0,
            version_minor=9,
            server_properties=properties,
            mechanisms=" ".join(mechanisms(self._peer, self._hub.limits.logins)),
            locales="en_US",
        )

    def receive(self, method: Method) -> bytes | None:
        """Take the client's next method, and return the answer if it has one.

        If that leaves the connection authenticating, it must be given the same method again.
        """
        expected, handler = _STEPS[self._step]
        if not isinstance(method, expected):
            raise ConnectionFault(
                Reply.COMMAND_INVALID,
                f"expected {method_name(expected.index)}, got {method_name(method.index)}",
            )
        answer = handler(self, method)
        if not self._connection.is_authenticating:
            self._step += 1
        return answer

    def on_start_ok(self, method: Connection.StartOk) -> bytes | None:
        self.client_properties = dict(method.client_properties)
        self.mechanism = method.mechanism
        login = sasl_login(self._peer, self._hub.limits.logins, method.mechanism, method.response)
        if self._connection.authentication.log_in(login, "amqp091") is None:
            return None
        return encode_method(
            Connection.Tune,
            channel_max=self.channel_max,
            frame_max=self.frame_max,
            heartbeat=self._hub.limits.heartbeat_s,
        )

    def on_tune_ok(self, method: Connection.TuneOk) -> None:
        self.channel_max = _negotiate("channel_max", method.channel_max, 1, self.channel_max)
        self.frame_max = _negotiate("frame_max", method.frame_max, MIN_FRAME_MAX, self.frame_max)
        self.heartbeat_s = method.heartbeat

    def on_open(self, method: Connection.Open) -> bytes | None:
        if self._connection.open(method.virtual_host, self.heartbeat_s, self.heartbeat_s) is None:
            return None
        return encode_method(Connection.OpenOk)


_STEPS: Final[list[tuple[type[Method], Callable[[Handshake, Any], bytes | None]]]] = [
    (Connection.StartOk, Handshake.on_start_ok),
    (Connection.TuneOk, Handshake.on_tune_ok),
    (Connection.Open, Handshake.on_open),
]


def _negotiate(name: str, asked: int, low: int, high: int) -> int:
    """Zero means no limit, which is more than the broker offered."""
    if asked == 0 or asked > high:
        bound = f"higher than the maximum allowed value ({high})"
    elif asked < low:
        bound = f"lower than the minimum allowed value ({low})"
    else:
        return asked
    raise ConnectionFault(Reply.NOT_ALLOWED, f"negotiated {name} = {asked} is {bound}")
