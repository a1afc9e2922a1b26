"""A message, and its bytes in the log and in packs."""

from typing import Final, final

from librt.strings import (
    BytesWriter,
    read_i64_le,
    read_u16_le,
    read_u32_le,
    write_i64_le,
    write_u16_le,
    write_u32_le,
)
from mypy_extensions import i64, mypyc_attr

NO_TTL: Final = -1

FIXED_BYTES: Final = 34
COPY_LIMIT_BYTES: Final = 16 * 1024
"""A larger body goes to the disk as it is, and is not copied into a buffer."""
_KEPT_BUFFER_BYTES: Final = 512 * 1024
"""A buffer that holds no more than this is used again, as growing copies all that it holds."""
_PERSISTENT: Final = 1
_HAS_FIRST_ID: Final = 2
"""The id then comes before what is hidden, and is counted in its size."""
_ID_BYTES: Final = 24
_OBJECT_BYTES: Final = 200
"""Roughly what a message's objects take beyond the bytes they hold."""


@final
class Chunks:
    """Bytes on their way to a file: runs of small things, and large ones that are not copied."""

    def __init__(self) -> None:
        self.buffer = BytesWriter()
        self._sealed: list[bytes] = []
        self._sealed_bytes = 0

    def size(self) -> int:
        return self._sealed_bytes + len(self.buffer)

    def attach(self, data: bytes) -> None:
        self._seal()
        self._sealed.append(data)
        self._sealed_bytes += len(data)

    def take(self) -> list[bytes]:
        self._seal()
        chunks, self._sealed, self._sealed_bytes = self._sealed, [], 0
        return chunks

    def _seal(self) -> None:
        if len(self.buffer):
            self._sealed.append(self.buffer.getvalue())
            self._sealed_bytes += len(self.buffer)
            if len(self.buffer) > _KEPT_BUFFER_BYTES:
                self.buffer = BytesWriter()
            self.buffer.truncate(0)


@final
@mypyc_attr(acyclic=True)
class Message:
    """Shared by every queue it reaches, and so never changed once it is in one."""

    def __init__(self, address: bytes, properties: bytes, body: bytes, time_ms: int) -> None:
        self.address = address
        """The exchange and routing key that it was published with, as on the wire."""
        self.properties = properties
        self.body = body
        self.time_ms = time_ms
        """When it was enqueued, on the wall clock, so that deadlines outlast a restart."""
        self.ttl_ms = NO_TTL
        self.priority = 0
        self.persistent = False
        self.hidden = b""
        """What consumers of AMQP 0-9-1 do not get, if anything, as a tagged value of a table.

        An array has its BCC keys, which dead-lettering still follows. A byte array is its `annex`.
        """
        self.deaths = 0
        """How many of its x-death entries date from after a client last handled it."""
        self.first_id = b""
        """Its id, if it has left the place in its queue that the id names."""
        self.publisher = b""
        """Who sent it, for a history. Not stored."""
        self.holders: i64 = 0
        """How many unwritten pages hold it. Not stored."""

    def annex(self) -> bytes:
        """If it came by AMQP 1.0, the bytes of that form which its body lacks."""
        return self.hidden if self.hidden.startswith(b"x") else b""

    def footprint_bytes(self) -> i64:
        return _OBJECT_BYTES + self._content_bytes()

    def stored_bytes(self) -> i64:
        return FIXED_BYTES + self._content_bytes() + len(self.first_id)

    def encode(self, chunks: Chunks) -> None:
        into = chunks.buffer
        write_i64_le(into, self.time_ms)
        write_i64_le(into, self.ttl_ms)
        into.append(self.priority)
        into.append(int(self.persistent) | (_HAS_FIRST_ID if self.first_id else 0))
        write_u16_le(into, self.deaths)
        write_u16_le(into, len(self.address))
        write_u32_le(into, len(self.first_id) + len(self.hidden))
        write_u32_le(into, len(self.properties))
        write_u32_le(into, len(self.body))
        into.write(self.address)
        if self.first_id:
            into.write(self.first_id)
        into.write(self.hidden)
        into.write(self.properties)
        if len(self.body) > COPY_LIMIT_BYTES:
            chunks.attach(self.body)
        else:
            into.write(self.body)

    def _content_bytes(self) -> i64:
        size: i64 = len(self.address)
        return size + len(self.hidden) + len(self.properties) + len(self.body)


def head_bytes(data: bytes, offset: int) -> int:
    """The size of all that comes before the body of the message at `offset`."""
    sizes = int(read_u16_le(data, offset + 20)) + int(read_u32_le(data, offset + 22))
    return FIXED_BYTES + sizes + int(read_u32_le(data, offset + 26))


def decode_message(data: bytes, offset: int, body: bytes | None = None) -> Message:
    """Read the message at `offset`; its `stored_bytes` says how far it reaches.

    Given a `body`, the data need not hold it. Raises IndexError if the data ends too soon.
    """
    address = offset + FIXED_BYTES
    hidden = address + int(read_u16_le(data, offset + 20))
    properties = hidden + int(read_u32_le(data, offset + 22))
    start = properties + int(read_u32_le(data, offset + 26))
    if body is None:
        end = start + int(read_u32_le(data, offset + 30))
        if end > len(data):
            raise IndexError("a message runs past the end of its record")
        body = data[start:end]
    time_ms = int(read_i64_le(data, offset))
    message = Message(data[address:hidden], data[properties:start], body, time_ms)
    message.ttl_ms = int(read_i64_le(data, offset + 8))
    message.priority = data[offset + 16]
    message.persistent = data[offset + 17] & _PERSISTENT != 0
    message.deaths = int(read_u16_le(data, offset + 18))
    if data[offset + 17] & _HAS_FIRST_ID and hidden + _ID_BYTES <= properties:
        message.first_id = data[hidden : hidden + _ID_BYTES]
        hidden += _ID_BYTES
    message.hidden = data[hidden:properties]
    return message


def body_bytes(messages: list[Message | None], states: bytes) -> int:
    """The total size of the bodies in the slots whose state is not zero."""
    total = 0
    for slot, message in enumerate(messages):
        if message is not None and states[slot]:
            total += len(message.body)
    return total
