"""A consumer's outcomes, as the engine has them."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Final, final

from leveret.broker.engine.core import costs
from leveret.broker.engine.core.scheduler import Task
from leveret.broker.engine.messages import derive
from leveret.broker.engine.messages.lazy_properties import parsing_cost
from leveret.broker.engine.queues.delivery import ACK, REJECT, RELEASE, RETRY, Delivery
from leveret.broker.engine.queues.requeues import amend
from leveret.protocol.amqp10 import descriptors
from leveret.protocol.amqp10.errors import invalid
from leveret.protocol.amqp10.messages import annotated
from leveret.protocol.amqp10.performatives import Disposition, distance
from leveret.protocol.content.errors import AmqpError

if TYPE_CHECKING:
    from leveret.broker.amqp10.channel import Channel

_UNDECIDED: Final = (descriptors.NONE, descriptors.RECEIVED)
_GIVEN_BACK: Final = (descriptors.RELEASED, descriptors.MODIFIED, *_UNDECIDED)


def settle(channel: Channel, disposition: Disposition) -> None:
    """Ids that are not unsettled are passed over."""
    if not disposition.is_receiver or (disposition.state in _UNDECIDED and not disposition.settled):
        return
    deliveries, outcome = channel.deliveries, _outcome_of(disposition)
    channel.scheduler.budget -= 1 if outcome == ACK else costs.METHOD
    # A delivery's id is one less than its tag, and wraps around.
    first = deliveries.last_tag - distance(disposition.first + 1, deliveries.last_tag)
    last = min(first + distance(disposition.first, disposition.last), deliveries.last_tag)
    done = partial(_end_waiting, channel, disposition)
    if disposition.annotations:
        channel.hold()
        Annotating(channel, deliveries.tags_between(first, last), disposition, outcome).wake()
    elif first == last:
        if first in deliveries.unacked:
            deliveries.resolve(first, outcome)
        _answer(channel, disposition)
    elif deliveries.resolve_tags(deliveries.tags_between(first, last), outcome, done):
        _answer(channel, disposition)
    else:
        channel.hold()


def _outcome_of(disposition: Disposition) -> int:
    """One that is settled with no outcome has the source's default, which is `released`."""
    if disposition.state == descriptors.ACCEPTED:
        return ACK
    if disposition.state == descriptors.REJECTED or disposition.is_undeliverable:
        return REJECT
    if disposition.state not in _GIVEN_BACK:
        raise invalid("a disposition has a state that is no outcome, such as a transaction's")
    return RETRY if disposition.has_failed else RELEASE


def _answer(channel: Channel, disposition: Disposition) -> None:
    if not disposition.settled:
        first, last, state = disposition.first, disposition.last, disposition.raw_state
        channel.amqp.writer.settle(channel.number, first, last, state, received=False)
        channel.amqp.touch()


def _end_waiting(channel: Channel, disposition: Disposition) -> None:
    if channel.is_open:
        _answer(channel, disposition)
        channel.release()


@final
class Annotating(Task):
    """A `modified` with annotations stores each message anew, which may take reading it back."""

    def __init__(
        self, channel: Channel, tags: Iterable[int], disposition: Disposition, outcome: int
    ) -> None:
        super().__init__(channel.scheduler)
        self._channel = channel
        self._tags = deque(tags)
        self._disposition = disposition
        self._outcome = outcome
        self._is_done = False  # A task that leaves the budget spent is run again.

    def describe(self) -> str:
        return f"a modified outcome on {self._channel.name()}"

    def run(self) -> None:
        channel = self._channel
        while self._tags and channel.is_open:
            delivery = channel.deliveries.unacked.get(self._tags[0])
            try:
                if self.scheduler.budget <= 0 or not (delivery is None or self._amend(delivery)):
                    return
            except AmqpError as error:
                channel.fail(error)
                return
            self.scheduler.budget -= 1
            tag = self._tags.popleft()
            if delivery is not None:
                channel.deliveries.resolve(tag, self._outcome)
        if not self._is_done:
            self._is_done = True
            _end_waiting(channel, self._disposition)

    def _amend(self, delivery: Delivery) -> bool:
        """False if it must wait. On a full disk it goes without, as its outcome may make room."""
        queue, store = delivery.queue, self._channel.session.vhost.store
        if queue.deleted or queue.type.is_log or store.space.full:
            return True
        if self.scheduler.must_wait_for_disk(self):
            return False
        message, given = delivery.message(), self._disposition.annotations
        if message is None:
            store.pager.load(delivery.page, self.wake)
            return False
        self.scheduler.budget -= costs.DEAD_LETTER + 2 * parsing_cost(message)
        self.scheduler.budget -= len(given) // costs.AMQP10_BYTES_PER_UNIT
        copy = derive.retimed(message, message.time_ms)
        copy.properties, annex = annotated(message.properties, message.annex(), given)
        copy.hidden, copy.first_id = annex or message.hidden, message.first_id
        amend(delivery, copy)
        return True
