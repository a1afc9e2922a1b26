"""What one user can do to one virtual host's queues, exchanges and bindings.

Every kind of client comes through here, so all get the same checks in the same order. An operation
that raises has changed nothing. One that returns gives a `Pending` result.
"""

import logging
import secrets
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Final, Generic, TypeVar, final

from leveret.broker.auth.access import Access
from leveret.broker.auth.principal import CONFIGURE, READ, WRITE, Principal
from leveret.broker.auth.questions import Unanswered
from leveret.broker.engine.arguments import rules
from leveret.broker.engine.arguments.queue_types import CLASSIC, QUEUE_TYPES, queue_type
from leveret.broker.engine.core.resource import Declaration, describe
from leveret.broker.engine.operations.publishing import Producer
from leveret.broker.engine.queues.host import ExclusiveOwner
from leveret.broker.engine.queues.queue import Queue
from leveret.broker.engine.routing.binding import Binding
from leveret.broker.engine.routing.exchange import (
    TYPES,
    Exchange,
    check_exchange_arguments,
    rules_for,
)
from leveret.broker.engine.vhosts.topology_events import queue_purged
from leveret.broker.engine.vhosts.vhost import VirtualHost
from leveret.protocol.content.errors import ChannelError, Reply, precondition_failed
from leveret.protocol.content.tables import Table

log: Final = logging.getLogger("leveret.auth")

T = TypeVar("T")

REPLY_TO: Final = "amq.rabbitmq.reply-to"
_RANDOM_LETTERS: Final = 22
_RESERVED: Final = "amq."


def random_name(prefix: str) -> str:
    return prefix + secrets.token_urlsafe(16)[:_RANDOM_LETTERS]


@final
class Pending(Generic[T]):
    """A result that may be reported once the log is committed up to `position`."""

    def __init__(self, value: T, position: int) -> None:
        self.value = value
        self.position = position


