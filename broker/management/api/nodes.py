"""This node, and the others of its cluster."""

import math

from msgspec import Struct

from leveret.broker.definitions.exporting import Json
from leveret.broker.management.http.call import Call
from leveret.broker.management.http.listing import rows, single
from leveret.broker.management.http.replies import not_found
from leveret.broker.management.http.routes import ApiRoutes, Level
from leveret.broker.management.monitoring.node import (
    describe_follower,
    describe_node,
    memory_by_use,
)
from leveret.broker.server.server import Member

routes = ApiRoutes()

_UNKNOWN = "not_available"


class _Wanted(Struct):
    memory: bool = False


@routes.get("/api/nodes", Level.MONITORING)
async def list_nodes(call: Call) -> object:
    return await rows(call, _describe_nodes(call))


@routes.get("/api/nodes/{node}", Level.MONITORING)
async def show_node(call: Call) -> object:
    check_node(call)
    node = next(each for each in _describe_nodes(call) if each["name"] == call.path["node"])
    return single(call, node | _memory(call) if call.query(_Wanted).memory else node)


@routes.get("/api/nodes/{node}/memory", Level.MONITORING)
async def show_memory(call: Call) -> object:
    check_node(call)
    return single(call, _memory(call))


@routes.get("/api/nodes/{node}/memory/relative", Level.MONITORING)
async def show_memory_in_percent(call: Call) -> object:
    check_node(call)
    sizes = memory_by_use(call.context, call.path["node"])
    if sizes is None:
        return {"memory": _UNKNOWN}
    whole = max(1, sum(sizes.values()))
    shares = {use: math.ceil(100 * size / whole) for use, size in sizes.items()}
    return single(call, {"memory": shares | {"total": 100}})


def check_node(call: Call) -> None:
    """Refuse a path that names a node of no member."""
    names = {call.context.node_name, *(member.name for member in call.context.members())}
    if "node" in call.path and call.path["node"] not in names:
        raise not_found(f"no node '{call.path['node']}'")


def _memory(call: Call) -> Json:
    sizes = memory_by_use(call.context, call.path["node"])
    if sizes is None:
        return {"memory": _UNKNOWN}
    resident = sum(sizes.values())
    used = resident - sizes["reserved_unallocated"]
    totals = {"erlang": used, "allocated": used, "rss": resident}
    return {"memory": sizes | {"strategy": "allocated", "total": totals}}


def _describe_nodes(call: Call) -> list[Json]:
    context = call.context
    own = describe_node(context)
    call.past.of_node(call.runtime.hub, own)
    leader = own | {"min_in_sync": context.server.settings.min_in_sync}
    return [
        (leader if member.is_leader else _describe_follower(call, member))
        | {
            "name": member.name,
            "role": "leader" if member.is_leader else "follower",
            "in_sync": member.is_in_sync,
            "lag_bytes": member.lag_bytes,
            "management_url": member.management_url,
            "etcd_error": member.etcd_error,
        }
        for member in context.members()
    ] or [own]


def _describe_follower(call: Call, member: Member) -> Json:
    described = describe_follower(call.context, member)
    call.past.of_follower(member.name, described)
    return described
