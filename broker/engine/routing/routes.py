"""From an exchange and routing keys to queues."""

from collections import deque
from typing import Final, NamedTuple, final

from leveret.broker.engine.core import costs
from leveret.broker.engine.core.incidents import KEPT, Unrouted
from leveret.broker.engine.core.memory import ROUTE_BYTES
from leveret.broker.engine.core.resource import Resource, describe
from leveret.broker.engine.messages.cc_headers import raw_blind_keys
from leveret.broker.engine.messages.delay_header import delay_ms
from leveret.broker.engine.messages.lazy_properties import LazyProperties
from leveret.broker.engine.queues.base import UNROUTED, BaseQueue, is_routed, publish_to
from leveret.broker.engine.queues.fanouts import DEDUPLICATE
from leveret.broker.engine.queues.host import QueueHost
from leveret.broker.engine.queues.queue import Queue
from leveret.broker.engine.routing.binding import Binding
from leveret.broker.engine.routing.exchange import Exchange
from leveret.protocol.content.errors import ChannelError, Reply
from leveret.protocol.content.strings import split_address
from leveret.storage.formats.message import Message
from leveret.storage.sizes import MIB

_CACHE_ROUTES: Final = 16384
_CACHE_BYTES: Final = 16 * MIB
"""For all virtual hosts together."""
_UNROUTED_BYTES: Final = 16 * 1024
"""The most that is kept of an unroutable publish's properties."""
_POINTER_BYTES: Final = 8
_WARM_QUEUES: Final = 512


@final
class Route:
    def __init__(self, address: bytes, exchange: Exchange, key: str) -> None:
        self.address = address
        self.exchange = exchange
        self.key = key
        self.queues: list[BaseQueue] | None = None
        """Known once a message has taken the route, unless each message must be looked into."""


class Step(NamedTuple):
    """What one exchange did with a message."""

    exchange: Exchange
    matched: list[Binding]
    destinations: list[Resource]


