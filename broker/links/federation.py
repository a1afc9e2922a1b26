"""What federated exchanges and queues share: the upstreams that a policy chooses, and rights.

A link has the rights of its upstream's author. Other policymakers can apply that upstream with
policies and sets, but cannot aim it at something that it does not name.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import quote

from leveret.broker.auth.access import Access
from leveret.broker.auth.patterns import compile_pattern
from leveret.broker.definitions.importing import has_all_rights
from leveret.broker.engine.core.resource import Resource
from leveret.broker.engine.queues.queue import Queue
from leveret.broker.engine.routing.exchange import Exchange
from leveret.broker.engine.vhosts.policies import POLICY, Policy
from leveret.broker.engine.vhosts.vhost import host_of
from leveret.broker.links.client import AmqpClient, LinkError
from leveret.broker.links.components import UPSTREAM, UPSTREAM_SET
from leveret.broker.links.definitions import Upstream, read_upstream, read_upstream_set
from leveret.broker.links.link import PERSISTENT, Link, LinkConfig
from leveret.broker.links.record import Record, SourceQueue
from leveret.broker.links.uris import parse_uris
from leveret.broker.server.runtime import Runtime
from leveret.protocol.content.properties import Properties
from leveret.protocol.content.tables import Table

_GUARDED_KEYS = ("exchange", "queue", "trust-user-id")


class Widening(NamedTuple):
    """A use of an upstream beyond its definition, and the user who asked for it."""

    what: str
    author: str


class Choice(NamedTuple):
    """One upstream, as it applies to one exchange or queue."""

    name: str
    upstream: Upstream
    source_name: str
    """The exchange or queue there."""
    set_name: str | None
    widenings: list[Widening]


def upstreams_of(resource: Resource) -> Iterator[Choice]:
    """Those that its policy names, and that are defined."""
    policy, parameters = _policy_of(resource), host_of(resource).parameters
    if policy is None:
        return
    defined: dict[str, Any] = parameters.of(UPSTREAM)
    keys: dict[str, Any] = policy.definition
    set_name, kind = keys.get(UPSTREAM_SET), resource.kind
    members: list[tuple[str, Table]] = []
    if UPSTREAM in keys:
        members = [(keys[UPSTREAM], {})]
    elif "federation-upstream-pattern" in keys:
        pattern = compile_pattern(keys["federation-upstream-pattern"])
        members = [(name, {}) for name in defined if pattern.search(name)]
    elif set_name == "all":
        members, set_name = [(name, {}) for name in defined], None
    elif set_name is not None:
        members = read_upstream_set(parameters.of(UPSTREAM_SET).get(set_name, []))
    for name, overrides in members:
        if name not in defined:
            continue
        given = defined[name] | overrides
        widenings = [
            Widening(f"override its {key}", parameters.author(UPSTREAM_SET, set_name or ""))
            for key in _GUARDED_KEYS
            if (given.get(key) or None) != (defined[name].get(key) or None)
        ]
        other = "exchange" if kind == "queue" else "queue"
        if defined[name].get(other) and not given.get(kind):
            what = f"apply it to {kind}s, as it names only its {other}"
            widenings.append(Widening(what, parameters.author(POLICY, policy.name)))
        source_name = given.get(kind) or resource.name
        yield Choice(name, read_upstream(given), source_name, set_name, widenings)


def _policy_of(resource: Resource) -> Policy | None:
    """None too for what cannot be federated."""
    if resource.deleted or not resource.name:
        return None
    if isinstance(resource, Exchange) and not resource.internal:
        target = "exchange"
    elif isinstance(resource, Queue) and _is_shared_work(resource):
        target = resource.type.name
    else:
        return None
    return host_of(resource).policies.match(POLICY, resource.name, target)


def _is_shared_work(queue: Queue) -> bool:
    is_private = queue.owner is not None or queue.name.startswith("amq.")
    return not (is_private or queue.type.is_log or "x-internal-purpose" in queue.arguments)


class FederationLink(Link):
    def __init__(
        self, runtime: Runtime, record: Record, resource: Resource, choice: Choice
    ) -> None:
        vhost, upstream, is_queue = record.vhost, choice.upstream, isinstance(resource, Queue)
        self.resource = resource
        self.choice = choice
        self.name = choice.name
        self.upstream = upstream
        self.source_name = choice.source_name
        config = LinkConfig(
            key=repr((self.name, self.source_name)),
            title=f"federation of {'queue ' * is_queue}'{resource.name}' from '{self.name}'",
            author=vhost.parameters.author(UPSTREAM, self.name),
            sources=parse_uris(upstream.uri, vhost.name),
            destinations=parse_uris(f"amqp:///{quote(vhost.name, safe='')}", vhost.name),
            ack_mode=upstream.ack_mode,
            prefetch=upstream.prefetch_count,
            delay_s=upstream.reconnect_delay or 1,
            has_own_queue=not is_queue,
            cleans_up=upstream.resource_cleanup_mode != "never",
            only_queue=resource.name if is_queue else None,
        )
        super().__init__(runtime, record, config)
        self.plan = resource, choice, config.author

    def labels(self) -> dict[str, str]:
        return {
            "type": "federation",
            "vhost": self.vhost.name,
            "name": self.name,
            self.resource.kind: self.resource.name,
            f"upstream_{self.resource.kind}": self.source_name,
        }

    def _check_rights(self, exchange: str) -> None:
        """`exchange` is the one here that it publishes to."""
        vhost = self.vhost.name
        Access(self._dialer.user(vhost), vhost).check_publish(exchange)
        for what, author in self.choice.widenings:
            if author != self.config.author and not has_all_rights(self._runtime.node, author):
                raise LinkError(
                    f"user '{author}' did not set upstream '{self.name}', "
                    f"and is no administrator, so may not {what}"
                )

    async def _prepare_destination(self, destination: AmqpClient) -> None:
        """An exchange or a queue exists for as long as its links do."""

    def _adopt(self, properties: Properties, queue: SourceQueue) -> None:
        if not self.upstream.trust_user_id:
            properties.remove("user_id")
        if queue.stores_all:
            properties.put("delivery_mode", PERSISTENT)
