"""An AMQP client with one channel, which leaves addresses and properties as the bytes they are.

Whatever goes wrong ends it for good, and is found in `failure`. Only one `call` may be under way.
"""

import asyncio
import math
import secrets
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, cast

from pamqp.commands import Basic, Channel, Connection, Queue

from leveret.broker import __version__
from leveret.broker.links.uris import Uri
from leveret.protocol.amqp import fast_path
from leveret.protocol.amqp.frames import (
    ANNEX_FRAME_MAX,
    BODY,
    CONTENT_PREFIX_BYTES,
    FRAME_MAX,
    HEADER,
    METHOD,
    MIN_FRAME_MAX,
    PROTOCOL_HEADER,
    FrameReader,
)
from leveret.protocol.amqp.methods import (
    BASIC_ACK,
    BASIC_DELIVER,
    BASIC_NACK,
    BASIC_PUBLISH,
    Method,
    decode_method,
    encode_method,
    method_index,
    method_name,
)
from leveret.protocol.amqp.writer import FrameWriter
from leveret.protocol.content.errors import AmqpError, Reply, syntax_error
from leveret.protocol.content.properties import ANNEX_CAPABILITY, ANNEX_HEADER, Properties
from leveret.protocol.content.strings import skip, skip_short

_CHANNEL = 1
_PUBLISH = BASIC_PUBLISH.to_bytes(4, "big") + bytes(2)
_CAPABILITIES = dict.fromkeys(
    ("authentication_failure_close", "basic.nack", "connection.blocked", "consumer_cancel_notify"),
    True,
) | {ANNEX_CAPABILITY: True}
_RAW_ANNEX_HEADER = ANNEX_HEADER.encode()
_ANSWERS_TO_A_PROBE = (Reply.NOT_FOUND, Reply.ACCESS_REFUSED)
_SILENT_BEATS_ALLOWED = 4
_CLOSE_TIMEOUT_S = 2
_LATE_S = 0.2
"""RabbitMQ gives a quorum queue 250 ms to count, and then says that it is empty and unused."""
_LATE_COUNTS_ALLOWED = 20


class LinkError(Exception):
    """Why a link cannot go on for now. `code` is the other broker's reply code, if it gave one."""

    def __init__(self, text: str, code: int = 0) -> None:
        super().__init__(text)
        self.code = code


class ReceivedMessage(NamedTuple):
    tag: int
    redelivered: bool
    address: bytes
    properties: bytes
    body: bytes
    oversize_bytes: int = 0
    """The size of a body that was too large to keep, and so is missing."""


def _ignore(*_: object) -> None:
    pass


