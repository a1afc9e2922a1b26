"""The events of connections, channels and consumers."""

from __future__ import annotations

from typing import TYPE_CHECKING

from leveret.broker.engine.core.events import THE_BROKER
from leveret.protocol.content.tables import Table

if TYPE_CHECKING:
    from leveret.broker.hub.channel import ClientChannel
    from leveret.broker.hub.connection import ClientConnection
    from leveret.broker.hub.consumer import ClientConsumer


def login_event(connection: ClientConnection, user: str, error: str = "") -> None:
    events = connection.hub.node.events
    if events.listener is not None:
        fields = _peer_fields(connection)
        fields["name"], fields["connection_name"] = user, connection.peer.name
        fields["user_who_performed_action"] = THE_BROKER
        if error:
            fields["error"] = error
        events.emit(f"user.authentication.{'failure' if error else 'success'}", fields)


def connection_event(name: str, connection: ClientConnection) -> None:
    events, session = connection.hub.node.events, connection.session
    if events.listener is not None and session is not None:
        agreed, user = connection.describe(), session.access.user.name
        fields: Table = {
            "name": connection.peer.name,
            "vhost": session.vhost.name,
            "user": user,
            "user_who_performed_action": user,
            "client_properties": agreed.client_properties,
            "connected_at": connection.since_ms,
            "timeout": agreed.heartbeat_s,
            "channel_max": agreed.channel_max,
            "frame_max": agreed.frame_max,
        }
        events.emit(name, fields | _peer_fields(connection))


def channel_event(name: str, channel: ClientChannel) -> None:
    events = channel.connection.hub.node.events
    if events.listener is not None:
        fields = _channel_fields(channel)
        fields["name"], fields["number"] = channel.name(), channel.number
        events.emit(name, fields)


def consumer_event(name: str, consumer: ClientConsumer) -> None:
    """A direct reply's queue has a secret name, and so its consumer has no events."""
    channel, queue = consumer.channel, consumer.queue
    events = channel.connection.hub.node.events
    if events.listener is not None and queue.name not in channel.session.vhost.reply_queues:
        fields: Table = {
            "consumer_tag": consumer.tag,
            "queue": queue.name,
            "channel": channel.name(),
            "exclusive": consumer.exclusive,
            "ack_required": not consumer.no_ack,
            "prefetch_count": consumer.prefetch_count,
            "arguments": consumer.arguments,
        }
        events.emit(name, fields | _channel_fields(channel))


def _peer_fields(connection: ClientConnection) -> Table:
    agreed, peer = connection.describe(), connection.peer
    return {
        "peer_host": peer.host(),
        "ssl": peer.is_tls,
        "protocol": agreed.protocol,
        "auth_mechanism": agreed.mechanism,
    }


def _channel_fields(channel: ClientChannel) -> Table:
    user = channel.session.access.user.name
    return {
        "vhost": channel.session.vhost.name,
        "connection": channel.connection.peer.name,
        "user": user,
        "user_who_performed_action": user,
    }
