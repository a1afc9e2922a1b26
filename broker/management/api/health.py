"""Health checks: 200 and `{"status": "ok"}`, or 503 and the reason."""

import re

from leveret.broker.definitions.exporting import Json
from leveret.broker.management.api.nodes import check_node
from leveret.broker.management.http.call import Call
from leveret.broker.management.http.guard import node_reached
from leveret.broker.management.http.replies import bad_request, reply
from leveret.broker.management.http.routes import ApiRoutes, Level
from leveret.broker.management.monitoring.monitor import queues_of
from leveret.broker.management.monitoring.node import alarms, listeners
from leveret.broker.management.pacing import paced

routes = ApiRoutes()

_CHECKS = "/api/health/checks/"
_LEADERLESS = _CHECKS + "quorum-queues-without-elected-leaders/"
_OK = {"status": "ok"}
_DAY_S = 86_400
_UNIT_DAYS = {"days": 1, "weeks": 7, "months": 365.25 / 12, "years": 365.25}
_PROTOCOL_ALIASES = {
    **dict.fromkeys(("amqp091", "amqp0.9.1", "amqp0-9-1", "amqp0_9_1"), "amqp"),
    **dict.fromkeys(("http1", "http1.1", "http_api", "management", "management_ui", "ui"), "http"),
    **dict.fromkeys(("amqp10", "amqp1.0", "amqp1-0", "amqp1_0"), "amqp"),
    "amqps": "amqp/ssl",
    "prometheus": "http/prometheus",
    **dict.fromkeys(("mqtt3.1", "mqtt3.1.1", "mqtt31", "mqtt311", "mqtt3_1", "mqtt3_1_1"), "mqtt"),
    **dict.fromkeys(("mqtts", "mqtt+tls", "mqtt+ssl"), "mqtt/ssl"),
    **dict.fromkeys(("web-mqtt", "web_mqtt", "webmqtt"), "http/web-mqtt"),
    **dict.fromkeys(("web-mqtt/tls", "web-mqtt/ssl", "webmqtt/tls"), "https/web-mqtt"),
    **dict.fromkeys(("stomp1.0", "stomp1.1", "stomp1.2"), "stomp"),
    **dict.fromkeys(("stomps", "stomp+tls", "stomp+ssl"), "stomp/ssl"),
    **dict.fromkeys(("web-stomp", "web_stomp", "webstomp"), "http/web-stomp"),
    **dict.fromkeys(("web-stomp/tls", "web-stomp/ssl", "webstomp/tls"), "https/web-stomp"),
}


@routes.get(_CHECKS + "alarms", Level.MANAGEMENT)
async def check_alarms(call: Call) -> object:
    followers = call.context.follower_stats().items()
    return _check_alarms(call, {name: stats.alarms() for name, stats in followers})


@routes.get(_CHECKS + "local-alarms", Level.MANAGEMENT)
async def check_local_alarms(call: Call) -> object:
    return _check_alarms(call, {})


def _check_alarms(call: Call, of_others: dict[str, list[str]]) -> object:
    by_node = {call.context.node_name: alarms(call.context)} | of_others
    raised = [{"node": node, "resource": name} for node in by_node for name in by_node[node]]
    return failed("resource alarm(s) in effect", alarms=raised) if raised else _OK


@routes.get(_CHECKS + "is-in-service", Level.MANAGEMENT)
@routes.get(_CHECKS + "virtual-hosts", Level.MANAGEMENT)
@routes.get(_CHECKS + "metadata-store/initialized", Level.MANAGEMENT)
@routes.get(_LEADERLESS + "all-vhosts", Level.MANAGEMENT)
@routes.get(_LEADERLESS + "all-vhosts/pattern/{pattern}", Level.MANAGEMENT)
@routes.get(_LEADERLESS + "vhost/{vhost}", Level.MANAGEMENT)
@routes.get(_LEADERLESS + "vhost/{vhost}/pattern/{pattern}", Level.MANAGEMENT)
@routes.get("/api/healthchecks/node", Level.MANAGEMENT)
async def check_running(call: Call) -> object:
    """Definitions and queues share one store and one leader, so they run and fail together."""
    if call.runtime.failure is not None:
        return failed("the store has failed")
    return failed("the node is stopping") if call.node.stopping else _OK


