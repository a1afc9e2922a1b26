"""A shovel: from a queue, or an exchange and a key, to a queue or an exchange."""

import math
import time
from collections.abc import Callable
from functools import partial

import msgspec
from pamqp.commands import Exchange, Queue

from leveret.broker.engine.arguments.queue_types import queue_type
from leveret.broker.links.client import AmqpClient, LinkError, ReceivedMessage
from leveret.broker.links.components import SHOVEL
from leveret.broker.links.definitions import read_shovel
from leveret.broker.links.intake import Intake
from leveret.broker.links.link import (
    PERSISTENT,
    Link,
    LinkConfig,
    disarm_copies,
    ensure_queue,
    fitted,
)
from leveret.broker.links.record import Record, SourceQueue
from leveret.broker.links.relay import Rewrite
from leveret.broker.links.uris import parse_uris
from leveret.broker.server.runtime import Runtime
from leveret.protocol.content.properties import Properties
from leveret.protocol.content.strings import short_string
from leveret.protocol.content.tables import Table, encode_value

_FORWARDING_HEADER = "x-shovelled"
_TIMESTAMP_HEADER = "x-shovelled-timestamp"


class Shovel(Link):
    def __init__(self, runtime: Runtime, record: Record, name: str) -> None:
        parameters = record.vhost.parameters
        shovel = read_shovel(parameters.of(SHOVEL)[name])
        config = LinkConfig(
            key=name,
            title=f"shovel '{name}'",
            author=parameters.author(SHOVEL, name),
            sources=parse_uris(shovel.src_uri, "/"),
            destinations=parse_uris(shovel.dest_uri, "/"),
            ack_mode=shovel.ack_mode,
            prefetch=shovel.src_prefetch_count,
            delay_s=shovel.reconnect_delay,
            has_own_queue=bool(shovel.src_exchange),
            may_be_diverted=True,
        )
        super().__init__(runtime, record, config)
        self.name = name
        self.definition = shovel
        self.plan = shovel, config.author

    def labels(self) -> dict[str, str]:
        return {"type": "shovel", "vhost": self.vhost.name, "name": self.name}

    def ends(self) -> Table:
        """The queues, exchanges and keys that it is defined with, under the definition's keys."""
        given = msgspec.to_builtins(self.definition)
        kinds = ("queue", "exchange", "exchange-key")
        keys = [f"{end}-{kind}" for end in ("src", "dest") for kind in kinds]
        if self.definition.src_queue:
            keys.remove("src-exchange-key")
        return {key: given[key] for key in keys if given[key] is not None}

    def progress(self) -> Table:
        """What its status says beyond that of any link."""
        return {}

    async def _attempt(self) -> bool:
        shovel = self.definition
        async with self._dialer.connect(self.config.sources) as source:
            queue = await self._prepare_source(source)  # It fills even if the rest fails.
            self._choose(queue)
            await self._empty_former_queues()
            consume = partial(self._consume, queue)
            until_length = shovel.src_delete_after == "queue-length"
            is_done = await self._carry(source, queue, consume, until_length=until_length)
        if is_done:
            self.vhost.parameters.delete(SHOVEL, self.name)
        return is_done

    async def _consume(self, queue: SourceQueue, intake: Intake) -> None:
        tag, arguments = self.definition.src_consumer_name, self.definition.src_consumer_args
        await intake.consume(queue=queue.name, consumer_tag=tag, arguments=arguments)

    async def _prepare_source(self, source: AmqpClient) -> SourceQueue:
        shovel = self.definition
        name, key = shovel.src_queue or self._own_queue(source), shovel.src_exchange_key
        if shovel.src_exchange or not shovel.src_predeclared:
            await ensure_queue(source, name, shovel.src_queue_args)
        if shovel.src_exchange:
            await source.call(Queue.Bind, queue=name, exchange=shovel.src_exchange, routing_key=key)
        kind = await self._dialer.queue_type(source.uri, name) or queue_type(shovel.src_queue_args)
        return SourceQueue.at(source, name, shovel.src_exchange or "", key, kind)

    async def _prepare_destination(self, destination: AmqpClient) -> None:
        shovel = self.definition
        if shovel.dest_exchange:
            if not await destination.exists(Exchange.Declare, exchange=shovel.dest_exchange):
                raise _missing(destination, f"exchange '{shovel.dest_exchange}'")
        elif shovel.dest_queue and shovel.dest_predeclared:
            if not await destination.exists(Queue.Declare, queue=shovel.dest_queue):
                raise _missing(destination, f"queue '{shovel.dest_queue}'")
        elif shovel.dest_queue:
            await ensure_queue(destination, shovel.dest_queue, shovel.dest_queue_args)

    async def _unbind(self, source: AmqpClient, queue: SourceQueue) -> None:
        await source.call(
            Queue.Unbind, queue=queue.name, exchange=queue.exchange, routing_key=queue.routing_key
        )

    def _own_queue(self, source: AmqpClient) -> str:
        """It is durable, where RabbitMQ's is exclusive, so that an outage loses nothing."""
        shovel = self.definition
        owner = f"{self._site_name()}:{self.vhost.name}:{self.name}"
        return fitted(f"shovel: {shovel.src_exchange} ({shovel.src_exchange_key}) -> {owner}")

    def _quota(self) -> float:
        limit = self.definition.src_delete_after
        return max(0, limit - self.relay.acked) if isinstance(limit, int) else math.inf

    def _rewriter(self, source: AmqpClient, queue: SourceQueue, destination: AmqpClient) -> Rewrite:
        shovel = self.definition
        names = shovel.dest_exchange, shovel.dest_exchange_key
        if shovel.dest_queue:
            names = "", shovel.dest_queue
        exchange, key = (None if name is None else short_string(name) for name in names)
        edit = self._editor(source, queue, destination)

        def rewrite(delivery: ReceivedMessage) -> ReceivedMessage:
            tag, redelivered, old, properties, body, _ = delivery
            address = (exchange or old[: 1 + old[0]]) + (key or old[1 + old[0] :])
            if key is not None and b"CC" in properties:
                disarm_copies(disarmed := Properties(properties))
                properties = disarmed.encode()
            return ReceivedMessage(tag, redelivered, address, edit(properties), body)

        return rewrite

    def _editor(
        self, source: AmqpClient, queue: SourceQueue, destination: AmqpClient
    ) -> Callable[[bytes], bytes]:
        shovel = self.definition
        stamp = encode_value(
            {
                "shovelled-by": self._runtime.hub.cluster_name(),
                "shovel-type": "dynamic",
                "shovel-name": self.name,
                "shovel-vhost": self.vhost.name,
                "src-uri": source.uri.shown,
                "dest-uri": destination.uri.shown,
                **self.ends(),
            }
        )
        overrides: Table = {"delivery_mode": PERSISTENT} if queue.stores_all else {}
        overrides |= shovel.dest_publish_properties
        if overrides or shovel.dest_add_forward_headers or shovel.dest_add_timestamp_header:
            return partial(self._edit, overrides, stamp)
        return bytes

    def _edit(self, overrides: Table, stamp: bytes, raw: bytes) -> bytes:
        shovel, properties = self.definition, Properties(raw)
        for name, value in overrides.items():
            properties.put(name, value)
        if shovel.dest_add_forward_headers:
            earlier = properties.header_items(_FORWARDING_HEADER)
            properties.put_header_items(_FORWARDING_HEADER, [stamp, *earlier])
        if shovel.dest_add_timestamp_header:
            properties.put_header(_TIMESTAMP_HEADER, int(time.time()))
        return properties.encode()


def _missing(destination: AmqpClient, subject: str) -> LinkError:
    return LinkError(f"{destination.uri.shown}: NOT_FOUND - no {subject}")
