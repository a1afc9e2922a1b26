"""Health checks: 200 and `{"status": "ok"}`, or 503 and the reason."""

from leveret.broker.management.api.overview import alarms, listeners
from leveret.broker.management.http.call import Call
from leveret.broker.management.http.replies import bad_request, reply
from leveret.broker.management.http.routes import ApiRoutes, Level

routes = ApiRoutes()

_CHECKS = "/api/health/checks/"
_OK = {"status": "ok"}
_PROTOCOL_ALIASES = {
    "amqp091": "amqp",
    "amqp0-9-1": "amqp",
    "amqps": "amqp/ssl",
    "prometheus": "http/prometheus",
}


@routes.get(_CHECKS + "alarms", Level.MANAGEMENT)
@routes.get(_CHECKS + "local-alarms", Level.MANAGEMENT)
async def check_alarms(call: Call) -> object:
    raised = [{"node": call.context.node_name, "resource": name} for name in alarms(call.context)]
    return _failed("resource alarm(s) in effect", alarms=raised) if raised else _OK


@routes.get(_CHECKS + "is-in-service", Level.MANAGEMENT)
@routes.get(_CHECKS + "virtual-hosts", Level.MANAGEMENT)
@routes.get("/api/healthchecks/node", Level.MANAGEMENT)
async def check_running(call: Call) -> object:
    """Virtual hosts share one store, so they run and fail together."""
    if call.runtime.failure is not None:
        return _failed("the store has failed")
    return _failed("the node is stopping") if call.node.stopping else _OK


@routes.get("/api/aliveness-test/{vhost}", Level.MANAGEMENT)
async def check_vhost(call: Call) -> object:
    call.vhost()
    return await check_running(call)


@routes.get(_CHECKS + "ready-to-serve-clients", Level.MANAGEMENT)
@routes.get(_CHECKS + "below-node-connection-limit", Level.MANAGEMENT)
async def check_room(call: Call) -> object:
    hub = call.runtime.hub
    if len(hub.connections) >= hub.limits.max_connections:
        return _failed("the node connection limit is reached", limit=hub.limits.max_connections)
    return await check_running(call)


@routes.get(_CHECKS + "port-listener/{port}", Level.MANAGEMENT)
async def check_port(call: Call) -> object:
    try:
        port = int(call.path["port"])
    except ValueError:
        raise bad_request("the port must be a number") from None
    return _check_listener(call, "port", port)


@routes.get(_CHECKS + "protocol-listener/{protocol}", Level.MANAGEMENT)
async def check_protocol(call: Call) -> object:
    protocol = call.path["protocol"].lower()
    return _check_listener(call, "protocol", _PROTOCOL_ALIASES.get(protocol, protocol))


def _check_listener(call: Call, field: str, wanted: object) -> object:
    active = sorted({listener[field] for listener in listeners(call.context)})
    if wanted in active:
        return {**_OK, field: wanted}
    return _failed("No active listener", missing=wanted, **{f"{field}s": active})


def _failed(reason: str, **details: object) -> object:
    return reply({"status": "failed", "reason": reason, **details}, 503)
