"""Virtual hosts, and their limits."""

from msgspec import Struct

from leveret.broker.definitions.exporting import Json, vhost_metadata
from leveret.broker.definitions.importing import split_tags
from leveret.broker.definitions.schema import Tags
from leveret.broker.engine.node.placements import NOWHERE, Placement
from leveret.broker.engine.operations import admin
from leveret.broker.engine.vhosts.quotas import LIMITS, VHOST_LIMITS
from leveret.broker.engine.vhosts.vhost import VirtualHost
from leveret.broker.management.api import protection
from leveret.broker.management.api.nodes import check_node
from leveret.broker.management.api.users import Limit
from leveret.broker.management.http.call import Call
from leveret.broker.management.http.conditions import Current
from leveret.broker.management.http.listing import listing, rows, single
from leveret.broker.management.http.replies import Refusal, bad_request, reply, stored
from leveret.broker.management.http.routes import ApiRoutes, Level
from leveret.broker.management.impact import previews
from leveret.broker.management.impact.losses import Loss
from leveret.broker.management.monitoring.figures import (
    VHOST_STATS,
    depth_figures,
    depth_of,
    figures,
    message_stats,
)
from leveret.broker.management.monitoring.rates import (
    DEPTH,
    OCTETS,
    octet_counts,
    past_octets,
    total,
)
from leveret.broker.management.pacing import paced

routes = ApiRoutes()

_PROTECTION = "/api/vhosts/{vhost}/deletion/protection"
_SHARD = "/api/vhosts/{vhost}/shard"


class _Metadata(Struct):
    description: str | None = None
    tags: Tags | None = None
    default_queue_type: str | None = None
    tracing: bool | None = None
    shard: int | None = None


class _Shard(Struct, forbid_unknown_fields=True):
    shard: int


@routes.get("/api/vhosts", Level.MANAGEMENT)
async def list_vhosts(call: Call) -> object:
    described = {vhost: await _describe(call, vhost) async for vhost in paced(call.vhosts())}
    return await listing(call, list(described), described.__getitem__, past=call.past.of_vhost)


@routes.get("/api/vhosts/{vhost}", Level.MANAGEMENT)
async def show_vhost(call: Call) -> object:
    vhost = call.vhost()
    described = await _describe(call, vhost)
    call.past.of_vhost(vhost, described)
    return _current(call).show(single(call, described))


@routes.put("/api/vhosts/{vhost}", Level.ADMINISTRATOR)
async def put_vhost(call: Call) -> object:
    """As in RabbitMQ, whoever makes a virtual host gets full permissions in it."""
    name, given = call.path["vhost"], call.body(_Metadata)
    _current(call).check(call)
    is_new, kind = name not in call.node.vhosts, given.default_queue_type
    if given.shard is not None:
        _check_shard(call, given.shard)
    if is_new and call.is_part:
        raise Refusal(503, "service_unavailable", f"shard {call.node.shard} lacks vhost '{name}'")
    if not is_new and given.shard not in (None, call.vhost().shared.shard):
        raise bad_request(f"vhost '{name}' is on shard {call.node.shard}; move it instead")
    vhost = admin.put_vhost(
        call.node,
        name,
        description=given.description,
        tags=None if given.tags is None else split_tags(given.tags),
        default_queue_type=None if kind in ("", "undefined") else kind,
    )
    if given.tracing is not None:
        admin.set_tracing(vhost, call.context.node_name, is_on=given.tracing)
    if is_new and call.is_stored_user():
        admin.set_permissions(
            call.node, call.user.name, name, configure=".*", write=".*", read=".*"
        )
    if is_new and (director := call.context.director()):
        director.place([name], given.shard)
    return stored(is_new=is_new)


@routes.get(_SHARD, Level.ADMINISTRATOR)
async def show_shard(call: Call) -> object:
    name, director = call.vhost_name(), call.context.director()
    placement = call.node.placements.of(name)
    return {
        "shard": placement.shard,
        "moving_to": _moving_to(placement),
        "settled": placement.is_settled(),
        "error": director.failure(name) if director else None,
    }


@routes.put(_SHARD, Level.ADMINISTRATOR)
async def move_vhost(call: Call) -> object:
    """It only begins the move."""
    name, shard = call.vhost_name(), call.body(_Shard).shard
    _check_shard(call, shard)
    if director := call.context.director():
        director.move(name, shard)
    return reply(await show_shard(call), 202)


