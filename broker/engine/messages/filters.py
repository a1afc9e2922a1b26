"""Choosing messages by their content and time, for a search, a move or an export."""

import re
from collections.abc import Iterator
from typing import Final, final

from leveret.broker.engine.core import costs
from leveret.broker.engine.messages.lazy_properties import parsing_cost
from leveret.broker.engine.messages.x_death import last_death
from leveret.protocol.content.properties import Properties
from leveret.protocol.content.strings import to_bytes, to_text
from leveret.protocol.content.tables import Timestamp
from leveret.storage.formats.message import Message
from leveret.storage.sizes import MIB, NEVER

_IN_A_NUMBER: Final = re.compile(r"[-+.0-9eE]+")
_WORDS: Final = "true false null nan -inf"
_PIECE_BYTES: Final = MIB


@final
class MessageFilter:
    """A message must meet every condition that is given. Texts are compared exactly."""

    def __init__(
        self,
        *,
        contains: str | None = None,
        message_id: str | None = None,
        correlation_id: str | None = None,
        headers: dict[str, str] | None = None,
        died_in: str | None = None,
        reason: str | None = None,
        since_ms: int = 0,
        until_ms: int = NEVER,
    ) -> None:
        self.contains = contains
        """In the body, a header's name or value, the message id or the correlation id."""
        self.message_id = message_id
        self.correlation_id = correlation_id
        self.headers = headers or {}
        """Each value as `value_text` spells it. An array has the values of all its items."""
        self.died_in = died_in
        self.reason = reason
        """These two are of a dead letter's latest death."""
        self.since_ms = since_ms
        self.until_ms = until_ms
        """The span includes its start and not its end."""
        self._needle = to_bytes(contains or "")
        self._may_be_encoded = contains is not None and _may_be_encoded(contains)
        texts = [message_id, correlation_id, died_in, reason, *self.headers]
        # Looking for these in the raw properties spares parsing those of most messages.
        self._required = [to_bytes(text) for text in texts if text is not None]

    def is_empty(self) -> bool:
        has_span = self.since_ms > 0 or self.until_ms < NEVER
        return not (has_span or self._required or self._needle)

    def cost(self, message: Message) -> int:
        """The most that `matches` takes."""
        searched_bytes = len(message.body) if self._needle else 0
        return 1 + parsing_cost(message) + searched_bytes // costs.COPIED_BYTES_PER_UNIT

    def matches(self, message: Message) -> bool:
        return self.since_ms <= message.time_ms < self.until_ms and self.matches_content(message)

    def matches_content(self, message: Message, *, at_a_glance: bool = False) -> bool:
        """Whatever its time. At a glance, a long body passes, and is left to `search_long_body`."""
        for text in self._required:
            if text not in message.properties:
                return False
        if self._required and not self._has_properties(message):
            return False
        if not self._needle or (at_a_glance and self.is_long_search(message)):
            return True
        return self._needle in message.body or self._has_needle_beside_body(message)

    def is_long_search(self, message: Message) -> bool:
        return len(message.body) > _PIECE_BYTES and bool(self._needle)

    def search_long_body(self, message: Message) -> Iterator[bool]:
        """Whether its properties have the text, and then whether each piece of its body does."""
        yield self._has_needle_beside_body(message)
        for start in range(0, len(message.body), _PIECE_BYTES):
            end = start + _PIECE_BYTES + len(self._needle)
            yield message.body.find(self._needle, start, end) >= 0

    def _has_properties(self, message: Message) -> bool:
        properties = Properties(message.properties)
        death = {} if self.died_in is None and self.reason is None else last_death(message)
        return (
            self.message_id in (None, properties.get("message_id"))
            and self.correlation_id in (None, properties.get("correlation_id"))
            and self.died_in in (None, death.get("queue"))
            and self.reason in (None, death.get("reason"))
            and all(_is(properties.header(name), text) for name, text in self.headers.items())
        )

    def _has_needle_beside_body(self, message: Message) -> bool:
        if not self._may_be_encoded and self._needle not in message.properties:
            return False
        properties = Properties(message.properties)
        ids = [properties.get("message_id") or "", properties.get("correlation_id") or ""]
        return _mentions([properties.headers(), *ids], self._needle)


def value_text(value: object) -> str:
    """A header's value, unless it is a table or an array, as someone would type it."""
    if isinstance(value, bytes):
        return to_text(value)
    if isinstance(value, Timestamp):
        return str(value.value)
    if isinstance(value, bool):
        return "true" if value else "false"
    return "null" if value is None else str(value)


def _may_be_encoded(text: str) -> bool:
    """Whether a value that is not stored as text could be spelt with this."""
    return _IN_A_NUMBER.fullmatch(text) is not None or text in _WORDS


def _is(value: object, text: str) -> bool:
    if isinstance(value, list):
        return any(_is(item, text) for item in value)
    return value is not None and not isinstance(value, dict) and value_text(value) == text


def _mentions(value: object, needle: bytes) -> bool:
    if isinstance(value, dict):
        return any(_mentions([name, item], needle) for name, item in value.items())
    if isinstance(value, list):
        return any(_mentions(item, needle) for item in value)
    return needle in to_bytes(value_text(value))
