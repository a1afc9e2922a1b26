"""Publishing, for every kind of client, in two steps: `admit`, then `enqueue`.

A transaction puts time between them.
"""

from typing import NamedTuple, final

from leveret.broker.auth.access import Access
from leveret.broker.auth.principal import WRITE
from leveret.broker.engine.core.parties import make_party
from leveret.broker.engine.messages.cc_headers import raw_blind_keys, routing_keys, take_copy_keys
from leveret.broker.engine.messages.lazy_properties import LazyProperties
from leveret.broker.engine.operations.grants import Grants
from leveret.broker.engine.queues.base import LOGGED, REFUSED, BaseQueue, is_routed, publish_to
from leveret.broker.engine.queues.fanouts import AT_LEAST_ONCE, DEDUPLICATE, Fanout
from leveret.broker.engine.queues.intake import offer_if_room
from leveret.broker.engine.routing.mqtt_topics import follow_exactly
from leveret.broker.engine.vhosts.vhost import VirtualHost
from leveret.protocol.content.errors import ChannelError
from leveret.protocol.content.properties import Properties, Summary
from leveret.protocol.content.strings import split_address, to_text
from leveret.storage.formats.message import Message


class PublishClaim(NamedTuple):
    """All in a message that its publisher needs a right for."""

    exchange: str
    keys: tuple[str, ...]
    user_id: bytes | None


def claim_of(message: Message) -> PublishClaim:
    (exchange, key), summary = split_address(message.address), Summary()
    summary.scan(message.properties)
    has_copies = summary.has_copies or raw_blind_keys(message) != b""
    keys = routing_keys(message, Properties(message.properties)) if has_copies else [key]
    return PublishClaim(exchange, tuple(keys), summary.user_id)


def _fill_in(message: Message, summary: Summary) -> None:
    message.persistent = summary.persistent
    message.priority = summary.priority
    message.ttl_ms = summary.ttl_ms


