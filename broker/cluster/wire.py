"""How nodes talk: MessagePack messages, each after its 64-bit size.

First each end proves that it knows the secret, by answering the other's random challenge.
"""

import asyncio
import hashlib
import hmac
import secrets
import ssl

import msgspec

from leveret.broker.cluster.history import EpochSpan
from leveret.broker.server.settings import Settings, SettingsError
from leveret.storage.formats.checkpoint import Checkpoint

VERSION = 1
BUFFER_BYTES = 1 << 20

_SIZE_BYTES = 8
_UNAUTHENTICATED_BYTES = 256


class PeerError(Exception):
    """The other node is gone, or cannot be worked with."""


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


class Ack(_Message):
    synced: int
    is_waiting: bool = False
    """It has dealt with every message that has reached it whole, and is reading the next."""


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


PeerMessage = Challenge | Proof | Hello | Ack | Resume | Records | Snapshot | Piece | Ping
_DECODER: msgspec.msgpack.Decoder[PeerMessage] = msgspec.msgpack.Decoder(PeerMessage)


def encode(message: PeerMessage) -> list[bytes]:
    data = msgspec.msgpack.encode(message)
    return [len(data).to_bytes(_SIZE_BYTES, "big"), data]


def derive_key(secret: str) -> bytes:
    """Slow to compute, so that a recorded handshake is of little use for guessing the secret."""
    raw = secret.encode("utf-8", "surrogateescape")
    return hashlib.scrypt(raw, salt=b"leveret cluster", n=2**13, r=8, p=1)


def tls_contexts(settings: Settings) -> tuple[ssl.SSLContext | None, ssl.SSLContext | None]:
    """For accepting followers, and for reaching a leader."""
    if settings.cluster_tls_cert is None:
        return None, None
    try:
        accepting = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        accepting.load_cert_chain(settings.cluster_tls_cert, settings.cluster_tls_key, password="")
        return accepting, ssl.create_default_context(cafile=settings.cluster_tls_ca)
    except OSError as error:
        raise SettingsError(f"cannot load the cluster_tls_* files: {error}") from None


class PeerConnection:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer
        self._is_authenticated = False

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
        self._is_authenticated = True

    def send(self, message: PeerMessage) -> None:
        self.send_encoded(encode(message))

    def send_encoded(self, chunks: list[bytes]) -> None:
        if not self._writer.is_closing():
            self._writer.writelines(chunks)

    def unsent_bytes(self) -> int:
        return self._writer.transport.get_write_buffer_size()

    async def drain(self) -> None:
        await self._writer.drain()

    async def receive(self, silence_s: float | None = None) -> PeerMessage:
        """Raises TimeoutError if no byte comes for `silence_s`, however long the whole takes."""
        try:
            size = int.from_bytes(await self._read(_SIZE_BYTES, silence_s), "big")
            if size > _UNAUTHENTICATED_BYTES and not self._is_authenticated:
                raise PeerError("it is not a Leveret node, or only one end uses TLS")
            return _DECODER.decode(await self._read(size, silence_s))
        except msgspec.DecodeError as error:
            raise PeerError(f"it sent a message that cannot be read: {error}") from None

    def close(self) -> None:
        self._writer.transport.abort()

    async def _read(self, size: int, silence_s: float | None) -> bytes:
        chunks = []
        while size:
            async with asyncio.timeout(silence_s):
                chunk = await self._reader.read(size)
            if not chunk:
                raise PeerError("the connection ended")
            chunks.append(chunk)
            size -= len(chunk)
        return b"".join(chunks)
