"""From an exchange and routing keys to queues."""

from __future__ import annotations

from typing import TYPE_CHECKING, Final, final

from leveret.broker.engine.messages.delay_header import delay_ms
from leveret.broker.engine.queues.queue import Queue
from leveret.broker.engine.routing.binding import Binding, Resource
from leveret.broker.engine.routing.exchange import Exchange
from leveret.broker.engine.routing.routers.base import LazyProperties
from leveret.protocol.content.strings import split_address

if TYPE_CHECKING:
    from leveret.broker.engine.vhosts.vhost import VirtualHost

_CACHE_ROUTES: Final = 16384
_CACHE_QUEUES: Final = 1 << 20
"""A bound on all cached routes' queues together, since one route can lead to very many."""


@final
class Route:
    def __init__(self, address: bytes, exchange: Exchange, key: str) -> None:
        self.address = address
        self.exchange = exchange
        self.key = key
        self.queues: list[Queue] | None = None
        """Known once a message has taken the route, unless each message must be looked into."""


@final
class Routes:
    """A virtual host's routes, cached until any queue, exchange or binding comes or goes."""

    def __init__(self, vhost: VirtualHost) -> None:
        self._vhost = vhost
        self._cache: dict[bytes, Route] = {}
        self._cached_queues = 0

    def forget(self) -> None:
        self._cache.clear()
        self._cached_queues = 0

    def find(self, address: bytes) -> Route:
        """Raises ChannelError if there is no such exchange."""
        route = self._cache.get(address)
        if route is None:
            if len(self._cache) >= _CACHE_ROUTES or self._cached_queues >= _CACHE_QUEUES:
                self.forget()
            exchange, key = split_address(address)
            route = self._cache[address] = Route(address, self._vhost.exchange(exchange), key)
        return route

    def follow(self, route: Route, properties: bytes) -> list[Queue]:
        """The queues for a message with no CC or BCC. The caller must not change the list."""
        queues = route.queues
        if queues is None:
            lazy = LazyProperties(properties)
            queues = self.walk(route.exchange, [route.key], lazy)
            if not lazy.was_opened():
                route.queues = queues
                self._cached_queues += len(queues)
        return queues

    def walk(self, first: Exchange, keys: list[str], lazy: LazyProperties) -> list[Queue]:
        """Follow bindings and alternate exchanges. Each queue is found once, cycles or not."""
        queues: list[Queue] = []
        exchanges = [first]
        seen: set[Resource] = {first}
        while exchanges:
            for destination in self._step(exchanges.pop(), keys, lazy):
                if destination not in seen:
                    seen.add(destination)
                    if isinstance(destination, Queue):
                        queues.append(destination)
                    elif isinstance(destination, Exchange):
                        exchanges.append(destination)
        return queues

    def _step(self, exchange: Exchange, keys: list[str], lazy: LazyProperties) -> list[Resource]:
        vhost = self._vhost
        if not exchange.name:
            named = [vhost.queues.get(key) or vhost.reply_queues.get(key) for key in keys]
            return [queue for queue in named if queue is not None]
        if exchange.delay_queue is not None and delay_ms(lazy.open()) != 0:
            return [exchange.delay_queue]
        found: list[Binding] = []
        for key in keys:
            exchange.router.match(key, lazy, found)
        if not found and exchange.alternate in vhost.exchanges:
            return [vhost.exchanges[exchange.alternate]]
        return [binding.destination for binding in found]
