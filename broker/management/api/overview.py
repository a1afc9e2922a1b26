"""The broker as a whole."""

from msgspec import Struct

from leveret.broker import RABBITMQ_VERSION, __version__
from leveret.broker.definitions.exporting import Json
from leveret.broker.engine.vhosts.vhost import VirtualHost
from leveret.broker.management.api.connections import connections
from leveret.broker.management.api.nodes import check_node
from leveret.broker.management.http.call import Call
from leveret.broker.management.http.listing import single
from leveret.broker.management.http.routes import ApiRoutes, Level
from leveret.broker.management.monitoring.figures import (
    churn_figures,
    depth_figures,
    depth_of,
    traffic_figures,
)
from leveret.broker.management.monitoring.monitor import queues_of
from leveret.broker.management.monitoring.node import (
    VERSIONS,
    alarms,
    contexts,
    exchange_types,
    listeners,
)
from leveret.broker.management.monitoring.rates import (
    DEPTH,
    TRAFFIC,
    node_traffic,
    total,
    traffic_counts,
)
from leveret.broker.management.pacing import paced

routes = ApiRoutes()


class _ClusterName(Struct):
    name: str


@routes.get("/api/overview", Level.MANAGEMENT)
@routes.get("/api/overview/{vhost}", Level.MANAGEMENT)
async def overview(call: Call) -> object:
    """Its totals cover the virtual hosts and connections that the user can see, or the path's."""
    context, vhosts, wanted = call.context, call.vhosts(), call.wanted_stats
    queues, clients = queues_of(vhosts), await connections(call)
    tags = call.node.global_parameters.values.get("cluster_tags")
    described = {
        "product_name": "Leveret",
        "product_version": __version__,
        **VERSIONS,
        "management_version": RABBITMQ_VERSION,
        "cluster_name": call.runtime.hub.cluster_name(),
        "cluster_tags": tags if isinstance(tags, dict) else {},
        "node": context.node_name,
        "node_tags": {},
        "default_queue_type": context.server.settings.default_queue_type,
        "is_op_policy_updating_enabled": True,
        "rates_mode": "basic",
        "disable_stats": wanted.disable_stats,
        "enable_queue_totals": wanted.enable_queue_totals,
        "statistics_db_event_queue": 0,
        "exchange_types": exchange_types(),
        "listeners": listeners(context) if call.sees_all else [],
        "contexts": contexts(context) if call.sees_all else [],
        "alarms": alarms(context),
        "object_totals": {
            "connections": len(clients),
            "channels": sum(connection.count_channels() for connection in clients),
            "exchanges": sum(len(vhost.exchanges) for vhost in vhosts),
            "queues": len(queues),
            "consumers": sum(len(queue.consumers.all) for queue in queues),
        },
    }
    return single(
        call, described if wanted.disable_stats else described | await _stats(call, vhosts)
    )


@routes.get("/api/cluster-name", Level.MANAGEMENT)
async def show_cluster_name(call: Call) -> object:
    return {"name": call.runtime.hub.cluster_name()}


@routes.put("/api/cluster-name", Level.ADMINISTRATOR)
async def set_cluster_name(call: Call) -> None:
    call.node.global_parameters.put("cluster_name", call.body(_ClusterName).name)


@routes.get("/api/extensions", Level.MANAGEMENT)
async def list_extensions(call: Call) -> object:
    """These are scripts that plugins add to the web UI, and there are no plugins."""
    return []


@routes.delete("/api/reset", Level.ADMINISTRATOR)
@routes.delete("/api/reset/{node}", Level.ADMINISTRATOR)
async def reset_rates(call: Call) -> None:
    check_node(call)
    call.context.rates.reset()
    call.audit("rates.reset")


async def _stats(call: Call, vhosts: list[VirtualHost]) -> Json:
    rates = call.context.rates
    depths = [await depth_of(vhost) async for vhost in paced(vhosts)]
    own_traffic = total([traffic_counts(vhost.traffic) for vhost in vhosts], len(TRAFFIC))
    is_whole = call.sees_all and "vhost" not in call.path
    stats = {
        "message_stats": traffic_figures(
            node_traffic(call.node) if is_whole else own_traffic,
            total((rates.of(vhost.traffic, len(TRAFFIC)) for vhost in vhosts), len(TRAFFIC)),
        ),
        "queue_totals": depth_figures(
            total(depths, len(DEPTH)),
            total((rates.of(vhost, len(DEPTH)) for vhost in vhosts), len(DEPTH)),
        ),
        "churn_rates": churn_figures(rates, call.node),
    }
    await call.past.of_overview(call.node, None if is_whole else vhosts, stats)
    return stats
