"""A page: a run of one lane's messages, which leaves memory and comes back as a unit.

A page is *resident* while it holds all its messages. Once written to a pack it can be evicted, and
then keeps only its counters, a few bytes for its states, and its place in the pack. When very many
lanes are being read, a page may come back with only its next few messages.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Final, final

from mypy_extensions import i64

from leveret.storage.formats.message import NO_TTL, Message
from leveret.storage.formats.states import READY, SETTLED

if TYPE_CHECKING:
    from leveret.storage.lanes.lane import Lane
    from leveret.storage.lanes.pack import Pack

SLOT_BYTES: Final = 32
"""For a message's place and state, and their copies during a flush."""

# A long backlog is mostly evicted pages, so these share what they can.
_NO_MESSAGES: Final[list[Message | None]] = []
_NO_STATES: Final[list[int]] = []
_UNIFORM_STATES: Final[dict[bytes, bytes]] = {}


@final
class Page:
    def __init__(self, lane: Lane, first_seq: int, first_ms: int) -> None:
        self.lane = lane
        self.first_seq = first_seq
        self.messages: list[Message | None] = []
        self.states: list[int] = []
        """Empty while frozen. A page that is resident, or has a slot out, is never frozen."""
        self.frozen_states = b""
        self._is_resident = True
        self.cursor: i64 = 0
        """No slot before this one is ready."""
        self.live: i64 = 0
        self.ready: i64 = 0
        self.ready_bytes: i64 = 0
        self.out_bytes: i64 = 0
        # These two bound when a message here can first expire, without reading the page.
        self.first_ms = first_ms
        self.min_ttl_ms = NO_TTL
        self.pack: Pack | None = None
        self.index = 0
        """Its entry in the pack's table."""

    def is_resident(self) -> bool:
        return self._is_resident

    def has(self, slot: i64) -> bool:
        """Whether the message in a live slot is in memory."""
        return self._is_resident or (len(self.messages) > 0 and self.messages[slot] is not None)

    def slots(self) -> int:
        return len(self.states) or len(self.frozen_states)

    def state(self, slot: int) -> int:
        return self.frozen_states[slot] if self.frozen_states else self.states[slot]

    def message(self, slot: i64) -> Message:
        """The message in a live slot that it `has`."""
        message = self.messages[slot]
        assert message is not None
        return message

    def copy_states(self) -> bytes:
        return self.frozen_states or bytes(self.states)

    def thaw(self) -> None:
        if self.frozen_states:
            self.states = list(self.frozen_states)
            self.frozen_states = b""

    def freeze(self, states: bytes) -> None:
        if states.count(states[0]) == len(states):
            states = _UNIFORM_STATES.setdefault(states, states)
        self.frozen_states = states
        self.states = _NO_STATES
        self.drop_messages()

    def drop_messages(self) -> None:
        self.messages = _NO_MESSAGES
        self._is_resident = False

    def update_first_ms(self, messages: list[Message | None]) -> None:
        """Leave out the settled ones, given all that it holds, before those are out of reach."""
        if 0 < self.live < len(messages):
            states = self.copy_states()
            times = [
                each.time_ms
                for slot, each in enumerate(messages)
                if each is not None and states[slot]
            ]
            self.first_ms = min(times, default=self.first_ms)

    def evict(self) -> None:
        if self._is_resident:
            self.update_first_ms(self.messages)
        self.drop_messages()
        if self.live == self.ready:
            self.freeze(self.copy_states())

    def fill(self, messages: list[Message | None]) -> None:
        """Become resident, with messages from the pack less those settled since it was written."""
        self.thaw()
        for slot, state in enumerate(self.states):
            if state == SETTLED:
                messages[slot] = None
        self.update_first_ms(messages)
        self.messages = messages
        self._is_resident = True

    def keep_front(self, room_bytes: int) -> None:
        """Let go of all but the first ready messages, unless all fit in this much memory."""
        if self.footprint_bytes() <= room_bytes:
            return
        for slot, message in enumerate(self.messages):
            if message is not None and room_bytes > 0 and self.states[slot] & READY:
                room_bytes -= message.footprint_bytes()
            elif message is not None:
                self.messages[slot] = None
                self._is_resident = False

    def footprint_bytes(self) -> int:
        size = SLOT_BYTES * len(self.messages)
        for message in self.messages:
            if message is not None:
                size += message.footprint_bytes()
        return size
