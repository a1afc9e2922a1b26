"""A federation link: one exchange here, pulling what is bound to it from one upstream."""

from collections.abc import Iterator
from functools import partial
from typing import Any
from urllib.parse import quote

from pamqp import commands

from leveret.broker.auth.access import Access
from leveret.broker.auth.patterns import compile_pattern
from leveret.broker.auth.users import WRITE
from leveret.broker.engine.routing.exchange import FEDERATION_UPSTREAM, Exchange
from leveret.broker.engine.routing.routers.federation import RECEIVED_FROM, may_travel
from leveret.broker.engine.vhosts.vhost import host_of
from leveret.broker.links.binding_mirror import BindingMirror, Layout, remove_copies
from leveret.broker.links.client import AmqpClient, LinkError, ReceivedMessage
from leveret.broker.links.components import UPSTREAM, UPSTREAM_SET
from leveret.broker.links.definitions import Upstream, read_upstream, read_upstream_set
from leveret.broker.links.link import PERSISTENT, Link, LinkConfig, ensure_queue, fitted
from leveret.broker.links.record import Record, SourceQueue
from leveret.broker.links.relay import Rewrite
from leveret.broker.links.uris import parse_uris
from leveret.broker.server.runtime import Runtime
from leveret.protocol.content.errors import Reply
from leveret.protocol.content.properties import Properties
from leveret.protocol.content.strings import short_string
from leveret.protocol.content.tables import Table, encode_value

_PURPOSE: Table = {"x-internal-purpose": "federation"}
_UNKNOWN_TYPE = (Reply.COMMAND_INVALID, Reply.PRECONDITION_FAILED)
"""How RabbitMQ 3 and 4 refuse an exchange type whose plugin is off."""


def upstreams_of(exchange: Exchange) -> Iterator[tuple[str, Upstream]]:
    """Those that its policy names, and that are defined."""
    if exchange.deleted or exchange.internal or not exchange.name:
        return
    parameters = host_of(exchange).parameters
    defined: dict[str, Any] = parameters.of(UPSTREAM)
    policy: dict[str, Any] = host_of(exchange).policies.definition(exchange.name, "exchange")
    members: list[tuple[str, Table]] = []
    if "federation-upstream" in policy:
        members = [(policy["federation-upstream"], {})]
    elif "federation-upstream-pattern" in policy:
        pattern = compile_pattern(policy["federation-upstream-pattern"])
        members = [(name, {}) for name in defined if pattern.search(name)]
    elif policy.get("federation-upstream-set") == "all":
        members = [(name, {}) for name in defined]
    elif "federation-upstream-set" in policy:
        members = read_upstream_set(
            parameters.of(UPSTREAM_SET).get(policy["federation-upstream-set"], [])
        )
    for name, overrides in members:
        if name in defined:
            yield name, read_upstream(defined[name] | overrides)