@routes.delete("/api/vhosts/{vhost}", Level.ADMINISTRATOR)
async def delete_vhost(call: Call) -> object:
    vhost = call.vhost()
    protection.check_vhost_deletion(vhost)
    _current(call).check(call)
    loss = Loss.of_vhost(call.node, vhost)
    loss.check(call)
    admin.delete_vhost(call.node, vhost.name)
    return loss.answer(call)


@routes.get("/api/vhosts/{vhost}/preview", Level.MANAGEMENT)
async def preview_deletion(call: Call) -> object:
    protection.check_vhost_deletion(call.vhost())
    return await previews.of_deletion(Loss.of_vhost(call.node, call.vhost()))


@routes.post("/api/vhosts/{vhost}/start/{node}", Level.ADMINISTRATOR)
async def start_vhost(call: Call) -> None:
    """A virtual host runs for as long as its node does, so it has been started."""
    call.vhost()
    check_node(call)


@routes.post(_PROTECTION, Level.ADMINISTRATOR)
async def protect(call: Call) -> None:
    admin.put_vhost(call.node, call.vhost().name, protected_from_deletion=True)


@routes.delete(_PROTECTION, Level.ADMINISTRATOR)
async def unprotect(call: Call) -> None:
    admin.put_vhost(call.node, call.vhost().name, protected_from_deletion=False)


@routes.get("/api/vhost-limits", Level.MANAGEMENT)
@routes.get("/api/vhost-limits/{vhost}", Level.MANAGEMENT)
async def list_limits(call: Call) -> object:
    limits = ({"vhost": vhost.name, "value": _limits(vhost)} for vhost in call.vhosts())
    return await rows(call, (each for each in limits if each["value"]), "vhost")


@routes.put("/api/vhost-limits/{vhost}/{limit}", Level.ADMINISTRATOR)
async def set_limit(call: Call) -> None:
    vhost, value = call.vhost(), call.body(Limit).value
    vhost.parameters.put(VHOST_LIMITS, LIMITS, _limits(vhost) | {call.path["limit"]: value})


@routes.delete("/api/vhost-limits/{vhost}/{limit}", Level.ADMINISTRATOR)
async def clear_limit(call: Call) -> None:
    vhost = call.vhost()
    kept = {name: value for name, value in _limits(vhost).items() if name != call.path["limit"]}
    if kept:
        vhost.parameters.put(VHOST_LIMITS, LIMITS, kept)
    else:
        vhost.parameters.delete(VHOST_LIMITS, LIMITS)


def _check_shard(call: Call, shard: int) -> None:
    count = call.context.server.settings.shards
    if not 0 <= shard < count:
        raise bad_request(f"there is no shard {shard}: they count from 0, and shards is {count}")


def _moving_to(placement: Placement) -> int | None:
    return None if placement.target == NOWHERE else placement.target


def _limits(vhost: VirtualHost) -> Json:
    limits = vhost.parameters.of(VHOST_LIMITS).get(LIMITS)
    return limits if isinstance(limits, dict) else {}


def _current(call: Call) -> Current:
    """Its limits count as part of it, since they are edited with it."""
    vhost = call.node.vhosts.get(call.path["vhost"])
    definition = None if vhost is None else [vhost_metadata(vhost), _limits(vhost)]
    return Current(f"virtual host '{call.path['vhost']}'", definition)


async def _describe(call: Call, vhost: VirtualHost) -> Json:
    rates, metadata = call.context.rates, vhost_metadata(vhost)
    described = {
        "name": vhost.name,
        **metadata,
        "metadata": metadata,
        "tracing": vhost.tracer is not None,
        "cluster_state": {call.context.node_name: "running"},
        "shard": call.node.shard,
        "moving_to": _moving_to(call.node.placements.of(vhost.name)),
    }
    if call.wanted_stats.disable_stats:
        return described
    clients = list(call.node.clients.of(vhost))
    octets = [past_octets(vhost), *[octet_counts(each) async for each in paced(clients)]]
    return described | {
        **figures(OCTETS, total(octets, len(OCTETS)), rates.of(vhost.past_octets, len(OCTETS))),
        **depth_figures(await depth_of(vhost), rates.of(vhost, len(DEPTH))),
        **message_stats(rates, vhost.traffic, VHOST_STATS, even_if_none=call.past.covers_traffic),
    }
