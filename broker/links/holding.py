"""The messages that a link has taken, and that its destination is yet to confirm.

Each time that a message goes back to its queue counts towards a delivery limit, which ends by
dropping it. So a link keeps what it holds through any failure, restart or edit, and takes nothing
on a new connection until all of that is delivered. If the source took those messages back
meanwhile, it sends them again. They are then recognised, and only acked.
"""

import hashlib
from collections import Counter

from leveret.broker.links.client import ReceivedMessage
from leveret.protocol.content.properties import Properties
from leveret.protocol.content.tables import encode_table

_BYTES_PER_MESSAGE = 256
_COUNTING_HEADERS = ("x-delivery-count", "x-acquired-count")
"""What a queue adds to a message that it sends again."""


class HeldMessages:
    def __init__(self) -> None:
        self.by_tag: dict[int, ReceivedMessage] = {}
        """As they came, in order, and all on one connection."""
        self.size_bytes = 0
        self.may_return = False
        """Whether the source keeps them too, as it does under on-confirm."""
        self._delivered: Counter[bytes] = Counter()

    def __len__(self) -> int:
        return len(self.by_tag)

    def oldest(self) -> ReceivedMessage | None:
        return next(iter(self.by_tag.values()), None)

    def add(self, delivery: ReceivedMessage) -> None:
        self.by_tag[delivery.tag] = delivery
        self.size_bytes += _weight(delivery)

    def remove(self, tag: int) -> ReceivedMessage:
        delivery = self.by_tag.pop(tag)
        self.size_bytes -= _weight(delivery)
        return delivery

    def note_unacked(self, delivery: ReceivedMessage) -> None:
        """It is delivered, but the connection that it came on can take no ack."""
        if self.may_return:
            self._delivered[_fingerprint(delivery)] += 1

    def is_repeat(self, delivery: ReceivedMessage) -> bool:
        """Whether it was delivered already. A confirm excuses one delivery, not its twins."""
        if not self._delivered or delivery.oversize_bytes:
            return False
        if not delivery.redelivered:  # Those that went back would have come before it.
            self._delivered.clear()
            return False
        fingerprint = _fingerprint(delivery)
        if self._delivered[fingerprint] > 1:
            self._delivered[fingerprint] -= 1
            return True
        return self._delivered.pop(fingerprint, 0) > 0


def _weight(delivery: ReceivedMessage) -> int:
    body_bytes = delivery.oversize_bytes or len(delivery.body)
    return _BYTES_PER_MESSAGE + len(delivery.properties) + body_bytes


def _fingerprint(delivery: ReceivedMessage) -> bytes:
    properties = Properties(delivery.properties)
    headers = properties.headers()
    kept = {name: headers[name] for name in sorted(headers) if name not in _COUNTING_HEADERS}
    properties.remove("headers")
    parts = [delivery.address, properties.encode(), encode_table(kept), delivery.body]
    return b"".join(hashlib.sha256(part).digest() for part in parts)
