"""A link of a federated queue: one queue here, taking spare messages from one upstream.

It consumes only while the queue here is empty and has a consumer with room. It consumes at a low
priority, so the upstream's own consumers come first, and so that one link is no demand to another.
"""

import asyncio
from functools import partial

from pamqp import commands

from leveret.broker.engine.arguments.rules import number
from leveret.broker.engine.queues.queue import Queue
from leveret.broker.engine.routing.routers.federation import RECEIVED_FROM
from leveret.broker.links.client import AmqpClient, ReceivedMessage
from leveret.broker.links.demand import LOW_PRIORITY, Demand
from leveret.broker.links.federation import Choice, FederationLink
from leveret.broker.links.link import disarm_copies
from leveret.broker.links.record import Record, SourceQueue
from leveret.broker.links.relay import Rewrite
from leveret.broker.server.runtime import Runtime
from leveret.protocol.content.properties import Properties
from leveret.protocol.content.strings import make_address, split_address
from leveret.protocol.content.tables import Table, decode_value, encode_value

_MOST_VISITS = 2**31
"""Any publisher can write the count, and one more must still fit a header."""


class QueueLink(FederationLink, Demand):
    def __init__(self, runtime: Runtime, record: Record, queue: Queue, choice: Choice) -> None:
        super().__init__(runtime, record, queue, choice)
        self.queue = queue
        self.may_cancel = not queue.auto_delete  # Its like upstream would go, with its messages.
        self._has_run = asyncio.Event()

    async def _attempt(self) -> bool:
        self._check_rights("")
        here, name = self.queue, self.source_name
        async with self._dialer.connect(self.config.sources) as source:
            if not await source.exists(commands.Queue.Declare, queue=name):
                await source.call(
                    commands.Queue.Declare,
                    queue=name,
                    durable=here.durable,
                    auto_delete=here.auto_delete,
                    arguments=here.arguments,
                )
            kind = here.type.name if here.type.stores_all else self.upstream.queue_type
            self._choose(queue := SourceQueue.at(source, name, kind=kind))
            consume = partial(
                self.serve,
                self.relay,
                on_ready=self._note_running,
                queue=name,
                consumer_tag=self.upstream.consumer_tag,
                arguments=LOW_PRIORITY,
            )
            return await self._carry(source, queue, consume)

    async def is_wanted(self) -> bool:
        return self.queue.ready_count() == 0 and self.queue.consumers.any_awake_from(0)

    async def await_change(self) -> None:
        self._has_run.clear()
        self.queue.after_next_run(self._has_run.set)
        await self._has_run.wait()

    def _rewriter(self, source: AmqpClient, queue: SourceQueue, destination: AmqpClient) -> Rewrite:
        address = make_address("", self.queue.name)
        place: Table = {"uri": source.uri.shown, "queue": queue.name}

        def rewrite(delivery: ReceivedMessage) -> ReceivedMessage:
            tag, redelivered, old, raw, body, _ = delivery
            properties = Properties(raw)
            if not properties.header_items(RECEIVED_FROM):
                exchange, key = split_address(old)
                properties.put_header("x-original-exchange", exchange)
                properties.put_header("x-original-routing-key", key)
            _note_visit(properties, place, redelivered=redelivered)
            disarm_copies(properties)
            self._adopt(properties, queue)
            return ReceivedMessage(tag, redelivered, address, properties.encode(), body)

        return rewrite


def _note_visit(properties: Properties, place: Table, *, redelivered: bool) -> None:
    """A message may go to and fro without limit, so each place is listed once, with a count."""
    visits, others = 0, []
    for raw in properties.header_items(RECEIVED_FROM):
        step = decode_value(raw)
        if isinstance(step, dict) and place.items() <= step.items():
            visits = number(step, "visit-count", 0) % _MOST_VISITS
        else:
            others.append(raw)
    latest = encode_value(place | {"redelivered": redelivered, "visit-count": visits + 1})
    properties.put_header_items(RECEIVED_FROM, [latest, *others])
