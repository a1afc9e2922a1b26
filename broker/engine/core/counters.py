"""Counts of what has happened since the start. They only grow; rates are derived elsewhere.

They are plain attributes, under RabbitMQ's names, as that is all that a message's path can afford.
"""

from __future__ import annotations

from typing import Final, final

_SIZE_LIMITS: Final = (100, 1000, 10**4, 10**5, 10**6, 10**7, 5 * 10**7, 10**8)


@final
class Traffic:
    """The messages of a queue, an exchange, a channel or a virtual host."""

    def __init__(self) -> None:
        self.publish = 0
        self.publish_out = 0
        """Publishes, once for each queue that they were routed to."""
        self.publish_confirmed = 0
        """Publishes that asked for a confirm."""
        self.confirm = 0
        self.return_unroutable = 0
        self.drop_unroutable = 0
        self.deliver = 0
        self.deliver_no_ack = 0
        self.get = 0
        self.get_no_ack = 0
        self.get_empty = 0
        self.redeliver = 0
        self.ack = 0
        # Only queues and virtual hosts have the rest. The first five are dead-lettered or not.
        self.expired = 0
        self.dropped = 0
        """Pushed out by a length limit."""
        self.refused = 0
        """Publishes that a full queue did not take."""
        self.rejected = 0
        """By a consumer, without a requeue."""
        self.delivery_limit = 0
        """Requeued more often than that allows."""
        self.dead_lettered = 0
        """Those of the above that another queue took."""

    def count_publish(self, queues: int) -> None:
        self.publish += 1
        self.publish_out += queues

    def count_unroutable(self, *, returned: bool) -> None:
        if returned:
            self.return_unroutable += 1
        else:
            self.drop_unroutable += 1

    def count_delivery(self, *, polled: bool, no_ack: bool, redelivered: bool) -> None:
        if polled and no_ack:
            self.get_no_ack += 1
        elif polled:
            self.get += 1
        elif no_ack:
            self.deliver_no_ack += 1
        else:
            self.deliver += 1
        if redelivered:
            self.redeliver += 1

    def add(self, other: Traffic) -> None:
        self.publish += other.publish
        self.publish_out += other.publish_out
        self.publish_confirmed += other.publish_confirmed
        self.confirm += other.confirm
        self.return_unroutable += other.return_unroutable
        self.drop_unroutable += other.drop_unroutable
        self.deliver += other.deliver
        self.deliver_no_ack += other.deliver_no_ack
        self.get += other.get
        self.get_no_ack += other.get_no_ack
        self.get_empty += other.get_empty
        self.redeliver += other.redeliver
        self.ack += other.ack
        self.expired += other.expired
        self.dropped += other.dropped
        self.refused += other.refused
        self.rejected += other.rejected
        self.delivery_limit += other.delivery_limit
        self.dead_lettered += other.dead_lettered


@final
class Octets:
    def __init__(self) -> None:
        self.received = 0
        self.sent = 0


@final
class Churn:
    def __init__(self) -> None:
        self.connection_created = 0
        self.connection_closed = 0
        self.channel_created = 0
        self.channel_closed = 0
        self.queue_declared = 0
        self.queue_created = 0
        self.queue_deleted = 0


@final
class Bucket:
    def __init__(self, limit_bytes: int) -> None:
        self.limit_bytes = limit_bytes
        self.count = 0


@final
class BodySizes:
    """A histogram of published bodies. Each is in the first bucket that it fits, if any."""

    def __init__(self) -> None:
        self.buckets = [Bucket(limit_bytes) for limit_bytes in _SIZE_LIMITS]
        self.count = 0
        self.total_bytes = 0

    def add(self, body_bytes: int) -> None:
        self.count += 1
        self.total_bytes += body_bytes
        for bucket in self.buckets:
            if body_bytes <= bucket.limit_bytes:
                bucket.count += 1
                return
