"""`leveret status`. To add to it, write a function that yields rows, and list it in SECTIONS."""

from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any

import click

from leveret.broker.cli.api import Api
from leveret.broker.cli.output import aligned, rate, report
from leveret.broker.cli.remote import remote
from leveret.broker.management.wording import counted
from leveret.storage.sizes import MIB

Rows = Iterator[tuple[str, object]]
_MONITORING_TAGS = {"monitoring", "administrator"}


def _broker(api: Api, facts: dict[str, Any]) -> Rows:
    overview = facts["overview"] = api.get("overview")
    yield "Broker", f"{overview['product_name']} {overview['product_version']} at {api.address}"
    yield "Alarms", overview.get("alarms") or "none"
    for kind in ("connections", "channels", "consumers", "exchanges", "queues"):
        yield kind.capitalize(), overview["object_totals"][kind]
    totals = overview["queue_totals"]
    yield "Ready", counted(totals.get("messages_ready", 0), "message")
    yield "Unacknowledged", counted(totals.get("messages_unacknowledged", 0), "message")
    yield "Publishing", f"{rate(overview, 'publish'):,.1f}/s"
    yield "Delivering", f"{rate(overview, 'deliver_get'):,.1f}/s"


def _nodes(api: Api, facts: dict[str, Any]) -> Rows:
    may_monitor = _MONITORING_TAGS.intersection(api.get("whoami")["tags"])
    facts["nodes"] = api.get("nodes") if may_monitor else []
    for node in facts["nodes"]:
        if not node["running"]:
            yield node.get("role", "node").capitalize(), f"{node['name']}, down"
            continue
        if node.get("role") == "follower":
            standing = "in sync" if node["in_sync"] else "catching up"
            lag = counted(node["lag_bytes"], "byte")
            yield "Follower", f"{node['name']}, {standing}, {lag} behind"
            continue
        uptime = timedelta(seconds=node["uptime"] // 1000)
        yield node.get("role", "node").capitalize(), f"{node['name']}, up {uptime}"
        yield "Memory", f"{_size(node['mem_used'])}; the limit is {_size(node['mem_limit'])}"
        yield (
            "Free disk",
            f"{_size(node['disk_free'])}; the limit is {_size(node['disk_free_limit'])}",
        )


def _size(size_bytes: int) -> str:
    return f"{size_bytes / MIB:,.0f} MiB"


SECTIONS: list[Callable[[Api, dict[str, Any]], Rows]] = [_broker, _nodes]
"""Each also puts what it learns in `facts`, which is what --json prints."""


@click.command()
@remote
def status(api: Api) -> None:
    """Show a broker's alarms, totals and rates."""
    facts: dict[str, Any] = {}
    rows = [row for section in SECTIONS for row in section(api, facts)]
    report(facts, aligned(rows))
