"""MQTT sessions. Whoever can see a virtual host's queues can see its sessions."""

from operator import attrgetter

from leveret.broker.auth.principal import CONFIGURE
from leveret.broker.definitions.exporting import Json
from leveret.broker.engine.mqtt.sessions import MqttSession, queue_name
from leveret.broker.management.http.call import Call
from leveret.broker.management.http.listing import listing, single
from leveret.broker.management.http.replies import not_found, precondition_failed
from leveret.broker.management.http.routes import ApiRoutes, Level
from leveret.broker.management.impact import previews
from leveret.broker.management.impact.losses import Loss
from leveret.broker.management.monitoring.mqtt import waiting_for
from leveret.storage.sizes import NEVER

routes = ApiRoutes()

_SESSION = "/api/mqtt-sessions/{vhost}/{client_id}"


@routes.get("/api/mqtt-sessions", Level.MANAGEMENT)
@routes.get("/api/mqtt-sessions/{vhost}", Level.MANAGEMENT)
async def list_sessions(call: Call) -> object:
    hosts = [host for vhost in call.vhosts() if (host := call.node.mqtt.all.get(vhost))]
    sessions = [host.sessions[name] for host in hosts for name in sorted(host.sessions)]
    return await listing(call, sessions, _describe, attrgetter("client_id"))


@routes.get(_SESSION, Level.MANAGEMENT)
async def show_session(call: Call) -> object:
    return single(call, _describe(_find(call)))


@routes.delete(_SESSION, Level.MANAGEMENT)
async def end_session(call: Call) -> object:
    """It takes the right that a client needs to start that session afresh."""
    call.session().access.check(CONFIGURE, "queue", queue_name(call.path["client_id"]))
    session = _find_offline(call)
    loss = Loss.of_mqtt_session(session)
    loss.check(call)
    call.audit("mqtt_session.ended", vhost=call.vhost().name, name=session.client_id)
    session.end()
    return loss.answer(call)


@routes.get(_SESSION + "/preview", Level.MANAGEMENT)
async def preview_ending(call: Call) -> object:
    return await previews.of_deletion(Loss.of_mqtt_session(_find_offline(call)))


def _find(call: Call) -> MqttSession:
    host, client_id = call.node.mqtt.all.get(call.vhost()), call.path["client_id"]
    if host is None or client_id not in host.sessions:
        raise not_found(f"no MQTT session '{client_id}' in vhost '{call.vhost().name}'")
    return host.sessions[client_id]


def _find_offline(call: Call) -> MqttSession:
    session = _find(call)
    if session.take_over is not None:
        raise precondition_failed(f"{session.describe()} is in use: close its connection first")
    return session


def _describe(session: MqttSession) -> Json:
    queue, end_ms, is_connected = session.queue, session.end_ms(), session.take_over is not None
    waiting = waiting_for(session)
    return {
        "vhost": session.host.vhost.name,
        "client_id": session.client_id,
        "state": "connected" if is_connected else "offline",
        "persistent": session.is_persistent,
        "queue": None if queue is None else queue.name,
        "shared_queues": list(session.shares),
        "has_will": session.will is not None,
        "messages": waiting.messages,
        "message_bytes": waiting.size_bytes,
        "oldest_message_age_ms": waiting.age_ms,
        "offline_ms": None if is_connected else session.offline_ms(),
        "expires_at": None if end_ms == NEVER else end_ms,
    }