class FederationLink(Link):
    def __init__(
        self, runtime: Runtime, record: Record, exchange: Exchange, name: str, upstream: Upstream
    ) -> None:
        vhost = host_of(exchange)
        self.exchange = exchange
        self.name = name
        self.upstream = upstream
        self.upstream_exchange = upstream.exchange or exchange.name
        config = LinkConfig(
            key=repr((name, self.upstream_exchange)),
            title=f"federation of '{exchange.name}' from '{name}'",
            author=vhost.parameters.author(UPSTREAM, name),
            sources=parse_uris(upstream.uri, vhost.name),
            destinations=parse_uris(f"amqp:///{quote(vhost.name, safe='')}", vhost.name),
            ack_mode=upstream.ack_mode,
            prefetch=upstream.prefetch_count,
            delay_s=upstream.reconnect_delay or 1,
            has_own_queue=True,
            cleans_up=upstream.resource_cleanup_mode != "never",
        )
        super().__init__(runtime, record, config)
        self.plan = exchange, upstream, config.author

    def labels(self) -> dict[str, str]:
        return {
            "type": "federation",
            "vhost": self.vhost.name,
            "name": self.name,
            "exchange": self.exchange.name,
            "upstream_exchange": self.upstream_exchange,
        }

    async def _attempt(self) -> bool:
        vhost = self.vhost.name
        Access(self._dialer.user(vhost), vhost).check(WRITE, "exchange", self.exchange.name)
        async with self._dialer.connect(self.config.sources) as source:
            layout = self._layout(source)
            self._check_identity(source, layout)
            await self._ensure_upstream_exchange(source)
            await ensure_queue(source, layout.queue, self._queue_arguments())
            queue = SourceQueue.at(
                source, layout.queue, layout.source, kind=self.upstream.queue_type
            )
            self._choose(queue)
            declare = partial(self._declare_internal, source, layout)
            if self.own_queues.former:  # They are about to be unbound, so bind this one first.
                await (await self._mirror(source, layout)).rebuild(declare)
                await self._empty_former_queues()
            mirror = await self._mirror(source, layout)
            return await self._carry(
                source,
                queue,
                alongside=partial(mirror.run, declare, self._note_running),
                # Two sites with one cluster name would otherwise each get half of the messages.
                exclusive=self.upstream.queue_type == "classic",
            )

    async def _mirror(self, source: AmqpClient, layout: Layout) -> BindingMirror:
        mirror = BindingMirror(self.exchange, source, layout)
        await mirror.find_existing()
        return mirror

    async def _prepare_destination(self, destination: AmqpClient) -> None:
        """The exchange exists for as long as its links do."""

    async def _unbind(self, source: AmqpClient, queue: SourceQueue) -> None:
        await remove_copies(source, queue.name)

    def _own_queue(self, source: AmqpClient) -> str:
        """Its internal exchange goes with it, and the copies with that."""
        return self._layout(source).queue

    def _layout(self, source: AmqpClient) -> Layout:
        site, vhost, name = self._site_name(), self.vhost.name, self.exchange.name
        queue = f"federation: {self.upstream_exchange} -> {site}"
        if source.uri.vhost != vhost:
            queue += f":{vhost}:{name}"
        elif self.upstream_exchange != name:
            queue += f":{name}"
        return Layout(site, self.upstream_exchange, fitted(queue), self.upstream.max_hops)

    def _check_identity(self, source: AmqpClient, layout: Layout) -> None:
        """A message from a site of the same name would seem, at its second hop, to have looped."""
        has_same_name = (source.cluster_name, source.uri.vhost) == (layout.site, self.vhost.name)
        if has_same_name and layout.max_hops > 1 and source.uri.host:
            raise LinkError(
                f"{source.uri.shown} is named '{layout.site}' too: "
                "give each site a cluster name of its own"
            )

    async def _ensure_upstream_exchange(self, source: AmqpClient) -> None:
        exchange, declare = self.exchange, commands.Exchange.Declare
        if not await source.exists(declare, exchange=self.upstream_exchange):
            await source.call(
                declare,
                exchange=self.upstream_exchange,
                exchange_type=exchange.type_name,
                durable=exchange.durable,
                auto_delete=exchange.auto_delete,
                arguments=exchange.arguments,
            )

    def _queue_arguments(self) -> Table:
        upstream = self.upstream
        limits = {"x-expires": upstream.expires, "x-message-ttl": upstream.message_ttl}
        given = {key: value for key, value in limits.items() if value is not None}
        return _PURPOSE | {"x-queue-type": upstream.queue_type} | given

    async def _declare_internal(self, source: AmqpClient, layout: Layout, name: str) -> None:
        """The special type keeps at the upstream what would only be dropped here.

        It is tried on a connection of its own, which a refusal closes.
        """
        fields = {"exchange": name, "durable": True, "internal": True, "auto_delete": True}
        arguments = _PURPOSE | {
            "x-max-hops": layout.max_hops,
            "x-downstream-name": layout.site,
            "x-downstream-vhost": self.vhost.name,
        }
        declare = commands.Exchange.Declare
        try:
            async with self._dialer.connect([source.uri]) as spare:
                await spare.call(
                    declare, exchange_type=FEDERATION_UPSTREAM, arguments=arguments, **fields
                )
        except LinkError as error:
            if error.code not in _UNKNOWN_TYPE:
                raise
            await source.call(declare, exchange_type="fanout", arguments=_PURPOSE, **fields)

    def _rewriter(self, source: AmqpClient, queue: SourceQueue, destination: AmqpClient) -> Rewrite:
        exchange, vhost = short_string(self.exchange.name), self.vhost.name
        max_hops, site = self.upstream.max_hops, self._site_name()
        step = {
            "uri": source.uri.shown,
            "exchange": queue.exchange,
            "cluster-name": source.cluster_name,
            "vhost": source.uri.vhost,
        }
        steps = {flag: encode_value(step | {"redelivered": flag}) for flag in (False, True)}

        def rewrite(delivery: ReceivedMessage) -> ReceivedMessage | None:
            tag, redelivered, address, raw, body, _ = delivery
            properties = Properties(raw)
            if not may_travel(properties, max_hops, site, vhost):
                return None
            trail = [steps[redelivered], *properties.header_items(RECEIVED_FROM)]
            properties.put_header_items(RECEIVED_FROM, trail)
            if not self.upstream.trust_user_id:
                properties.remove("user_id")
            if queue.stores_all:
                properties.put("delivery_mode", PERSISTENT)
            address = exchange + address[1 + address[0] :]
            return ReceivedMessage(tag, redelivered, address, properties.encode(), body)

        return rewrite
