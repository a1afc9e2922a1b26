"""The node as a whole."""

from msgspec import Struct

from leveret.broker import RABBITMQ_VERSION, __version__
from leveret.broker.definitions.exporting import Json
from leveret.broker.management.api.connections import connections
from leveret.broker.management.http.call import Call
from leveret.broker.management.http.context import Context
from leveret.broker.management.http.listing import rows, single
from leveret.broker.management.http.replies import not_found
from leveret.broker.management.http.routes import ApiRoutes, Level
from leveret.broker.management.monitoring.figures import (
    depth_figures,
    depth_of,
    figures,
    traffic_figures,
)
from leveret.broker.management.monitoring.node import describe_node, exchange_types
from leveret.broker.management.monitoring.rates import (
    CHURN,
    DEPTH,
    TRAFFIC,
    churn_counts,
    node_traffic,
    total,
    traffic_counts,
)
from leveret.broker.management.pacing import paced
from leveret.broker.server.runtime import PLATFORM

routes = ApiRoutes()


class _ClusterName(Struct):
    name: str


@routes.get("/api/overview", Level.MANAGEMENT)
async def overview(call: Call) -> object:
    """Its totals cover the virtual hosts and connections that the user can see."""
    context, rates, node, vhosts = call.context, call.context.rates, call.node, call.vhosts()
    depths = [await depth_of(vhost) async for vhost in paced(vhosts)]
    queues = [queue for vhost in vhosts for queue in vhost.queues.values()]
    clients = await connections(call)
    own_traffic = total([traffic_counts(vhost.traffic) for vhost in vhosts], len(TRAFFIC))
    described = {
        "product_name": "Leveret",
        "product_version": __version__,
        "rabbitmq_version": RABBITMQ_VERSION,
        "management_version": RABBITMQ_VERSION,
        "erlang_version": PLATFORM,
        "erlang_full_version": PLATFORM,
        "cluster_name": context.server.runtime.hub.cluster_name(),
        "node": context.node_name,
        "rates_mode": "basic",
        "statistics_db_event_queue": 0,
        "exchange_types": exchange_types(),
        "listeners": listeners(context) if call.sees_all else [],
        "alarms": alarms(context),
        "message_stats": traffic_figures(
            node_traffic(node) if call.sees_all else own_traffic,
            total((rates.of(vhost.traffic, len(TRAFFIC)) for vhost in vhosts), len(TRAFFIC)),
        ),
        "queue_totals": depth_figures(
            total(depths, len(DEPTH)),
            total((rates.of(vhost, len(DEPTH)) for vhost in vhosts), len(DEPTH)),
        ),
        "churn_rates": figures(CHURN, churn_counts(node.churn), rates.of(node.churn, len(CHURN))),
        "object_totals": {
            "connections": len(clients),
            "channels": sum(connection.count_channels() for connection in clients),
            "exchanges": sum(len(vhost.exchanges) for vhost in vhosts),
            "queues": len(queues),
            "consumers": sum(len(queue.consumers.all) for queue in queues),
        },
    }
    return single(call, described)


@routes.get("/api/whoami", Level.MANAGEMENT)
async def whoami(call: Call) -> object:
    return {"name": call.user.name, "tags": call.user.tags}


@routes.get("/api/nodes", Level.MONITORING)
async def list_nodes(call: Call) -> object:
    return await rows(call, _describe_nodes(call.context))


@routes.get("/api/nodes/{node}", Level.MONITORING)
async def show_node(call: Call) -> object:
    for node in _describe_nodes(call.context):
        if node["name"] == call.path["node"]:
            return single(call, node)
    raise not_found(f"no node '{call.path['node']}'")


@routes.get("/api/cluster-name", Level.MANAGEMENT)
async def show_cluster_name(call: Call) -> object:
    return {"name": call.runtime.hub.cluster_name()}


@routes.put("/api/cluster-name", Level.ADMINISTRATOR)
async def set_cluster_name(call: Call) -> None:
    call.node.global_parameters.put("cluster_name", call.body(_ClusterName).name)


def alarms(context: Context) -> list[str]:
    raised = context.server.runtime.hub.alarms
    states = {"memory": raised.memory, "disk": raised.disk, "cluster": raised.cluster}
    return [name for name, is_set in states.items() if is_set]


def listeners(context: Context) -> list[Json]:
    return [
        {"node": context.node_name, "protocol": listener.name, "ip_address": host, "port": port}
        for listener, sockets, *_ in context.server.listeners
        for host, port, *_ in (each.getsockname() for each in sockets)
    ]


def _describe_nodes(context: Context) -> list[Json]:
    """Of a follower, the leader knows only how its copy stands."""
    own = describe_node(context)
    return [
        (own | {"min_in_sync": context.server.settings.min_in_sync} if member.is_leader else {})
        | {
            "name": member.name,
            "type": "disc",
            "running": member.is_connected,
            "role": "leader" if member.is_leader else "follower",
            "in_sync": member.is_in_sync,
            "lag_bytes": member.lag_bytes,
        }
        for member in context.members()
    ] or [own]
