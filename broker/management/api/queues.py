"""Queues."""

from functools import partial
from operator import attrgetter

from msgspec import Struct, field

from leveret.broker.definitions.exporting import to_json
from leveret.broker.engine.core.resource import Resource
from leveret.broker.engine.routing.exchange import Exchange
from leveret.broker.management.api.connections import describe_consumer
from leveret.broker.management.api.governing import other_names, policy_settings
from leveret.broker.management.api.queue_figures import QueueFigures
from leveret.broker.management.http.call import Call
from leveret.broker.management.http.conditions import Current
from leveret.broker.management.http.listing import listing, single
from leveret.broker.management.http.replies import bad_request, stored
from leveret.broker.management.http.routes import ApiRoutes, Level
from leveret.broker.management.http.tables import Arguments, to_table
from leveret.broker.management.impact import previews
from leveret.broker.management.impact.losses import Loss
from leveret.broker.management.monitoring.figures import by_partner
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
@routes.get("/api/queues/detailed", Level.MANAGEMENT)
@routes.get("/api/queues/{vhost}", Level.MANAGEMENT)
async def list_queues(call: Call) -> object:
    by_name = partial(sorted, key=attrgetter("name"))
    queues = [queue for vhost in call.vhosts() for queue in by_name(vhost.queues.values())]
    figures = QueueFigures(call)
    names = partial(other_names, call)
    return await listing(
        call,
        queues,
        figures.describe,
        costly=figures.costly,
        other_names=names,
        past=call.past.of_queue,
    )


@routes.get("/api/queues/{vhost}/{queue}", Level.MANAGEMENT)
async def show_queue(call: Call) -> object:
    queue, figures = call.queue(), QueueFigures(call)
    described = figures.describe(queue) | {"policy_settings": policy_settings(queue)}
    call.past.of_queue(queue, described)
    if figures.costly.is_shown(call):
        described |= await figures.costly.read(queue)
    if not call.wanted_stats.disable_stats:
        consumers = paced(list(queue.consumers.all))
        described["consumer_details"] = [describe_consumer(call, each) async for each in consumers]
        described |= by_partner("incoming", "deliveries")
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


@routes.post("/api/rebalance/queues", Level.ADMINISTRATOR)
async def rebalance(call: Call) -> None:
    """One node leads every queue, so as on a single RabbitMQ node there is none to move."""


def current_resource(kind: str, name: str, resource: Resource | None) -> Current:
    """Neither a queue nor an exchange can be changed, but one can be deleted and declared anew."""
    if resource is None:
        return Current(f"{kind} '{name}'", None)
    declared = [resource.durable, resource.auto_delete, to_json(resource.arguments)]
    if isinstance(resource, Exchange):
        declared += [resource.type_name, resource.internal]
    return Current(f"{kind} '{name}'", declared)
