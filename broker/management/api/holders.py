"""Who holds a queue's unacknowledged messages.

Nothing leads from a slot to its delivery, so that delivering costs no more. The channels are
searched instead.
"""

from collections import Counter
from collections.abc import AsyncIterator

from leveret.broker.definitions.exporting import Json
from leveret.broker.engine.queues.delivery import Delivery
from leveret.broker.engine.queues.queue import Queue
from leveret.broker.hub.consumer import ClientConsumer
from leveret.broker.management.http.call import Call
from leveret.broker.management.http.routes import ApiRoutes, Level
from leveret.broker.management.pacing import paced
from leveret.storage.lanes.lane import Lane

routes = ApiRoutes()

Place = tuple[Lane, int]
"""With a sequence number."""


@routes.get("/api/queues/{vhost}/{queue}/holders", Level.MANAGEMENT)
async def list_holders(call: Call) -> object:
    """Those that hold the most come first. All the gets of one channel count as one holder."""
    queue = call.session().queue_to_read(call.path["queue"])
    counts, sizes = Counter[ClientConsumer](), Counter[ClientConsumer]()
    first_gets: dict[object, ClientConsumer] = {}
    async for delivery, consumer in _held(call, queue):
        holder = first_gets.setdefault(consumer.channel, consumer) if consumer.polls else consumer
        counts[holder] += 1
        sizes[holder] += delivery.body_bytes
    return [
        describe_holder(holder) | {"messages": count, "message_bytes": sizes[holder]}
        async for holder, count in paced(counts.most_common())
    ]


async def holders_of(call: Call, queue: Queue, places: set[Place]) -> dict[Place, Json]:
    """A message that a request to this API has, or that has just been answered, has none."""
    if not places:
        return {}
    return {
        place: describe_holder(consumer)
        async for delivery, consumer in _held(call, queue)
        if (place := (delivery.page.lane, delivery.seq())) in places
    }


def describe_holder(consumer: ClientConsumer) -> Json:
    channel, connection = consumer.channel, consumer.channel.connection
    is_subscribed = channel.deliveries.consumers.get(consumer.tag) is consumer
    return {
        "kind": "get" if consumer.polls else "consumer" if is_subscribed else "cancelled_consumer",
        "consumer_tag": None if consumer.polls else consumer.tag,
        "connection": connection.peer.name,
        "client_name": connection.client_name() or None,
        "channel": channel.number,
        "user": channel.session.access.user.name,
    }


async def _held(call: Call, queue: Queue) -> AsyncIterator[tuple[Delivery, ClientConsumer]]:
    """A stream does not count what its readers hold."""
    connections = list(call.runtime.hub.connections) if queue.unacked or queue.type.is_log else []
    deliveries = (
        delivery
        for connection in connections
        if connection.session is not None and connection.session.vhost is queue.vhost
        for channel in connection.list_channels()
        for delivery in channel.held_deliveries()
    )
    async for delivery in paced(deliveries):
        if delivery.queue is queue and isinstance(delivery.consumer, ClientConsumer):
            yield delivery, delivery.consumer