@routes.get("/api/healthchecks/node/{node}", Level.MANAGEMENT)
async def check_member(call: Call) -> object:
    check_node(call)
    members = call.context.members()
    if any(each.name == call.path["node"] and not each.is_connected for each in members):
        return failed("the node is not linked to the leader")
    return await check_running(call)


@routes.get("/api/aliveness-test/{vhost}", Level.MANAGEMENT)
async def check_vhost(call: Call) -> object:
    call.vhost()
    return await check_running(call)


@routes.get(_CHECKS + "metadata-store/initialized/with-data", Level.MANAGEMENT)
async def check_definitions(call: Call) -> object:
    has_any = bool(call.node.vhost_names())
    return await check_running(call) if has_any else failed("there is no virtual host")


@routes.get(_CHECKS + "ready-to-serve-clients", Level.MANAGEMENT)
@routes.get(_CHECKS + "below-node-connection-limit", Level.MANAGEMENT)
async def check_room(call: Call) -> object:
    hub = call.runtime.hub
    if hub.census.count(len(hub.connections)) >= hub.limits.max_connections:
        return failed("the node connection limit is reached", limit=hub.limits.max_connections)
    return await check_running(call)


@routes.get(_CHECKS + "node-is-quorum-critical", Level.MANAGEMENT)
async def check_successors(call: Call) -> object:
    """Whether the other nodes could confirm publishes if this one stopped."""
    members, needed = call.context.members(), call.context.server.settings.min_in_sync
    if not members:
        return {**_OK, "reason": "single node cluster"}
    others = [each for each in members if each.name != node_reached(call.context)]
    if sum(each.is_in_sync and each.is_connected for each in others) >= needed:
        return _OK
    queues = [
        {"name": q.name, "virtual_host": q.vhost.name, "readable_name": q.describe()}
        | {"type": q.type.name}
        async for q in paced(queues_of(call.vhosts()))
        if q.stored
    ]
    return failed(f"without this node, fewer than {needed} would be in sync", queues=queues)


@routes.get(_CHECKS + "reached-target-cluster-size", Level.MANAGEMENT)
async def check_size(call: Call) -> object:
    members, target = call.context.members(), call.context.server.settings.min_in_sync
    online = sum(each.is_connected for each in members)
    if members and online < target:
        return failed(f"{online} of {target} nodes are online", online=online, target=target)
    return _OK


@routes.get(_CHECKS + "port-listener/{port}", Level.MANAGEMENT)
async def check_port(call: Call) -> object:
    port, active = _number(call, "port"), _active(call, "port")
    if port not in active:
        return failed("No active listener", missing=port, ports=active)
    return {**_OK, "port": port}


@routes.get(_CHECKS + "protocol-listener/{protocols}", Level.MANAGEMENT)
async def check_protocols(call: Call) -> object:
    wanted = {_PROTOCOL_ALIASES.get(p, p) for p in call.path["protocols"].lower().split(",")}
    active = _active(call, "protocol")
    if missing := sorted(wanted.difference(active)):
        return failed("No active listener", missing=missing, protocols=active)
    return {**_OK, "protocols": active}


@routes.get(_CHECKS + "certificate-expiration/{within}/{unit}", Level.MANAGEMENT)
async def check_certificates(call: Call) -> object:
    """Those that are in use, whatever their files hold by now."""
    days = _UNIT_DAYS.get(call.path["unit"].lower())
    if days is None:
        raise bad_request(f"the unit must be one of {', '.join(_UNIT_DAYS)}")
    within_s = _number(call, "within") * days * _DAY_S
    expired: list[Json] = []
    for file in call.context.certificates():
        if ends := [
            f"{v.end:%Y-%m-%d %H:%M:%S}" for v in file.validities if not v.covers(within_s)
        ]:
            kind = "cacertfile" if file.is_of_authorities else "certfile"
            place = {"node": call.context.node_name, "setting": file.setting}
            expired.append(place | {kind: str(file.path), f"{kind}_expires_on": ends})
    return failed("Certificates expiring", expired=expired) if expired else _OK


def _number(call: Call, part: str) -> int:
    if not re.fullmatch(r"-?[0-9]{1,9}", call.path[part]):
        raise bad_request(f"'{part}' in the path must be a number of up to nine digits")
    return int(call.path[part])


def _active(call: Call, field: str) -> list[object]:
    return sorted({listener[field] for listener in listeners(call.context)})


def failed(reason: str, **details: object) -> object:
    return reply({"status": "failed", "reason": reason, **details}, 503)
