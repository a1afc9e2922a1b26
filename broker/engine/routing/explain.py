"""The way that a message would take, hop by hop. It is the walk that real messages take."""

from typing import Final, NamedTuple

from leveret.broker.engine.core.resource import Resource
from leveret.broker.engine.messages.cc_headers import take_copy_keys
from leveret.broker.engine.messages.lazy_properties import LazyProperties
from leveret.broker.engine.queues.base import BaseQueue
from leveret.broker.engine.routing.binding import Binding
from leveret.broker.engine.routing.exchange import Exchange
from leveret.broker.engine.routing.routes import Routes, Step
from leveret.protocol.content.properties import Properties
from leveret.protocol.content.strings import make_address
from leveret.protocol.content.tables import Table
from leveret.storage.formats.message import Message

PUBLISH: Final = "publish"
BINDING: Final = "binding"
ALTERNATE: Final = "alternate"


class Hop(NamedTuple):
    exchange: Exchange
    via: str
    """How the message first came to it: PUBLISH, BINDING or ALTERNATE."""
    matched: list[Binding]
    unmatched: list[Binding]
    missing_alternate: str | None
    """The name of the alternate exchange that it would have gone to, if that existed."""


class Explanation(NamedTuple):
    hops: list[Hop]
    queues: list[BaseQueue]
    """None are reached through an internal exchange, which refuses a publish."""


def explain(routes: Routes, first: Exchange, key: str, headers: Table) -> Explanation:
    """Raises ChannelError if no message could have this key or these headers."""
    properties = Properties()
    properties.put("headers", headers)
    message = Message(make_address(first.name, key), properties.encode(), b"", 0)
    keys = [key, *take_copy_keys(message)]
    steps: list[Step] = []
    queues = routes.walk(first, keys, LazyProperties(message.properties), steps)

    hops = []
    via: dict[Resource, str] = {first: PUBLISH}
    for exchange, found, destinations in steps:
        matched = dict.fromkeys(found)
        if not exchange.name:  # Its bindings are implied: one to each queue, by the queue's name.
            named = dict.fromkeys(destinations)
            matched = {Binding(exchange, queue, queue.name, {}): None for queue in named}
        unmatched = [each for each in exchange.live_bindings() if each not in matched]
        missing = None if destinations else exchange.alternate
        hops.append(Hop(exchange, via[exchange], list(matched), unmatched, missing))
        for destination in destinations:
            via.setdefault(destination, BINDING if matched else ALTERNATE)
    return Explanation(hops, [] if first.internal else queues)
