"""Queues."""

from datetime import UTC, datetime
from functools import partial
from operator import attrgetter

from msgspec import Struct, field

from leveret.broker.definitions.exporting import Json, resource_entry, to_json
from leveret.broker.engine.core.resource import Resource
from leveret.broker.engine.queues.queue import Queue
from leveret.broker.engine.routing.exchange import Exchange
from leveret.broker.engine.vhosts.policies import OPERATOR_POLICY, POLICY
from leveret.broker.engine.vhosts.vhost import host_of
from leveret.broker.management.api.connections import describe_consumer
from leveret.broker.management.http.call import Call
from leveret.broker.management.http.conditions import Current
from leveret.broker.management.http.listing import listing, single
from leveret.broker.management.http.replies import bad_request, stored
from leveret.broker.management.http.routes import ApiRoutes, Level
from leveret.broker.management.http.tables import Arguments, to_table
from leveret.broker.management.impact import previews
from leveret.broker.management.impact.losses import Loss
from leveret.broker.management.monitoring.figures import QUEUE_STATS, depth_figures, message_stats
from leveret.broker.management.monitoring.rates import (
    DEPTH,
    INTERVAL_S,
    depth_counts,
    traffic_counts,
)
from leveret.broker.management.pacing import paced

routes = ApiRoutes()


class _QueueBody(Struct):
    durable: bool = True
    auto_delete: bool = False
    arguments: Arguments = None


class _QueueConditions(Struct):
    if_unused: bool = field(default=False, name="if-unused")
    if_empty: bool = field(default=False, name="if-empty")


@routes.get("/api/queues", Level.MANAGEMENT)
@routes.get("/api/queues/{vhost}", Level.MANAGEMENT)
async def list_queues(call: Call) -> object:
    by_name = partial(sorted, key=attrgetter("name"))
    queues = [queue for vhost in call.vhosts() for queue in by_name(vhost.queues.values())]
    return await listing(call, queues, partial(describe_queue, call))


@routes.get("/api/queues/{vhost}/{queue}", Level.MANAGEMENT)
async def show_queue(call: Call) -> object:
    queue = call.queue()
    described = describe_queue(call, queue)
    described["consumer_details"] = [
        describe_consumer(call, consumer) async for consumer in paced(list(queue.consumers.all))
    ]
    return current_resource("queue", queue.name, queue).show(single(call, described))


@routes.put("/api/queues/{vhost}/{queue}", Level.MANAGEMENT)
async def declare_queue(call: Call) -> object:
    session, name, wanted = call.session(), call.name("queue"), call.body(_QueueBody)
    current = current_resource("queue", name, session.vhost.queues.get(name))
    current.check(call)
    session.declare_queue(
        name,
        to_table(wanted.arguments),
        durable=wanted.durable,
        exclusive=False,
        auto_delete=wanted.auto_delete,
    )
    return stored(is_new=current.is_absent)


@routes.post("/api/queues/{vhost}/{queue}/preview", Level.MANAGEMENT)
async def preview_declaration(call: Call) -> object:
    vhost, arguments = call.session().vhost, to_table(call.body(_QueueBody).arguments)
    current_resource("queue", call.path["queue"], vhost.queues.get(call.path["queue"])).check(call)
    return {"warnings": list(previews.of_arguments(vhost, arguments))}


@routes.delete("/api/queues/{vhost}/{queue}", Level.MANAGEMENT)
async def delete_queue(call: Call) -> object:
    session, only = call.session(), call.query(_QueueConditions)
    await call.catch_up(call.queue())
    queue = call.queue()
    current_resource("queue", queue.name, queue).check(call)
    loss = Loss.of_queue(queue)
    loss.check(call)
    session.delete_queue(queue.name, if_unused=only.if_unused, if_empty=only.if_empty)
    return loss.answer(call)


@routes.get("/api/queues/{vhost}/{queue}/preview", Level.MANAGEMENT)
async def preview_deletion(call: Call) -> object:
    return await previews.of_deletion(Loss.of_queue(call.queue()))


@routes.delete("/api/queues/{vhost}/{queue}/contents", Level.MANAGEMENT)
async def purge_queue(call: Call) -> object:
    session = call.session()
    await call.catch_up(session.queue_to_read(call.path["queue"]))
    loss = Loss.of_purge(session.queue_to_read(call.path["queue"]))
    loss.check(call)
    await call.runtime.commit(session.purge_queue(call.path["queue"]).position)
    return loss.answer(call)


@routes.get("/api/queues/{vhost}/{queue}/contents/preview", Level.MANAGEMENT)
async def preview_purge(call: Call) -> object:
    queue = call.queue()
    if queue.type.is_log:
        raise bad_request(f"{queue.describe()} is a stream, which cannot be purged")
    return await previews.of_deletion(Loss.of_purge(queue))


def current_resource(kind: str, name: str, resource: Resource | None) -> Current:
    """Neither a queue nor an exchange can be changed, but one can be deleted and declared anew."""
    if resource is None:
        return Current(f"{kind} '{name}'", None)
    declared = [resource.durable, resource.auto_delete, to_json(resource.arguments)]
    if isinstance(resource, Exchange):
        declared += [resource.type_name, resource.internal]
    return Current(f"{kind} '{name}'", declared)


def describe_resource(resource: Resource, target: str) -> Json:
    """What queues and exchanges have in common. `target` is as for `Policies.match`."""
    policies = host_of(resource).policies
    described = resource_entry(resource)
    described |= {"vhost": resource.vhost.name, "arguments": to_json(resource.arguments)}
    for component in (POLICY, OPERATOR_POLICY) if resource.name else ():
        if policy := policies.match(component, resource.name, target):
            described[component] = policy.name
    return described


def describe_queue(call: Call, queue: Queue) -> Json:
    rates, kind = call.context.rates, queue.type.name
    consumers, ready_bytes = queue.consumers.all, queue.ready_bytes()
    first = next(iter(consumers), None)
    described = {
        "policy": None,
        "operator_policy": None,
        **describe_resource(queue, kind),
        "type": kind,
        "node": call.context.node_name,
        "state": "running",
        "exclusive": queue.owner is not None,
        "effective_policy_definition": host_of(queue).policies.definition(queue.name, kind),
        "consumers": len(consumers),
        "exclusive_consumer_tag": first.tag if first is not None and first.exclusive else None,
        "single_active_consumer_tag": _single_active_tag(queue),
        "message_bytes": ready_bytes + queue.unacked_bytes,
        "message_bytes_ready": ready_bytes,
        "message_bytes_unacknowledged": queue.unacked_bytes,
        **depth_figures(depth_counts(queue), rates.of(queue, len(DEPTH))),
        **message_stats(rates, queue.traffic, QUEUE_STATS),
    }
    if queue.retries is not None or queue.options.retry_delay_ms > 0:
        described["messages_retrying"] = queue.retrying_count()
    if queue.options.at_least_once:
        described["messages_dlx"] = queue.refused_letter_count()
    if queue.deduplicator is not None or queue.options.deduplicates:
        described["messages_deduplicated"] = queue.deduplicator.repeats if queue.deduplicator else 0
    used_s = rates.changed_s(queue.traffic, traffic_counts(queue.traffic)) or queue.since_ms / 1000
    if datetime.now(UTC).timestamp() - used_s > 2 * INTERVAL_S:
        described["idle_since"] = datetime.fromtimestamp(used_s, UTC).isoformat("T", "milliseconds")
    return described


def _single_active_tag(queue: Queue) -> str | None:
    consumers = queue.consumers.all if queue.options.single_active else ()
    return next((consumer.tag for consumer in consumers if consumer.is_active()), None)
