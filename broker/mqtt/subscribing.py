"""SUBSCRIBE and UNSUBSCRIBE, as queues, bindings and consumers.

A session's own subscriptions share its queue. A shared subscription has a queue of its own, with
one binding, and each of its sessions is a consumer there.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Final, final

from leveret.broker.auth.principal import CONFIGURE, READ
from leveret.broker.auth.questions import Unanswered
from leveret.broker.engine.arguments.queue_types import CLASSIC
from leveret.broker.engine.mqtt.sessions import MqttSession, queue_name
from leveret.broker.engine.operations.session import Session
from leveret.broker.engine.queues.queue import Queue
from leveret.broker.engine.routing.binding import Binding
from leveret.broker.engine.routing.mqtt_topics import QUEUE_PREFIX
from leveret.broker.mqtt.filters import Choices, choices_in, to_arguments
from leveret.broker.mqtt.outflow import Subscriber
from leveret.protocol.content import topics
from leveret.protocol.content.errors import AmqpError, Reply, precondition_failed
from leveret.protocol.content.strings import MAX_SHORT_BYTES, to_bytes, to_text
from leveret.protocol.content.tables import Table
from leveret.protocol.mqtt import reasons
from leveret.protocol.mqtt.fields import SUBSCRIPTION_ID
from leveret.protocol.mqtt.packets import SUBSCRIBE, Request, Subscribe
from leveret.protocol.mqtt.reasons import MqttFault, refusal

if TYPE_CHECKING:
    from leveret.broker.mqtt.channel import Channel

SHARE_PREFIX: Final = b"$share/"
_OWN: Final = "mqtt"
"""The tag of the consumer of the session's queue. A shared subscription's is its queue's name."""
_MOST_FILTERS: Final = 10_000
"""Resuming a session checks them all in one step."""
_MOST_SHARES: Final = 256
_CLASSIC: Final[Table] = {"x-queue-type": CLASSIC}
_NO_ARGUMENTS: Final[Table] = {}
_SEND_RETAINED: Final = 0
_SEND_RETAINED_IF_NEW: Final = 1


