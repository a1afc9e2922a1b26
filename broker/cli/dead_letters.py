"""`leveret dead-letters`."""

from datetime import datetime
from typing import Any

import click

from leveret.broker.cli.api import Api
from leveret.broker.cli.output import report_list
from leveret.broker.cli.remote import remote
from leveret.broker.cli.searching import as_query, filter_options, scan


@click.command()
@click.argument("queue")
@click.option("--period", default="1h", show_default=True, help="The time that a row covers.")
@remote
@filter_options
def dead_letters(api: Api, queue: str, period: str, conditions: dict[str, Any]) -> None:
    """Sum up a queue's dead letters by where, why and when they died.

    To replay a row, give it to `leveret replay` as --died-in, --reason, --since and --until.
    """
    groups: dict[object, Any] = {}
    for page in scan(api, queue, "dead-letters", as_query(conditions, period=period)):
        for part in page["groups"]:
            group = groups.setdefault((part["died_in"], part["reason"], part["period_start"]), part)
            if group is not part:
                group["since"] = min(group["since"], part["since"])
                group["until"] = max(group["until"], part["until"])
                group["messages"] += part["messages"]
                group["message_bytes"] += part["message_bytes"]
    columns: Any = {
        "died in": lambda group: group["died_in"] or "(not a dead letter)",
        "reason": "reason",
        "since": lambda group: _exact_time(group["since"]),
        "until": lambda group: _exact_time(group["until"]),
        "messages": "messages",
    }
    rows = sorted(groups.values(), key=lambda group: group["since"])
    report_list(rows, columns, empty="No ready messages.")


def _exact_time(time_ms: int) -> str:
    return datetime.fromtimestamp(time_ms / 1000).astimezone().isoformat(timespec="milliseconds")
