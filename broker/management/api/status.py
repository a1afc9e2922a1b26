"""What the web UI shows above every page, in one cheap answer."""

from leveret.broker.management.http.call import Call
from leveret.broker.management.http.routes import ApiRoutes, Level
from leveret.broker.management.monitoring.node import alarms

routes = ApiRoutes()


@routes.get("/api/status", Level.MANAGEMENT)
async def show_status(call: Call) -> object:
    """Any user may know where the nodes are, as a follower tells everyone where the leader is."""
    members = call.context.members()
    cluster = {
        "reaches_etcd": not any(each.etcd_error for each in members),
        "nodes": [{"name": each.name, "management_url": each.management_url} for each in members],
    }
    return {
        "node": call.context.node_name,
        "alarms": alarms(call.context),
        "vhosts": [vhost.name for vhost in call.vhosts()],
        "permitted": [vhost.name for vhost in call.vhosts() if call.user.may_enter(vhost.name)],
        "cluster": cluster if members else None,
    }
