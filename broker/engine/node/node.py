"""The root of the engine: users and virtual hosts, on one store."""

from collections import deque
from collections.abc import Callable
from typing import final

from leveret.broker.auth.passwords import DEFAULT_ALGORITHM
from leveret.broker.auth.users import User
from leveret.broker.engine.arguments.queue_types import CLASSIC
from leveret.broker.engine.core.catalog import NODE, make_key
from leveret.broker.engine.core.counters import Traffic
from leveret.broker.engine.core.resource import Resource
from leveret.broker.engine.core.scope import NodeScope
from leveret.broker.engine.history.histories import Histories
from leveret.broker.engine.mqtt.host import MqttHosts
from leveret.broker.engine.node.audit_log import AuditLog
from leveret.broker.engine.node.clients import Clients
from leveret.broker.engine.node.event_exchange import EventExchange
from leveret.broker.engine.node.placements import NOWHERE, Placements
from leveret.broker.engine.node.restore import restore
from leveret.broker.engine.node.user_records import user_entry, user_key
from leveret.broker.engine.vhosts import policies, quotas
from leveret.broker.engine.vhosts.parameters import Component, GlobalParameters
from leveret.broker.engine.vhosts.records import save_vhost
from leveret.broker.engine.vhosts.vhost import VirtualHost
from leveret.storage.store import Store


@final
class Node(NodeScope):
    def __init__(self, store: Store, now_ms: int, shard: int = 0, *, restored: bool = True) -> None:
        """If it is not `restored` at once, the caller must run `restore` before any other use."""
        super().__init__(store, now_ms, shard)
        self.users: dict[str, User] = {}
        self.vhosts: dict[str, VirtualHost] = {}
        """Those that this shard holds, even on their way to or from another."""
        self.placements = Placements(self.catalog)
        self.clients = Clients()
        self.audit_log = AuditLog(self)
        self.histories = Histories(self)
        self.past_traffic = Traffic()
        """That of deleted virtual hosts, so that the node's totals never fall."""
        self.global_parameters = GlobalParameters(self.catalog, self.events)
        self.components: dict[str, Component] = policies.COMPONENTS | quotas.COMPONENTS
        """One that is added later finds its restored parameters in each virtual host."""
        self.resource_watchers: list[Callable[[Resource], None]] = []
        """Each hears of a queue or an exchange that comes, goes, or may have a new policy."""
        self.mqtt = MqttHosts(self.resource_watchers)
        self.default_queue_type: str = CLASSIC
        """What a new virtual host starts with."""
        self.on_new_vhost: Callable[[Node, VirtualHost], None] = _give_nothing
        """Called for one that is created, and not for one that is restored."""
        self.event_vhost: str | None = None
        self.hashing_algorithm: str = DEFAULT_ALGORITHM
        """For new passwords."""
        self.is_new = not store.contents.definitions
        if restored:
            deque(restore(self), maxlen=0)

    def add_vhost(self, name: str) -> VirtualHost:
        if name not in self.vhosts:
            vhost = VirtualHost(self, name, self.components, self.resource_watchers, self.histories)
            vhost.default_queue_type = self.default_queue_type
            vhost.is_closed = self.is_closed(name)
            save_vhost(vhost)
            self.vhosts[name] = vhost
            # So that the node is never taken for new again, even with everything deleted.
            self.catalog.save(make_key(NODE), {})
            if name == self.event_vhost:
                EventExchange(vhost)
        return self.vhosts[name]

    def owns(self, vhost: str) -> bool:
        return vhost in self.vhosts and self.placements.of(vhost).shard == self.shard

    def has_vhost(self, name: str) -> bool:
        """On any shard. Only shard 0 knows them all."""
        shard = self.placements.of(name).shard
        return name in self.vhosts if shard == self.shard else shard != NOWHERE

    def vhost_names(self) -> list[str]:
        """Those of which `has_vhost` holds, sorted."""
        return sorted(
            [name for name in {*self.vhosts, *self.placements.all} if self.has_vhost(name)]
        )

    def is_closed(self, vhost: str) -> bool:
        """Whether its placement forbids this shard's copy to be used."""
        placement = self.placements.of(vhost)
        return placement.target != NOWHERE or placement.shard not in (self.shard, NOWHERE)

    def publish_events(self, vhost: str | None) -> None:
        """In the virtual host of this name, for as long as there is one. Call it only once."""
        self.event_vhost = vhost
        if vhost in self.vhosts:
            EventExchange(self.vhosts[vhost])

    def save_user(self, user: User) -> None:
        """Add a user, or record the changes made to one."""
        user.version += 1
        self.catalog.save(user_key(user.name), user_entry(user))
        self.users[user.name] = user


def _give_nothing(node: Node, vhost: VirtualHost) -> None:
    """A virtual host starts empty, unless the settings say otherwise."""
