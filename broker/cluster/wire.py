"""How nodes talk: MessagePack messages, each after its 64-bit size.

First each end proves that it knows the secret, by answering the other's random challenge.
"""

import asyncio
import hashlib
import hmac
import secrets
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from io import BytesIO
from typing import Self, TypeVar, cast

import msgspec
from msgspec.msgpack import Decoder

from leveret.broker.auth.login import Detour, Peer
from leveret.broker.cluster.history import EpochSpan
from leveret.broker.server.node_stats import NodeStats
from leveret.broker.server.streams import StreamProtocol
from leveret.broker.server.tasks import spawn
from leveret.storage.formats.checkpoint import Checkpoint

T = TypeVar("T")

VERSION = 1
BUFFER_BYTES = 1 << 20

_SIZE_BYTES = 8
_WRITE_BYTES = 4 << 20
"""The most that a transport is given at once, since TLS encrypts and keeps all that it is given."""
_EMPTY_BIN = msgspec.msgpack.encode(b"")
_BIN_32 = b"\xc6"
_UNAUTHENTICATED_BYTES = 256
_MOST_STATS_BYTES = 4096


class PeerError(Exception):
    """The other node is gone, or cannot be worked with."""


class PeerGone(PeerError):
    def __init__(self) -> None:
        super().__init__("the connection ended")


class _Message(msgspec.Struct, tag=True):
    pass


class Challenge(_Message):
    version: int
    nonce: bytes


class Proof(_Message):
    mac: bytes


class Hello(_Message):
    """A follower's first word. All of its log is synced."""

    cluster: str
    epoch: int
    member: str
    name: str
    history: list[EpochSpan]
    position: int
    earliest_cut: int
    management_url: str | None = None


class Ack(_Message):
    synced: int
    is_waiting: bool = False
    """It has dealt with every message that has reached it whole, and is reading the next."""
    stats: bytes = b""
    """Now and then, its `NodeStats`. They are encoded apart, so no fault in them ends the link."""


class Resume(_Message):
    """Records will follow from this position, so drop any after it."""

    position: int


class Records(_Message):
    position: int
    data: bytes


class Snapshot(_Message):
    """Start afresh from this checkpoint, whose packs follow."""

    checkpoint: Checkpoint


class Piece(_Message):
    """More of a pack. An empty piece ends it."""

    pack: int
    data: bytes


class Ping(_Message):
    committed: int


class Forward(_Message):
    """A client for one of the leader's doors. Once it is `Taken`, only its own bytes follow."""

    door: str
    name: str
    is_loopback: bool
    certificate_name: str | None
    is_tls: bool
    detour: Detour | None

    @classmethod
    def of(cls, door: str, peer: Peer) -> Self:
        fields = peer.name, peer.is_loopback, peer.certificate_name, peer.is_tls, peer.detour
        return cls(door, *fields)

    def peer(self) -> Peer:
        fields = self.name, self.is_loopback, self.certificate_name
        return Peer(*fields, is_tls=self.is_tls, detour=self.detour)


class Call(_Message):
    """For one of a shard's services, which has messages of its own once the call is `Taken`."""

    service: str
    body: bytes

    @classmethod
    def of(cls, body: object) -> Self:
        return cls(type(body).__name__, msgspec.msgpack.encode(body))


class Taken(_Message):
    pass


_Mirroring = Hello | Ack | Resume | Records | Snapshot | Piece | Ping
PeerMessage = Challenge | Proof | _Mirroring | Forward | Call | Taken
_DECODER: msgspec.msgpack.Decoder[PeerMessage] = msgspec.msgpack.Decoder(PeerMessage)


def encode(message: object) -> list[bytes]:
    data = msgspec.msgpack.encode(message)
    return [len(data).to_bytes(_SIZE_BYTES, "big"), data]


def encode_records(position: int, chunks: list[bytes]) -> list[bytes]:
    """A `Records` of these chunks, which are neither joined nor copied."""
    size = sum(map(len, chunks))
    head = msgspec.msgpack.encode(Records(position, b"")).removesuffix(_EMPTY_BIN)
    head += _BIN_32 + size.to_bytes(4, "big")
    return [(len(head) + size).to_bytes(_SIZE_BYTES, "big") + head, *chunks]


def encode_stats(stats: NodeStats | None) -> bytes:
    return msgspec.msgpack.encode(stats)


def decode_stats(data: bytes) -> NodeStats | None:
    if len(data) <= _MOST_STATS_BYTES:
        with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
            return msgspec.msgpack.decode(data, type=NodeStats)
    return None


def derive_key(secret: str) -> bytes:
    """Slow to compute, so that a recorded handshake is of little use for guessing the secret."""
    raw = secret.encode("utf-8", "surrogateescape")
    return hashlib.scrypt(raw, salt=b"leveret cluster", n=2**13, r=8, p=1)


