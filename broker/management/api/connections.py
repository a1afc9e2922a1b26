"""Connections, channels and consumers. Without the monitoring tag, a user sees only its own."""

import asyncio
from functools import partial
from operator import attrgetter
from typing import cast

from leveret.broker.definitions.exporting import Json, to_json
from leveret.broker.engine.operations.session import Session
from leveret.broker.engine.queues.consumers import Consumer
from leveret.broker.hub.channel import ClientChannel
from leveret.broker.hub.connection import RUNNING, ClientConnection
from leveret.broker.hub.consumer import ClientConsumer
from leveret.broker.management.http.call import Call
from leveret.broker.management.http.listing import listing, single, vhost_in_view
from leveret.broker.management.http.replies import not_authorised, not_found
from leveret.broker.management.http.routes import ApiRoutes, Level
from leveret.broker.management.impact import previews
from leveret.broker.management.impact.losses import Loss
from leveret.broker.management.monitoring.certificates import describe_tls
from leveret.broker.management.monitoring.figures import (
    CHANNEL_STATS,
    by_partner,
    figures,
    idle_since,
    message_stats,
)
from leveret.broker.management.monitoring.rates import OCTETS, octet_counts
from leveret.broker.management.pacing import paced
from leveret.protocol.content.errors import ConnectionFault, Reply

routes = ApiRoutes()


@routes.get("/api/connections", Level.MANAGEMENT)
@routes.get("/api/vhosts/{vhost}/connections", Level.MANAGEMENT)
@routes.get("/api/connections/username/{user}", Level.MANAGEMENT)
async def list_connections(call: Call) -> object:
    def other_names(connection: ClientConnection) -> list[object]:
        session, product = _session(connection), _client_property(connection, "product")
        names = [_client_property(connection, "connection_name"), product, session.access.user.name]
        return [*names, vhost_in_view(call, session.vhost)]

    describe, found = partial(_describe_connection, call), await connections(call)
    return await listing(
        call,
        found,
        describe,
        attrgetter("peer.name"),
        other_names=other_names,
        past=call.past.of_connection,
    )


@routes.get("/api/connections/{connection}", Level.MANAGEMENT)
async def show_connection(call: Call) -> object:
    connection = _find(call, call.path["connection"])
    described = _describe_connection(call, connection)
    call.past.of_connection(connection, described)
    return single(call, described)


@routes.delete("/api/connections/{connection}", Level.MANAGEMENT)
async def close_connection(call: Call) -> object:
    connection = _find(call, call.path["connection"])
    _check_may_close(call, is_own=_is_own(call, connection))
    loss = Loss.of_clients({_session(connection)})
    loss.check(call)
    _close(call, connection)
    return loss.answer(call)


@routes.get("/api/connections/{connection}/preview", Level.MANAGEMENT)
async def preview_closing(call: Call) -> object:
    session = _session(_find(call, call.path["connection"]))
    return await previews.of_deletion(Loss.of_clients({session}))


@routes.delete("/api/connections/username/{user}", Level.MANAGEMENT)
async def close_connections_of_user(call: Call) -> None:
    _check_may_close(call, is_own=call.path["user"] == call.user.name)
    async for connection in paced(await connections(call)):
        if _is_own(call, connection) or Level.ADMINISTRATOR.admits(call.user):
            _close(call, connection)


@routes.get("/api/channels", Level.MANAGEMENT)
@routes.get("/api/vhosts/{vhost}/channels", Level.MANAGEMENT)
async def list_channels(call: Call) -> object:
    return await _list_channels(call, await connections(call))


@routes.get("/api/connections/{connection}/channels", Level.MANAGEMENT)
async def list_channels_of_connection(call: Call) -> object:
    return await _list_channels(call, [_find(call, call.path["connection"])])


@routes.get("/api/connections/{connection}/sessions", Level.MANAGEMENT)
async def list_sessions(call: Call) -> object:
    channels = _find(call, call.path["connection"]).list_channels()
    sessions = [each.describe_session() async for each in paced(channels) if each.is_open]
    return [to_json(each) for each in sessions if each is not None]


