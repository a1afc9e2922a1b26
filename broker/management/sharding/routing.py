"""Which shards answer each route. One that names a virtual host goes to that one's owner."""

from collections.abc import Awaitable, Callable
from operator import itemgetter

from leveret.broker.management.api.health import failed
from leveret.broker.management.http.call import Call
from leveret.broker.management.http.parts import unavailable
from leveret.broker.management.http.routes import ApiRoute, Handler
from leveret.broker.management.sharding import audit, changes, lists, sums
from leveret.broker.management.sharding.asking import (
    Refused,
    agreed,
    all_shards,
    ask,
    present_shards,
    relay,
)

Way = Callable[[Call, Handler], Awaitable[object]]
"""Takes the route's own handler, which acts on shard 0."""


async def _here(call: Call, handler: Handler) -> object:
    return await handler(call)


async def _wherever_found(call: Call, _: Handler) -> object:
    """For a connection, a channel or a job, whose name says nothing of its shard."""
    parts = await ask(call, present_shards(call))
    return await relay(call, next((part for part in parts if part.status != 404), parts[0]))


async def _everywhere(call: Call, _: Handler) -> object:
    """A shard knows only the nodes that hold it, so a 404 counts only if all give one."""
    parts = await ask(call, all_shards(call))
    return await relay(call, (await agreed([e for e in parts if e.status != 404] or parts))[0])


async def _checked_on_all(call: Call, handler: Handler) -> object:
    if absent := set(all_shards(call)).difference(present_shards(call)):
        return failed(f"shard {min(absent)} is out of touch")
    return await _everywhere(call, handler)


_WAYS: dict[Way, tuple[str, ...]] = {
    _here: (
        *("auth/check", "auth/hash_password/{password}", "backup", "backup/tickets"),
        *("cluster-name", "deprecated-features", "extensions", "feature-flags"),
        *("feature-flags/{name}/enable", "global-parameters", "global-parameters/{name}"),
        *("rebalance/queues", "status", "whoami", "vhosts/{vhost}/shard"),
        *("users", "users/bulk-delete", "users/without-permissions", "GET users/{user}"),
        *("PUT users/{user}", "user-limits", "user-limits/{user}", "user-limits/{user}/{limit}"),
        *("permissions", "permissions/{vhost}/{user}", "users/{user}/permissions"),
        *("topic-permissions", "topic-permissions/{vhost}/{user}"),
        *("topic-permissions/{vhost}/{user}/{exchange}", "users/{user}/topic-permissions"),
        *("vhosts/{vhost}/permissions", "vhosts/{vhost}/topic-permissions"),
        "health/checks/metadata-store/initialized",
        "health/checks/metadata-store/initialized/with-data",
        *("health/checks/port-listener/{port}", "health/checks/protocol-listener/{protocols}"),
    ),
    lists.merged: (
        *("bindings", "channels", "connections", "GET connections/username/{user}", "consumers"),
        *("exchanges", "federation-links", "federation-links/state/down", "mqtt-sessions"),
        *("operator-policies", "parameters", "parameters/{component}", "GET paused-links"),
        *("policies", "queues", "queues/detailed", "shovels", "vhost-limits", "vhosts"),
    ),
    lists.joined(lambda row: -row["started"]): ("backups",),
    lists.joined(lambda row: -row["started_at"]): ("jobs",),
    lists.joined(lambda row: -row["at"]): ("unroutable",),
    lists.joined(itemgetter("vhost")): ("dead-letter-routes",),
    lists.folded("name"): ("deprecated-features/used",),
    lists.folded("protocol"): ("GET auth/attempts/{node}",),
    lists.folded("username", "protocol", "remote_address"): ("GET auth/attempts/{node}/source",),
    _wherever_found: (
        *("channels/{channel}", "connections/{connection}", "connections/{connection}/channels"),
        *("connections/{connection}/preview", "connections/{connection}/sessions", "jobs/{job}"),
    ),
    _everywhere: (
        *("DELETE auth/attempts/{node}", "DELETE auth/attempts/{node}/source", "auth/cache"),
        *("DELETE connections/username/{user}", "DELETE paused-links", "reset", "reset/{node}"),
    ),
    sums.overview: ("overview",),
    sums.metrics: ("/metrics", "/metrics/detailed", "/metrics/per-object"),
    sums.list_nodes: ("nodes",),
    sums.show_node: ("nodes/{node}",),
    sums.show_memory: ("nodes/{node}/memory", "nodes/{node}/memory/relative"),
    audit.list_entries: ("audit",),
    changes.put_vhost: ("PUT vhosts/{vhost}",),
    changes.delete_vhost: ("DELETE vhosts/{vhost}",),
    changes.delete_user: ("DELETE users/{user}", "users/{user}/preview"),
    changes.export_definitions: ("GET definitions", "GET all-configuration"),
    changes.import_definitions: ("POST definitions", "POST all-configuration"),
    changes.preview_import: ("definitions-preview",),
}
"""By path, after /api/. One with no method stands for all of its methods."""
_BY_PATH = {path: way for way, paths in _WAYS.items() for path in paths}


def across_shards(route: ApiRoute) -> ApiRoute:
    """The route as shard 0 serves it. Raises LookupError for one that `_WAYS` should list."""
    way = _way_of(route)

    async def handle(call: Call) -> object:
        try:
            return await way(call, route.handler)
        except Refused as refusal:
            return refusal.response
        except ConnectionError as error:
            raise unavailable(error) from None

    return route._replace(handler=handle)


def _way_of(route: ApiRoute) -> Way:
    path = route.path.removeprefix("/api/")
    if way := _BY_PATH.get(f"{route.method} {path}") or _BY_PATH.get(path):
        return way
    if "{vhost}" in path:
        return changes.at_owner
    if path.startswith("health"):
        return _checked_on_all
    raise LookupError(f"no way across shards for {route.method} {route.path}")
