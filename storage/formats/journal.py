"""The log's records: gathering them for the next batch, and reading them back.

A position in the log is the number of record bytes before it, counted from the folder's creation.
Records name a message by lane and sequence number, never by where it lies in a file.
"""

from collections.abc import Callable
from typing import Final, Protocol, final

from librt.strings import BytesWriter, read_u32_le, read_u64_le, write_u32_le, write_u64_le

from leveret.storage.formats.message import Chunks, Message, decode_message

DEFINE: Final = 1  # key size u32, value size u32, key, value
UNDEFINE: Final = 2  # key size u32, key
MESSAGE: Final = 3  # a message, for the APPEND records that follow
APPEND: Final = 4  # lane u64, sequence u64
SETTLE: Final = 5  # lane u64, first sequence u64, how many u64
COUNT: Final = 6  # lane u64, sequence u64, failed deliveries u64
DROP: Final = 7  # lane u64
DEFER: Final = 8  # lane u64, sequence u64, due time in ms u64


@final
class Journal:
    """Whatever is recorded between two calls of `take` survives a crash whole or not at all."""

    def __init__(self) -> None:
        self.start = 0
        """The position of the first record here."""
        self.urgent = False
        """Whether there is more here than settlements, which nobody waits for."""
        self._chunks = Chunks()
        self._message: Message | None = None
        # Settlements mostly come in order, so a run of them shares one record.
        self._run_lane = 0
        self._run_start = 0
        self._run_end = 0
        self._late_writers: list[Callable[[], None]] = []

    def before_cut(self, write: Callable[[], None]) -> None:
        """For whoever sums up many changes in a few records, which must be in the same unit."""
        self._late_writers.append(write)

    def complete(self) -> None:
        """Get those records. Nobody waits for them, so they make nothing urgent."""
        if self._late_writers:
            writers, self._late_writers, urgent = self._late_writers, [], self.urgent
            for write in writers:
                write()
            self.urgent = urgent

    def is_empty(self) -> bool:
        return self._chunks.size() == 0 and self._run_start == self._run_end

    def position(self) -> int:
        """The position after everything recorded so far."""
        self._end_run()
        return self.start + self._chunks.size()

    def size(self) -> int:
        return self._chunks.size()

    def take(self) -> list[bytes]:
        self.start = self.position()
        self._message = None
        self.urgent = False
        return self._chunks.take()

    def copy(self, records: bytes) -> None:
        """Take in what another journal recorded."""
        self.urgent = True
        self._chunks.attach(records)

    def define(self, key: bytes, value: bytes) -> None:
        buffer = self._begin(DEFINE)
        write_u32_le(buffer, len(key))
        write_u32_le(buffer, len(value))
        buffer.write(key)
        buffer.write(value)

    def undefine(self, key: bytes) -> None:
        buffer = self._begin(UNDEFINE)
        write_u32_le(buffer, len(key))
        buffer.write(key)

    def append(self, lane: int, seq: int, message: Message) -> None:
        if message is not self._message:  # A fan-out stores its content once.
            self._message = message
            self._begin(MESSAGE)
            message.encode(self._chunks)
        buffer = self._begin(APPEND)
        write_u64_le(buffer, lane)
        write_u64_le(buffer, seq)

    def settle(self, lane: int, seq: int, count: int) -> None:
        if lane != self._run_lane or seq != self._run_end:
            self._end_run()
            self._run_lane = lane
            self._run_start = seq
        self._run_end = seq + count

    def count(self, lane: int, seq: int, failures: int) -> None:
        self._write(COUNT, lane, seq, failures)

    def defer(self, lane: int, seq: int, due_ms: int) -> None:
        self._write(DEFER, lane, seq, due_ms)

    def drop(self, lane: int) -> None:
        self._end_run()
        write_u64_le(self._begin(DROP), lane)

    def _begin(self, kind: int) -> BytesWriter:
        self.urgent = True
        buffer = self._chunks.buffer
        buffer.append(kind)
        return buffer

    def _end_run(self) -> None:
        if self._run_start != self._run_end:
            self._write(SETTLE, self._run_lane, self._run_start, self._run_end - self._run_start)
            self._run_start = self._run_end

    def _write(self, kind: int, lane: int, seq: int, number: int) -> None:
        buffer = self._chunks.buffer
        buffer.append(kind)
        write_u64_le(buffer, lane)
        write_u64_le(buffer, seq)
        write_u64_le(buffer, number)


class ReplayTarget(Protocol):
    """Something that takes the calls that a Journal took."""

    def define(self, key: bytes, value: bytes) -> None: ...
    def undefine(self, key: bytes) -> None: ...
    def append(self, lane: int, seq: int, message: Message) -> None: ...
    def settle(self, lane: int, seq: int, count: int) -> None: ...
    def count(self, lane: int, seq: int, failures: int) -> None: ...
    def defer(self, lane: int, seq: int, due_ms: int) -> None: ...
    def drop(self, lane: int) -> None: ...


def replay(records: bytes, into: ReplayTarget) -> None:
    """Repeat recorded calls. Raises ValueError or IndexError if the bytes are not records."""
    message: Message | None = None
    offset = 0
    while offset < len(records):
        kind = records[offset]
        offset += 1
        if kind == MESSAGE:
            message = decode_message(records, offset)
            offset += message.stored_bytes()
        elif kind == APPEND and message is not None:
            into.append(_u64(records, offset), _u64(records, offset + 8), message)
            offset += 16
        elif kind in (SETTLE, COUNT, DEFER):
            lane, seq = _u64(records, offset), _u64(records, offset + 8)
            if kind == SETTLE:
                into.settle(lane, seq, _u64(records, offset + 16))
            elif kind == COUNT:
                into.count(lane, seq, _u64(records, offset + 16))
            else:
                into.defer(lane, seq, _u64(records, offset + 16))
            offset += 24
        elif kind == DROP:
            into.drop(_u64(records, offset))
            offset += 8
        elif kind == DEFINE:
            key = _cut(records, offset + 8, int(read_u32_le(records, offset)))
            value = _cut(records, offset + 8 + len(key), int(read_u32_le(records, offset + 4)))
            into.define(key, value)
            offset += 8 + len(key) + len(value)
        elif kind == UNDEFINE:
            key = _cut(records, offset + 4, int(read_u32_le(records, offset)))
            into.undefine(key)
            offset += 4 + len(key)
        else:
            raise ValueError(f"unexpected record type {kind}")


def _u64(records: bytes, offset: int) -> int:
    return int(read_u64_le(records, offset))


def _cut(records: bytes, offset: int, size: int) -> bytes:
    if offset + size > len(records):
        raise IndexError("a definition runs past the end of its batch")
    return records[offset : offset + size]
