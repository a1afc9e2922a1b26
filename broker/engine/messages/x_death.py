"""What a dead-lettered message is told of its past: the x-death headers.

x-death has one entry for each queue and reason, the latest first. A client may republish a message
with its x-death, and the counts then carry on. But only the entries made since a client last
published or rejected it, the first `Message.deaths`, can show that it circles by itself.
"""

from typing import Final

from leveret.broker.engine.messages import derive
from leveret.broker.engine.messages.cc_headers import open_keys
from leveret.protocol.content.properties import Properties
from leveret.protocol.content.strings import make_address, split_address
from leveret.protocol.content.tables import Table, Timestamp, decode_value, encode_value
from leveret.storage.formats.message import Message

REJECTED: Final = "rejected"
EXPIRED: Final = "expired"
MAXLEN: Final = "maxlen"
DELIVERY_LIMIT: Final = "delivery_limit"

_MAX_COUNT: Final = 2**63 - 2
_MAX_DEATHS: Final = 0xFFFF


class DeadLetter:
    """The successor of a message that died in a queue."""

    def __init__(self, original: Message, queue: str, reason: str, now_ms: int) -> None:
        self._original = original
        self._now_ms = now_ms
        self.properties = Properties(original.properties)
        exchange, self.key = split_address(original.address)
        self.keys = [self.key, *open_keys(self.properties)]

        history = self.properties.header_items("x-death")
        deaths = 0 if reason == REJECTED else original.deaths + 1
        entry: Table = {"count": 1, "reason": reason, "queue": queue}
        entry["time"] = Timestamp(now_ms // 1000)
        entry["exchange"] = exchange
        entry["routing-keys"] = self.keys.copy()
        if self.properties.get("expiration") is not None:
            entry["original-expiration"] = self.properties.get("expiration")
            self.properties.remove("expiration")
        for index, raw in enumerate(history):
            earlier = _entry(raw)
            if earlier.get("queue") == queue and earlier.get("reason") == reason:
                count = earlier.get("count")
                entry = earlier
                entry["count"] = min(count if isinstance(count, int) else 1, _MAX_COUNT) + 1
                deaths -= index < original.deaths
                del history[index]
                break
        self._history = [encode_value(entry, 2), *history]
        self._deaths = min(max(0, deaths), _MAX_DEATHS)
        self.properties.put_header_items("x-death", self._history)

        for name, value in (("reason", reason), ("queue", queue), ("exchange", exchange)):
            if self.properties.header(f"x-first-death-{name}") is None:
                self.properties.put_header(f"x-first-death-{name}", value)
            self.properties.put_header(f"x-last-death-{name}", value)

    def circled_queues(self) -> list[object]:
        """The names of the queues that it must not enter again, or it would circle for ever."""
        return [_entry(raw).get("queue") for raw in self._history[: self._deaths]]

    def readdress(self, exchange: str, key: str | None, *, was_stored: bool) -> Message:
        """The message to publish. A key of the queue's own replaces all the original ones."""
        letter = derive.dead_letter(self._original, self._now_ms, was_stored=was_stored)
        if key is not None:
            self.key, self.keys, letter.hidden = key, [key], letter.annex()
            self.properties.remove_header("CC")
        letter.address = make_address(exchange, self.key)
        letter.properties = self.properties.encode()
        letter.deaths = self._deaths
        return letter


def last_death(message: Message) -> Table:
    """A client can put anything in x-death, so nothing in the entry is to be relied on."""
    history = Properties(message.properties).header_items("x-death")
    return _entry(history[0]) if history else {}


def _entry(raw: bytes) -> Table:
    entry = decode_value(raw)
    return entry if isinstance(entry, dict) else {}
