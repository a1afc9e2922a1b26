"""The root of the engine: users and virtual hosts, on one store."""

from collections.abc import Callable
from typing import final

from leveret.broker.auth.users import User, administrator
from leveret.broker.engine.arguments.rules import CLASSIC
from leveret.broker.engine.core.catalog import NODE, Catalog, make_key
from leveret.broker.engine.core.counters import BodySizes, Churn, Traffic
from leveret.broker.engine.core.scheduler import Scheduler
from leveret.broker.engine.node.clients import Clients
from leveret.broker.engine.node.restore import restore
from leveret.broker.engine.routing.exchange import Exchange
from leveret.broker.engine.vhosts import policies, quotas
from leveret.broker.engine.vhosts.parameters import Component, GlobalParameters
from leveret.broker.engine.vhosts.vhost import VirtualHost
from leveret.storage.store import Store


@final
class Node:
    def __init__(self, store: Store, now_ms: int) -> None:
        self.store = store
        self.scheduler = Scheduler(store, now_ms)
        self.catalog = Catalog(store)
        self.users: dict[str, User] = {}
        self.vhosts: dict[str, VirtualHost] = {}
        self.clients = Clients()
        self.churn = Churn()
        self.body_sizes = BodySizes()
        self.past_traffic = Traffic()
        """That of deleted virtual hosts, so that the node's totals never fall."""
        self.global_parameters = GlobalParameters(self.catalog)
        self.components: dict[str, Component] = policies.COMPONENTS | quotas.COMPONENTS
        """One that is added later finds its restored parameters in each virtual host."""
        self.exchange_watchers: list[Callable[[Exchange], None]] = []
        """Each hears of an exchange that is added or deleted, or whose policy may have changed."""
        self.default_queue_type: str = CLASSIC
        """What a new virtual host starts with."""
        self.last_id = 0
        self.stopping = False
        """While set, consumers leave only because the broker does."""
        self.is_new = not store.contents.definitions
        restore(self)

    def new_id(self) -> int:
        self.last_id += 1
        return self.last_id

    def add_vhost(self, name: str) -> VirtualHost:
        if name not in self.vhosts:
            vhost = VirtualHost(self, name)
            vhost.default_queue_type = self.default_queue_type
            self.catalog.save_vhost(vhost)
            self.vhosts[name] = vhost
            # So that the node is never taken for new again, even with everything deleted.
            self.catalog.save(make_key(NODE), {})
        return self.vhosts[name]

    def save_user(self, user: User) -> None:
        """Add a user, or record the changes made to one."""
        self.catalog.save_user(user)
        self.users[user.name] = user

    def add_first_user(self, name: str, password: str, vhost: str, *, loopback_only: bool) -> None:
        """Give a new node a virtual host and an administrator."""
        self.add_vhost(vhost)
        self.save_user(administrator(name, password, vhost, loopback_only=loopback_only))
