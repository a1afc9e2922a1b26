"""A client's session, which may outlast its connection.

Its messages wait in an ordinary queue, and its subscriptions are that queue's bindings. A session
is stored if it is persistent, and also if its end has work to do after a crash: a will to publish,
or a shared subscription to leave.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Final, NamedTuple, final

from leveret.broker.engine.core import costs
from leveret.broker.engine.core.catalog import MQTT_SESSION, Entry, make_key
from leveret.broker.engine.core.memory import table_bytes
from leveret.broker.engine.core.scheduler import Task
from leveret.broker.engine.mqtt.packet_ids import PacketIds
from leveret.broker.engine.mqtt.replays import Replays
from leveret.broker.engine.queues.queue import Queue
from leveret.broker.engine.routing.mqtt_topics import QUEUE_PREFIX
from leveret.protocol.content.strings import MAX_SHORT_BYTES
from leveret.protocol.content.tables import Table
from leveret.storage.sizes import NEVER

if TYPE_CHECKING:
    from leveret.broker.engine.mqtt.host import MqttHost

_QUEUE_SUFFIX: Final = "qos1"
MAX_CLIENT_ID_BYTES: Final = MAX_SHORT_BYTES - len(QUEUE_PREFIX + _QUEUE_SUFFIX)
FOR_EVER: Final = 0xFFFFFFFF

_SESSION_BYTES: Final = 300
_NO_SHARES: Final[dict[str, Table]] = {}


class Will(NamedTuple):
    topic: bytes
    address: bytes
    properties: bytes
    body: bytes
    retain: bool
    delay_s: int


def queue_name(client_id: str) -> str:
    return QUEUE_PREFIX + client_id + _QUEUE_SUFFIX


def client_id_of(queue: Queue) -> str:
    """If it is a session's."""
    return queue.name[len(QUEUE_PREFIX) : -len(_QUEUE_SUFFIX)]


