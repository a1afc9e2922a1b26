"""The way that a message would take, hop by hop. It asks the routers that real messages ask."""

from collections import deque
from typing import Final, NamedTuple

from leveret.broker.engine.messages.cc_headers import take_copy_keys
from leveret.broker.engine.queues.queue import Queue
from leveret.broker.engine.routing.binding import Binding, Resource
from leveret.broker.engine.routing.exchange import Exchange
from leveret.broker.engine.routing.routers.base import LazyProperties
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


class Explanation(NamedTuple):
    hops: list[Hop]
    queues: list[Queue]


def explain(first: Exchange, key: str, headers: Table) -> Explanation:
    """Raises ChannelError if no message could have this key or these headers."""
    properties = Properties()
    properties.put("headers", headers)
    message = Message(make_address(first.name, key), properties.encode(), b"", 0)
    keys = [key, *take_copy_keys(message)]
    lazy = LazyProperties(message.properties)

    explanation = Explanation([], [])
    pending: deque[tuple[Resource, str]] = deque([(first, PUBLISH)])
    seen: set[Resource] = set()
    while pending:
        reached, via = pending.popleft()
        if reached in seen:
            continue
        seen.add(reached)
        if isinstance(reached, Queue):
            explanation.queues.append(reached)
        elif isinstance(reached, Exchange):
            matched = _match(reached, keys, lazy)
            unmatched = [each for each in reached.bindings.values() if each not in matched]
            explanation.hops.append(Hop(reached, via, list(matched), unmatched))
            pending += [(binding.destination, BINDING) for binding in matched]
            if not matched and reached.name and reached.alternate in first.vhost.exchanges:
                pending.append((first.vhost.exchanges[reached.alternate], ALTERNATE))
    return explanation


def _match(exchange: Exchange, keys: list[str], lazy: LazyProperties) -> dict[Binding, None]:
    if not exchange.name:  # Its bindings are implied: one to each queue, by the queue's name.
        named = exchange.vhost.routes.walk(exchange, keys, lazy)
        return {Binding(exchange, queue, queue.name, {}): None for queue in named}
    found: list[Binding] = []
    for key in keys:
        exchange.router.match(key, lazy, found)
    return dict.fromkeys(found)
