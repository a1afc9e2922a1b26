"""What a purge or a deletion takes with it, worked out before anything is changed.

One `Loss` is shown in a preview, and another is checked and reported as the change is made.
"""

from collections import Counter
from collections.abc import Collection, Iterable
from typing import Annotated

from aiohttp import web
from msgspec import Meta, Struct, field

from leveret.broker.definitions.exporting import Json
from leveret.broker.engine.mqtt.sessions import MqttSession
from leveret.broker.engine.node.node import Node
from leveret.broker.engine.operations.session import Session
from leveret.broker.engine.queues.queue import Queue
from leveret.broker.engine.routing.binding import Binding
from leveret.broker.engine.routing.exchange import Exchange
from leveret.broker.engine.vhosts.policies import OPERATOR_POLICY, POLICY
from leveret.broker.engine.vhosts.vhost import STANDARD_EXCHANGES, VirtualHost, host_of
from leveret.broker.hub.consumer import ClientConsumer
from leveret.broker.links.components import SHOVEL, UPSTREAM
from leveret.broker.management.http.call import Call
from leveret.broker.management.http.replies import precondition_failed, report, wants_report
from leveret.broker.management.wording import counted, joined

_MESSAGES = {
    "ready": "ready",
    "unacknowledged": "unacknowledged",
    "retrying": "waiting for a retry",
    "dead_letters": "waiting to be dead-lettered",
    "delayed": "delayed",
    "retained": "retained",
}
_OBJECTS = {
    "queues": "queue",
    "exchanges": "exchange",
    "bindings": "binding",
    "policies": "policy",
    "shovels": "shovel",
    "upstreams": "upstream",
    "permissions": "permission",
    "consumers": "consumer",
    "connections": "connection",
    "mqtt_sessions": "MQTT session",
}
_COMPONENTS = {
    POLICY: "policies",
    OPERATOR_POLICY: "policies",
    SHOVEL: "shovels",
    UPSTREAM: "upstreams",
}


class _Agreed(Struct):
    messages: Annotated[int, Meta(ge=0)] | None = field(default=None, name="if-at-most")


