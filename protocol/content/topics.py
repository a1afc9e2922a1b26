"""MQTT's topics, and the routing keys that they map to.

A topic's `routing_key` is RabbitMQ's: a slash becomes a dot, and `+` a star. That cannot tell `a.b`
from `a/b`, so MQTT's own subscriptions go by the `exact_key`, in which dots and stars are escaped.
A message whose topic is not `is_plain` keeps it in a header.
"""

import re
from typing import Final

from leveret.protocol.content.properties import TOPIC_HEADER, Properties
from leveret.protocol.content.strings import MAX_SHORT_BYTES, to_bytes

RETAINED_HEADER: Final = "x-mqtt-retained"
"""Marks a retained message as a new subscription gets it."""

_TO_KEY: Final = bytes.maketrans(b"/+", b".*")
_TO_TOPIC: Final = bytes.maketrans(b".+#\0", b"/___")
_SPECIAL: Final = re.compile(rb"[.*]|%(?=2[5AE])")
_ESCAPE: Final = re.compile(r"%(2[5AE])")


def is_plain(topic: bytes) -> bool:
    """Whether its two keys are sure to be the same."""
    return topic.find(b".") < 0 and topic.find(b"*") < 0 and topic.find(b"%2") < 0


def routing_key(topic: bytes) -> bytes:
    return topic.translate(_TO_KEY)


def exact_key(topic: bytes) -> bytes:
    if not is_plain(topic):
        topic = _SPECIAL.sub(lambda match: b"%%%X" % ord(match[0]), topic)
    return routing_key(topic)


def fits(topic: bytes) -> bool:
    """Whether its keys are short enough."""
    if len(topic) > MAX_SHORT_BYTES:
        return False
    return 3 * len(topic) <= MAX_SHORT_BYTES or len(exact_key(topic)) <= MAX_SHORT_BYTES


def unescaped(exact: str) -> str:
    """The routing key of the topic or filter that has this exact key."""
    return _ESCAPE.sub(lambda match: chr(int(match[1], 16)), exact)


def topic_of(key: bytes, stated: bytes = b"") -> bytes:
    """A valid topic for any routing key.

    Rights are checked for the key, so the topic that a header has `stated` counts only if it fits.
    """
    topic = key.translate(_TO_TOPIC)
    if stated and routing_key(stated) == key and is_topic(stated):
        topic = stated
    return (topic or b"_") if topic.isascii() else topic.decode("utf-8", "replace").encode()


def stated_topic(properties: Properties) -> bytes:
    stated = properties.header(TOPIC_HEADER)
    return to_bytes(stated) if isinstance(stated, str) else b""


def key_in(address: bytes) -> bytes:
    return address[address[0] + 2 :]


def is_topic(text: bytes) -> bool:
    return text != b"" and text.find(b"+") < 0 and text.find(b"#") < 0 and text.find(b"\0") < 0


def is_filter(text: bytes) -> bool:
    levels = text.removesuffix(b"/#").split(b"/")
    return text == b"#" or (
        text != b"" and all(each in (b"", b"+") or is_topic(each) for each in levels)
    )


def is_hidden(topic: bytes, pattern: str) -> bool:
    """A binding's key that begins with a wildcard does not match a topic that begins with `$`."""
    return topic.startswith(b"$") and pattern.startswith(("*", "#"))


def matches(levels: list[bytes], topic: bytes) -> bool:
    """Given the levels of a filter."""
    if topic.startswith(b"$") and levels[0] in (b"+", b"#"):
        return False
    own = topic.split(b"/")
    for index, level in enumerate(levels):
        if level == b"#":
            return True
        if index == len(own) or (level != b"+" and level != own[index]):
            return False
    return len(own) == len(levels)
