"""Extra routing keys, from the CC and BCC headers."""

from leveret.protocol.content.errors import precondition_failed
from leveret.protocol.content.properties import Properties
from leveret.protocol.content.strings import split_address
from leveret.protocol.content.tables import decode_value, encode_value
from leveret.storage.formats.message import Message


def take_copy_keys(message: Message) -> list[str]:
    """The keys in both headers of a new message. BCC is moved to where consumers cannot see it."""
    properties = Properties(message.properties)
    for name in ("CC", "BCC"):
        if not isinstance(properties.header(name), (list, type(None))):
            raise precondition_failed(f"invalid message: the {name} header must be an array")
    blind = _strings(properties.header("BCC"))
    properties.remove_header("BCC")
    message.properties = properties.encode()
    if blind:
        message.hidden = encode_value(blind)
    return open_keys(properties) + blind


def routing_keys(message: Message, properties: Properties) -> list[str]:
    """All the keys of a message that has been admitted."""
    return [split_address(message.address)[1], *open_keys(properties), *blind_keys(message)]


def open_keys(properties: Properties) -> list[str]:
    return _strings(properties.header("CC"))


def blind_keys(message: Message) -> list[str]:
    raw = raw_blind_keys(message)
    return _strings(decode_value(raw)) if raw else []


def raw_blind_keys(message: Message) -> bytes:
    return message.hidden if message.hidden.startswith(b"A") else b""


def _strings(items: object) -> list[str]:
    return [item for item in items if isinstance(item, str)] if isinstance(items, list) else []
