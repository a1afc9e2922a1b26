"""A shovel with `migrate`: it takes a queue over from another broker, as `leveret migrate` asks.

Messages go into the one queue, under the addresses that they came with. It takes none away from
the source's own consumers while there is no consumer here, for they could expire unread.
"""

import asyncio
from contextlib import suppress
from functools import partial

from pamqp import commands

from leveret.broker.engine.arguments.queue_types import STREAM
from leveret.broker.engine.arguments.rules import number
from leveret.broker.engine.queues.queue import Queue
from leveret.broker.links.client import AmqpClient, LinkError, ReceivedMessage
from leveret.broker.links.demand import LOW_PRIORITY, Demand
from leveret.broker.links.intake import Intake
from leveret.broker.links.record import Hold, Record, SourceQueue
from leveret.broker.links.relay import Rewrite
from leveret.broker.links.shovel import Shovel
from leveret.broker.server.runtime import Runtime
from leveret.broker.server.tasks import first_of
from leveret.protocol.content.properties import Properties
from leveret.protocol.content.tables import Table

_OFFSET = "x-stream-offset"
_POLL_S = 0.5


class Migration(Shovel, Demand):
    def __init__(self, runtime: Runtime, record: Record, name: str) -> None:
        super().__init__(runtime, record, name)
        self.config = self.config._replace(only_queue=self.definition.dest_queue)
        self._ready: int | None = None
        self._other_consumers: int | None = None
        self._end_offset = 0
        """A stream's, when the link connected."""
        self._last_offered: ReceivedMessage | None = None

    def progress(self) -> Table:
        """Each figure is None while it is not known."""
        return {
            "src_ready": self._ready,
            "src_consumers": self._other_consumers,
            "src_offset": self._hold.offset if self._hold else None,
        }

    async def run(self) -> None:
        await first_of(self._runtime, super().run(), self._keep_destination(), self._keep_offset())

    async def is_wanted(self) -> bool:
        assert self.relay.intake is not None
        source, name = self.relay.intake.source, self.definition.src_queue or ""
        status = await source.status(name)
        self._ready = status.message_count
        self._other_consumers = max(0, status.consumer_count - bool(source.consumer_tag))
        here = self._destination()
        return not self._other_consumers or (here is not None and bool(here.consumers.all))

    async def await_change(self) -> None:
        await asyncio.sleep(_POLL_S)

    async def _consume(self, queue: SourceQueue, intake: Intake) -> None:
        fields = {"queue": queue.name, "consumer_tag": self.definition.src_consumer_name}
        given = self.definition.src_consumer_args
        if queue.kind == STREAM:  # Reading it takes nothing from anyone.
            self._end_offset = await self._find_end(queue)
            offset = self._note_offset()
            start = given.get(_OFFSET, "first") if offset is None else offset
            self._ready = max(0, self._end_offset - (start if isinstance(start, int) else 0))
            await intake.consume(arguments=given | {_OFFSET: start}, **fields)
        else:
            arguments = LOW_PRIORITY | given
            await self.serve(self.relay, intake, self._note_running, arguments=arguments, **fields)

    async def _find_end(self, stream: SourceQueue) -> int:
        """AMQP tells of a stream's offsets only by delivering from it."""
        async with self._dialer.connect([stream.uri]) as probe:
            deliveries: asyncio.Queue[ReceivedMessage] = asyncio.Queue()
            probe.on_delivery = deliveries.put_nowait
            await probe.call(commands.Basic.Qos, prefetch_count=1)
            await probe.consume(queue=stream.name, arguments={_OFFSET: "last"})
            with suppress(TimeoutError):
                async with asyncio.timeout(_POLL_S):
                    return _offset_of(await deliveries.get()) + 1
        return 0

    def _rewriter(self, source: AmqpClient, queue: SourceQueue, destination: AmqpClient) -> Rewrite:
        """The link's end here routes nothing, so the address and any CC header can stay."""
        edit = self._editor(source, queue, destination)

        def rewrite(delivery: ReceivedMessage) -> ReceivedMessage:
            self._last_offered = delivery
            return delivery._replace(properties=edit(delivery.properties))

        return rewrite

    def _destination(self) -> Queue | None:
        """None if it is missing, or if the link's author may not enter its virtual host."""
        name, vhosts = self.config.destinations[0].vhost, self._runtime.node.vhosts
        with suppress(LinkError):
            if name in vhosts and self._dialer.user(name).may_enter(name):
                return vhosts[name].queues.get(self.definition.dest_queue or "")
        return None

    def _keep(self, hold: Hold) -> None:
        super()._keep(hold)
        self._last_offered = None  # Its offset was another stream's.

    async def _keep_destination(self) -> None:
        """It must not expire, with what it has been given, before its consumers come."""
        while True:
            if (queue := self._destination()) is not None:
                queue.note_use()
            await asyncio.sleep(_POLL_S)

    async def _keep_offset(self) -> None:
        relay = self.relay
        try:
            while True:
                await relay.until(partial(lambda before: relay.forwarded > before, relay.forwarded))
                self._note_offset()
        finally:
            self._note_offset()

    def _note_offset(self) -> int | None:
        """Store where to go on in a stream: at the first message that is not confirmed here."""
        hold, oldest = self._hold, self.relay.held.oldest()
        if hold is None or hold.queue.kind != STREAM:
            return None
        if (delivery := oldest or self._last_offered) is not None:
            offset = _offset_of(delivery) + (oldest is None)
            self._record.note_offset(hold, offset)
            self._ready = max(0, self._end_offset - offset)
        return hold.offset


def _offset_of(delivery: ReceivedMessage) -> int:
    return number(Properties(delivery.properties).headers(), _OFFSET, 0)