class _Writer(asyncio.StreamWriter):
    def __del__(self) -> None:
        """Its transport may have been given away, and so is left open."""


class PeerConnection(StreamProtocol):
    def __init__(self, on_made: Callable[["PeerConnection"], object] = lambda _: None) -> None:
        super().__init__(BUFFER_BYTES)
        self._on_made = on_made
        self._unread = BytesIO()  # So that a small message takes one wait, and not two.
        self.is_authenticated = False
        self._is_released = False
        self._backlog: deque[memoryview] = deque()  # What the transport is yet to be given.
        self._backlog_bytes = 0
        self._sending: asyncio.Task[None] | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self.stream = cast("asyncio.Transport", transport)
        self._writer = _Writer(self.stream, self, self._reader, asyncio.get_running_loop())
        self._on_made(self)

    def is_open(self) -> bool:
        return not (self._reader.at_eof() or self.stream.is_closing())

    def release(self) -> asyncio.Transport:
        """Give up the stream, paused, while the other end is waiting. Raises PeerError."""
        if not self.is_open():
            raise PeerGone
        self.stream.pause_reading()
        self._is_released = True
        return self.stream

    async def authenticate(self, key: bytes, *, as_leader: bool) -> None:
        """The follower answers first, so an unauthenticated caller gets nothing to guess from."""
        ours = secrets.token_bytes(32)
        self.send(Challenge(VERSION, ours))
        theirs = await self.receive()
        if not isinstance(theirs, Challenge) or theirs.version != VERSION:
            raise PeerError("it speaks another version of the cluster protocol")
        nonces = ours + theirs.nonce if as_leader else theirs.nonce + ours
        macs = {role: hmac.digest(key, bytes([role]) + nonces, "sha256") for role in (True, False)}
        if not as_leader:
            self.send(Proof(macs[False]))
        proof = await self.receive()
        is_valid = isinstance(proof, Proof) and hmac.compare_digest(proof.mac, macs[not as_leader])
        if as_leader:
            self.send(Proof(macs[True] if is_valid else b""))
        if not is_valid:
            raise PeerError("its cluster secret is not the same as ours")
        self.is_authenticated = True

    def send(self, message: object) -> None:
        self.send_encoded(encode(message))

    def send_encoded(self, chunks: list[bytes]) -> None:
        if self._writer.is_closing():
            return
        size = sum(map(len, chunks))
        if self._sending is None and size <= _WRITE_BYTES:
            self._writer.writelines(chunks)
        else:
            self._backlog += map(memoryview, chunks)
            self._backlog_bytes += size
            self._sending = self._sending or spawn(None, self._send_backlog())

    def unsent_bytes(self) -> int:
        return self._backlog_bytes + self.stream.get_write_buffer_size()

    async def drain(self) -> None:
        if self._sending is not None:
            await asyncio.wait([self._sending])
        await self._writer.drain()

    async def receive(self, silence_s: float | None = None) -> PeerMessage:
        """Raises TimeoutError if no byte comes for `silence_s`, however long the whole takes."""
        return await self.receive_by(_DECODER, silence_s)

    async def receive_by(self, decoder: "Decoder[T]", silence_s: float | None = None) -> T:
        try:
            size = int.from_bytes(await self._read(_SIZE_BYTES, silence_s), "big")
            if size > _UNAUTHENTICATED_BYTES and not self.is_authenticated:
                raise PeerError("it is not a Leveret node, or only one end uses TLS")
            return decoder.decode(await self._read(size, silence_s))
        except msgspec.DecodeError as error:
            raise PeerError(f"it sent a message that cannot be read: {error}") from None

    def close(self) -> None:
        if not self._is_released:
            self.stream.abort()
        if self._sending is not None:
            self._sending.cancel()

    async def _send_backlog(self) -> None:
        with suppress(OSError):  # Whoever reads hears of that too.
            while self._backlog and not self._writer.is_closing():
                self._writer.writelines(self._take_from_backlog())
                await self._writer.drain()
                await asyncio.sleep(0)
        self._sending = None

    def _take_from_backlog(self) -> list[memoryview]:
        taken, room = [], _WRITE_BYTES
        while self._backlog and room:
            chunk = self._backlog.popleft()
            if len(chunk) > room:
                self._backlog.appendleft(chunk[room:])
            taken.append(chunk[:room])
            room -= len(taken[-1])
        self._backlog_bytes -= _WRITE_BYTES - room
        return taken

    async def _read(self, size: int, silence_s: float | None) -> bytes:
        data = BytesIO()  # It grows in place and gives up its buffer, where a join would copy.
        while len(chunk := self._unread.read(size - data.tell())) < size:
            data.write(chunk)
            if data.tell() == size:
                return data.getvalue()
            async with asyncio.timeout(silence_s):
                more = await self._reader.read(BUFFER_BYTES)
            if not more:
                raise PeerGone
            self._unread = BytesIO(more)
        return chunk
