"""RabbitMQ's addresses: those of version 2, and the older ones that it still takes."""

from typing import Final, final
from urllib.parse import quote, unquote

from leveret.protocol.amqp10.errors import Fault, invalid
from leveret.protocol.content.strings import MAX_SHORT_BYTES, to_bytes

MANAGEMENT: Final = "/management"
_QUEUES: Final = "/queues/"
_EXCHANGES: Final = "/exchanges/"
TOPIC_EXCHANGE: Final = "amq.topic"


@final
class Address:
    """A queue is the default exchange with that queue's name as its key."""

    def __init__(self, exchange: str, key: str | None, *, declares: bool = False) -> None:
        self.exchange = exchange
        self.key = key
        """If None, each message's subject is its key."""
        self.declares = declares
        """Whether the queue is made if it is missing."""

    def queue(self) -> str | None:
        return None if self.exchange else self.key


def escape(name: str) -> str:
    return quote(to_bytes(name), safe="")


def unescape(text: str) -> str:
    return unquote(text, errors="surrogateescape")


def check_name(name: str) -> str:
    """For one that is to be declared, or deleted."""
    if len(to_bytes(name)) > MAX_SHORT_BYTES:
        raise invalid(f"'{name[:40]}...' is longer than {MAX_SHORT_BYTES} bytes")
    if "\r" in name or "\n" in name:
        raise invalid(f"the name {name!r} has a line break")
    return name


def queue_address(name: str) -> str:
    return _QUEUES + escape(name)


def exchange_address(name: str, key: str) -> str:
    return f"{_EXCHANGES}{escape(name)}/{escape(key)}"


def queue_in(address: str) -> str | None:
    return unescape(address.removeprefix(_QUEUES)) if address.startswith(_QUEUES) else None


def read_version_2(text: str) -> Address:
    queue = queue_in(text)
    if queue:
        return Address("", queue)
    if text.startswith(_EXCHANGES):
        exchange, _, key = text.removeprefix(_EXCHANGES).partition("/")
        if exchange not in ("", "amq.default") and "/" not in key:
            return Address(unescape(exchange), unescape(key))
    raise _bad(text)


def read_target(text: str) -> Address:
    if text.startswith((_QUEUES, _EXCHANGES)):
        return read_version_2(text)
    return Address("", None) if text == "/queue" else _read_version_1(text)


def read_source(text: str) -> Address:
    """If it has an exchange, it stands for a new queue that is bound there."""
    if text.startswith(_EXCHANGES):
        raise invalid(f"bad address '{text}': a source must be a queue, as in /queues/NAME")
    return read_version_2(text) if text.startswith(_QUEUES) else _read_version_1(text)


def _read_version_1(text: str) -> Address:
    *kind, name = [part.replace("%2F", "/") for part in text.split("/")]
    if len(kind) == 3 and kind[:2] == ["", "exchange"] and kind[2]:
        return Address(kind[2], name or None)
    if not name:
        raise _bad(text)
    if kind in ([], ["", "queue"], ["", "amq", "queue"]):
        return Address("", name, declares=len(kind) < 3)
    if kind == ["", "topic"]:
        return Address(TOPIC_EXCHANGE, name)
    if kind == ["", "exchange"]:
        return Address(name, None)
    raise _bad(text)


def _bad(text: str) -> Fault:
    return invalid(f"bad address '{text}': expected /queues/NAME or /exchanges/NAME/KEY")
