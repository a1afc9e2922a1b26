"""`leveret connections`, `channels`, `consumers` and `mqtt-sessions`."""

import click

from leveret.broker.cli.api import Api
from leveret.broker.cli.changes import destroy
from leveret.broker.cli.output import age, report_list
from leveret.broker.cli.remote import remote, yes_option


@click.group(invoke_without_command=True)
@remote
def connections(api: Api) -> None:
    """List connections, or close one."""
    report_list(
        api.filtered("connections"),
        {
            **{field: field for field in ("vhost", "name", "user", "state", "channels")},
            "tls": "ssl",
            "client": lambda each: (
                each.get("user_provided_name") or each["client_properties"].get("product")
            ),
        },
        empty="No connections.",
    )


@connections.command("close")
@click.argument("name")
@click.option("--reason", default="Closed by an operator", help="What the client is told.")
@yes_option
@remote
def close_connection(api: Api, name: str, reason: str, yes: bool) -> None:
    """Close a connection. Its unacknowledged messages are requeued."""
    action, done = f"close connection '{name}'", f"Closed connection '{name}'."
    path, headers = ("connections", name), {"X-Reason": reason}
    destroy(api, *path, action=action, done=done, yes=yes, is_routine=True, headers=headers)


@click.command()
@remote
def channels(api: Api) -> None:
    """List channels."""
    report_list(
        api.filtered("channels"),
        {
            **{field: field for field in ("vhost", "name", "user", "state", "confirm")},
            "consumers": "consumer_count",
            "prefetch": "prefetch_count",
            "unacked": "messages_unacknowledged",
        },
        empty="No channels.",
    )


@click.command()
@remote
def consumers(api: Api) -> None:
    """List consumers."""
    report_list(
        api.listing("consumers"),
        {
            "vhost": lambda each: each["queue"]["vhost"],
            "queue": lambda each: each["queue"]["name"],
            "tag": "consumer_tag",
            "active": "active",
            "prefetch": "prefetch_count",
            "unacked": "messages_unacknowledged",
            "channel": lambda each: each["channel_details"].get("name"),
        },
        empty="No consumers.",
    )


@click.group("mqtt-sessions", invoke_without_command=True)
@remote
def mqtt_sessions(api: Api) -> None:
    """List MQTT sessions, or end one."""
    report_list(
        api.listing("mqtt-sessions"),
        {
            **{field: field for field in ("vhost", "client_id", "state", "messages")},
            "bytes": "message_bytes",
            "oldest": lambda each: age(each["oldest_message_age_ms"]),
            "away": lambda each: age(each["offline_ms"]),
        },
        empty="No MQTT sessions.",
    )


@mqtt_sessions.command("end")
@click.argument("client_id")
@yes_option
@remote
def end_mqtt_session(api: Api, client_id: str, yes: bool) -> None:
    """End the session of a client that is away, with its subscriptions and messages."""
    subject, path = f"MQTT session '{client_id}'", ("mqtt-sessions", api.vhost, client_id)
    destroy(api, *path, action=f"end {subject}", done=f"Ended {subject}.", yes=yes)