@final
class Routes:
    """A virtual host's routes. It must call `forget` when a queue, exchange or binding changes."""

    def __init__(self, vhost: QueueHost) -> None:
        self.fanouts = vhost.fanouts
        self.exchanges: dict[str, Exchange] = {}
        self.queues: dict[str, Queue] = {}
        self.reply_queues: dict[str, Queue] = {}
        """The hidden queues behind direct reply-to."""
        self.unrouted: deque[Unrouted] = deque()
        self.has_void_bindings = False
        """Whether some may still lead to what has been deleted."""
        self._vhost = vhost
        self._cache: dict[bytes, Route] = {}
        self._cached_bytes = 0
        self._last: Route | None = None
        self._walks = 0

    def forget(self) -> None:
        self._cache.clear()
        self._last = None
        self._count(-self._cached_bytes)

    def forget_unrouted(self) -> None:
        while self.unrouted:
            self._vhost.memory.unrouted_bytes -= self.unrouted.pop().kept_bytes()

    def exchange(self, name: str) -> Exchange:
        exchange = self.exchanges.get(name)
        if exchange is None:
            raise ChannelError(
                Reply.NOT_FOUND, "no " + describe("exchange", name, self._vhost.name)
            )
        return exchange

    def find(self, address: bytes) -> Route:
        """Raises ChannelError if there is no such exchange."""
        route = self._last
        if route is not None and route.address == address:
            return route
        route = self._cache.get(address)
        if route is None:
            memory = self._vhost.memory
            if len(self._cache) >= _CACHE_ROUTES or memory.route_bytes > min(
                memory.quarter_bytes // 4, _CACHE_BYTES
            ):
                self.forget()
            exchange, key = split_address(address)
            route = self._cache[address] = Route(address, self.exchange(exchange), key)
            self._count(ROUTE_BYTES + 2 * len(address))
        self._last = route
        return route

    def follow(self, route: Route, properties: bytes) -> list[BaseQueue]:
        """The queues for a message with no CC or BCC. The caller must not change the list."""
        queues = route.queues
        if queues is None:
            lazy = LazyProperties(properties)
            queues = self.walk(route.exchange, [route.key], lazy)
            if lazy.is_cacheable:
                route.queues = queues
                self._count(_POINTER_BYTES * len(queues))
        return queues

    def walk(
        self,
        first: Exchange,
        keys: list[str],
        lazy: LazyProperties,
        steps: list[Step] | None = None,
    ) -> list[BaseQueue]:
        """Follow bindings and alternate exchanges. Each queue is found once, cycles or not.

        Given `steps`, it notes each there, and looks past any delay or history.
        """
        queues: list[BaseQueue] = []
        histories: list[BaseQueue] = []
        exchanges = [first]
        self._walks = first.last_walk = self._walks + 1
        for exchange in exchanges:  # It grows meanwhile.
            matched: list[Binding] = []
            if steps is None and exchange.delay_queue is not None and delay_ms(lazy.open()) != 0:
                destinations: list[Resource] = [exchange.delay_queue]
            else:
                destinations = self._match(exchange, keys, lazy, matched)
            if steps is not None:
                steps.append(Step(exchange, matched, destinations))
            elif exchange.recent_history is not None:
                histories.append(exchange.recent_history)
            self._vhost.scheduler.budget -= 1 + len(destinations) // costs.ROUTING_STEPS_PER_UNIT
            for destination in destinations:
                if destination.last_walk != self._walks:
                    destination.last_walk = self._walks
                    if isinstance(destination, Exchange):
                        exchanges.append(destination)
                    elif isinstance(destination, BaseQueue):
                        queues.append(destination)
        self._vhost.scheduler.budget -= lazy.cost()
        return queues + histories if histories else queues

    def enqueue(
        self, message: Message, queues: list[BaseQueue], *, returned: bool, deduplicate: bool = True
    ) -> int:
        """Offer a routed message to its queues, and return all the flags that they give.

        If there are none, note that it was dropped, or else `returned` to its publisher.
        """
        outcome = 0
        for queue in queues:
            outcome |= publish_to(queue, message, deduplicate=deduplicate)
        if len(queues) > _WARM_QUEUES:
            self._vhost.scheduler.budget -= len(queues) * costs.COLD_QUEUE
        if not is_routed(queues):
            outcome |= UNROUTED
            self._vhost.traffic.count_unroutable(returned=returned)
            self._note_unrouted(message, returned=returned)
        return outcome

    def send(self, sender: object, message: Message, queues: list[BaseQueue], manner: int) -> None:
        """For the broker's own messages, whose outcome nobody is told."""
        if self.fanouts.is_for(sender, message, queues):
            self.fanouts.add(sender, message, queues, manner)
        else:
            self.enqueue(message, queues, returned=False, deduplicate=manner & DEDUPLICATE != 0)

    def _note_unrouted(self, message: Message, *, returned: bool) -> None:
        memory = self._vhost.memory
        if len(self.unrouted) == KEPT:
            memory.unrouted_bytes -= self.unrouted.popleft().kept_bytes()
        noted = Unrouted(message.time_ms, message.address, len(message.body), returned=returned)
        blind_keys = raw_blind_keys(message)
        size_bytes = len(message.properties) + len(blind_keys)
        if size_bytes <= _UNROUTED_BYTES and memory.may_keep_unrouted(size_bytes):
            noted.properties, noted.blind_keys = message.properties, blind_keys
            memory.unrouted_bytes += size_bytes
        self.unrouted.append(noted)

    def _count(self, size_bytes: int) -> None:
        self._cached_bytes += size_bytes
        self._vhost.memory.route_bytes += size_bytes

    def _match(
        self, exchange: Exchange, keys: list[str], lazy: LazyProperties, matched: list[Binding]
    ) -> list[Resource]:
        if not exchange.name:
            named = [self.queues.get(key) or self.reply_queues.get(key) for key in keys]
            return [queue for queue in named if queue is not None]
        steps = 0
        for key in keys:
            steps += 1 + exchange.router.match(key, lazy, matched)
            if len(keys) > 1:  # Or many keys would each add all the bindings of a fanout.
                steps += len(matched)
                matched[:] = dict.fromkeys(matched)
        self._vhost.scheduler.budget -= steps // costs.ROUTING_STEPS_PER_UNIT
        if self.has_void_bindings:
            matched[:] = [binding for binding in matched if not binding.destination.deleted]
        if not matched and exchange.alternate in self.exchanges:
            return [self.exchanges[exchange.alternate]]
        return [binding.destination for binding in matched]
