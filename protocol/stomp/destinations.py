"""RabbitMQ's destinations, each of which stands for an exchange and a routing key."""

from typing import Final, final

from leveret.protocol.content.errors import ConnectionFault
from leveret.protocol.content.strings import make_address, to_text
from leveret.protocol.stomp.frames import invalid, quoted

QUEUE: Final = b"/queue/"
"""One that is declared on first use."""
EXISTING_QUEUE: Final = b"/amq/queue/"
REPLY_QUEUE: Final = b"/reply-queue/"
TEMP_QUEUE: Final = b"/temp-queue/"
"""Only for `reply-to`. The broker puts a queue of the connection's own in its place."""
TOPIC: Final = b"/topic/"
EXCHANGE: Final = b"/exchange/"

_KINDS: Final = (QUEUE, TOPIC, EXCHANGE, EXISTING_QUEUE, REPLY_QUEUE)


@final
class Destination:
    def __init__(self, text: bytes, topic_exchange: str) -> None:
        """A bare name is a queue's. Raises AmqpError."""
        self.text = text
        self.kind = next((kind for kind in _KINDS if text.startswith(kind)), QUEUE)
        rest = text.removeprefix(self.kind)
        names = [rest] if self.kind == REPLY_QUEUE else rest.split(b"/")
        if not names[0] or len(names) > (2 if self.kind == EXCHANGE else 1):
            raise _unknown(text)
        name, *keys = [to_text(each.replace(b"%2F", b"/")) for each in names]
        if self.kind == EXCHANGE:
            self.exchange, self.key = name, "".join(keys)
        else:
            self.exchange, self.key = topic_exchange if self.kind == TOPIC else "", name
        self.address = make_address(self.exchange, self.key)


def destination_of(address: bytes, topic_exchange: str) -> bytes:
    middle = 1 + address[0]
    exchange, key = address[1:middle], address[middle + 1 :].replace(b"/", b"%2F")
    if not exchange:
        return QUEUE + key
    if to_text(exchange) == topic_exchange:
        return TOPIC + key
    return EXCHANGE + exchange.replace(b"/", b"%2F") + (b"/" + key if key else b"")


def reply_destination(reply_to: bytes) -> bytes:
    """Other protocols give a queue's bare name."""
    return reply_to if reply_to.startswith(_KINDS) else REPLY_QUEUE + reply_to


def _unknown(text: bytes) -> ConnectionFault:
    forms = "/queue/NAME, /topic/KEY, /exchange/NAME/KEY, /amq/queue/NAME or /reply-queue/NAME"
    return invalid(f"{quoted(text)} is no destination: expected {forms}, with %2F for a slash")