@final
class MqttSession(Task):
    """As a task, it publishes its will and ends itself, each when that is due."""

    def __init__(self, host: MqttHost, client_id: str, number: int, *, is_persistent: bool) -> None:
        super().__init__(host.vhost.scheduler)
        self.host = host
        self.client_id = client_id
        self.id = number
        self.is_persistent = is_persistent
        self.expiry_s: int = FOR_EVER if is_persistent else 0
        self.queue: Queue | None = None
        """It is declared with the first subscription."""
        self.shares: dict[str, Table] = _NO_SHARES
        """The options of its shared subscriptions, by their queues' names."""
        self.will: Will | None = None
        self.take_over: Callable[[], None] | None = None
        """Closes its connection, while it has one."""
        self.offline_since_ms = 0
        self.packet_ids: PacketIds | None = None
        self.replays: Replays | None = None
        self.has_ended = False
        self._has_lost_queue = False
        self._clock_start_ms: int | None = None  # No client can come back while the broker is down.
        self._counted_bytes = 0
        self._is_stored = False
        host.sessions[client_id] = self

    def describe(self) -> str:
        return f"the MQTT session {self.client_id!r} in vhost '{self.host.vhost.name}'"

    def attach(self, take_over: Callable[[], None], expiry_s: int, will: Will | None) -> None:
        """A will that was still waiting is dropped."""
        self.take_over, self.expiry_s, self.will = take_over, expiry_s, will
        self.offline_since_ms = 0
        self.cancel_timer()
        self.save()

    def detach(self) -> None:
        self.take_over = None
        self.offline_since_ms = self._clock_start_ms = self.scheduler.now_ms
        self.run()
        self.save()

    def end_ms(self) -> int:
        """When it expires, if its client stays away."""
        if self.take_over is not None or self.expiry_s == FOR_EVER:
            return NEVER
        return self._after(self.expiry_s)

    def offline_ms(self) -> int:
        """How long its client has been away."""
        is_away = self.take_over is None
        return max(0, self.scheduler.now_ms - self.offline_since_ms) if is_away else 0

    def open_packet_ids(self) -> PacketIds:
        if self.packet_ids is None:
            self.packet_ids = PacketIds(self.host.vhost, self.id, stored=self.is_persistent)
        return self.packet_ids

    def open_replays(self) -> Replays | None:
        """None if there are no retained messages, or it has no queue for them."""
        if self.replays is None and self.host.retained is not None and self.queue is not None:
            self.replays = Replays(self.host.retained, self.queue, self.id)
        return self.replays

    def join(self, share: str, options: Table) -> None:
        if share not in self.shares:
            self.host.join(share)
        self.shares = self.shares | {share: options}
        self.save()

    def leave(self, share: str) -> None:
        self.shares = {name: each for name, each in self.shares.items() if name != share}
        self.host.leave(share)
        self.save()

    def run(self) -> None:
        if self.has_ended or self.take_over is not None or self.host.vhost.is_stopping():
            return
        now_ms = self.scheduler.now_ms
        if self._clock_start_ms is None:
            self._clock_start_ms = now_ms
        if self._has_lost_queue or (self.queue is not None and self.queue.deleted):
            self.expiry_s = 0  # Or its client would be told that it still has its subscriptions.
        if self.end_ms() <= now_ms:
            self.end()
            return
        if self.will is not None and self._after(self.will.delay_s) <= now_ms:
            self._publish_will()
            self.save()
        self.wake_by(min(self.end_ms(), self._after(self.will.delay_s) if self.will else NEVER))

    def end(self) -> None:
        vhost = self.host.vhost
        self.has_ended = True
        self.cancel_timer()
        del self.host.sessions[self.client_id]
        if self.replays is not None:
            self.replays.stop()
        if self.packet_ids is not None:
            self.scheduler.start(self.packet_ids.clear())
        if self.queue is not None and not self.queue.deleted:
            vhost.delete_queue(self.queue)
        for share in self.shares:
            self.host.leave(share)
        self._publish_will()
        self._forget()
        self._count(0)

    def save(self) -> None:
        if self.has_ended:
            return
        size_bytes = _SESSION_BYTES + len(self.client_id)
        if self.is_persistent or self.will is not None or self.shares:
            entry, self._is_stored = self._entry(), True
            self.host.vhost.catalog.save(self._key(), entry)
            size_bytes += table_bytes(entry)
            self.scheduler.budget -= costs.DEFINITION + size_bytes // costs.COPIED_BYTES_PER_UNIT
        else:
            self._forget()
        self._count(size_bytes)

    def restore(self, entry: Entry) -> None:
        queue = self.host.vhost.queues.get(queue_name(self.client_id))
        self.queue = queue if self.is_persistent else None
        self._has_lost_queue = entry["has_queue"] and queue is None
        self.expiry_s, self.shares = entry["expiry_s"], entry["shares"]
        self.offline_since_ms = entry["offline_since_ms"] or self.scheduler.now_ms
        self.will = Will(*entry["will"]) if entry["will"] else None
        for share in self.shares:
            self.host.join(share)
        self._is_stored = True
        self._count(_SESSION_BYTES + len(self.client_id) + table_bytes(entry))
        self.wake()

    def _entry(self) -> Table:
        return {
            "vhost": self.host.vhost.name,
            "client_id": self.client_id,
            "id": self.id,
            "persistent": self.is_persistent,
            "expiry_s": self.expiry_s,
            "offline_since_ms": self.offline_since_ms,
            "has_queue": self.queue is not None,
            "shares": self.shares,
            "will": list(self.will or ()),
        }

    def _key(self) -> bytes:
        return make_key(MQTT_SESSION, self.host.vhost.name, self.client_id)

    def _forget(self) -> None:
        if self._is_stored:
            self._is_stored = False
            self.host.vhost.catalog.forget(self._key())

    def _after(self, delay_s: int) -> int:
        return (self._clock_start_ms or self.scheduler.now_ms) + 1000 * delay_s

    def _publish_will(self) -> None:
        will, self.will = self.will, None
        if will is not None:
            self.host.publish_will(will)

    def _count(self, size_bytes: int) -> None:
        self.host.vhost.memory.definition_bytes += size_bytes - self._counted_bytes
        self._counted_bytes = size_bytes