@final
class Subscriptions:
    def __init__(self, channel: Channel) -> None:
        self.has_no_local = False
        self.subscribers: dict[Queue, Subscriber] = {}
        self._channel = channel
        self._session = channel.session
        self._state = channel.state
        self._exchange = channel.mqtt.options.exchange

    def restore(self) -> None:
        """Those that the session has. The caller has passed `check_resumption`."""
        if (queue := self._state.queue) is not None:
            subscriber = self._consume(queue, _OWN)
            for binding in _subscriptions_of(self._session, self._exchange, queue):
                if binding.key in subscriber.filters.bindings:  # An import has brought it back.
                    self._session.vhost.unbind(binding)
                else:
                    self._note(subscriber, binding)
        for share, arguments in self._state.shares.items():
            self._join(share, choices_in(arguments), may_wait=False)

    def change(self, packet: Subscribe, request: Request) -> int | None:
        """The reason code, or None if it must be asked again once the channel is released."""
        if packet.kind == SUBSCRIBE and request.no_local and _is_shared(request.topic_filter):
            raise reasons.violation("a shared subscription cannot be No Local")
        try:
            _check_filter(request.topic_filter)
            if packet.kind != SUBSCRIBE:
                was_there = self._unsubscribe(request.topic_filter)
                return reasons.SUCCESS if was_there else reasons.NO_SUBSCRIPTION_EXISTED
            identifier = packet.properties.number(SUBSCRIPTION_ID, 0)
            choices = Choices(
                request.qos, request.no_local, request.retain_as_published, identifier
            )
            return request.qos if self._subscribe(request, choices) else None
        except Unanswered:
            raise
        except AmqpError as error:
            self._channel.complain(error)
            is_full = error.reply == Reply.PRECONDITION_FAILED and not self._has_room()
            return reasons.QUOTA_EXCEEDED if is_full else reasons.code_of(error)

    def wants_own(self, topic: bytes) -> bool:
        """Whether the client's own message is to reach its queue."""
        own = self._own()
        return own is None or own.filters.wants_own(topic)

    def check_rights(self) -> None:
        for queue, subscriber in self.subscribers.items():
            for key in subscriber.filters.bindings:
                _check_subscription(self._session, self._exchange, queue.name, key)

    def forget(self) -> None:
        for subscriber in self.subscribers.values():
            subscriber.filters.forget()
        self.subscribers.clear()

    def _subscribe(self, request: Request, choices: Choices) -> bool:
        state, topic_filter = self._state, request.topic_filter
        if _is_shared(topic_filter):
            share = _share_name(topic_filter)
            if share not in state.shares:
                _check_count(len(state.shares), _MOST_SHARES, "shared subscriptions")
            return self._join(share, choices, may_wait=True)
        name, key = queue_name(state.client_id), to_text(topics.exact_key(topic_filter))
        _check_subscription(self._session, self._exchange, name, key)
        if state.queue is None:
            state.queue = self._declare(name, is_durable=state.is_persistent)
            state.save()
        subscriber = self._own() or self._consume(state.queue, _OWN)
        if key not in subscriber.filters.bindings:
            _check_count(len(subscriber.filters.bindings), _MOST_FILTERS, "subscriptions")
        binding = self._bind(name, key, to_arguments(choices), may_wait=True)
        if binding is None:
            return False
        former = subscriber.filters.bindings.get(key)
        if former is not None:
            subscriber.filters.remove(key)
            if former.id() != binding.id():
                self._session.vhost.unbind(former)
        self._note(subscriber, binding)
        handling = request.retain_handling
        is_due = handling == _SEND_RETAINED or (handling == _SEND_RETAINED_IF_NEW and not former)
        if is_due and (replays := state.open_replays()) is not None:
            replays.add(topic_filter)
        return True

    def _join(self, share: str, choices: Choices, *, may_wait: bool) -> bool:
        """It joins as soon as there is a queue, so that its end deletes that."""
        key, is_new = _share_key(share), share not in self._state.shares
        _check_subscription(self._session, self._exchange, share, key)
        queue, arguments = self._declare(share, is_durable=True), to_arguments(choices)
        self._state.join(share, arguments)
        try:
            binding = self._bind(share, key, _NO_ARGUMENTS, may_wait=may_wait)
            if binding is None:
                return False
            subscriber = self.subscribers.get(queue) or self._consume(queue, share)
        except AmqpError:
            if is_new:
                self._state.leave(share)
            raise
        if key in subscriber.filters.bindings:
            subscriber.filters.remove(key)
        self._note(subscriber, Binding(binding.source, queue, key, arguments))
        return True

    def _unsubscribe(self, topic_filter: bytes) -> bool:
        """It needs no right, as it changes only the session."""
        state, vhost = self._state, self._session.vhost
        if _is_shared(topic_filter):
            share = _share_name(topic_filter)
            if share not in state.shares:
                return False
            if share in vhost.queues and vhost.queues[share] in self.subscribers:
                subscriber = self.subscribers.pop(vhost.queues[share])
                subscriber.filters.forget()
                self._channel.deliveries.cancel(subscriber)
            state.leave(share)
            return True
        own, key = self._own(), to_text(topics.exact_key(topic_filter))
        if own is None or key not in own.filters.bindings:
            return False
        vhost.unbind(own.filters.bindings[key])
        own.filters.remove(key)
        if state.replays is not None:
            state.replays.cancel(topic_filter)
        return True

    def _own(self) -> Subscriber | None:
        return None if self._state.queue is None else self.subscribers.get(self._state.queue)

    def _declare(self, name: str, *, is_durable: bool) -> Queue:
        """Any other type of queue would reorder or give up on what a client leaves unanswered."""
        session = self._session
        session.vhost.exchange(self._exchange)
        if is_durable and name in session.vhost.queues:
            return _readable(session, name)
        arguments = _CLASSIC if is_durable else _NO_ARGUMENTS
        flags = {"durable": is_durable, "exclusive": not is_durable, "auto_delete": False}
        return session.declare_queue(name, arguments, **flags).value

    def _bind(self, queue: str, key: str, arguments: Table, *, may_wait: bool) -> Binding | None:
        retry, claimed = self._channel.release if may_wait else None, topics.unescaped(key)
        pending = self._session.bind(self._exchange, "queue", queue, key, arguments, retry, claimed)
        return pending.value.source.bindings.get(pending.value.id())

    def _consume(self, queue: Queue, tag: str) -> Subscriber:
        subscriber = Subscriber(self._channel, queue, tag)
        self._channel.deliveries.subscribe(subscriber)
        self.subscribers[queue] = subscriber
        return subscriber

    def _note(self, subscriber: Subscriber, binding: Binding) -> None:
        subscriber.filters.add(binding)
        # A kept session may still owe its client a message of a higher QoS.
        subscriber.no_ack = subscriber.filters.is_at_most_once() and not self._state.is_persistent
        self.has_no_local = self.has_no_local or choices_in(binding.arguments).no_local

    def _has_room(self) -> bool:
        vhost = self._session.vhost
        return vhost.memory.may_define() and not 0 <= vhost.max_queues <= len(vhost.queues)


