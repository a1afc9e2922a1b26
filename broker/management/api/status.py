"""What the web UI asks about itself: what to show above every page, and what to offer."""

from msgspec import Struct

from leveret.broker.auth.access import Access
from leveret.broker.auth.principal import CONFIGURE, READ, WRITE
from leveret.broker.management.http.call import Call
from leveret.broker.management.http.routes import ApiRoutes, Level
from leveret.broker.management.monitoring.node import alarms
from leveret.protocol.content.strings import short_string

routes = ApiRoutes()


class _Resource(Struct):
    name: str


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
        "vhosts": call.vhost_names(),
        "permitted": call.open_to(call.vhost_names()),
        "shards": call.context.server.settings.shards,
        "cluster": cluster if members else None,
    }


@routes.get("/api/rights/{vhost}", Level.MANAGEMENT)
async def show_rights(call: Call) -> object:
    """The user's own, to a queue or an exchange. A browser cannot match the patterns itself."""
    access, name = Access(call.user, call.vhost().name), call.query(_Resource).name
    short_string(name)
    rights = {right: access.has(right, "queue", name) for right in (CONFIGURE, WRITE, READ)}
    return rights | {"publish": access.has(WRITE, "exchange", "amq.default")}
