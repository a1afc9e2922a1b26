"""The packet identifiers of QoS 2 that are in use in one session, in both directions.

Each is an entry in the catalog, which is made in the same operation as its message is enqueued or
delivered. So a crash keeps both or neither. One that was sent names its message's slot: while that
is live the client is owed the PUBLISH, and once it is settled the PUBREL.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Final, final

from leveret.broker.engine.core import costs
from leveret.broker.engine.core.catalog import PACKET_ID, Entry, make_key
from leveret.broker.engine.core.scope import Scope
from leveret.broker.engine.queues.base import LANES_PER_QUEUE
from leveret.broker.engine.queues.delivery import RECALL, Delivery
from leveret.broker.engine.queues.queue import Queue
from leveret.protocol.content.tables import Table, encode_table

_ID_BYTES: Final = 300
_FEW: Final = 32


@final
class PacketIds:
    def __init__(self, vhost: Scope, session_id: int, *, stored: bool) -> None:
        self.received: set[int] = set()
        """Those that the client has yet to release."""
        self.sent: dict[int, Delivery | None] = {}
        """Those that it has yet to complete, oldest first. One that it has received has None."""
        self._vhost = vhost
        self._session_id = session_id
        self._is_stored = stored
        self._prefix = make_key(PACKET_ID, str(session_id))

    def has_room(self) -> bool:
        return len(self.received) < _FEW or self._vhost.memory.may_define()

    def receive(self, packet_id: int) -> None:
        self.received.add(packet_id)
        self._save(b"r", packet_id, {})

    def release(self, packet_id: int) -> bool:
        """Says whether it was in use."""
        if packet_id not in self.received:
            return False
        self.received.remove(packet_id)
        self._forget(b"r", packet_id)
        return True

    def send(self, packet_id: int, delivery: Delivery) -> None:
        self.sent[packet_id] = delivery
        place = [delivery.page.lane.id, delivery.seq(), delivery.body_bytes]
        self._save(b"s", packet_id, {"place": place})

    def complete(self, packet_id: int) -> None:
        del self.sent[packet_id]
        self._forget(b"s", packet_id)

    def restore(self, entry: Entry, queues: dict[int, Queue]) -> None:
        """A message that was on its way is taken out of its queue again, for this session alone."""
        self._vhost.memory.definition_bytes += _ID_BYTES
        if "place" not in entry:
            self.received.add(entry["packet_id"])
            return
        lane_id, seq, body_bytes = entry["place"]
        queue = queues.get(lane_id // LANES_PER_QUEUE)
        taken = None if queue is None else queue.take_unacknowledged(lane_id, seq, body_bytes)
        self.sent[entry["packet_id"]] = taken

    def clear(self) -> Iterator[None]:
        """A job. A shared subscription's messages go back, for its other sessions."""
        for delivery in self.sent.values():
            if delivery is not None:
                delivery.queue.resolve(delivery, RECALL)
        keys = [(b"s", each) for each in self.sent] + [(b"r", each) for each in self.received]
        for key in self._vhost.scheduler.each(keys, 0):
            if key is None:
                yield
            else:
                self._forget(*key)

    def _save(self, direction: bytes, packet_id: int, particulars: Table) -> None:
        self._vhost.memory.definition_bytes += _ID_BYTES
        if self._is_stored:
            self._vhost.scheduler.budget -= costs.PACKET_ID
            entry: Table = {"session": self._session_id, "packet_id": packet_id}
            key = self._key(direction, packet_id)
            self._vhost.store.define(key, encode_table(entry | particulars))

    def _forget(self, direction: bytes, packet_id: int) -> None:
        self._vhost.memory.definition_bytes -= _ID_BYTES
        self._vhost.scheduler.budget -= 1
        self._vhost.store.undefine(self._key(direction, packet_id))

    def _key(self, direction: bytes, packet_id: int) -> bytes:
        return self._prefix + direction + packet_id.to_bytes(2, "big")