def check_resumption(
    session: Session, exchange: str, queue: Queue | None, state: MqttSession | None
) -> None:
    """A user gets a kept session only with the rights to all that it receives."""
    if queue is not None:
        _readable(session, queue.name)
        for binding in _subscriptions_of(session, exchange, queue):
            _check_subscription(session, exchange, queue.name, binding.key)
    if state is not None:
        for share in state.shares:
            _check_subscription(session, exchange, share, _share_key(share))
        for delivery in state.packet_ids.sent.values() if state.packet_ids else ():
            if delivery is not None:
                session.access.check(READ, "queue", delivery.queue.name)


def _subscriptions_of(session: Session, exchange: str, queue: Queue) -> list[Binding]:
    """The latest first."""
    return [each for each in session.vhost.bindings_to(queue) if each.source.name == exchange][::-1]


def _check_subscription(session: Session, exchange: str, queue: str, key: str) -> None:
    session.access.check(CONFIGURE, "queue", queue)
    session.access.check(READ, "queue", queue)
    session.check_binding(exchange, "queue", queue, topics.unescaped(key))


def _check_count(count: int, most: int, noun: str) -> None:
    if count >= most:
        raise refusal(reasons.QUOTA_EXCEEDED, f"a session may have {most} {noun}")


def _readable(session: Session, name: str) -> Queue:
    queue = session.queue_to_read(name)
    if queue.type.is_log:
        raise precondition_failed(f"{queue.describe()} is a stream, which MQTT cannot consume")
    return queue


def _is_shared(topic_filter: bytes) -> bool:
    return topic_filter.startswith(SHARE_PREFIX)


def _share_name(topic_filter: bytes) -> str:
    return QUEUE_PREFIX + to_text(topic_filter)


def _share_key(share: str) -> str:
    return to_text(topics.exact_key(to_bytes(share).split(b"/", 2)[2]))


def _check_filter(topic_filter: bytes) -> None:
    pattern, is_valid, room_bytes = topic_filter, True, MAX_SHORT_BYTES
    if _is_shared(topic_filter):
        group, _, pattern = topic_filter.removeprefix(SHARE_PREFIX).partition(b"/")
        is_valid = topics.is_topic(group) and not (b"\n" in topic_filter or b"\r" in topic_filter)
        room_bytes -= len(QUEUE_PREFIX)
    if len(topic_filter) > room_bytes or not topics.fits(pattern):
        raise _invalid(topic_filter, f"is longer than {room_bytes} bytes")
    if not (is_valid and topics.is_filter(pattern)):
        raise _invalid(topic_filter, "is not valid")


def _invalid(topic_filter: bytes, problem: str) -> MqttFault:
    shown = to_text(topic_filter[:80])
    return refusal(reasons.TOPIC_FILTER_INVALID, f"the topic filter {shown!r} {problem}")