class Loss:
    """The counts leave out the very thing that the request names. The collections include it."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.queues: list[Queue] = []
        self.exchanges: dict[Exchange, None] = {}
        self.bindings: set[Binding] = set()

    @classmethod
    def of_purge(cls, queue: Queue) -> "Loss":
        loss = cls()
        loss._count_waiting([queue])
        return loss

    @classmethod
    def of_queue(cls, queue: Queue) -> "Loss":
        loss = cls()
        loss._delete_queues([queue])
        loss.counts["queues"] -= 1
        return loss

    @classmethod
    def of_exchange(cls, exchange: Exchange) -> "Loss":
        loss = cls()
        loss._unbind(loss._delete_exchange(exchange))
        loss.counts["exchanges"] -= 1
        return loss

    @classmethod
    def of_binding(cls, binding: Binding) -> "Loss":
        loss = cls()
        loss._unbind([binding])
        loss.counts["bindings"] -= 1
        return loss

    @classmethod
    def of_clients(cls, sessions: Collection[Session]) -> "Loss":
        """Their exclusive queues go, and so do auto-delete ones that only they consume from."""
        loss = cls()
        vhosts = dict.fromkeys(session.vhost for session in sessions)
        queues = (queue for vhost in vhosts for queue in vhost.queues.values())
        loss._delete_queues([queue for queue in queues if _goes_with(queue, sessions)])
        return loss

    @classmethod
    def of_mqtt_session(cls, session: MqttSession) -> "Loss":
        loss = cls()
        loss._delete_queues(session.host.queues_only_of(session))
        return loss

    @classmethod
    def of_vhost(cls, node: Node, vhost: VirtualHost) -> "Loss":
        loss, exchanges = cls(), vhost.exchanges.values()
        loss._count_queues(vhost.queues.values())
        loss.counts.update(
            delayed=sum(map(_delayed_count, exchanges)),
            exchanges=len(vhost.exchanges.keys() - STANDARD_EXCHANGES.keys()),
            bindings=sum(len(exchange.bindings) for exchange in exchanges),
            permissions=sum(user.may_enter(vhost.name) for user in node.users.values()),
            connections=len(node.clients.of(vhost)),
        )
        if mqtt := node.mqtt.all.get(vhost):
            loss.counts.update(retained=mqtt.retained_count(), mqtt_sessions=len(mqtt.sessions))
        for component, kind in _COMPONENTS.items():
            loss.counts[kind] += len(vhost.parameters.of(component))
        return loss

    @property
    def messages(self) -> int:
        return sum(self.counts[state] for state in _MESSAGES)

    @staticmethod
    def is_wanted(call: Call) -> bool:
        """Whether `check` or `answer` would look at the counts."""
        return call.query(_Agreed).messages is not None or wants_report(call.request)

    def check(self, call: Call) -> None:
        """Refuse to destroy more messages than the caller has agreed to."""
        agreed = call.query(_Agreed).messages
        if agreed is not None and self.messages > agreed:
            raise precondition_failed(
                f"this would now destroy {counted(self.messages, 'message')} and not {agreed:,}, "
                "so nothing was done"
            )

    def answer(self, call: Call) -> web.Response | None:
        return report(self.describe()) if wants_report(call.request) else None

    def describe(self) -> Json:
        counts = {kind: self.counts[kind] for kind in _MESSAGES | _OBJECTS if self.counts[kind]}
        states = [f"{counts[key]:,} {words}" for key, words in _MESSAGES.items() if key in counts]
        messages = counted(self.messages, "message") if states else "no messages"
        if self.messages != self.counts["ready"]:
            messages += f" ({', '.join(states)})"
        objects = [counted(counts[kind], noun) for kind, noun in _OBJECTS.items() if kind in counts]
        summary = joined([messages, *objects] if states else [*objects, messages])
        return {"messages": self.messages, "counts": counts, "summary": summary}

    def _count_waiting(self, queues: Collection[Queue]) -> None:
        self.counts.update(
            ready=sum(queue.ready_count() for queue in queues),
            retrying=sum(queue.retrying_count() for queue in queues),
            dead_letters=sum(queue.refused_letter_count() for queue in queues),
        )

    def _count_queues(self, queues: Collection[Queue]) -> None:
        """A message that a stream has delivered is still among its ready ones."""
        self._count_waiting(queues)
        self.counts.update(
            unacknowledged=sum(queue.unacked for queue in queues if not queue.type.is_log),
            consumers=sum(len(queue.consumers.all) for queue in queues),
            queues=len(queues),
        )

    def _delete_queues(self, queues: list[Queue]) -> None:
        self.queues = queues
        self._count_queues(queues)
        self._unbind(binding for queue in queues for binding in host_of(queue).bindings_to(queue))

    def _delete_exchange(self, exchange: Exchange) -> list[Binding]:
        """Returns the bindings that must follow it."""
        self.exchanges[exchange] = None
        self.counts.update(exchanges=1, delayed=_delayed_count(exchange))
        return [*exchange.live_bindings(), *host_of(exchange).bindings_to(exchange)]

    def _unbind(self, bindings: Iterable[Binding]) -> None:
        """Follow auto-delete exchanges upstream, as `VirtualHost` will."""
        pending, unbound = list(bindings), Counter[Exchange]()
        while pending:
            binding = pending.pop()
            if binding in self.bindings:
                continue
            self.bindings.add(binding)
            source = binding.source
            unbound[source] += 1
            is_last = unbound[source] == len(source.bindings)
            if is_last and source.auto_delete and source not in self.exchanges:
                pending += self._delete_exchange(source)
        self.counts["bindings"] = len(self.bindings)


def _delayed_count(exchange: Exchange) -> int:
    return 0 if exchange.delay_queue is None else exchange.delay_queue.ready_count()


def _goes_with(queue: Queue, sessions: Collection[Session]) -> bool:
    if queue.owner is not None:
        return any(queue.owner is session.owner for session in sessions)
    consumers = queue.consumers.all if queue.auto_delete else ()
    return bool(consumers) and all(
        isinstance(each, ClientConsumer) and each.channel.session in sessions for each in consumers
    )
