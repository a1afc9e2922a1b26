"""What one user can do to one virtual host's queues, exchanges and bindings.

Every kind of client comes through here, so all get the same checks in the same order. An operation
that raises has changed nothing.
"""

import logging
import secrets
from typing import Final, final

from leveret.broker.auth.access import Access
from leveret.broker.auth.users import CONFIGURE, READ, WRITE, User
from leveret.broker.engine.arguments import rules
from leveret.broker.engine.queues.queue import Queue
from leveret.broker.engine.routing.binding import Binding, describe
from leveret.broker.engine.routing.exchange import (
    TYPES,
    Exchange,
    check_exchange_arguments,
    rules_for,
)
from leveret.broker.engine.vhosts.kinds import make_exchange, make_queue
from leveret.broker.engine.vhosts.vhost import VirtualHost
from leveret.protocol.content.errors import ChannelError, Reply, precondition_failed
from leveret.protocol.content.tables import Table

log: Final = logging.getLogger("leveret.auth")

REPLY_TO: Final = "amq.rabbitmq.reply-to"
_RESERVED: Final = "amq."


def random_name(prefix: str) -> str:
    return prefix + secrets.token_urlsafe(16)


@final
class Session:
    def __init__(self, vhost: VirtualHost, user: User) -> None:
        self.vhost = vhost
        self.access = Access(user, vhost.name)
        self.exclusive_queues: dict[Queue, None] = {}
        self._promised = 0

    def take_promise(self) -> int:
        """The log position that must be committed before the last operation is reported done."""
        position, self._promised = self._promised, 0
        return position

    def close(self) -> None:
        self.vhost.node.clients.remove(self)
        for queue in list(self.exclusive_queues):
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
    ) -> Exchange:
        if type_name not in TYPES:
            raise precondition_failed(f"unknown exchange type '{type_name}'")
        _refuse_default(name)
        self.access.check(CONFIGURE, "exchange", name)
        subject = describe("exchange", name, self.vhost.name)
        exchange = self.vhost.exchanges.get(name)
        if exchange is None:
            _refuse_reserved("exchange", name)
            check_exchange_arguments(type_name, arguments, subject)
            self._check_forwarding("exchange", name, rules.text(arguments, "alternate-exchange"))
            number = self.vhost.node.new_id()
            exchange = make_exchange(
                self.vhost, name, type_name, arguments, number, durable=durable
            )
            exchange.auto_delete = auto_delete
            exchange.internal = internal
            self.vhost.add_exchange(exchange)
        else:
            rules.check_equivalent("type", type_name, exchange.type_name, subject)
            rules.check_equivalent("durable", durable, exchange.durable, subject)
            rules.check_equivalent("auto_delete", auto_delete, exchange.auto_delete, subject)
            rules.check_equivalent("internal", internal, exchange.internal, subject)
            for key in rules_for(type_name, exchange.arguments):
                rules.check_equivalent(
                    key, arguments.get(key), exchange.arguments.get(key), subject
                )
        self._promise(lasting=exchange.stored)
        return exchange

    def find_exchange(self, name: str) -> Exchange:
        """For a passive declare."""
        _refuse_default(name)
        self.access.check_any("exchange", name)
        return self.vhost.exchange(name)

    def delete_exchange(self, name: str, *, if_unused: bool) -> None:
        _refuse_default(name)
        if name.startswith(_RESERVED):
            subject = describe("exchange", name, self.vhost.name)
            raise ChannelError(Reply.ACCESS_REFUSED, f"deletion of system {subject} not allowed")
        self.access.check(CONFIGURE, "exchange", name)
        exchange = self.vhost.exchanges.get(name)
        if exchange is not None:
            if if_unused and exchange.bindings:
                raise precondition_failed(f"{exchange.describe()} in use")
            self.vhost.delete_exchange(exchange)
        self._promise(lasting=exchange is None or exchange.stored)

    def declare_queue(
        self, name: str, arguments: Table, *, durable: bool, exclusive: bool, auto_delete: bool
    ) -> Queue:
        """An empty name asks the broker to make one up."""
        _refuse_reserved("queue", name)
        server_named = not name
        name = name or random_name("amq.gen-")
        self.access.check(CONFIGURE, "queue", name)
        subject = describe("queue", name, self.vhost.name)
        queue = self.vhost.queues.get(name)
        if durable and not (exclusive or auto_delete or server_named):
            arguments = self._with_default_type(arguments, queue)
        if queue is None:
            rules.check_queue_arguments(arguments, subject)
            self._check_room_for_queue(name)
            if rules.queue_type(arguments) != rules.CLASSIC:
                flags = {"auto-delete": auto_delete, "exclusive-owner": exclusive}
                _refuse_flags(
                    flags | {"non-durable": not durable, "server-named": server_named}, subject
                )
            self._check_forwarding("queue", name, rules.text(arguments, "x-dead-letter-exchange"))
            queue = make_queue(self.vhost, name, arguments, self.vhost.node.new_id())
            queue.durable = durable
            queue.stored = durable and not exclusive
            queue.auto_delete = auto_delete
            if exclusive:
                queue.owner = self
                self.exclusive_queues[queue] = None
            self.vhost.add_queue(queue)
        else:
            if queue.owner is not (self if exclusive else None):
                raise _locked(queue)
            rules.check_equivalent("durable", durable, queue.durable, subject)
            rules.check_equivalent("auto_delete", auto_delete, queue.auto_delete, subject)
            rules.check_same_queue_arguments(arguments, queue.arguments, subject)
        queue.note_use()
        self.vhost.node.churn.queue_declared += 1
        self._promise(lasting=queue.stored)
        return queue

    def find_queue(self, name: str) -> Queue:
        queue = self.vhost.queue(name)
        if queue.owner is not None and queue.owner is not self:
            raise _locked(queue)
        return queue

    def queue_to_read(self, name: str) -> Queue:
        self.access.check(READ, "queue", name)
        return self.find_queue(name)

    def add_reply_queue(self) -> Queue:
        """A hidden queue for direct reply-to, which goes with its one consumer."""
        queue = Queue(self.vhost, random_name(REPLY_TO + "."), {}, self.vhost.node.new_id())
        queue.auto_delete = True
        self.vhost.add_reply_queue(queue)
        return queue

    def purge_queue(self, name: str) -> int:
        queue = self.queue_to_read(name)
        count = queue.purge()
        self._promised = self.vhost.store.barrier() if queue.stored else 0
        return count

    def delete_queue(self, name: str, *, if_unused: bool, if_empty: bool) -> int:
        self.access.check(CONFIGURE, "queue", name)
        if name not in self.vhost.queues:
            self._promise(lasting=True)
            return 0
        queue = self.find_queue(name)
        count = queue.reported_count() + queue.retrying_count() + queue.refused_letter_count()
        if if_empty and count:
            raise precondition_failed(f"{queue.describe()} not empty")
        if if_unused and queue.consumers.all:
            raise precondition_failed(f"{queue.describe()} in use")
        self.vhost.delete_queue(queue)
        self._promise(lasting=queue.stored)
        return count

    def bind(self, source: str, kind: str, destination: str, key: str, arguments: Table) -> Binding:
        """Bind a destination of this kind, "queue" or "exchange", to a source exchange."""
        self._check_binding(source, kind, destination, key)
        binding = self._binding(source, kind, destination, key, arguments)
        self.vhost.bind(binding)
        self._promise(lasting=binding.is_stored())
        return binding

    def unbind(self, source: str, kind: str, destination: str, key: str, arguments: Table) -> None:
        self._check_binding(source, kind, destination, key)
        names = self.vhost.queues if kind == "queue" else self.vhost.exchanges
        lasting = True
        if source in self.vhost.exchanges and destination in names:
            binding = self._binding(source, kind, destination, key, arguments)
            self.vhost.unbind(binding)
            lasting = binding.is_stored()
        self._promise(lasting=lasting)

    def drop_forbidden_bindings(self) -> None:
        """Those of its exclusive queues, which nobody else can have made, or can remove."""
        for queue in self.exclusive_queues:
            for binding in list(queue.incoming):
                try:
                    self._check_source(binding.source.name, binding.key)
                except ChannelError as error:
                    log.warning("unbinding exclusive queue %r: %r", queue.name, error.reason)
                    self.vhost.unbind(binding)

    def _with_default_type(self, arguments: Table, existing: Queue | None) -> Table:
        """A queue from before the default was set can still be declared as it was then."""
        kind = self.vhost.default_queue_type
        is_older = existing is not None and rules.queue_type(existing.arguments) != kind
        if kind == rules.CLASSIC or is_older or "x-queue-type" in arguments:
            return arguments
        return {**arguments, "x-queue-type": kind}

    def _check_room_for_queue(self, name: str) -> None:
        vhost = self.vhost
        if 0 <= vhost.max_queues <= len(vhost.queues):
            raise precondition_failed(
                f"cannot declare queue '{name}': "
                f"queue limit in vhost '{vhost.name}' ({vhost.max_queues}) is reached"
            )

    def _check_binding(self, source: str, kind: str, destination: str, key: str) -> None:
        self.access.check(WRITE, kind, destination)
        if kind == "exchange":
            _refuse_default(destination)
        _refuse_default(source)
        self._check_source(source, key)

    def _check_source(self, source: str, key: str) -> None:
        self.access.check(READ, "exchange", source)
        if source in self.vhost.exchanges and self.vhost.exchanges[source].is_topic:
            self.access.check_topic(READ, source, key)

    def _binding(self, source: str, kind: str, name: str, key: str, arguments: Table) -> Binding:
        exchange = self.vhost.exchange(source)
        destination = self.find_queue(name) if kind == "queue" else self.vhost.exchange(name)
        return Binding(exchange, destination, key, arguments)

    def _check_forwarding(self, kind: str, name: str, exchange: str | None) -> None:
        """A dead-letter or alternate exchange takes the rights to do the same by hand."""
        if exchange is not None:
            self.access.check(READ, kind, name)
            self.access.check(WRITE, "exchange", exchange)

    def _promise(self, *, lasting: bool) -> None:
        """An operation that found its work already done still waits for whoever did it."""
        self._promised = self.vhost.catalog.position if lasting else 0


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
