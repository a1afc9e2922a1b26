"""`leveret history` and `rewind`."""

from collections.abc import Iterator
from typing import Any

import click

from leveret.broker.cli.api import Api
from leveret.broker.cli.changes import heed_warnings
from leveret.broker.cli.messages import local_time
from leveret.broker.cli.moves import follow_job
from leveret.broker.cli.output import Columns, report, table, warn
from leveret.broker.cli.remote import remote, split_pair, yes_option
from leveret.broker.cli.searching import TIME_HELP, narrowing

_MOST_AT_ONCE = 5000
_COLUMNS: Columns = {
    "time": lambda event: f"{local_time(event['time'])}.{event['time'] % 1000:03}",
    "queue": "queue",
    "event": "event",
    "message": lambda event: event.get("message_id") or event.get("id"),
    "reason": "reason",
    "to": "destination",
    "user": "user",
    "consumer": "consumer",
    "client": "client_name",
    "connection": "connection",
}

_message_id = click.option("--message-id", help="Only messages with this message_id property.")
_correlation_id = click.option("--correlation-id", help="Only those with this correlation_id.")


@click.command()
@_message_id
@_correlation_id
@click.option("--id", help="Only the message that the broker gave this id, wherever it went.")
@click.option("--queue", "-q", help="Only what happened in this queue.")
@click.option("--since", metavar="TIME", help=TIME_HELP)
@click.option("--until", metavar="TIME", help="Only what happened before this.")
@click.option("--limit", "-n", type=click.IntRange(1), default=1000, help="The most to show.")
@click.option("--cursor", help="Go on where an earlier answer ended.")
@remote
def history(api: Api, limit: int, **conditions: str | None) -> None:
    """Show what happened to messages in queues that have x-history-age, oldest first."""
    query, events = narrowing(conditions), list[Any]()
    while True:
        found = api.get(
            "history", api.vhost, **query, limit=min(limit - len(events), _MOST_AT_ONCE)
        )
        events += found["events"]
        query["cursor"] = found["cursor"]
        if not found["cursor"] or len(events) >= limit:
            break
    for gap in found["gaps"]:
        where = "Events" if gap["queue"] is None else f"Events of queue '{gap['queue']}'"
        span = f"from {local_time(gap['since'])} to " if gap["since"] else "before "
        warn(f"{where} {span}{local_time(gap['until'])} may be missing, as {gap['reason']}.")
    found["events"] = events
    report(found, _describe(found))


def _describe(found: Any) -> Iterator[str]:
    events = found["events"]
    if events:
        used = {
            heading: field
            for heading, field in _COLUMNS.items()
            if not isinstance(field, str) or any(field in event for event in events)
        }
        yield from table(events, used)
    elif found["queues"]:
        yield "No events."
    else:
        yield "No events: history is off. Set x-history-age, or a policy with history-age."
    if found["cursor"]:
        yield f"For more, add --cursor {found['cursor']}."


@click.command()
@click.argument("queue")
@click.option(
    "--since", required=True, metavar="TIME", help=f"When they began to leave. {TIME_HELP}"
)
@click.option("--until", metavar="TIME", help="Only those that left before this.")
@_message_id
@_correlation_id
@click.option("--contains", help="Only those with this in their body, headers or ids.")
@click.option("--header", multiple=True, metavar="NAME=VALUE", help="Only those with this header.")
@click.option("--to", "destination", metavar="QUEUE", help="Put the copies in another queue.")
@click.option("--allow-transient", is_flag=True, help="Let that be a transient queue.")
@yes_option
@remote
def rewind(api: Api, queue: str, yes: bool, header: tuple[str, ...], **fields: object) -> None:
    """Enqueue copies of the messages that have left a queue, even by an ack or a purge."""
    order = narrowing(fields) | {"headers": dict(map(split_pair, header))}
    path = "queues", api.vhost, queue, "rewind"
    heed_warnings(api, *path, body=order, action=f"rewind '{queue}'", yes=yes)
    follow_job(api, api.post(*path, body=order))