@routes.get("/api/channels/{channel}", Level.MANAGEMENT)
async def show_channel(call: Call) -> object:
    name = call.path["channel"]
    for channel in _find(call, name.rpartition(" (")[0]).list_channels():
        if channel.name() == name:
            consumers = channel.deliveries.consumers.values()
            details = {"consumer_details": [describe_consumer(call, each) for each in consumers]}
            details |= by_partner("publishes", "deliveries")
            described = _describe_channel(call, channel) | details
            call.past.of_channel(channel, described)
            return single(call, described)
    raise not_found(f"no channel '{name}'")


@routes.get("/api/consumers", Level.MANAGEMENT)
@routes.get("/api/consumers/{vhost}", Level.MANAGEMENT)
async def list_consumers(call: Call) -> object:
    def other_names(consumer: Consumer) -> list[object]:
        names: list[object] = [consumer.queue.name, vhost_in_view(call, consumer.queue.vhost)]
        if isinstance(consumer, ClientConsumer):
            connection = consumer.channel.connection
            names += [connection.peer.name, _client_property(connection, "connection_name")]
        return names

    queues = [queue for vhost in call.vhosts() for queue in vhost.queues.values()]
    consumers = [consumer async for queue in paced(queues) for consumer in queue.consumers.all]
    describe = partial(describe_consumer, call)
    return await listing(call, consumers, describe, attrgetter("tag"), other_names=other_names)


async def connections(call: Call) -> list[ClientConnection]:
    """The open ones that the user can see, of the path's virtual host or user if it has one."""
    vhost = call.vhost() if "vhost" in call.path else None
    return [
        connection
        async for connection in paced(list(call.runtime.hub.connections))
        if _is_visible(call, connection)
        and vhost in (None, _session(connection).vhost)
        and call.path.get("user") in (None, _session(connection).access.user.name)
    ]


def describe_consumer(call: Call, consumer: Consumer) -> Json:
    queue, is_active = consumer.queue, consumer.is_active()
    status = "up" if not queue.options.single_active else "single_active"
    described: Json = {
        "consumer_tag": consumer.tag,
        "queue": {"name": queue.name, "vhost": queue.vhost.name},
        "ack_required": not consumer.no_ack,
        "exclusive": consumer.exclusive,
        "prefetch_count": consumer.prefetch_count,
        "messages_unacknowledged": consumer.unacked,
        "arguments": to_json(consumer.arguments),
        "active": is_active,
        "activity_status": status if is_active else "waiting",
        "consumer_timeout": 0,
        "channel_details": {},
    }
    if isinstance(consumer, ClientConsumer):
        channel = consumer.channel
        described["consumer_timeout"] = consumer.ack_timeout_ms
        described["channel_details"] = connection_details(channel.connection) | {
            "name": channel.name(),
            "number": channel.number,
            "connection_name": channel.connection.peer.name,
            "node": _node_of(call, channel.connection),
            "user": channel.session.access.user.name,
        }
    return described


def _session(connection: ClientConnection) -> Session:
    assert connection.session is not None
    return connection.session


def _node_of(call: Call, connection: ClientConnection) -> str:
    detour = connection.peer.detour
    return detour.node if detour else call.context.node_name


def _is_visible(call: Call, connection: ClientConnection) -> bool:
    is_open = connection.state == RUNNING
    return is_open and (call.sees_all or _is_own(call, connection))


def _is_own(call: Call, connection: ClientConnection) -> bool:
    return _session(connection).access.user.is_same(call.user)


def _find(call: Call, name: str) -> ClientConnection:
    for connection in call.runtime.hub.connections:
        if connection.peer.name == name and _is_visible(call, connection):
            return connection
    raise not_found(f"no connection '{name}'")


def _check_may_close(call: Call, *, is_own: bool) -> None:
    if not (is_own or Level.ADMINISTRATOR.admits(call.user)):
        raise not_authorised("only an administrator may close another user's connection")


def _close(call: Call, connection: ClientConnection) -> None:
    reason = call.request.headers.get("X-Reason", "Closed via management plugin")
    call.audit(
        "connection.closed",
        vhost=_session(connection).vhost.name,
        name=connection.peer.name,
        user=connection.actor.user,
        reason=reason,
        requeued=sum(len(each.deliveries.unacked) for each in connection.list_channels()),
    )
    connection.close(ConnectionFault(Reply.CONNECTION_FORCED, reason))


