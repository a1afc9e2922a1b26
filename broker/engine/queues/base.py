"""What routing can put a message into: a queue, or where an exchange delays or remembers it."""

from typing import Final

from leveret.broker.engine.core.resource import Declaration, Resource
from leveret.broker.engine.core.scope import Scope
from leveret.storage.formats.message import Message
from leveret.storage.lanes.lane import Lane

LANES_PER_QUEUE: Final = 1024
"""A lane's id is its queue's id times this, plus its number within the queue."""

# What came of offering a message, as flags.
LOGGED: Final = 1
"""The message is safe only once the log is committed."""
REFUSED: Final = 2
"""At least one queue was full."""
REPEATED: Final = 4
"""At least one queue dropped it as a repeat."""
UNROUTED: Final = 8
"""It reached no queue."""
FANNING_OUT: Final = 16
"""It is still on its way to its queues, so the other flags are yet to come."""


class BaseQueue(Resource):
    """It keeps messages in numbered lanes, each made when it is first needed."""

    def __init__(
        self, vhost: Scope, declaration: Declaration, number: int, lanes: int, *, stored: bool
    ) -> None:
        super().__init__(vhost, "queue", declaration, stored=stored)
        self.id = number
        self.is_recent_history = False
        """If so it comes last in a route, and a message that reaches nothing else is unroutable."""
        self.lanes: list[Lane] = []
        """Highest number first."""
        self._numbered: list[Lane | None] = [None] * lanes

    def check(self, message: Message) -> None:
        """Raise ChannelError if a client may not send this message here. Any is fine for most."""

    def keeps(self, message: Message) -> bool:
        """Whether a message would outlast a restart here."""
        return self.stored

    def refuses(self, message: Message) -> bool:
        return False

    def expires_by(self, message: Message, time_ms: int) -> bool:
        """Whether a message that it took now would be past its TTL by then."""
        return False

    def dead_letters_refused(self) -> bool:
        """Whether a message that it refuses goes to its dead-letter exchange."""
        return False

    def enqueue(self, message: Message) -> bool:
        """Take a message whatever the limits, and say whether a confirm must wait for the log."""
        raise NotImplementedError

    def offer(self, message: Message, *, deduplicate: bool) -> int:
        """Take a published message if the limits allow, and return the flags that apply."""
        return LOGGED if self.enqueue(message) else 0

    def last_id(self, message: Message) -> bytes:
        """The packed id of the message that it has just taken, or nothing if it gives none."""
        return b""

    def keeps_history(self) -> bool:
        return False

    def count_refusal(self, message: Message) -> None:
        self.traffic.refused += 1
        self.vhost.traffic.refused += 1

    def count_dead_letter(self) -> None:
        self.traffic.dead_lettered += 1
        self.vhost.traffic.dead_lettered += 1

    def recover(self) -> None:
        """Take up what the store holds under this queue's id."""
        for number in range(len(self._numbered)):
            if self.has_stored_lane(number):
                self.lane(number)

    def destroy(self) -> None:
        """Let go of everything. Only the virtual host calls this."""
        raise NotImplementedError

    def ready_count(self) -> int:
        count = 0
        for lane in self.lanes:
            count += lane.ready
        return count

    def has_backlog(self) -> bool:
        """Whether what it is given may stay, and so has to be written out."""
        return self.ready_count() > 0

    def ready_bytes(self) -> int:
        size = 0
        for lane in self.lanes:
            size += lane.ready_bytes
        return size

    def priorities(self) -> int:
        return len(self._numbered)

    def lane(self, number: int) -> Lane:
        lane = self._numbered[number]
        if lane is None:
            lane = self._numbered[number] = self.open_lane(number)
            self.lanes = [each for each in reversed(self._numbered) if each is not None]
        return lane

    def has_stored_lane(self, number: int) -> bool:
        return self.id * LANES_PER_QUEUE + number in self.vhost.store.contents.lanes

    def open_lane(self, number: int) -> Lane:
        """It is not one of `lanes`, unless `lane` asked for it."""
        return self.vhost.store.lane(self.id * LANES_PER_QUEUE + number, durable=self.stored)

    def drop_lanes(self) -> None:
        for lane in self.lanes:
            self.vhost.store.drop(lane)


def is_routed(queues: list[BaseQueue]) -> bool:
    return len(queues) > 0 and not queues[0].is_recent_history


def publish_to(queue: BaseQueue, message: Message, *, deduplicate: bool) -> int:
    """Offer a message, and name the queue in the log should that meet a bug."""
    try:
        return queue.offer(message, deduplicate=deduplicate)
    except Exception as error:
        error.add_note(f"This was in a publish to {queue.describe()}.")
        raise
