"""Getting out of an alarm with no operator.

The broker first lets go of all the memory that it can. If a shortage lasts even so, it closes the
connections that stand in the way of its end. That requeues their deliveries, and loses nothing that
was confirmed.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Final, final

from leveret.protocol.content.errors import ConnectionFault, Reply

if TYPE_CHECKING:
    from leveret.broker.hub.connection import ClientConnection
    from leveret.broker.hub.hub import Hub

GRACE_TICKS: Final = 10
_PROGRESS_BYTES: Final = 64 * 1024
"""A connection that moves less than this within the grace period has stalled."""


@final
class Relief:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._ticks = 0
        self._moved_bytes: dict[ClientConnection, int] = {}  # By the start of the grace period.

    def tick(self) -> None:
        alarms, store = self._hub.alarms, self._hub.node.store
        lacks_memory = alarms.memory or self._hub.is_memory_awaited()
        if not (lacks_memory or alarms.disk):
            self._ticks, self._moved_bytes = 0, {}
            return
        if lacks_memory:
            self._spool_transactions()
            store.free_memory()
        if self._ticks % GRACE_TICKS == 0:
            stalled = [each for each in self._hub.connections if self._has_stalled(each)]
            self._close_unheard(stalled)
            self._close_spoolers(stalled)
            if lacks_memory:
                self._drop_hoarders(stalled)
            self._moved_bytes = {each: _moved_bytes(each) for each in self._hub.connections}
        self._ticks += 1

    def _has_stalled(self, connection: ClientConnection) -> bool:
        before = self._moved_bytes.get(connection)
        return before is not None and _moved_bytes(connection) - before < _PROGRESS_BYTES

    def _spool_transactions(self) -> None:
        for connection in self._hub.connections:
            for transaction in connection.open_transactions():
                if not self._hub.node.scheduler.is_overdrawn():
                    transaction.spool()

    def _close_unheard(self, stalled: list[ClientConnection]) -> None:
        """Those whose acknowledgements are behind more publishes than can be held."""
        for connection in stalled:
            is_unheard = connection in self._hub.blocked and connection.is_held_back()
            if is_unheard and connection.has_unacknowledged():
                reason = (
                    f"the broker is {self._hub.alarms.reason}, and cannot read this connection's "
                    "acknowledgements behind its publishes; use one connection for each"
                )
                connection.evict(ConnectionFault(Reply.CONNECTION_FORCED, reason))

    def _close_spoolers(self, stalled: list[ClientConnection]) -> None:
        """If that ends the alarm. It blocks their transactions, and no purge can reach those."""
        sizes = {connection: connection.spooled_bytes() for connection in stalled}
        excess_bytes = self._hub.alarms.excess_file_bytes
        if excess_bytes > sum(sizes.values()):
            return
        for connection in sorted(sizes, key=sizes.__getitem__, reverse=True):
            if excess_bytes <= 0:
                return
            excess_bytes -= sizes[connection]
            reason = (
                f"the broker is {self._hub.alarms.reason}, and has no room for this connection's "
                f"open transaction of {sizes[connection]} bytes"
            )
            connection.evict(ConnectionFault(Reply.CONNECTION_FORCED, reason))

    def _drop_hoarders(self, stalled: list[ClientConnection]) -> None:
        sizes = {connection: connection.memory_bytes() for connection in stalled}
        excess_bytes = sum(sizes.values()) - self._hub.node.memory.quarter_bytes // 2
        for connection in sorted(sizes, key=sizes.__getitem__, reverse=True):
            if excess_bytes <= 0:
                return
            excess_bytes -= sizes[connection]
            for channel in connection.list_channels():
                channel.evicted = True
            connection.drop(f"memory is short, and it has stalled with {sizes[connection]} bytes")


def _moved_bytes(connection: ClientConnection) -> int:
    return connection.received_bytes + connection.outbox.sent_bytes