async def _list_channels(call: Call, owners: list[ClientConnection]) -> object:
    channels = [channel async for owner in paced(owners) for channel in owner.list_channels()]
    describe = partial(_describe_channel, call)
    return await listing(call, channels, describe, ClientChannel.name, past=call.past.of_channel)


def _ends(connection: ClientConnection) -> list[tuple[str, int]]:
    """The client's address, and then the broker's."""
    ends = [end.rpartition(":") for end in connection.peer.name.split(" -> ")]
    return [(host.strip("[]"), int(port)) for host, _, port in ends]


def _client_property(connection: ClientConnection, name: str) -> object:
    return to_json(connection.describe().client_properties.get(name))


def connection_details(connection: ClientConnection) -> Json:
    host, port = _ends(connection)[0]
    details: Json = {"name": connection.peer.name, "peer_host": host, "peer_port": port}
    if isinstance(name := _client_property(connection, "connection_name"), str):
        details["user_provided_name"] = name
    return details


def _describe_connection(call: Call, connection: ClientConnection) -> Json:
    hub, agreed, session = connection.hub, connection.describe(), _session(connection)
    host, port = _ends(connection)[1]
    transport, detour = cast("asyncio.Transport", connection.transport), connection.peer.detour
    state = "blocking" if hub.alarms.reason else "flow" if connection.is_held_back() else "running"
    described = connection_details(connection) | {
        "host": host,
        "port": port,
        "node": _node_of(call, connection),
        "vhost": session.vhost.name,
        "user": session.access.user.name,
        "user_who_performed_action": session.access.user.name,
        "state": "blocked" if connection in hub.blocked else state,
        "type": "network",
        "protocol": agreed.protocol,
        "ssl": connection.peer.is_tls,
        **(detour.tls if detour else describe_tls(transport.get_extra_info("ssl_object"))),
        "auth_mechanism": agreed.mechanism,
        "auth_backend": session.access.user.backend,
        "connected_at": connection.since_ms,
        "channels": connection.count_channels(),
        "channel_max": agreed.channel_max,
        "frame_max": agreed.frame_max,
        "timeout": agreed.heartbeat_s,
        "client_properties": to_json(agreed.client_properties),
    }
    if agreed.container_id is not None:
        described["container_id"] = to_json(agreed.container_id)
    if not call.wanted_stats.disable_stats:
        rates = call.context.rates.of(connection, len(OCTETS))
        described |= figures(OCTETS, octet_counts(connection), rates)
        described |= {"recv_cnt": connection.reads, "send_cnt": connection.outbox.writes}
        described["send_pend"] = connection.outbox.memory_bytes()
    return described


def _describe_channel(call: Call, channel: ClientChannel) -> Json:
    deliveries, confirms = channel.deliveries, channel.confirms
    transactions = channel.open_transactions()
    uncommitted = sum(each.publish_count() for each in transactions)
    return {
        "name": channel.name(),
        "number": channel.number,
        "node": _node_of(call, channel.connection),
        "vhost": channel.session.vhost.name,
        "user": channel.session.access.user.name,
        "user_who_performed_action": channel.session.access.user.name,
        "state": "closing"
        if not channel.is_open
        else "flow"
        if channel.is_blocked()
        else "running",
        "connection_details": connection_details(channel.connection),
        "confirm": confirms is not None,
        "transactional": bool(transactions),
        "messages_uncommitted": uncommitted,
        "acks_uncommitted": sum(each.operations() for each in transactions) - uncommitted,
        "consumer_count": len(deliveries.consumers),
        "prefetch_count": deliveries.prefetch_count,
        "global_prefetch_count": deliveries.global_prefetch.count,
        "messages_unacknowledged": len(deliveries.unacked),
        "messages_unconfirmed": confirms.unconfirmed() if confirms else 0,
        **message_stats(call.context.rates, channel.traffic, CHANNEL_STATS),
        **idle_since(call.context.rates, channel.traffic, channel.since_ms),
    }
