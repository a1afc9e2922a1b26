"""An open transaction. `vhosts/commit.py` applies it."""

from typing import Final, final

from leveret.broker.engine.core.memory import ARGUMENT_BYTES, ROUTE_BYTES
from leveret.broker.engine.messages.lazy_properties import parsing_cost
from leveret.broker.engine.operations.publishing import PublishClaim, claim_of
from leveret.broker.engine.operations.session import Session
from leveret.broker.engine.queues.base import BaseQueue
from leveret.broker.engine.queues.delivery import Delivery
from leveret.broker.engine.queues.queue import Queue
from leveret.broker.engine.vhosts.commit import Commit, CommitListener
from leveret.storage.formats.message import Message
from leveret.storage.sizes import MIB

_SPOOL_BYTES: Final = MIB
_POINTER_BYTES: Final = 16


@final
class Transaction:
    def __init__(self, session: Session) -> None:
        self.size_bytes = 0
        """Of its messages, wherever they are."""
        self.follows_outcomes = True
        """False if the last commit settled no delivery."""
        self._open = Commit(session.vhost)
        self._session = session
        self._tags: list[int] = []
        # Once it is spooled, it keeps the rights that its messages need, and each route once.
        self._claims: set[PublishClaim] = set()
        self._routes: dict[tuple[BaseQueue, ...], list[BaseQueue]] = {}
        self._last_route: list[BaseQueue] = []

    def operations(self) -> int:
        return len(self._open.publishes) + len(self._open.outcomes)

    def publish_count(self) -> int:
        return len(self._open.publishes)

    def deliveries(self) -> list[Delivery]:
        return [delivery for delivery, _ in self._open.outcomes]

    def memory_bytes(self) -> int:
        return self._open.memory_bytes

    def is_large(self) -> bool:
        return self.size_bytes > _SPOOL_BYTES

    def is_spooled(self) -> bool:
        return self._open.spool is not None

    def add_message(self, message: Message, queues: list[BaseQueue], *, mandatory: bool) -> None:
        if queues is not self._last_route:
            self._last_route = self._routes.setdefault(tuple(queues), queues)
            if self._last_route is queues:
                self._open.count(_POINTER_BYTES * len(queues))
        self.size_bytes += message.footprint_bytes()
        self._open.add_publish(message, self._last_route, mandatory=mandatory)
        if self.is_spooled():
            self._note_claim(message)
        elif self.is_large():
            self.spool()
        self._session.producer.note_feeding(None if self.is_spooled() else queues)

    def add_outcome(self, tag: int, delivery: Delivery, outcome: int) -> None:
        """`tag` is the client's name for the delivery."""
        self._tags.append(tag)
        self._open.add_outcome(delivery, outcome)

    def spool(self) -> None:
        """Let its messages leave memory."""
        if self._open.publishes and not self.is_spooled():
            for publish in self._open.publishes:
                assert publish.message is not None
                self._note_claim(publish.message)
            self._open.open_spool()

    def review(self) -> set[Queue]:
        """Raise ChannelError if a publish is no longer allowed. Returns the queues it reads."""
        held = [] if self.is_spooled() else [each.message for each in self._open.publishes]
        for claim in self._claims | {claim_of(message) for message in held if message is not None}:
            self._session.producer.review(claim)
        return {delivery.queue for delivery, _ in self._open.outcomes}

    def commit(self, listener: CommitListener) -> Commit:
        """The next transaction is open at once, whether this one `is_done` or not."""
        self.follows_outcomes = bool(self._tags)
        commit = self._start_afresh()
        commit.begin(listener)
        return commit

    def roll_back(self) -> list[tuple[int, Delivery]]:
        """Returns the deliveries that are unacknowledged again, with their tags."""
        deliveries = [
            (tag, each) for tag, (each, _) in zip(self._tags, self._open.outcomes, strict=True)
        ]
        self._start_afresh().abandon()
        return deliveries

    def _start_afresh(self) -> Commit:
        last, self._open = self._open, Commit(self._session.vhost)
        self.size_bytes, self._tags, self._claims, self._routes, self._last_route = (
            0,
            [],
            set(),
            {},
            [],
        )
        return last

    def _note_claim(self, message: Message) -> None:
        claim = claim_of(message)
        self._session.vhost.scheduler.budget -= 1 + parsing_cost(message)
        if claim not in self._claims:
            self._claims.add(claim)
            self._open.count(ROUTE_BYTES + sum([ARGUMENT_BYTES + len(key) for key in claim.keys]))
