"""An MQTT connection: packets in, to the handshake and then to its one channel."""

from __future__ import annotations

from typing import final

from leveret.broker.auth.login import LoginRefused, Peer
from leveret.broker.auth.questions import Unanswered
from leveret.broker.engine.core import costs
from leveret.broker.hub.channel import ClientChannel
from leveret.broker.hub.connection import DRAINING, RUNNING, Negotiated
from leveret.broker.hub.hub import Hub
from leveret.broker.hub.one_channel import OneChannelConnection
from leveret.broker.hub.outbox import Transport
from leveret.broker.mqtt.channel import Channel
from leveret.broker.mqtt.handshake import Handshake
from leveret.broker.mqtt.options import Options
from leveret.protocol.content.errors import AmqpError
from leveret.protocol.content.strings import clipped, printable
from leveret.protocol.content.tables import Table
from leveret.protocol.mqtt import reasons
from leveret.protocol.mqtt.fields import MAX_VARIABLE, REASON_STRING, string_property
from leveret.protocol.mqtt.packets import (
    CONNACK,
    DISCONNECT,
    PINGREQ,
    PINGRESP,
    VERSION_5,
    VERSION_NAMES,
    Connect,
    Packet,
)
from leveret.protocol.mqtt.reader import PacketReader
from leveret.protocol.mqtt.writer import PacketWriter


@final
class Connection(OneChannelConnection):
    def __init__(self, options: Options, hub: Hub, transport: Transport, peer: Peer) -> None:
        self.writer = PacketWriter()
        super().__init__(hub, transport, peer, self.writer)
        self.options = options
        self.channel: Channel | None = None
        self.is_accepted = False
        """Whether its CONNACK is written. Nothing may come before that."""
        self.mechanism = ""
        self.keep_alive_s = 0
        self.max_sent_bytes: int = MAX_VARIABLE
        """The largest packet that the client takes."""
        self._reader = PacketReader(self.max_packet_bytes())
        self._handshake: Handshake | None = None  # While it waits for a backend.

    def max_packet_bytes(self) -> int:
        return min(self.options.max_packet_size or MAX_VARIABLE, self.hub.limits.max_message_bytes)

    def describe(self) -> Negotiated:
        version, name = VERSION_NAMES.get(self._reader.version, ""), self.peer.client_id
        protocol = f"{'Web ' if self.peer.is_websocket else ''}MQTT {version}".rstrip()
        properties: Table = {"product": "MQTT client", "client_id": name, "connection_name": name}
        return Negotiated(protocol, self.mechanism, properties, self.keep_alive_s, 1)

    def protocol_name(self) -> str:
        return "mqtt"

    def only_channel(self) -> ClientChannel | None:
        return self.channel

    def forget_channel(self) -> None:
        self.channel = self._handshake = None

    def review(self) -> None:
        """Its subscriptions end with the connection, and are never unbound behind its back."""
        if self.channel is not None:
            self.channel.review()

    # Its end.

    def take_over(self) -> None:
        reason = f"another connection has taken over the client id '{self.peer.client_id}'"
        self.evict(reasons.forced(reasons.SESSION_TAKEN_OVER, reason))

    def write_close(self, error: AmqpError) -> bool:
        """A client that may still be writing gets time to read this, as a close would reset it."""
        code = (
            reasons.BAD_CREDENTIALS if isinstance(error, LoginRefused) else reasons.code_of(error)
        )
        if code == reasons.ADMINISTRATIVE_ACTION and self.hub.node.stopping:
            code = reasons.SERVER_SHUTTING_DOWN
        may_write = self.is_accepted or self._reader.has_more()
        return self._write_farewell(code, error.reason) and may_write

    def answer_close(self) -> None:
        self.hang_up()

    def silence_limit_ms(self, beat_s: int) -> int:
        return 1500 * beat_s

    def write_silence_notice(self, problem: str) -> None:
        self._write_farewell(reasons.KEEP_ALIVE_TIMEOUT, problem)
        self.outbox.send()

    def _write_farewell(self, code: int, reason: str) -> bool:
        """Says whether the version has a way to."""
        self.writer.is_v5 = self._reader.version == VERSION_5
        properties = string_property(REASON_STRING, clipped(printable(reason)).encode())
        if len(properties) + reasons.FAREWELL_BYTES > self.max_sent_bytes:
            properties = b""
        if not self.is_accepted:
            told = reasons.connack_code(code, is_v5=self.writer.is_v5)
            if told is None:
                return False
            self.writer.packet(CONNACK, bytes([0, told]), properties)
        elif self.writer.is_v5:
            self.writer.packet(DISCONNECT, bytes([code]), properties)
        else:
            return False
        self.touch()
        return True

    # Input.

    def feed(self, chunk: bytes) -> None:
        self._reader.feed(chunk)

    def partial_bytes(self) -> int:
        return self._reader.partial_bytes()

    def discard_input(self) -> None:
        self._reader.clear()

    def handle_input(self) -> bool:
        if self.state > RUNNING:  # Whatever follows the end is void.
            self.discard_input()
            return True
        if self._handshake is not None and self.may_handle():
            self._open(self._handshake)
        while self.state <= RUNNING and self.may_handle():
            packet = self._reader.advance()
            if packet is None:
                if self._reader.is_in_packet():
                    self.await_rest(self._reader.remaining_bytes)
                return True
            if self.is_in_frame:
                self.end_frame()
            parsed_bytes = packet.properties.size_bytes
            self.scheduler.budget -= costs.MQTT_PACKET + parsed_bytes // costs.MQTT_BYTES_PER_UNIT
            if self.channel is not None:
                self._route(self.channel, packet)
            elif isinstance(packet, Connect):
                self.writer.is_v5 = self._reader.version == VERSION_5
                self._open(Handshake(self, packet))
        return self.state > RUNNING

    def _route(self, channel: Channel, packet: Packet) -> None:
        """Two packets do not wait in line, as the client's life or its will depends on them."""
        if packet.kind == DISCONNECT:
            channel.disconnect(packet)
            self.state = DRAINING
        elif packet.kind == PINGREQ and self.is_accepted:
            self.writer.packet(PINGRESP)
        else:
            channel.receive(packet)

    def _open(self, handshake: Handshake) -> None:
        self.scheduler.budget -= costs.METHOD
        self._handshake = handshake
        try:
            if handshake.advance():
                self._handshake = None
        except Unanswered as unanswered:
            self.start_authenticating()
            unanswered.then(self.end_authenticating)
