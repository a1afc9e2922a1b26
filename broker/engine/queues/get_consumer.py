"""A consumer for callers outside the compiled code, which cannot subclass `Consumer` themselves."""

from typing import final

from leveret.broker.engine.queues.consumers import Consumer
from leveret.broker.engine.queues.delivery import Delivery
from leveret.broker.engine.queues.queue import Queue
from leveret.storage.formats.message import Message


@final
class GetConsumer(Consumer):
    """It keeps what `Queue.get` gives it. Its owner must resolve the deliveries."""

    def __init__(self, queue: Queue) -> None:
        super().__init__(queue, "", {})
        self.polls = True
        self.known_party = queue.vhost.shared.events.acting()
        self.deliveries: list[Delivery] = []
        self.messages: list[tuple[Message, bool, int]] = []
        """Each with whether it was redelivered, and how many it left behind."""

    def deliver(self, message: Message, delivery: Delivery | None, *, redelivered: bool) -> None:
        assert delivery is not None
        self.deliveries.append(delivery)
        self.messages.append((message, redelivered, self.queue.reported_count()))
