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
        yield node.get("role", "node").capitalize(), f"{node['name']}, {_standing(node)}"
        if "mem_used" in node:
            yield "Memory", _against_limit(node["mem_used"], node["mem_limit"], node["mem_alarm"])
            disk = node["disk_free"], node["disk_free_limit"], node["disk_free_alarm"]
            yield "Free disk", _against_limit(*disk)


def _standing(node: dict[str, Any]) -> str:
    if not node["running"]:
        return "down"
    facts = []
    if node.get("role") == "follower":
        facts.append("in sync" if node["in_sync"] else "catching up")
        facts.append(f"{counted(node['lag_bytes'], 'byte')} behind")
    if "uptime" in node:
        facts.append(f"up {timedelta(seconds=node['uptime'] // 1000)}")
    return ", ".join(facts)


def _against_limit(size_bytes: int, limit_bytes: int, has_alarm: bool) -> str:
    alarm = ", so the alarm is set" if has_alarm else ""
    return f"{_size(size_bytes)}; the limit is {_size(limit_bytes)}{alarm}"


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
