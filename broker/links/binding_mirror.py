"""Keeping a copy of a federated exchange's bindings upstream, laid out as RabbitMQ's links do:

    upstream exchange --(the copies)--> "QUEUE A" or "QUEUE B", an internal exchange --> QUEUE

AMQP cannot list bindings, so after an outage nobody knows which copies are stale. Each connection
therefore builds the other internal exchange afresh, and only then deletes the last one. A message
that passes through both meanwhile reaches the queue once.

Nor does AMQP tell of a deleted exchange, which takes the copies with it. So they are all made
again every few seconds, which changes nothing if they are there.

A copy says in `x-bound-from` where it has been and how many hops it has left. If the upstream
exchange is federated too, the copy is copied in turn.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NamedTuple

from pamqp import commands

from leveret.broker.engine.routing.binding import Binding
from leveret.broker.engine.routing.exchange import Exchange
from leveret.broker.engine.routing.routers.federation import has_been_at
from leveret.broker.links.client import AmqpClient
from leveret.protocol.content.tables import Table

_BOUND_FROM = "x-bound-from"
_REST_RATIO = 10
"""Renewing many copies takes no more than about a tenth of the time."""


class Layout(NamedTuple):
    site: str
    """The downstream's cluster name."""
    source: str
    """The upstream exchange."""
    queue: str
    max_hops: int

    def internal(self, suffix: str) -> str:
        return _internal(self.queue, suffix)


def _internal(queue: str, suffix: str) -> str:
    return f"{queue} {suffix}"


async def remove_copies(client: AmqpClient, queue: str) -> None:
    for suffix in "AB":
        await client.call(commands.Exchange.Delete, exchange=_internal(queue, suffix))


class BindingMirror:
    """For one connection. Several bindings with one key and the same arguments share a copy."""

    def __init__(self, exchange: Exchange, client: AmqpClient, layout: Layout) -> None:
        self._exchange = exchange
        self._client = client
        self._layout = layout
        self._existing: list[str] = []
        self._suffix = ""
        self._copied: set[Binding] = set()
        self._sharers: Counter[tuple[str, bytes]] = Counter()
        self._changed: dict[Binding, None] = {}
        self._has_changes = asyncio.Event()

    async def find_existing(self) -> None:
        """Find what earlier connections left. Call it before consuming."""
        for suffix in "AB":
            name = self._layout.internal(suffix)
            if await self._client.exists(commands.Exchange.Declare, exchange=name):
                self._existing.append(suffix)

    async def rebuild(self, declare: Callable[[str], Awaitable[None]]) -> None:
        """Copy the bindings as they are now. `declare` makes an internal exchange."""
        if len(self._existing) == 2:  # A switch was cut short, and either may be incomplete.
            await self._switch("A", "B")
        old, new = "AB" if "A" in self._existing else "BA"
        await declare(self._layout.internal(new))
        await self._switch(new, old)

    async def run(
        self,
        declare: Callable[[str], Awaitable[None]],
        on_ready: Callable[[], None],
        renewal_s: float,
    ) -> None:
        """Rebuild, and then follow the bindings until cancelled."""
        self._exchange.binding_watchers.append(self._note)
        try:
            await self.rebuild(declare)
            on_ready()
            rest_s = renewal_s
            while True:
                await self._follow_for(rest_s)
                started_s = time.monotonic()
                await self._renew()
                rest_s = max(renewal_s, _REST_RATIO * (time.monotonic() - started_s))
        finally:
            self._exchange.binding_watchers.remove(self._note)

    async def _follow_for(self, duration_s: float) -> None:
        end_s = time.monotonic() + duration_s
        while (left_s := end_s - time.monotonic()) > 0:
            with suppress(TimeoutError):
                async with asyncio.timeout(left_s):
                    await self._has_changes.wait()
            await self._catch_up()

    async def _renew(self) -> None:
        shares = {(binding.key, binding.sorted_arguments): binding for binding in self._copied}
        for shared, binding in shares.items():
            await self._catch_up()
            if shared in self._sharers:
                await self._send(commands.Exchange.Bind, binding)

    async def _switch(self, new: str, old: str) -> None:
        call, layout = self._client.call, self._layout
        await call(commands.Queue.Bind, queue=layout.queue, exchange=layout.internal(new))
        self._suffix = new
        self._copied.clear()
        self._sharers.clear()
        self._changed = dict.fromkeys(self._exchange.bindings.values())
        await self._catch_up()
        await call(commands.Exchange.Delete, exchange=layout.internal(old))

    def _note(self, binding: Binding) -> None:
        """A binding comes once and goes once, so two changes that are both unsent cancel out."""
        if binding in self._changed:
            del self._changed[binding]
        else:
            self._changed[binding] = None
            self._has_changes.set()

    async def _catch_up(self) -> None:
        while self._changed:
            # Additions go first, so that a key which passes between queues is never unbound.
            for binding in sorted(self._changed, key=self._copied.__contains__):
                if binding in self._changed:
                    del self._changed[binding]
                    await self._toggle(binding)
        self._has_changes.clear()

    async def _toggle(self, binding: Binding) -> None:
        shared = binding.key, binding.sorted_arguments
        if binding in self._copied:
            self._copied.remove(binding)
            self._sharers[shared] -= 1
            if self._sharers[shared] == 0:
                del self._sharers[shared]
                await self._send(commands.Exchange.Unbind, binding)
        else:
            self._copied.add(binding)
            self._sharers[shared] += 1
            if self._sharers[shared] == 1:
                await self._send(commands.Exchange.Bind, binding)

    async def _send(
        self, spec: type[commands.Exchange.Bind | commands.Exchange.Unbind], binding: Binding
    ) -> None:
        arguments = self._arguments_of_copy(binding)
        if arguments is not None:
            await self._client.call(
                spec,
                source=self._layout.source,
                destination=self._layout.internal(self._suffix),
                routing_key=binding.key,
                arguments=arguments,
            )

    def _arguments_of_copy(self, binding: Binding) -> Table | None:
        """None if it has no hops left, or would go back to where it has been."""
        trail, hops = binding.arguments.get(_BOUND_FROM), self._layout.max_hops
        trail = trail if isinstance(trail, list) else []
        if trail:
            left = trail[0].get("hops") if isinstance(trail[0], dict) else None
            hops = min(hops, left - 1) if isinstance(left, int) else 0
        if hops <= 0 or has_been_at(trail, self._client.cluster_name, self._client.uri.vhost):
            return None
        vhost = self._exchange.vhost.name
        step = {
            "cluster-name": self._layout.site,
            "vhost": vhost,
            "exchange": f"{vhost}:{self._exchange.name} {self._suffix}",
            "hops": hops,
        }
        return dict(sorted((binding.arguments | {_BOUND_FROM: [step, *trail]}).items()))
