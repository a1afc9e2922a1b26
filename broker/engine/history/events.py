"""Events, and their bytes in a block.

An event names its message by a *key*: the priority and the sequence number. Only an *introduction*
has the message's ids, so that an acknowledgement or a purge need not read the message back. An
event's *stamp* is its time in milliseconds, and below that a count that orders all of the node's.
"""

from typing import Final, final

from librt.strings import (
    BytesWriter,
    read_i64_le,
    read_u16_le,
    write_i64_le,
    write_u16_le,
)

from leveret.broker.engine.core.parties import because
from leveret.broker.engine.history.masks import MASK_BYTES, offsets_in
from leveret.broker.engine.messages.ids import MessageId, unpack_id
from leveret.protocol.content.properties import raw_ids
from leveret.protocol.content.strings import to_text
from leveret.storage.formats.message import Message

CONTEXT: Final = 0
"""No event, but a party and a reason, to which later records of the block refer by number."""
# Introductions. The tail is the message's time, correlation id, message id and any first id.
ENQUEUED: Final = 1
BACKLOG: Final = 2
"""It was in the queue before the history began."""
RELOCATED: Final = 3
"""It went to the back of its queue, and so has a new key."""
REFUSED: Final = 4
DEDUPLICATED: Final = 5
# Runs of keys within one group, each with the next stamp. The tail is how many.
DELIVERED: Final = 6
ACKED: Final = 7
REQUEUED: Final = 8
REJECTED: Final = 9
EXPIRED: Final = 10
DROPPED: Final = 11
PURGED: Final = 12
"""If its keys are scattered, the tail goes on with a mask of them."""
TAKEN: Final = 13
"""By a consumer that does not acknowledge. Each key has two events, DELIVERED and ACKED."""
# Links. The tail is the id of the message's successor, and the name of that one's queue.
MOVED: Final = 14
FORWARDED: Final = 15
"""As a dead letter, to a queue that keeps no history, and so has no event of its own for that."""
LINKED: Final = 16
"""The same, to one that has."""

NAMES: Final = {
    ENQUEUED: "enqueued",
    BACKLOG: "enqueued",
    REFUSED: "dropped",
    DEDUPLICATED: "deduplicated",
    DELIVERED: "delivered",
    ACKED: "acked",
    REQUEUED: "requeued",
    REJECTED: "rejected",
    EXPIRED: "expired",
    DROPPED: "dropped",
    PURGED: "purged",
    MOVED: "moved",
    FORWARDED: "enqueued",
}
"""Of the kinds that are shown."""

STAMP_BITS: Final = 16
SEQ_BITS: Final = 48
SEQ_MASK: Final = (1 << 48) - 1
GROUP_BITS: Final = 8
"""Keys that differ only in these low bits are one group, which the index lists once."""
GROUP_KEYS: Final = 1 << GROUP_BITS
NO_KEY: Final = 1 << 56
"""For a message that never entered the queue."""
ID_BYTES: Final = 24

_FIXED_BYTES: Final = 21  # kind u8, context u16, tail size u16, stamp i64, key i64
_TIME_BYTES: Final = 8
_IN_GROUP: Final = (1 << 8) - 1


def group_term(key: int) -> bytes:
    """The bytes that every record of this key's group has in it."""
    return (key >> GROUP_BITS).to_bytes(7, "little")


@final
class BlockWriter:
    def __init__(self, first_stamp: int) -> None:
        self.first_stamp = first_stamp
        self.buffer = BytesWriter()
        self._contexts: dict[bytes, int] = {b"": 0}
        self._context = b""
        self._number = 0
        # The last record, if that is a run, which may yet grow.
        self._run_kind = 0
        self._run_count = 0
        self._next_key = 0
        self._next_stamp = 0

    def add_run(self, kind: int, stamp: int, key: int, context: bytes, count: int) -> None:
        follows = key == self._next_key and stamp == self._next_stamp and key & _IN_GROUP != 0
        if not (follows and kind == self._run_kind and context is self._context):
            self.write(kind, stamp, key, context, 2)
            self._run_kind = kind
        self._run_count += count
        self._next_key = key + count
        self._next_stamp = stamp + (2 * count if kind == TAKEN else count)

    def add_purged(self, stamp: int, key: int, context: bytes, count: int, mask: bytes) -> None:
        self.write(PURGED, stamp, key, context, 2 + MASK_BYTES)
        write_u16_le(self.buffer, count)
        self.buffer.write(mask)

    def end_run(self) -> None:
        if self._run_count:
            write_u16_le(self.buffer, self._run_count)
            self._run_kind = self._run_count = 0

    def write(self, kind: int, stamp: int, key: int, context: bytes, tail_bytes: int) -> None:
        """The caller then writes the tail to `buffer`."""
        self.end_run()
        if context is not self._context:
            self._context = context
            if context not in self._contexts:
                self._contexts[context] = len(self._contexts)
                self._write_fixed(CONTEXT, stamp, NO_KEY, len(context))
                self.buffer.write(context)
            self._number = self._contexts[context]
        self._write_fixed(kind, stamp, key, tail_bytes)

    def introduce(self, kind: int, stamp: int, key: int, context: bytes, message: Message) -> None:
        ids = raw_ids(message.properties)
        self.write(kind, stamp, key, context, _TIME_BYTES + len(ids) + len(message.first_id))
        write_i64_le(self.buffer, message.time_ms)
        self.buffer.write(ids)
        self.buffer.write(message.first_id)

    def _write_fixed(self, kind: int, stamp: int, key: int, tail_bytes: int) -> None:
        into = self.buffer
        into.append(kind)
        write_u16_le(into, self._number)
        write_u16_le(into, tail_bytes)
        write_i64_le(into, stamp)
        write_i64_le(into, key)


