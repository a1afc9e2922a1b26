"""Asking another shard for its part of a request, over HTTP, with the client's own login."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from typing import Any, cast

import h11
import msgspec
from aiohttp import web

from leveret.broker.auth.login import Peer
from leveret.broker.management.http.bodies import when_answered
from leveret.broker.management.http.replies import JSON_TYPE, Refusal
from leveret.broker.server.shard import Shard
from leveret.broker.server.streams import StreamProtocol

ADMITTED_HEADER = "Leveret-Admitted"
"""It names a stored user whom shard 0 has let in, and who need not log in again."""

_OUR_OWN = b"leveret-"
"""How the names begin of the headers that only shard 0 may send."""
_OF_ONE_HOP = {
    *(b"connection", b"content-encoding", b"content-length", b"date", b"expect", b"host"),
    *(b"keep-alive", b"te", b"transfer-encoding", b"upgrade"),
}
_READ_BYTES = 64 * 1024


class Part(StreamProtocol):
    """It is closed once the request in hand is answered. Its methods raise OSError."""

    status: int

    def __init__(self, shard: int) -> None:
        super().__init__(_READ_BYTES)
        self.shard = shard
        self._http = h11.Connection(h11.CLIENT)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._stream = cast("asyncio.Transport", transport)

    def send(
        self,
        request: web.BaseRequest,
        target: str,
        body: bytes = b"",
        method: str | None = None,
        more: Mapping[str, str] = {},
    ) -> None:
        """With the client's headers, and by default its method."""
        when_answered(self._stream.abort)
        given = {name.lower(): value for name, value in request.raw_headers}
        headers = {
            name: value
            for name, value in given.items()
            if name not in _OF_ONE_HOP and not name.startswith(_OUR_OWN)
        }
        headers |= {name.lower().encode(): value.encode() for name, value in more.items()}
        headers[b"host"] = given.get(b"host", b"localhost")
        headers[b"content-type"], headers[b"content-length"] = JSON_TYPE.encode(), b"%d" % len(body)
        try:
            head = h11.Request(
                method=method or request.method, target=target, headers=[*headers.items()]
            )
        except (h11.LocalProtocolError, UnicodeError):
            raise web.HTTPBadRequest from None
        self._stream.writelines([self._http.send(head), body])

    async def await_head(self) -> None:
        head = await self._next()
        assert isinstance(head, h11.Response)
        self.status = head.status_code
        self.headers = {
            name.decode(): value.decode("latin-1")
            for name, value in head.headers.raw_items()
            if name.lower() not in _OF_ONE_HOP
        }

    async def read(self) -> bytes:
        """More of the body, or nothing at its end."""
        event = await self._next() if self._http.their_state is h11.SEND_BODY else None
        return bytes(event.data) if isinstance(event, h11.Data) else b""

    async def read_all(self) -> bytes:
        return b"".join([piece async for piece in self.pieces()])

    async def json(self) -> Any:
        return msgspec.json.decode(await self.read_all())

    async def pieces(self) -> AsyncIterator[bytes]:
        while piece := await self.read():
            yield piece

    async def lines(self) -> AsyncIterator[bytes]:
        begun: list[bytes] = []
        async for piece in self.pieces():
            *ended, rest = piece.split(b"\n")
            for line in ended:
                yield b"".join([*begun, line])
                begun.clear()
            begun.append(rest)

    async def response(self) -> web.Response:
        """Its whole answer, for the client."""
        return web.Response(status=self.status, headers=self.headers, body=await self.read_all())

    async def _next(self) -> object:
        try:
            while (event := self._http.next_event()) is h11.NEED_DATA:
                self._http.receive_data(await self._reader.read(_READ_BYTES))
        except h11.RemoteProtocolError:
            raise ConnectionResetError(f"shard {self.shard} has stopped answering") from None
        return event


async def open_part(shard: Shard, number: int, peer: Peer) -> Part:
    await shard.reach(number, peer, part := Part(number))
    return part


def unavailable(error: OSError) -> Refusal:
    return Refusal(503, "service_unavailable", str(error))
