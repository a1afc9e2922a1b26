"""What each virtual host keeps for MQTT."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from typing import Final, final

from leveret.broker.engine.core.catalog import Entry
from leveret.broker.engine.core.resource import Resource
from leveret.broker.engine.mqtt.retained import Retained
from leveret.broker.engine.mqtt.sessions import (
    FOR_EVER,
    MqttSession,
    Will,
    client_id_of,
    queue_name,
)
from leveret.broker.engine.queues.fanouts import DEDUPLICATE
from leveret.broker.engine.queues.queue import Queue
from leveret.broker.engine.routing.mqtt_topics import follow_exactly
from leveret.broker.engine.vhosts.vhost import VirtualHost, host_of
from leveret.protocol.content.errors import ChannelError
from leveret.protocol.content.properties import Summary
from leveret.storage.formats.message import Message

log: Final = logging.getLogger("leveret.connection")


@final
class MqttHost:
    def __init__(self, vhost: VirtualHost) -> None:
        self.vhost = vhost
        self.sessions: dict[str, MqttSession] = {}
        """By client id."""
        self.retained: Retained | None = None
        self._members: dict[str, int] = {}  # Of each shared subscription, by its queue's name.

    def add_session(self, client_id: str, *, is_persistent: bool) -> MqttSession:
        number = self.vhost.shared.new_id()
        return MqttSession(self, client_id, number, is_persistent=is_persistent)

    def left_queue(self, client_id: str) -> Queue | None:
        """One that a client may take up, though it has no session: an import may have made it."""
        queue = self.vhost.queues.get(queue_name(client_id))
        return queue if queue is not None and queue.owner is None else None

    def discard(self, client_id: str) -> None:
        """Whatever there is for a client that is not connected."""
        if client_id in self.sessions:
            self.sessions[client_id].end()
        if (queue := self.left_queue(client_id)) is not None:
            self.vhost.delete_queue(queue)

    def open_retained(self) -> Retained:
        self.retained = self.retained or Retained(self.vhost, self.vhost.shared.new_id())
        return self.retained

    def retained_count(self) -> int:
        return 0 if self.retained is None else self.retained.index.count

    def queues_only_of(self, session: MqttSession) -> list[Queue]:
        """Those that would end with it."""
        shares = [self.vhost.queues.get(s) for s in session.shares if self._members[s] == 1]
        return [each for each in [session.queue, *shares] if each is not None and not each.deleted]

    def join(self, share: str) -> None:
        self._members[share] = self._members.get(share, 0) + 1

    def leave(self, share: str) -> None:
        """A shared subscription ends when its last session has left."""
        self._members[share] -= 1
        if not self._members[share]:
            del self._members[share]
            if share in self.vhost.queues:
                self.vhost.delete_queue(self.vhost.queues[share])

    def publish_will(self, will: Will) -> None:
        if self.vhost.is_being_deleted:
            return
        routes, summary = self.vhost.routes, Summary()
        message = Message(will.address, will.properties, will.body, self.vhost.scheduler.now_ms)
        summary.scan(message.properties)
        message.persistent, message.ttl_ms = summary.persistent, summary.ttl_ms
        try:
            route = routes.find(message.address)
            queues = routes.follow(route, message.properties)
            if summary.states_topic:
                queues = follow_exactly(routes, route, message, queues)
            for queue in queues:
                queue.check(message)
        except ChannelError as error:
            log.warning("the will for topic %r is dropped: %r", will.topic, error.reason)
            return
        if will.retain and self.open_retained().has_room(will.topic, message):
            self.open_retained().put(will.topic, message)
        routes.send(self, message, queues, DEDUPLICATE)

    def clear(self) -> Iterator[None]:
        """A job, for when the virtual host is deleted."""
        for session in self.vhost.scheduler.each(list(self.sessions.values()), 1):
            if session is None:
                yield
            elif not session.has_ended:
                session.end()
        if self.retained is not None:
            self.retained.destroy()
            self.retained = None


@final
class MqttHosts:
    """Those of the virtual hosts that MQTT has been used in."""

    def __init__(self, watchers: list[Callable[[Resource], None]]) -> None:
        self.all: dict[VirtualHost, MqttHost] = {}
        self.most_expiry_s: int = FOR_EVER
        self._watchers = watchers

    def of(self, vhost: VirtualHost) -> MqttHost:
        if vhost not in self.all:
            if self._watch not in self._watchers:
                self._watchers.append(self._watch)
            self.all[vhost] = MqttHost(vhost)
        return self.all[vhost]

    def session_of(self, queue: Queue) -> MqttSession | None:
        host = self.all.get(host_of(queue))
        session = None if host is None else host.sessions.get(client_id_of(queue))
        return session if session is not None and session.queue is queue else None

    def restore_session(self, vhost: VirtualHost, entry: Entry) -> MqttSession:
        vhost.shared.note_id(entry["id"])
        host, is_persistent = self.of(vhost), entry["persistent"]
        session = MqttSession(host, entry["client_id"], entry["id"], is_persistent=is_persistent)
        session.restore(entry)
        session.expiry_s = min(session.expiry_s, self.most_expiry_s)
        return session

    def restore_retained(self, vhost: VirtualHost, entry: Entry) -> Iterator[None]:
        vhost.shared.note_id(entry["id"])
        retained = self.of(vhost).retained = Retained(vhost, entry["id"])
        return retained.load()

    def discard(self, vhost: VirtualHost) -> Iterator[None]:
        if vhost in self.all:
            yield from self.all.pop(vhost).clear()

    def _watch(self, resource: Resource) -> None:
        """A session ends with its queue."""
        if resource.deleted and isinstance(resource, Queue):
            session = self.session_of(resource)
            if session is not None:
                session.wake()