@final
class Identity:
    """What an introduction says of a message."""

    def __init__(self, first_lane_id: int, key: int, tail: bytes) -> None:
        middle = _TIME_BYTES + 1 + tail[_TIME_BYTES]
        end = middle + 1 + tail[middle]
        self.time_ms = int(read_i64_le(tail, 0))
        self.correlation_id = to_text(tail[_TIME_BYTES + 1 : middle]) or None
        self.message_id = to_text(tail[middle + 1 : end]) or None
        self.id: MessageId | None = None
        if end < len(tail):
            self.id = unpack_id(tail[end:])
        elif key != NO_KEY:
            self.id = MessageId(first_lane_id + (key >> SEQ_BITS), key & SEQ_MASK, self.time_ms)


@final
class Event:
    def __init__(self, kind: int, stamp: int, key: int, context: bytes, tail: bytes) -> None:
        self.kind = kind
        self.stamp = stamp
        self.key = key
        self.context = context
        self.tail = tail
        self.queue = ""
        self.identity: Identity | None = None
        """Unless its message's introduction is gone."""

    def time_ms(self) -> int:
        return int(read_i64_le(self.tail, 0)) if self.kind == BACKLOG else self.stamp >> STAMP_BITS

    def successor(self) -> MessageId | None:
        return unpack_id(self.tail[:ID_BYTES]) if self.kind >= MOVED else None

    def destination(self) -> str:
        return to_text(self.tail[ID_BYTES:]) if self.kind >= MOVED else ""


@final
class BlockReader:
    """After `advance`, its fields are those of the next record."""

    def __init__(self, block: bytes) -> None:
        self.kind = 0
        self.stamp = 0
        self.key = 0
        self._block = block
        self._contexts = [b""]
        self._start = 0
        self._end = 0
        self._offsets: list[int] = []  # Those in a mask, once they are asked for.
        self._offsets_start = -1

    def advance(self) -> bool:
        block = self._block
        while self._end < len(block):
            start = self._start = self._end
            self._end = start + _FIXED_BYTES + int(read_u16_le(block, start + 3))
            self.kind = block[start]
            if self.kind != CONTEXT:
                self.stamp = int(read_i64_le(block, start + 5))
                self.key = int(read_i64_le(block, start + 13))
                return True
            self._contexts.append(self.tail())
        return False

    def is_introduction(self) -> bool:
        return self.kind <= DEDUPLICATED

    def count(self) -> int:
        """How many events the record stands for, each with the next stamp."""
        if not DELIVERED <= self.kind <= TAKEN:
            return 1
        keys = int(read_u16_le(self._block, self._start + _FIXED_BYTES))
        return 2 * keys if self.kind == TAKEN else keys

    def key_of(self, index: int) -> int:
        if self.kind == PURGED and self._end - self._start > _FIXED_BYTES + 2:
            if self._offsets_start != self._start:
                self._offsets, self._offsets_start = offsets_in(self.tail()[2:]), self._start
            return self.key + self._offsets[index]
        return self.key + (index >> 1 if self.kind == TAKEN else index)

    def tail(self) -> bytes:
        return self._block[self._start + _FIXED_BYTES : self._end]

    def event(self, index: int) -> Event:
        context = self._contexts[int(read_u16_le(self._block, self._start + 1))]
        kind = self.kind
        if kind == TAKEN:
            kind, context = (
                (ACKED, because(context, "no_ack")) if index & 1 else (DELIVERED, context)
            )
        return Event(kind, self.stamp + index, self.key_of(index), context, self.tail())

    def mentions(self, term: bytes) -> bool:
        has_ids = self.is_introduction() or self.kind >= MOVED
        return has_ids and self._block.find(term, self._start + _FIXED_BYTES, self._end) >= 0

    def add_terms(self, terms: list[bytes]) -> None:
        """The ids by which the record can be found, as it spells them."""
        block, start = self._block, self._start + _FIXED_BYTES
        if self.kind >= MOVED:
            terms.append(block[start : start + ID_BYTES])
        elif self.is_introduction():
            start += _TIME_BYTES
            for _ in range(2):
                end = start + 1 + block[start]
                if end > start + 1:
                    terms.append(block[start:end])
                start = end
            if start < self._end:
                terms.append(block[start : self._end])