@final
class Producer:
    """The publishing of one session."""

    def __init__(self, vhost: VirtualHost, access: Access) -> None:
        self.only_queue: str | None = None
        """If set, nothing is routed. Each message goes there under its address, if it has room."""
        self.has_found_room = False
        """If so, a queue that fills during a fan-out takes the message all the same."""
        self.party = make_party(access.user.name)
        """A client adds its connection's name."""
        self.grants = Grants(access, vhost.memory)
        self._vhost = vhost
        self._routes = vhost.routes
        self._access = access
        # What it has added to since it was last found to be keeping pace with the disk.
        self._outcomes = 0
        self._is_spooling = False
        self._fed: dict[BaseQueue, None] = {}  # Kept only while that could matter.
        self._last_fed: list[BaseQueue] | None = None

    def admit(self, message: Message, summary: Summary) -> list[BaseQueue]:
        """Check that the user may publish a new message, fill it in, and find its queues."""
        message.publisher = self.party
        if self.only_queue is not None:
            return self._admit_unrouted(message, summary, self.only_queue)
        routes, access = self._routes, self._access
        try:
            route = routes.find(message.address)
        except ChannelError:  # Only a user who may write to an exchange learns that it is missing.
            access.check_publish(split_address(message.address)[0])
            raise
        exchange = route.exchange
        self.grants.check(route)
        if summary.user_id is not None:
            access.check_user_id(to_text(summary.user_id))

        message.address = route.address  # Equal, but shared.
        _fill_in(message, summary)
        if summary.has_copies:
            keys = take_copy_keys(message)
            if exchange.is_topic:
                access.check_topics(WRITE, exchange.name, keys)
            queues = routes.walk(exchange, [route.key, *keys], LazyProperties(message.properties))
        else:
            queues = routes.follow(route, message.properties)
            if summary.states_topic:
                queues = follow_exactly(routes, route, message, queues)
        if queues is not route.queues:  # The route depends on the message, as one that delays does.
            for queue in queues:
                queue.check(message)
        exchange.traffic.count_publish(len(queues))
        self._vhost.traffic.count_publish(len(queues))
        self._vhost.shared.body_sizes.add(len(message.body))
        return queues

    def _admit_unrouted(self, message: Message, summary: Summary, name: str) -> list[BaseQueue]:
        """Consumers trust an address, so it takes the right to publish there, and to the queue."""
        exchange, key = split_address(message.address)
        self._access.check_publish("")
        self.review(PublishClaim(exchange, (key,), summary.user_id))
        queues: list[BaseQueue] = [self._vhost.queue(name)]
        _fill_in(message, summary)
        self._vhost.traffic.count_publish(1)
        self._vhost.shared.body_sizes.add(len(message.body))
        return queues

    def review(self, claim: PublishClaim) -> None:
        """Raise ChannelError if the user's rights would no longer admit a message."""
        self._access.check_publish(claim.exchange)
        if claim.user_id is not None:
            self._access.check_user_id(to_text(claim.user_id))
        exchange = self._routes.exchanges.get(claim.exchange)
        if exchange is not None and exchange.is_topic:
            self._access.check_topics(WRITE, claim.exchange, list(claim.keys))

    def enqueue(self, message: Message, queues: list[BaseQueue], *, mandatory: bool) -> int:
        """Returns LOGGED, REFUSED, REPEATED and UNROUTED, as they apply.

        If it is unrouted and `mandatory`, the caller tells its client.
        """
        if self.only_queue is None:
            outcome = self._routes.enqueue(message, queues, returned=mandatory)
        else:
            outcome = offer_if_room(self._vhost.queue(self.only_queue), message)
        if queues is not self._last_fed:
            self.note_feeding(queues)
        self._outcomes |= outcome
        return outcome

    def fan_out(self, sender: object, message: Message, queues: list[BaseQueue]) -> Fanout | None:
        """Try this before `enqueue`. If it takes the message, send no more until that has ended."""
        fanouts = self._vhost.fanouts
        if not fanouts.is_for(sender, message, queues) or self.only_queue is not None:
            return None
        self.note_feeding(queues)
        manner = DEDUPLICATE | (AT_LEAST_ONCE if self.has_found_room else 0)
        fanout = fanouts.add(sender, message, queues, manner)
        self._outcomes |= fanout.outcome
        return fanout

    def enqueue_each(self, message: Message, queues: list[BaseQueue]) -> dict[BaseQueue, int]:
        """For a client that is told what each queue did, and of a message that reached none.

        For as long as this `is_fanning_out`, the result is still being filled.
        """
        if self._vhost.tracer is not None:
            self._vhost.tracer.trace_publish(message, queues, 1)
        if not is_routed(queues):
            return dict.fromkeys(queues, self.enqueue(message, queues, mandatory=True))
        outcomes: dict[BaseQueue, int] = {}
        if fanout := self.fan_out(self, message, queues):
            outcomes = dict.fromkeys(queues[len(fanout.queues) :], fanout.outcome)  # Histories.
            fanout.on_offer = lambda queue, _, outcome: outcomes.update({queue: outcome})
            return outcomes
        for queue in queues:
            outcomes[queue] = publish_to(queue, message, deduplicate=True)
            self._outcomes |= outcomes[queue]
        self.note_feeding(queues)
        return outcomes

    def is_fanning_out(self) -> bool:
        return self._vhost.fanouts.has(self)

    def note_feeding(self, queues: list[BaseQueue] | None) -> None:
        """None stands for a spool, which nobody consumes from."""
        last, self._last_fed = self._last_fed, queues
        if queues is None:
            self._outcomes |= LOGGED
            self._is_spooling = True
        if last is not None and self._vhost.store.is_flush_behind():
            self._fed.update(dict.fromkeys(last))

    def is_ahead_of_disk(self) -> bool:
        """Whether it should pause: it feeds a log that is behind, or a backlog that waits to go."""
        store = self._vhost.store
        if self._outcomes & LOGGED and not store.is_log_behind():
            self._outcomes &= ~LOGGED
        if self._outcomes & REFUSED and not self._vhost.fanouts.is_behind():  # With dead letters.
            self._outcomes &= ~REFUSED
        last, self._last_fed = self._last_fed, None
        if store.is_flush_behind():
            self._fed.update(dict.fromkeys(last or ()))
            if self._is_spooling or any(queue.has_backlog() for queue in self._fed):
                return True
        self._is_spooling = False
        if self._fed:
            self._fed = {}
        return self._outcomes & (LOGGED | REFUSED) != 0
