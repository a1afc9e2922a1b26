"""A link of a federated exchange, which pulls what is bound to it from one upstream."""

from functools import partial

from pamqp import commands

from leveret.broker.engine.routing.exchange import FEDERATION_UPSTREAM, Exchange
from leveret.broker.engine.routing.routers.federation import RECEIVED_FROM, may_travel
from leveret.broker.links.binding_mirror import BindingMirror, Layout, remove_copies
from leveret.broker.links.client import AmqpClient, LinkError, ReceivedMessage
from leveret.broker.links.federation import Choice, FederationLink
from leveret.broker.links.intake import Intake
from leveret.broker.links.link import ensure_queue, fitted
from leveret.broker.links.record import Record, SourceQueue
from leveret.broker.links.relay import Rewrite
from leveret.broker.server.runtime import Runtime
from leveret.protocol.content.errors import Reply
from leveret.protocol.content.properties import Properties
from leveret.protocol.content.strings import short_string
from leveret.protocol.content.tables import Table, encode_value

_PURPOSE: Table = {"x-internal-purpose": "federation"}
_UNKNOWN_TYPE = (Reply.COMMAND_INVALID, Reply.PRECONDITION_FAILED)
"""How RabbitMQ 3 and 4 refuse an exchange type whose plugin is off."""
_RENEWAL_DELAYS = 5
"""Bindings are renewed after this many times the reconnect delay."""


class ExchangeLink(FederationLink):
    def __init__(
        self, runtime: Runtime, record: Record, exchange: Exchange, choice: Choice
    ) -> None:
        super().__init__(runtime, record, exchange, choice)
        self.exchange = exchange

    async def _attempt(self) -> bool:
        self._check_rights(self.exchange.name)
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
            renewal_s = max(1, _RENEWAL_DELAYS * self.config.delay_s)

            async def consume(intake: Intake) -> None:
                # Two sites with one cluster name would otherwise each get half of the messages.
                await intake.consume(queue=queue.name, exclusive=not queue.stores_all)
                await mirror.run(declare, self._note_running, renewal_s)

            return await self._carry(source, queue, consume)

    async def _mirror(self, source: AmqpClient, layout: Layout) -> BindingMirror:
        mirror = BindingMirror(self.exchange, source, layout)
        await mirror.find_existing()
        return mirror

    async def _unbind(self, source: AmqpClient, queue: SourceQueue) -> None:
        await remove_copies(source, queue.name)

    def _own_queue(self, source: AmqpClient) -> str:
        """Its internal exchange goes with it, and the copies with that."""
        return self._layout(source).queue

    def _layout(self, source: AmqpClient) -> Layout:
        site, vhost, name = self._site_name(), self.vhost.name, self.exchange.name
        queue = f"federation: {self.source_name} -> {site}"
        if source.uri.vhost != vhost:
            queue += f":{vhost}:{name}"
        elif self.source_name != name:
            queue += f":{name}"
        return Layout(site, self.source_name, fitted(queue), self.upstream.max_hops)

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
        if not await source.exists(declare, exchange=self.source_name):
            await source.call(
                declare,
                exchange=self.source_name,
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
            self._adopt(properties, queue)
            address = exchange + address[1 + address[0] :]
            return ReceivedMessage(tag, redelivered, address, properties.encode(), body)

        return rewrite
