"""The figures of the broker and of its nodes, as the sums of their shards'."""

from functools import reduce
from typing import Any

from leveret.broker.definitions.exporting import Json
from leveret.broker.management.api.metrics import as_response
from leveret.broker.management.http.call import Call
from leveret.broker.management.http.listing import ListQuery, rows, single
from leveret.broker.management.http.replies import not_found
from leveret.broker.management.http.routes import Handler
from leveret.broker.management.sharding.asking import (
    agreed,
    all_shards,
    ask,
    present_shards,
    shard_of,
    target_of,
)
from leveret.broker.management.sharding.series import merge_series

_TOTALS = "object_totals", "message_stats", "queue_totals", "churn_rates"
_OF_EACH_PROCESS = (
    *("mem_used", "mem_resident", "mem_limit", "mem_alarm", "disk_free_alarm", "memory"),
    *("fd_used", "fd_total", "sockets_used", "proc_", "gc_num", "context_switches", "run_queue"),
    *("lag_bytes", "connection_c", "channel_c", "queue_"),
)
"""How the names of those of a node's figures begin that add up."""
_OF_A_COPY = "role", "in_sync", "lag_bytes"


def added(one: Any, other: Any) -> Any:
    """Numbers add up, flags are raised by either, and of anything else the first stands."""
    if isinstance(one, dict) and isinstance(other, dict):
        both = {key: added(one[key], other[key]) for key in one if key in other}
        if "samples" in both:
            theirs = {each["timestamp"]: each["sample"] for each in other["samples"]}
            both["samples"] = [
                each | {"sample": each["sample"] + theirs.get(each["timestamp"], 0)}
                for each in one["samples"]
            ]
        return other | one | both
    if isinstance(one, bool):
        return one or other
    return one + other if isinstance(one, int | float) and isinstance(other, int | float) else one


async def overview(call: Call, _: Handler) -> object:
    """It leaves out a shard that is out of touch, of which its alarms tell."""
    parts = await agreed(await ask(call, present_shards(call), target_of(call, "columns")))
    first, *others = [await part.json() for part in parts]
    totals = {
        key: reduce(added, [e[key] for e in others], first[key]) for key in _TOTALS if key in first
    }
    return single(call, first | totals)


async def metrics(call: Call, _: Handler) -> object:
    parts = await agreed(await ask(call, present_shards(call)))
    return as_response(merge_series({part.shard: await part.read_all() for part in parts}))


async def list_nodes(call: Call, _: Handler) -> object:
    parts = await agreed(
        await ask(call, present_shards(call), target_of(call, *ListQuery.__struct_fields__))
    )
    by_name: dict[str, dict[int, Json]] = {}
    for part in parts:
        for row in await part.json():
            by_name.setdefault(row["name"], {})[part.shard] = row
    return await rows(call, [_node(call, name, copies) for name, copies in by_name.items()])


async def show_node(call: Call, _: Handler) -> object:
    copies = await _copies(call)
    return single(call, _node(call, call.path["node"], copies))


async def show_memory(call: Call, _: Handler) -> object:
    known = [each for each in (await _copies(call)).values() if isinstance(each["memory"], dict)]
    if not known:
        return {"memory": "not_available"}
    sizes = reduce(added, known)["memory"]
    if "relative" in call.local_path().split("/")[-2:]:
        sizes = {use: -(-share // len(known)) for use, share in sizes.items()}
    return single(call, {"memory": sizes})


async def _copies(call: Call) -> dict[int, Json]:
    parts = await ask(call, present_shards(call), target_of(call, "columns"))
    known = await agreed([part for part in parts if part.status != 404])
    if not known:
        raise not_found(f"no node '{call.path['node']}'")
    return {part.shard: await part.json() for part in known}


def _node(call: Call, name: str, copies: dict[int, Json]) -> Json:
    """Its role is the one that it has in shard 0. It is in sync if all its shards are."""
    first, *others = sorted(copies.values(), key=lambda each: not each["running"])
    for other in others:
        first = added(first, {k: v for k, v in other.items() if k.startswith(_OF_EACH_PROCESS)})
    held = [n for n in all_shards(call) if n in copies or name in shard_of(call).holders(n)]
    shards = [_standing(number, copies.get(number)) for number in held]
    if call.context.members():
        first["role"] = copies[0]["role"] if 0 in copies else "follower"
        first["in_sync"] = all(each["in_sync"] for each in shards)
    return first | {"shards": shards}


def _standing(number: int, copy: Json | None) -> Json:
    if copy is None:
        return {"shard": number, "running": False, "role": "follower", "in_sync": False}
    alone = {"role": "leader", "in_sync": True}
    kept = {key: copy[key] for key in ("running", "os_pid", *_OF_A_COPY) if key in copy}
    return {"shard": number} | alone | kept
