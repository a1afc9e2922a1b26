"""`leveret audit`."""

from typing import Any

import click

from leveret.broker.cli.api import Api
from leveret.broker.cli.output import local_time, report_list, warn
from leveret.broker.cli.remote import given, remote
from leveret.broker.management.wording import counted

_PAGE_SIZE = 1000
_TIME = "An interval before now, such as 2h, or a time with its zone."


@click.command()
@click.argument("name", required=False)
@click.option("--by", help="Only what this user did.")
@click.option("--action", help="Only this action, or these: queue.purged, or queue.")
@click.option("--category", help="administration, policies, messages, topology or connections.")
@click.option("--contains", help="Only entries with this text anywhere.")
@click.option("--since", help=_TIME)
@click.option("--until", help=_TIME)
@click.option("--limit", type=click.IntRange(1), default=50, show_default=True, help="How many.")
@remote
def audit(api: Api, name: str | None, by: str | None, limit: int, **filters: str | None) -> None:
    """Show who purged, deleted, moved or changed what, or the thing called NAME. Newest first."""
    filters |= {"object": name, "user": by, "vhost": api.chosen_vhost}
    query = given(filters)
    entries: list[Any] = []
    while len(entries) < limit:
        page = api.get("audit", **query, limit=min(limit - len(entries), _PAGE_SIZE))
        entries += page["entries"]
        if page["cursor"] is None:
            break
        query["cursor"] = page["cursor"]
    columns = {name: name for name in ("via", "address", "action", "vhost", "object", "details")}
    report_list(
        entries,
        {"time": lambda entry: local_time(entry["time"]), "user": _author, **columns},
        empty="No entries.",
    )
    for each in page["categories"]:
        if each["dropped"]:
            warn(
                f"the log of {each['name']} goes back only to {local_time(each['complete_since'])}"
                f": it has dropped {counted(each['dropped'], 'older change')} to make room"
            )


def _author(entry: Any) -> str:
    backend = entry.get("backend")
    return f"{entry['user']} ({backend})" if backend else str(entry["user"])
