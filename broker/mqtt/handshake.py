"""Answering CONNECT: the login, the virtual host, and the session that the client gets."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Final, final

from leveret.broker.auth.login import ANONYMOUS, EXTERNAL, Login, LoginRefused
from leveret.broker.auth.principal import CONFIGURE
from leveret.broker.engine.mqtt.host import MqttHost
from leveret.broker.engine.mqtt.sessions import FOR_EVER, MAX_CLIENT_ID_BYTES
from leveret.broker.engine.operations.session import Session, random_name
from leveret.broker.mqtt.channel import Channel
from leveret.broker.mqtt.inflow import RECEIVE_MAXIMUM, check_will, will_of
from leveret.broker.mqtt.subscribing import SHARE_PREFIX, check_resumption
from leveret.protocol.content.strings import to_text
from leveret.protocol.mqtt import fields, reasons
from leveret.protocol.mqtt.fields import number_property, string_property
from leveret.protocol.mqtt.packets import CONNACK, Connect
from leveret.protocol.mqtt.reasons import refusal

if TYPE_CHECKING:
    from leveret.broker.mqtt.connection import Connection

_VHOSTS_BY_CERTIFICATE: Final = "mqtt_default_vhosts"
_VHOSTS_BY_PORT: Final = "mqtt_port_to_vhost_mapping"
_SMALL_WILL_BYTES: Final = 256
_CONNACK_BYTES: Final = 5
"""Without its properties."""


@final
class Handshake:
    def __init__(self, connection: Connection, packet: Connect) -> None:
        """Raises MqttFault."""
        options, given, is_v5 = connection.options, packet.properties, connection.writer.is_v5
        self._connection = connection
        self._packet = packet
        self._answer = b""  # The properties of the CONNACK.
        connection.max_sent_bytes = given.number(fields.MAXIMUM_PACKET_SIZE, fields.MAX_VARIABLE)
        if fields.AUTHENTICATION_METHOD in given.strings:
            problem = "the broker has no authentication method but a password or a certificate"
            raise refusal(reasons.BAD_AUTHENTICATION_METHOD, problem)
        self._client_id = self._choose_client_id()
        connection.peer = connection.peer._replace(client_id=self._client_id)
        self._will = None if packet.will is None else will_of(packet.will, options.exchange)

        wanted_s = given.number(
            fields.SESSION_EXPIRY, 0 if is_v5 or packet.clean_start else FOR_EVER
        )
        self._expiry_s = min(wanted_s, connection.hub.node.mqtt.most_expiry_s)
        if self._expiry_s != wanted_s:
            self._answer += number_property(fields.SESSION_EXPIRY, self._expiry_s)
        connection.keep_alive_s, most_s = packet.keep_alive_s, options.max_keep_alive
        if is_v5 and most_s is not None and not 0 < packet.keep_alive_s <= most_s:
            connection.keep_alive_s = most_s
            self._answer += number_property(fields.SERVER_KEEP_ALIVE, most_s)
        self._state_limits()

    def advance(self) -> bool:
        """If False, or if it raises Unanswered, call it again after authenticating."""
        connection, authentication = self._connection, self._connection.authentication
        if not (authentication.principal or authentication.log_in(self._login(), "mqtt")):
            return False
        session = connection.session or connection.open(self._vhost(), connection.keep_alive_s, 0)
        if session is None:
            return False
        if session.vhost.is_being_deleted:
            raise refusal(
                reasons.SERVER_UNAVAILABLE, f"vhost {session.vhost.name} is being deleted"
            )
        host = connection.hub.node.mqtt.of(session.vhost)
        self._check(session, host)
        with connection.hub.node.events.by(connection.actor):
            self._begin(session, host)
        return True

    def _state_limits(self) -> None:
        connection = self._connection
        limits = {
            fields.RECEIVE_MAXIMUM: RECEIVE_MAXIMUM,
            fields.TOPIC_ALIAS_MAXIMUM: connection.options.topic_alias_maximum,
            fields.MAXIMUM_PACKET_SIZE: connection.max_packet_bytes(),
        }
        self._answer += b"".join([number_property(*each) for each in limits.items()])
        if _CONNACK_BYTES + len(self._answer) > connection.max_sent_bytes:
            raise refusal(reasons.PACKET_TOO_LARGE, "the client could not take its own CONNACK")

    def _choose_client_id(self) -> str:
        raw = self._packet.client_id
        if not raw and (self._packet.clean_start or self._connection.writer.is_v5):
            raw = random_name("mqtt-").encode()
            self._answer += string_property(fields.ASSIGNED_CLIENT_ID, raw)
        if not raw:
            problem = "a client whose session is to be kept must give its id"
        elif len(raw) > MAX_CLIENT_ID_BYTES:
            problem = f"a client id may have {MAX_CLIENT_ID_BYTES} bytes"
        elif b"\n" in raw or b"\r" in raw or raw.startswith(SHARE_PREFIX):
            problem = "a client id may not have a line break, or begin with $share/"
        else:
            return to_text(raw)
        raise refusal(reasons.CLIENT_ID_NOT_VALID, problem)

    def _login(self) -> Login:
        packet, peer, options = self._packet, self._connection.peer, self._connection.options
        if packet.user or packet.password:
            name = to_text(packet.user or b"").rpartition(":")[2]
            login = Login(peer, "PLAIN", name, to_text(packet.password or b""))
        elif options.cert_login and peer.certificate_name is not None:
            login = Login(peer, EXTERNAL, peer.certificate_name, None)
        elif options.default_user is not None:
            login = Login(peer, ANONYMOUS, options.default_user, options.default_pass)
        else:
            raise LoginRefused("", "CONNECT must have a user name and a password")
        self._connection.mechanism = login.mechanism
        return login

    def _vhost(self) -> str:
        """In RabbitMQ's order, which a certificate changes."""
        peer = self._connection.peer
        named = to_text(self._packet.user or b"").rpartition(":")[0]
        by_port = self._mapped(_VHOSTS_BY_PORT, peer.name.rpartition(":")[2])
        if peer.certificate_name is None:
            chosen = named or by_port
        else:
            chosen = self._mapped(_VHOSTS_BY_CERTIFICATE, peer.certificate_name) or by_port or named
        return chosen or self._connection.options.default_vhost

    def _mapped(self, parameter: str, key: str) -> str:
        mapping = self._connection.hub.node.global_parameters.values.get(parameter)
        vhost = mapping.get(key) if isinstance(mapping, dict) else None
        return vhost if isinstance(vhost, str) else ""

    def _check(self, session: Session, host: MqttHost) -> None:
        """All that could refuse the client, before it disturbs the one that it replaces."""
        connection, former = self._connection, host.sessions.get(self._client_id)
        if former is not None:
            former.run()  # Its will or its end may be overdue.
            former = host.sessions.get(self._client_id)
        connection.hub.node.clients.check_new_channel(session.access.user)
        connection.memory.check_client("a channel")
        if self._will is not None:
            check_will(session, self._will)
        is_clean, left = self._packet.clean_start, host.left_queue(self._client_id)
        if former is not None and (is_clean or former.expiry_s == 0):
            for queue in host.queues_only_of(former):
                session.access.check(CONFIGURE, "queue", queue.name)
            former = None
        if not is_clean:
            check_resumption(session, connection.options.exchange, left, former)
        elif left is not None:
            session.access.check(CONFIGURE, "queue", left.name)
        if self._stores_more(is_new=former is None) and not connection.memory.may_define():
            problem = "definitions and sessions have used their half of memory_limit"
            raise refusal(reasons.QUOTA_EXCEEDED, problem)

    def _stores_more(self, *, is_new: bool) -> bool:
        """An ordinary will must not keep a client from the session that it has to drain."""
        will = self._will
        if is_new:
            return self._expiry_s > 0 or will is not None
        return will is not None and len(will.properties) + len(will.body) > _SMALL_WILL_BYTES

    def _begin(self, session: Session, host: MqttHost) -> None:
        connection, client_id = self._connection, self._client_id
        former = host.sessions.get(client_id)
        was_kept = host.left_queue(client_id) is not None
        if former is not None:
            was_kept = former.is_persistent
            if former.take_over is not None:
                former.take_over()
        if self._packet.clean_start:
            host.discard(client_id)
        is_present, left = client_id in host.sessions, host.left_queue(client_id)
        if not is_present:
            host.add_session(client_id, is_persistent=self._expiry_s > 0 or left is not None)
        state = host.sessions[client_id]
        state.queue = state.queue or left
        channel = connection.channel = Channel(connection, session, state, self._packet.properties)
        channel.subscriptions.restore()  # If this fails, the session keeps its former expiry.
        state.attach(connection.take_over, self._expiry_s, self._will)
        position = session.vhost.store.barrier() if was_kept or state.is_persistent else 0
        channel.answer_after(position, partial(self._accept, channel, is_present))

    def _accept(self, channel: Channel, is_present: bool) -> None:
        connection = self._connection
        connection.writer.packet(CONNACK, bytes([is_present, reasons.SUCCESS]), self._answer)
        connection.is_accepted = True
        channel.outflow.begin()