@final
class Session:
    def __init__(self, vhost: VirtualHost, user: Principal, *, keeps_names: bool = False) -> None:
        """Raises ChannelError if the user may not enter the virtual host."""
        user.check_entry(vhost.name)
        self.vhost = vhost
        self.access = Access(user, vhost.name)
        self.producer = Producer(vhost, self.access)
        self.owner = ExclusiveOwner()
        self._keeps_names = keeps_names
        self._next_name = ""

    def act_as(self, user: Principal) -> None:
        """For the same user, with renewed rights."""
        self.access.user = user
        self.producer.grants.forget()

    def close(self) -> None:
        self.producer.grants.are_kept = False
        self.producer.grants.forget()
        if self.owner.queues:
            self.vhost.scheduler.start(self._delete_exclusive_queues())

    def _delete_exclusive_queues(self) -> Iterator[None]:
        for queue in self.vhost.scheduler.each(list(self.owner.queues), 0):
            if queue is None:
                yield
            elif not queue.deleted:
                self.vhost.delete_queue(queue)

    def declare_exchange(
        self,
        name: str,
        type_name: str,
        arguments: Table,
        *,
        durable: bool,
        auto_delete: bool,
        internal: bool,
    ) -> Pending[Exchange]:
        name = self._tidy("exchange", name)
        if type_name not in TYPES:
            raise precondition_failed(f"unknown exchange type '{type_name}'")
        _refuse_default(name)
        self.access.check(CONFIGURE, "exchange", name)
        subject = describe("exchange", name, self.vhost.name)
        exchange = self.vhost.exchanges.get(name)
        if exchange is None:
            _refuse_reserved("exchange", name)
            self.vhost.memory.check_definition(subject)
            check_exchange_arguments(type_name, arguments, subject)
            self._check_forwarding("exchange", name, rules.text(arguments, "alternate-exchange"))
            declaration = Declaration(name, arguments, durable, auto_delete)
            number = self.vhost.shared.new_id()
            exchange = self.vhost.add_exchange(declaration, type_name, number, internal=internal)
        else:
            rules.check_equivalent("type", type_name, exchange.type_name, subject)
            rules.check_equivalent("durable", durable, exchange.durable, subject)
            rules.check_equivalent("auto_delete", auto_delete, exchange.auto_delete, subject)
            rules.check_equivalent("internal", internal, exchange.internal, subject)
            for key in rules_for(type_name, exchange.arguments):
                rules.check_same_argument(key, arguments, exchange.arguments, subject)
        return self._pending(exchange, lasting=exchange.stored)

    def look_up_exchange(self, name: str) -> Exchange:
        """For a passive declare."""
        name = self._tidy("exchange", name)
        _refuse_default(name)
        self.access.check_any("exchange", name)
        return self.vhost.exchange(name)

    def delete_exchange(self, name: str, *, if_unused: bool) -> Pending[None]:
        name = self._tidy("exchange", name)
        _refuse_default(name)
        if name.startswith(_RESERVED):
            subject = describe("exchange", name, self.vhost.name)
            raise ChannelError(Reply.ACCESS_REFUSED, f"deletion of system {subject} not allowed")
        self.access.check(CONFIGURE, "exchange", name)
        exchange = self.vhost.exchanges.get(name)
        if exchange is not None:
            if if_unused and exchange.live_bindings():
                raise precondition_failed(f"{exchange.describe()} in use")
            self.vhost.delete_exchange(exchange)
        return self._pending(None, lasting=exchange is None or exchange.stored)

    def declare_queue(
        self, name: str, arguments: Table, *, durable: bool, exclusive: bool, auto_delete: bool
    ) -> Pending[Queue]:
        """An empty name asks the broker to make one up, and stands for the `next_name`."""
        name = self._tidy("queue", name) or self.next_name()
        server_named = name == self._next_name
        if not server_named:
            _refuse_reserved("queue", name)
        self.access.check(CONFIGURE, "queue", name)
        subject = describe("queue", name, self.vhost.name)
        queue, owner = self.vhost.queues.get(name), self.owner if exclusive else None
        durable = durable and not exclusive  # It cannot outlast its connection.
        if arguments.get("x-queue-type") == "undefined":  # Some of RabbitMQ's exports have this.
            arguments = {key: value for key, value in arguments.items() if key != "x-queue-type"}
        if durable and not (auto_delete or server_named):
            arguments = self._with_default_type(arguments, queue)
        if queue is None:
            rules.check_queue_arguments(arguments, subject)
            self._check_room_for_queue(name)
            self.vhost.memory.check_definition(subject)
            if QUEUE_TYPES[queue_type(arguments)].stores_all:
                flags = {"auto-delete": auto_delete, "exclusive-owner": exclusive}
                _refuse_flags(
                    flags | {"non-durable": not durable, "server-named": server_named}, subject
                )
            self._check_forwarding("queue", name, rules.text(arguments, "x-dead-letter-exchange"))
            if server_named:
                self._next_name = ""
            declaration = Declaration(name, arguments, durable, auto_delete)
            queue = self.vhost.add_queue(declaration, self.vhost.shared.new_id(), owner)
        else:
            if queue.owner is not owner:
                raise _locked(queue)
            rules.check_equivalent("durable", durable, queue.durable, subject)
            rules.check_equivalent("auto_delete", auto_delete, queue.auto_delete, subject)
            rules.check_same_queue_arguments(arguments, queue.arguments, subject)
        queue.note_use()
        self.vhost.shared.churn.queue_declared += 1
        return self._pending(queue, lasting=queue.stored)

    def next_name(self, prefix: str = "amq.gen-") -> str:
        """For a queue. It stays until it is used, as a backend may be being asked about it."""
        self._next_name = prefix + (self._next_name[-_RANDOM_LETTERS:] or random_name(""))
        return self._next_name

    def look_up_queue(self, name: str) -> Queue:
        """For a passive declare, which counts as using it."""
        name = self._tidy("queue", name)
        self.access.check_any("queue", name)
        queue = self._find_queue(name)
        queue.note_use()
        return queue

    def queue_to_read(self, name: str) -> Queue:
        self.access.check(READ, "queue", name)
        return self._find_queue(name)

    def may_read(self, queue: str) -> bool:
        return self.access.has(READ, "queue", queue)

    def add_reply_queue(self) -> Queue:
        return self.vhost.add_reply_queue(random_name(REPLY_TO + "."))

    def purge_queue(self, name: str) -> Pending[int]:
        queue = self.queue_to_read(name)
        count = queue.purge(self.producer.party)
        queue_purged(queue, count)
        return Pending(count, self.vhost.store.barrier() if queue.stored else 0)

    def delete_queue(self, name: str, *, if_unused: bool, if_empty: bool) -> Pending[int]:
        name = self._tidy("queue", name)
        self.access.check(CONFIGURE, "queue", name)
        if name not in self.vhost.queues:
            return self._pending(0, lasting=True)
        queue = self._find_queue(name)
        count = queue.reported_count() + queue.waiting_count()
        if if_empty and count:
            raise precondition_failed(f"{queue.describe()} not empty")
        if if_unused and queue.consumers.all:
            raise precondition_failed(f"{queue.describe()} in use")
        self.vhost.delete_queue(queue)
        return self._pending(count, lasting=queue.stored)

    def bind(
        self,
        source: str,
        kind: str,
        destination: str,
        key: str,
        arguments: Table,
        retry: Callable[[], None] | None = None,
        claimed_key: str | None = None,
    ) -> Pending[Binding]:
        """Bind a destination of this kind, "queue" or "exchange", to a source exchange.

        Unless the result `is_bound`, it has to wait, and `retry` is called afterwards.
        A `claimed_key` stands in for the key where rights are checked.
        """
        source, destination = self._tidy("exchange", source), self._tidy(kind, destination)
        self.check_binding(source, kind, destination, claimed_key or key)
        binding = self._binding(source, kind, destination, key, arguments)
        if not binding.is_bound():
            self.vhost.memory.check_definition("a binding")
            if not self.vhost.void_bindings.make_way(binding, retry):
                return Pending(binding, 0)
            if binding.source.recent_history is None:
                self.vhost.bind(binding)
            else:
                binding.source.recent_history.replay(
                    binding, partial(self._bind_late, binding), retry
                )
        return self._pending(binding, lasting=binding.is_stored())

    def unbind(
        self, source: str, kind: str, destination: str, key: str, arguments: Table
    ) -> Pending[None]:
        source, destination = self._tidy("exchange", source), self._tidy(kind, destination)
        self.check_binding(source, kind, destination, key)
        names = self.vhost.queues if kind == "queue" else self.vhost.exchanges
        lasting = True
        if source in self.vhost.exchanges and destination in names:
            binding = Binding(self.vhost.exchanges[source], names[destination], key, arguments)
            if kind == "queue" and binding.id() in binding.source.bindings:
                self._find_queue(destination)  # It may be another connection's.
            self.vhost.unbind(binding)
            lasting = binding.is_stored()
        return self._pending(None, lasting=lasting)

    def drop_forbidden_bindings(self) -> None:
        """Those of its exclusive queues, which nobody else can have made, or can remove."""
        for queue in self.owner.queues:
            for binding in self.vhost.bindings_to(queue):
                try:
                    self._check_source(binding.source.name, binding.key)
                except Unanswered:
                    raise
                except ChannelError as error:
                    log.warning("unbinding exclusive queue %r: %r", queue.name, error.reason)
                    self.vhost.unbind(binding)

    def _tidy(self, kind: str, name: str) -> str:
        """As in RabbitMQ, declares, bindings and deletions take a name without its line breaks.

        An import keeps them, and a name that has them must not be taken for another.
        """
        existing = self.vhost.queues if kind == "queue" else self.vhost.exchanges
        if self._keeps_names or name in existing:
            return name
        return name.replace("\r", "").replace("\n", "")

    def _find_queue(self, name: str) -> Queue:
        queue = self.vhost.queue(name)
        if queue.owner is not None and queue.owner is not self.owner:
            raise _locked(queue)
        return queue

    def _with_default_type(self, arguments: Table, existing: Queue | None) -> Table:
        """A queue from before the default was set can still be declared as it was then."""
        kind = self.vhost.default_queue_type
        is_older = existing is not None and existing.type.name != kind
        if kind == CLASSIC or is_older or "x-queue-type" in arguments:
            return arguments
        return {**arguments, "x-queue-type": kind}

    def _check_room_for_queue(self, name: str) -> None:
        vhost = self.vhost
        if 0 <= vhost.max_queues <= len(vhost.queues):
            raise precondition_failed(
                f"cannot declare queue '{name}': "
                f"queue limit in vhost '{vhost.name}' ({vhost.max_queues}) is reached"
            )

    def check_binding(self, source: str, kind: str, destination: str, key: str) -> None:
        self.access.check(WRITE, kind, destination)
        if kind == "exchange":
            _refuse_default(destination)
        _refuse_default(source)
        self._check_source(source, key)

    def _bind_late(self, binding: Binding) -> None:
        """Unless the user has lost a right meanwhile, which a retry then reports."""
        to = binding.destination
        with suppress(ChannelError):
            self.check_binding(binding.source.name, to.kind, to.name, binding.key)
            self.vhost.bind(binding)

    def _check_source(self, source: str, key: str) -> None:
        self.access.check(READ, "exchange", source)
        if source in self.vhost.exchanges and self.vhost.exchanges[source].is_topic:
            self.access.check_topic(READ, source, key)

    def _binding(self, source: str, kind: str, name: str, key: str, arguments: Table) -> Binding:
        exchange = self.vhost.exchange(source)
        destination = self._find_queue(name) if kind == "queue" else self.vhost.exchange(name)
        return Binding(exchange, destination, key, arguments)

    def _check_forwarding(self, kind: str, name: str, exchange: str | None) -> None:
        """A dead-letter or alternate exchange takes the rights to do the same by hand."""
        if exchange is not None:
            self.access.check(READ, kind, name)
            self.access.check(WRITE, "exchange", exchange)

    def _pending(self, value: T, *, lasting: bool) -> Pending[T]:
        """An operation that found its work already done still waits for whoever did it."""
        return Pending(value, self.vhost.catalog.position if lasting else 0)


def _refuse_default(exchange: str) -> None:
    if not exchange:
        raise ChannelError(Reply.ACCESS_REFUSED, "operation not permitted on the default exchange")


def _refuse_reserved(kind: str, name: str) -> None:
    if name.startswith(_RESERVED):
        problem = f"{kind} name '{name}' contains reserved prefix 'amq.*'"
        raise ChannelError(Reply.ACCESS_REFUSED, problem)


def _refuse_flags(flags: dict[str, bool], subject: str) -> None:
    for name, is_set in flags.items():
        if is_set:
            raise precondition_failed(f"invalid property '{name}' for {subject}")


def _locked(queue: Queue) -> ChannelError:
    return ChannelError(
        Reply.RESOURCE_LOCKED,
        f"cannot obtain exclusive access to locked {queue.describe()}. It could be originally "
        "declared on another connection or the exclusive property value does not match that of "
        "the original declaration.",
    )