class AmqpClient(asyncio.Protocol):
    def __init__(self, uri: Uri, max_message_bytes: int) -> None:
        self._loop = asyncio.get_running_loop()
        self.uri = uri
        self.cluster_name = ""
        self.failure: asyncio.Future[LinkError] = self._loop.create_future()
        self.is_full = False
        """Whether the socket takes no more for now."""
        self.blocked_by = ""
        """The other broker's alarm."""
        self.is_paused = False
        self.consumer_tag = ""
        """Empty unless deliveries may still come."""
        self.on_delivery: Callable[[ReceivedMessage], None] = _ignore
        self.on_confirm: Callable[[int, bool, bool], None] = _ignore
        """Takes a publish's number, whether all before it are meant too, and if it was accepted."""
        self.on_activity: Callable[[], None] = _ignore
        """Called after each read, when `is_full` ends, and when the connection does."""
        self._max_message_bytes = max_message_bytes
        self._transport: asyncio.Transport
        self._reader = FrameReader(ANNEX_FRAME_MAX)
        self._writer = FrameWriter(FRAME_MAX)
        self._reply: asyncio.Future[Method] | None = None
        self._is_open = False
        self._is_probing = False
        self._takes_annexes = False
        self._quickest_call_s = math.inf
        self._lost = asyncio.Event()
        self._silent_beats = 0
        self._heartbeat_timer: asyncio.TimerHandle | None = None
        # The message that is arriving.
        self._envelope: tuple[int, bool, bytes] | None = None
        self._properties = b""
        self._pieces: list[bytes] = []
        self._missing_bytes = 0
        self._oversize_bytes = 0

    async def open(self, name: str, *, external: bool, heartbeat_s: int) -> None:
        self._writer.raw(PROTOCOL_HEADER)
        start = await self._await_reply(Connection.Start.name)
        self.cluster_name = str(start.server_properties.get("cluster_name", ""))
        capabilities = start.server_properties.get("capabilities")
        self._takes_annexes = isinstance(capabilities, dict) and ANNEX_CAPABILITY in capabilities
        self._send(
            0,
            Connection.StartOk,
            client_properties={
                "product": "Leveret",
                "version": __version__,
                "connection_name": name,
                "capabilities": _CAPABILITIES,
            },
            mechanism="EXTERNAL" if external else "PLAIN",
            response="" if external else f"\0{self.uri.user}\0{self.uri.password}",
            locale="en_US",
        )
        tune = await self._await_reply(Connection.Tune.name)
        frame_max = max(MIN_FRAME_MAX, min(tune.frame_max or FRAME_MAX, FRAME_MAX))
        self._writer.frame_max = frame_max
        self._send(0, Connection.TuneOk, channel_max=1, frame_max=frame_max, heartbeat=heartbeat_s)
        self._send(0, Connection.Open, virtual_host=self.uri.vhost)
        await self._await_reply(Connection.OpenOk.name)
        self._is_open = True
        if heartbeat_s:
            self._beat(heartbeat_s)
        await self.call(Channel.Open)

    async def call(self, spec: type[Method], **fields: object) -> Any:
        """Send a method, and return the reply. Raises LinkError."""
        started_s = self._loop.time()
        if not self.failure.done():
            self._send(_CHANNEL, spec, **fields)
        reply = await self._await_reply(f"{spec.name}Ok")
        self._quickest_call_s = min(self._quickest_call_s, self._loop.time() - started_s)
        return reply

    async def status(self, queue: str) -> Any:
        """Its `message_count` and `consumer_count`. Two zeros are believed only if prompt."""
        for _ in range(_LATE_COUNTS_ALLOWED):
            late_at_s = self._loop.time() + self._quickest_call_s + _LATE_S
            status = await self.call(Queue.Declare, queue=queue, passive=True)
            if status.message_count or status.consumer_count or self._loop.time() < late_at_s:
                return status
        raise LinkError(f"{self.uri.shown}: queue '{queue}' is too busy to count its messages")

    async def exists(self, declare: type[Method], **name: str) -> bool:
        """Asking may cost the channel, so do it before consuming or choosing confirms.

        What the user has no right to ask about is taken to exist: using it will tell.
        """
        self._is_probing = True
        try:
            await self.call(declare, passive=True, **name)
        except LinkError as error:
            await self.call(Channel.Open)  # After any other error, this raises it again.
            return error.code != Reply.NOT_FOUND
        finally:
            self._is_probing = False
        return True

    async def consume(self, consumer_tag: str = "", **fields: object) -> None:
        self.consumer_tag = consumer_tag or f"link-{secrets.token_hex(8)}"
        await self.call(Basic.Consume, consumer_tag=self.consumer_tag, **fields)

    def cancel(self) -> None:
        """Deliveries go on until `consumer_tag` is empty. A `call` may be under way."""
        if self.consumer_tag and not self.failure.done():
            self._send(_CHANNEL, Basic.Cancel, consumer_tag=self.consumer_tag)

    def publish(self, message: ReceivedMessage, *, mandatory: bool) -> None:
        self._writer.method(_CHANNEL, _PUBLISH + message.address + (b"\1" if mandatory else b"\0"))
        properties = message.properties
        if not self._takes_annexes and _RAW_ANNEX_HEADER in properties:
            (edited := Properties(properties)).take_header(ANNEX_HEADER)
            properties = edited.encode()
        self._writer.content(_CHANNEL, properties, message.body)

    def ack(self, tag: int, *, multiple: bool) -> None:
        self._writer.confirm(_CHANNEL, tag, accepted=True, multiple=multiple)

    def flush(self) -> None:
        chunks = self._writer.take()
        if chunks and not self._transport.is_closing():
            self._transport.writelines(chunks)

    def set_paused(self, paused: bool) -> None:
        if paused != self.is_paused and not self._transport.is_closing():
            self.is_paused = paused
            if paused:
                self._transport.pause_reading()
            else:
                self._transport.resume_reading()

    def fail(self, text: str, code: int = 0) -> None:
        if not self.failure.done():
            self.failure.set_result(LinkError(f"{self.uri.shown}: {text}", code))
            self._answer(self.failure.result())

    async def close(self) -> None:
        """Say goodbye if it can be heard, so that the last acks and publishes take effect."""
        self.on_activity = _ignore
        self.fail("closed")
        try:
            if self._is_open:
                self.set_paused(False)
                self._send(0, Connection.Close, reply_code=int(Reply.SUCCESS))
                self.flush()
                with suppress(TimeoutError):
                    async with asyncio.timeout(_CLOSE_TIMEOUT_S):
                        await self._lost.wait()
        finally:
            self._transport.abort()

    # What asyncio calls.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast("asyncio.Transport", transport)

    def data_received(self, data: bytes) -> None:
        self._silent_beats = 0
        reader = self._reader
        reader.feed(data)
        try:
            while reader.advance():
                self._on_frame(reader.kind, reader.data, reader.start, reader.end)
        except AmqpError as error:
            self._abort(f"it does not speak AMQP 0-9-1: {error.reason}")
        self.on_activity()

    def pause_writing(self) -> None:
        self.is_full = True

    def resume_writing(self) -> None:
        self.is_full = False
        self._loop.call_soon(lambda: self.on_activity())  # noqa: PLW0108 - `close` may replace it

    def connection_lost(self, exc: Exception | None) -> None:
        self.fail(f"the connection was lost: {exc}" if exc else "the connection was lost")
        self._lost.set()
        if self._heartbeat_timer is not None:
            self._heartbeat_timer.cancel()
        self.on_activity()

    def _send(self, channel: int, spec: type[Method], **fields: object) -> None:
        self._writer.method(channel, encode_method(spec, **fields))

    async def _await_reply(self, expected: str) -> Any:
        if self.failure.done():
            raise self.failure.result()
        self._reply = self._loop.create_future()
        self.flush()
        reply = await self._reply
        if reply.name != expected:
            raise LinkError(f"{self.uri.shown}: unexpected {method_name(reply.index)}")
        return reply

    def _on_frame(self, kind: int, data: bytes, start: int, end: int) -> None:
        if self.failure.done():
            # Above all no confirm is heeded, as the next may be for a message that was returned.
            if kind == METHOD and method_index(data, start, end) >> 16 == Connection.frame_id:
                self._on_method(decode_method(data, start, end))
        elif kind == METHOD:
            index = method_index(data, start, end)
            if index == BASIC_DELIVER:
                tag = skip_short(data, start + 4, end)
                address = skip(tag, 9, end)
                number = int.from_bytes(data[tag : tag + 8], "big")
                self._envelope = number, data[address - 1] != 0, data[address:end]
            elif index in (BASIC_ACK, BASIC_NACK):
                multiple = data[end - 1] & fast_path.MULTIPLE != 0
                self.on_confirm(
                    fast_path.delivery_tag(data, start, end), multiple, index == BASIC_ACK
                )
            else:
                self._on_method(decode_method(data, start, end))
        elif kind == HEADER:
            if self._pieces:
                raise syntax_error("a message began before the last had ended")
            self._missing_bytes = fast_path.body_size(data, start, end)
            self._properties = data[start + CONTENT_PREFIX_BYTES : end]
            is_oversize = self._missing_bytes > self._max_message_bytes
            self._oversize_bytes = self._missing_bytes if is_oversize else 0
            if self._missing_bytes == 0:
                self._deliver()
        elif kind == BODY and end > start:
            if not self._oversize_bytes:
                self._pieces.append(data[start:end])
            self._missing_bytes -= end - start
            if self._missing_bytes <= 0:
                self._deliver()

    def _deliver(self) -> None:
        if self._envelope is None or self._missing_bytes:
            raise syntax_error("content does not match what was announced")
        body = b"".join(self._pieces)
        delivery = ReceivedMessage(*self._envelope, self._properties, body, self._oversize_bytes)
        self._envelope = None
        self._pieces.clear()
        self.on_delivery(delivery)

    def _on_method(self, method: Method) -> None:
        match method:
            case Connection.Close():
                self.fail(method.reply_text, method.reply_code or 0)
                self._send(0, Connection.CloseOk)
                self.flush()
                self._transport.close()
            case Connection.CloseOk():
                self._transport.close()
            case Connection.Blocked():
                self.blocked_by = method.reason or "an alarm"
            case Connection.Unblocked():
                self.blocked_by = ""
            case Channel.Close():
                self._send(_CHANNEL, Channel.CloseOk)
                if self._is_probing and method.reply_code in _ANSWERS_TO_A_PROBE:
                    self._answer(LinkError(method.reply_text, method.reply_code))
                else:
                    self.fail(method.reply_text, method.reply_code or 0)
            case Basic.Cancel():
                self.fail("the source cancelled the link's consumer")
            case Basic.CancelOk():
                self.consumer_tag = ""
            case Basic.Return():
                self.fail(f"there is no queue '{method.routing_key}'")
            case _:
                self._answer(method)

    def _answer(self, reply: Method | LinkError) -> None:
        if self._reply is None or self._reply.done():
            return
        if isinstance(reply, LinkError):
            self._reply.set_exception(reply)
        else:
            self._reply.set_result(reply)

    def _abort(self, text: str) -> None:
        self.fail(text)
        self._transport.abort()

    def _beat(self, heartbeat_s: int) -> None:
        self._silent_beats = 0 if self.is_paused else self._silent_beats + 1
        if self._silent_beats > _SILENT_BEATS_ALLOWED:
            self._abort(f"missed heartbeats, timeout: {heartbeat_s}s")
            return
        if not self.is_full:
            self._writer.heartbeat()
            self.flush()
        self._heartbeat_timer = self._loop.call_later(heartbeat_s / 2, self._beat, heartbeat_s)
