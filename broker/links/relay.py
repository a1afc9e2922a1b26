"""Carrying messages from one client to another. Either can be replaced while the other stays.

A message is held from its delivery until the destination has confirmed it. One that is nacked, or
under way when the destination fails, is offered again from here. After such trouble, one message
goes alone, and each confirm lets one more be under way. So a message that makes the destination
close its channel ends up first, and those before it are not sent again at every try.

The source is not read while the destination's socket is full, or too many bytes are held.
"""

import asyncio
import heapq
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import takewhile

from leveret.broker.links.client import AmqpClient, ReceivedMessage
from leveret.broker.links.holding import HeldMessages
from leveret.broker.links.intake import Intake
from leveret.protocol.content.errors import AmqpError
from leveret.storage.sizes import MIB

Rewrite = Callable[[ReceivedMessage], ReceivedMessage | None]
"""Gives what to publish for a delivery, or None to drop it."""

REFUSING = "the destination refuses messages"

_HELD_BYTES = 8 * MIB
_FIRST_RETRY_S = 0.05
_STUCK_RETRY_S = 0.4
"""A destination that has nacked for this long is not just keeping pace with its consumers."""
_LAST_RETRY_S = 2.0


class Relay:
    def __init__(self, on_stuck: Callable[[ReceivedMessage | None], None]) -> None:
        """`on_stuck` hears of the oldest message when it cannot go on, and of None once it has."""
        self.held = HeldMessages()
        self.intake: Intake | None = None
        self.destination: AmqpClient | None = None
        self.forwarded = 0
        self.acked = 0
        self._on_stuck = on_stuck
        self._stuck: ReceivedMessage | None = None
        self._rewrite: Rewrite = lambda delivery: delivery
        self._published = 0
        self._unconfirmed: dict[int, int] = {}
        """Delivery tags by the number of the publish, in order."""
        self._waiting: list[int] = []
        """A heap of the tags of all others that are held."""
        self._window: float = math.inf
        """The most publishes that may be unconfirmed."""
        self._retry: asyncio.TimerHandle | None = None
        self._retry_s = 0.0
        """The last wait after a nack, or zero if a message has been accepted since."""
        self._changed = asyncio.Event()

    @property
    def hindrance(self) -> str:
        """Why a destination that is connected takes nothing for now, if that is known."""
        if self.destination is None:
            return ""
        if self.destination.blocked_by:
            return f"the destination is blocked: {self.destination.blocked_by}"
        if (oldest := self.held.oldest()) and oldest.oversize_bytes:
            return f"a message of {oldest.oversize_bytes} bytes exceeds max_message_size"
        return REFUSING if self._retry_s else ""

    @property
    def is_stalled(self) -> bool:
        return self.destination is None or self.destination.failure.done() or bool(self.hindrance)

    async def until(self, condition: Callable[[], object]) -> None:
        """Wait for something about the relay or its clients to be true."""
        while not condition():
            self._changed.clear()
            await self._changed.wait()

    def hold(self, held: HeldMessages) -> None:
        """Go on with these messages in place of any others. Call it with neither end attached."""
        self.held, self._stuck = held, held.oldest()

    @contextmanager
    def taking_from(self, intake: Intake) -> Iterator[None]:
        """Enter it only while nothing is held: tags begin anew on each connection."""
        self.intake = intake
        self.held.may_return = intake.ack_mode == "on-confirm"
        intake.source.on_delivery = self._on_delivery
        intake.source.on_activity = self.flush
        try:
            yield
        finally:
            intake.cancel()
            self.intake = None
            self._note_stuck()

    @contextmanager
    def sending_to(self, destination: AmqpClient, rewrite: Rewrite) -> Iterator[None]:
        """The destination must be in confirm mode, and have published nothing."""
        self.destination, self._rewrite = destination, rewrite
        self._published, self._waiting = 0, list(self.held.by_tag)
        self._window = 1 if self.held else math.inf
        destination.on_confirm = self._on_confirm
        destination.on_activity = self.flush
        try:
            self.flush()
            yield
        finally:
            if self._retry is not None:
                self._retry.cancel()
            self.destination, self._retry, self._retry_s = None, None, 0
            self._unconfirmed.clear()
            self.flush()

    def flush(self) -> None:
        """Send whatever is due to either end."""
        destination, intake = self.destination, self.intake
        if destination is not None:
            self._offer_waiting(destination)
            destination.flush()
        if intake is not None and intake.is_open:
            self.acked += intake.flush()
            is_full = destination is not None and destination.is_full
            intake.source.set_paused(is_full or self.held.size_bytes > _HELD_BYTES)
        if self._stuck is not None and self._stuck is not self.held.oldest():
            self._stuck = None
            self._on_stuck(None)
        if self.is_stalled and not 0 < self._retry_s < _STUCK_RETRY_S:
            self._note_stuck()
        self._changed.set()

    def _note_stuck(self) -> None:
        if (oldest := self.held.oldest()) is not self._stuck:
            self._stuck = oldest
            self._on_stuck(oldest)

    def _on_delivery(self, delivery: ReceivedMessage) -> None:
        if self.intake is None or not self.intake.take(delivery.tag):
            return  # It goes back to its queue as the connection closes.
        if self.held.is_repeat(delivery):
            self.intake.settle(delivery.tag)
        else:
            self.held.add(delivery)
            heapq.heappush(self._waiting, delivery.tag)

    def _offer_waiting(self, destination: AmqpClient) -> None:
        waiting, held = self._waiting, self.held.by_tag
        if self._retry is not None or destination.failure.done():
            return
        try:
            while waiting and len(self._unconfirmed) < self._window:
                if held[waiting[0]].oversize_bytes:
                    return
                self._offer(destination, held[heapq.heappop(waiting)])
        except AmqpError as error:
            destination.fail(f"a message cannot be forwarded: {error.reason}")

    def _offer(self, destination: AmqpClient, delivery: ReceivedMessage) -> None:
        message = self._rewrite(delivery)
        if message is None:
            self._release(delivery.tag)
            return
        self._published += 1
        self._unconfirmed[self._published] = delivery.tag
        # What the default exchange cannot route was meant for a queue that has vanished.
        destination.publish(message, mandatory=message.address[0] == 0)
        if self.intake is not None and self.intake.ack_mode == "on-publish":
            self.intake.settle(delivery.tag)

    def _on_confirm(self, last: int, multiple: bool, accepted: bool) -> None:
        unconfirmed = self._unconfirmed
        numbers = list(takewhile(lambda each: each <= last, unconfirmed)) if multiple else [last]
        tags = [unconfirmed.pop(number) for number in numbers if number in unconfirmed]
        if accepted:
            for tag in tags:
                self._release(tag)
            self.forwarded += len(tags)
            self._window += len(tags)
            if self._retry is None:
                self._retry_s = 0
            return
        for tag in tags:
            heapq.heappush(self._waiting, tag)
        if self._retry is None:
            self._retry_s = min(2 * self._retry_s, _LAST_RETRY_S) or _FIRST_RETRY_S
            self._retry = asyncio.get_running_loop().call_later(self._retry_s, self._try_again)

    def _release(self, tag: int) -> None:
        delivery = self.held.remove(tag)
        if self.intake is not None and self.intake.is_open:
            self.intake.settle(tag)
        else:
            self.held.note_unacked(delivery)

    def _try_again(self) -> None:
        self._retry, self._window = None, 1
        self.flush()
