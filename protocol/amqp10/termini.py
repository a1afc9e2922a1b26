"""The sources and targets that the broker answers an attach with."""

from typing import Final

from leveret.protocol.amqp10 import descriptors, encoding
from leveret.protocol.amqp10.encoding import NULL

TEMPORARY: Final = "temporary-queue"
VOLATILE: Final = "rabbitmq:volatile-queue"
"""For direct reply-to."""

_NODE_PROPERTIES: Final = encoding.map_of(
    [
        *(encoding.symbol("lifetime-policy"), encoding.composite(descriptors.DELETE_ON_CLOSE)),
        *(encoding.symbol("supported-dist-modes"), encoding.symbols(["move"])),
    ]
)


def source(address: str, filters: bytes, capability: str, *, copies: bool) -> bytes:
    """It has a capability if it is dynamic."""
    return encoding.composite(
        descriptors.SOURCE,
        *_node(address, is_dynamic=bool(capability)),
        encoding.symbol("copy" if copies else "move"),
        filters,
        encoding.composite(descriptors.RELEASED),
        encoding.symbols(list(descriptors.OUTCOMES)),
        encoding.symbols([capability]) if capability else NULL,
    )


def dynamic_target(address: str) -> bytes:
    node = _node(address, is_dynamic=True)
    return encoding.composite(descriptors.TARGET, *node, encoding.symbols([TEMPORARY]))


def _node(address: str, *, is_dynamic: bool) -> list[bytes]:
    lifetime = [encoding.uint(0), encoding.symbol("link-detach"), encoding.uint(0)]
    properties = _NODE_PROPERTIES if is_dynamic else NULL
    return [encoding.string(address), *lifetime, encoding.boolean(is_dynamic), properties]
