"""How a queue is described."""

from dataclasses import fields
from functools import cached_property

from leveret.broker.definitions.exporting import Json, resource_entry, to_json
from leveret.broker.engine.core.resource import Resource
from leveret.broker.engine.queues.host import ExclusiveOwner
from leveret.broker.engine.queues.queue import Queue
from leveret.broker.engine.vhosts.policies import OPERATOR_POLICY, POLICY
from leveret.broker.engine.vhosts.vhost import host_of
from leveret.broker.hub.connection import ClientConnection
from leveret.broker.management.api.connections import connection_details
from leveret.broker.management.http.call import Call
from leveret.broker.management.http.listing import Costly
from leveret.broker.management.monitoring.contents import Census, Heads, census_of, oldest_age_ms
from leveret.broker.management.monitoring.figures import (
    QUEUE_STATS,
    consumer_capacity,
    depth_figures,
    idle_since,
    message_stats,
)
from leveret.broker.management.monitoring.rates import DEPTH, depth_counts

_COSTLY = frozenset({"head_message_timestamp", *(field.name for field in fields(Census))})


def describe_resource(resource: Resource, target: str) -> Json:
    """What queues and exchanges have in common. `target` is as for `Policies.match`."""
    policies = host_of(resource).policies
    described = resource_entry(resource)
    described |= {"vhost": resource.vhost.name, "arguments": to_json(resource.arguments)}
    for component in (POLICY, OPERATOR_POLICY) if resource.name else ():
        if policy := policies.match(component, resource.name, target):
            described[component] = policy.name
    return described


class QueueFigures:
    """For one request, so that what its queues share is looked up once."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self._context = call.context
        self._heads = Heads(call.runtime, call.context.head_timestamps)
        self.costly = Costly(_COSTLY, self._describe_contents)

    def describe(self, queue: Queue) -> Json:
        described = self._describe_definition(queue)
        wanted = self._call.wanted_stats
        if not wanted.disable_stats:
            described |= self._describe_activity(queue)
        elif wanted.enable_queue_totals:
            depths = depth_counts(queue)
            described |= dict(zip(DEPTH, depths, strict=True), messages=sum(depths))
        return described

    def _describe_definition(self, queue: Queue) -> Json:
        kind, node = queue.type.name, self._context.node_name
        described: Json = {
            "policy": None,
            "operator_policy": None,
            **describe_resource(queue, kind),
            "type": kind,
            "node": node,
            "state": "running",
            "exclusive": queue.owner is not None,
            "internal": False,
            "effective_policy_definition": host_of(queue).policies.definition(queue.name, kind),
        }
        described["arguments"] |= {"x-queue-type": kind}  # RabbitMQ adds it to every declaration.
        if queue.type.stores_all:
            described |= {"leader": node, **self._replicas}
        if queue.options.counts_failures:
            has_default = queue.options.dead_letters_poison
            limit = (
                queue.type.default_delivery_limit if has_default else queue.options.delivery_limit
            )
            described["delivery_limit"] = limit if limit >= 0 else "unlimited"
        if queue.owner is not None and (owner := self._owners.get(queue.owner)):
            described["owner_pid_details"] = connection_details(owner)
        return described

    def _describe_activity(self, queue: Queue) -> Json:
        rates, consumers = self._context.rates, queue.consumers.all
        first, ready_bytes = next(iter(consumers), None), queue.ready_bytes()
        capacity = consumer_capacity(queue)
        described = {
            "consumers": len(consumers),
            "consumer_capacity": capacity,
            "consumer_utilisation": capacity,
            "exclusive_consumer_tag": first.tag if first is not None and first.exclusive else None,
            "single_active_consumer_tag": _single_active_tag(queue),
            "message_bytes": ready_bytes + queue.unacked_bytes,
            "message_bytes_ready": ready_bytes,
            "message_bytes_unacknowledged": queue.unacked_bytes,
            "oldest_message_age_ms": oldest_age_ms(queue),
            **depth_figures(depth_counts(queue), rates.of(queue, len(DEPTH))),
            **message_stats(
                rates, queue.traffic, QUEUE_STATS, even_if_none=self._call.past.covers_traffic
            ),
            **idle_since(rates, queue.traffic, queue.since_ms),
        }
        if queue.type.is_log:
            described["readers"] = {self._context.node_name: len(consumers)}
        if queue.retries is not None or queue.options.retry_delay_ms > 0:
            described["messages_retrying"] = queue.retrying_count()
        if queue.options.at_least_once or queue.type.counts_failures:
            described["messages_dlx"] = queue.refused_letter_count()
        if (history := queue.history) is not None:
            described["history"] = {
                "age_ms": history.age_ms,
                "bytes": history.size_bytes(),
                "is_copying_backlog": history.bodies.is_copying,
            }
        if queue.deduplicator is not None or queue.options.deduplicates:
            repeats = queue.deduplicator.repeats if queue.deduplicator else 0
            described["messages_deduplicated"] = repeats
        return described

    async def _describe_contents(self, queue: Queue) -> Json:
        census = vars(await census_of(queue))  # First, as reading the head brings it into memory.
        return census | {"head_message_timestamp": await self._heads.timestamp(queue)}

    @cached_property
    def _replicas(self) -> Json:
        """Every node of a cluster has every stored queue."""
        members, alone = self._context.members(), [self._context.node_name]
        return {
            "members": [each.name for each in members] or alone,
            "online": [each.name for each in members if each.is_connected] or alone,
        }

    @cached_property
    def _owners(self) -> dict[ExclusiveOwner, ClientConnection]:
        connections = self._call.runtime.hub.connections
        return {each.session.owner: each for each in connections if each.session is not None}


def _single_active_tag(queue: Queue) -> str | None:
    consumers = queue.consumers.all if queue.options.single_active else ()
    return next((consumer.tag for consumer in consumers if consumer.is_active()), None)
