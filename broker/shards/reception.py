"""A shard's end of handing clients over: greeting one, and serving one that has been greeted.

The shard that serves a client is given all that the client has sent, and takes it through the same
handshake again. What it writes is dropped until the client names its virtual host, as the client
has had those answers already. So no protocol needs to know about any of this.
"""

import asyncio
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, cast

from msgspec.msgpack import Decoder

from leveret.broker.auth.login import Handover, Peer
from leveret.broker.cluster import wire
from leveret.broker.cluster.forwarding import take
from leveret.broker.cluster.wire import PeerConnection
from leveret.broker.engine.node.placements import NOWHERE
from leveret.broker.links.dialing import author_in, type_in
from leveret.broker.server.client_protocol import admit
from leveret.broker.server.listeners import AMQP_CONNECTION
from leveret.broker.server.server import Server
from leveret.broker.server.shard import PART, LinkEnd
from leveret.broker.server.tasks import first_of, within
from leveret.broker.shards.messages import AskType, Greet, Placed, Said, Serve
from leveret.protocol.content.strings import to_bytes, to_text

_SAID = Decoder(Said)
_LAST_WORDS_S = 1.0
"""For the rest of a handshake, once the client has said all that it will."""


class Reception:
    def __init__(self, server: Server, is_in_touch: Callable[[], bool], patience_s: float) -> None:
        self._server = server
        self._runtime = server.runtime
        self._node = server.runtime.node
        self._is_in_touch = is_in_touch
        self._patience_s = patience_s
        self._part_door = server.doors[PART]
        server.doors[PART] = self._admit_part

    async def greet(self, caller: PeerConnection, call: Greet) -> None:
        if not self._is_in_touch() or call.client.door not in self._server.doors:
            return
        stream = _Greeted(caller)
        peer = call.client.peer()._replace(handover=Handover(stream.note_vhost, is_greeting=True))
        caller.send(wire.Taken())
        await self._server.doors[call.client.door](stream, peer, b"")
        try:
            await first_of(None, stream.listen(), stream.await_end())
        finally:
            stream.lose()
        vhost = stream.vhost
        if vhost is not None and await self._wait(partial(self._is_placed, vhost)):
            caller.send(Placed(to_bytes(vhost), max(0, self._node.placements.of(vhost).shard)))
        else:
            caller.send(Said(b""))
        while True:  # Until the front has read that.
            await caller.receive_by(_SAID, self._patience_s)

    async def serve_caller(self, caller: PeerConnection, call: Serve) -> None:
        await self.await_vhost(call)
        await self.serve(take(caller), call, b"")

    async def await_vhost(self, call: Serve) -> None:
        """The shard that greeted the client may have heard of a move before this one."""
        vhost = to_text(call.vhost)
        await self._wait(lambda: self._is_in_touch() and not self._is_arriving(vhost))

    async def serve(self, stream: asyncio.Transport, call: Serve, early: bytes) -> None:
        if not self._is_in_touch() or call.client.door not in self._server.doors:
            stream.abort()
            return
        muted = _Muted(stream)
        peer = call.client.peer()._replace(handover=Handover(muted.unmute, is_greeting=False))
        await self._server.doors[call.client.door](cast("asyncio.Transport", muted), peer, early)

    async def serve_link(self, caller: PeerConnection, end: LinkEnd) -> None:
        user = author_in(self._node, to_text(end.author), to_text(end.vhost))
        if user is not None and self._is_in_touch():
            queue = None if end.only_queue is None else to_text(end.only_queue)
            peer = Peer(end.name, is_loopback=True, user=user, only_queue=queue)
            await admit(self._runtime, AMQP_CONNECTION, take(caller), peer, b"")

    async def tell_type(self, caller: PeerConnection, call: AskType) -> None:
        caller.send(wire.Taken())
        caller.send(type_in(self._node, to_text(call.vhost), to_text(call.queue)))
        await caller.receive(self._patience_s)  # Until the caller has read that.

    async def _admit_part(self, stream: asyncio.Transport, peer: Peer, early: bytes) -> None:
        if await self._wait(self._is_in_touch):
            await self._part_door(stream, peer, early)
        else:
            stream.abort()

    def _is_placed(self, vhost: str) -> bool:
        return self._node.placements.of(vhost).target == NOWHERE

    def _is_arriving(self, vhost: str) -> bool:
        return self._node.placements.of(vhost).target == self._node.shard

    async def _wait(self, condition: Callable[[], bool]) -> bool:
        await within(self._patience_s, self._runtime.until(condition))
        return condition()


class _Greeted(asyncio.Transport):
    """A client's stream, as the front passes it on in messages."""

    def __init__(self, caller: PeerConnection) -> None:
        super().__init__()
        self.vhost: str | None = None
        self._caller = caller
        self._may_read, self._ended = asyncio.Event(), asyncio.Event()

    def note_vhost(self, vhost: str) -> None:
        self.vhost = vhost
        self.close()

    async def listen(self) -> None:
        while data := (await self._caller.receive_by(_SAID)).data:
            await self._may_read.wait()
            if not self.is_closing():
                self._protocol.data_received(data)
        await asyncio.sleep(_LAST_WORDS_S)

    async def await_end(self) -> None:
        await self._ended.wait()

    def lose(self) -> None:
        self.close()
        self._protocol.connection_lost(None)

    def set_protocol(self, protocol: asyncio.BaseProtocol) -> None:
        self._protocol = cast("asyncio.Protocol", protocol)

    def writelines(self, list_of_data: Iterable[Any]) -> None:
        if not self.is_closing() and (data := b"".join(list_of_data)):
            self._caller.send(Said(data))

    def set_write_buffer_limits(self, high: int | None = None, low: int | None = None) -> None:
        """The front bounds what the client may send, and so its answers too."""

    def pause_reading(self) -> None:
        self._may_read.clear()

    def resume_reading(self) -> None:
        self._may_read.set()

    def is_closing(self) -> bool:
        return self._ended.is_set()

    def close(self) -> None:
        self._ended.set()

    abort = close


class _Muted:
    """A stream that drops what is written until it is unmuted, and costs nothing after that."""

    def __init__(self, stream: asyncio.Transport) -> None:
        self.writelines: Callable[[Iterable[bytes]], None] = lambda _: None
        self.is_closing = stream.is_closing
        self._stream = stream

    def unmute(self, vhost: str) -> None:
        self.writelines = self._stream.writelines

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
