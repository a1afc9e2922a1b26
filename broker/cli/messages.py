"""`leveret publish` and `browse`."""

import sys
from base64 import b64encode
from collections.abc import Iterator
from contextlib import closing, suppress
from datetime import datetime
from typing import Any

import click

from leveret.broker.cli.api import REPORT, Api
from leveret.broker.cli.output import as_text, report
from leveret.broker.cli.remote import exchange_in_path, pairs_option, remote, split_pair
from leveret.broker.cli.searching import as_query, filter_options, scan, state_option
from leveret.broker.management.wording import counted
from leveret.protocol.content.strings import to_bytes

_MOST_PER_REQUEST = 1000
_NUMERIC_PROPERTIES = ("delivery_mode", "priority", "timestamp")


def _parse_properties(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> Any:
    given = {name.replace("-", "_"): value for name, value in map(split_pair, pairs)}
    return given | {name: click.INT(given[name]) for name in _NUMERIC_PROPERTIES if name in given}


@click.command()
@click.argument("key")
@click.argument("body", required=False)
@click.option("--exchange", "-e", default="", help="Unset, KEY is the name of a queue.")
@click.option("--transient", is_flag=True, help="Let a restart lose the message.")
@pairs_option("--header", "headers", "A header.")
@click.option(
    "--property",
    "properties",
    multiple=True,
    metavar="NAME=VALUE",
    callback=_parse_properties,
    help="Such as content_type=text/plain. Repeatable.",
)
@remote
def publish(
    api: Api,
    key: str,
    body: str | None,
    exchange: str,
    transient: bool,
    headers: dict[str, Any],
    properties: dict[str, Any],
) -> None:
    """Publish a message. With no BODY, it is standard input. Fails if it is unroutable, or if a
    full queue refuses it.
    """
    payload = sys.stdin.buffer.read() if body is None else to_bytes(body)
    properties.setdefault("delivery_mode", 1 if transient else 2)
    if headers:
        properties["headers"] = headers
    message = {
        "routing_key": key,
        "properties": properties,
        "payload": b64encode(payload).decode(),
        "payload_encoding": "base64",
    }
    path = "exchanges", api.vhost, exchange_in_path(exchange), "publish"
    outcome = api.post(*path, body=message, headers=REPORT)
    report(outcome, [outcome["summary"]] if outcome["routed"] else [])
    if not outcome["routed"]:
        raise click.ClickException("no queue got the message; `leveret explain` shows why")
    if outcome["refused"]:
        sys.exit(1)


@click.command()
@click.argument("queue")
@click.option("--offset", type=click.IntRange(0), help="How many ready messages to pass over.")
@click.option("--limit", "-n", type=click.IntRange(1), default=10, help="How many to show.")
@click.option("--truncate", type=click.IntRange(0), default=50_000, help="Bytes of a body to show.")
@state_option
@click.option("--cursor", help="Go on from where an earlier search stopped.")
@remote
@filter_options
def browse(api: Api, queue: str, limit: int, conditions: dict[str, Any], **options: Any) -> None:
    """Show a queue's ready messages, and leave them exactly as they are.

    With a filter, it searches all that are ready, unacknowledged, retrying or delayed. Ctrl-C stops
    the search, and shows what it has found.
    """
    is_search = bool(conditions or options["state"] or options["cursor"])
    query = as_query(conditions, **options, limit=min(limit, _MOST_PER_REQUEST))
    found: Any = {"messages": []}
    with suppress(KeyboardInterrupt), closing(scan(api, queue, "messages", query)) as pages:
        for page in pages:
            scanned = found.get("scanned", 0) + page.get("scanned", 0)
            found = page | {"messages": found["messages"] + page["messages"], "scanned": scanned}
            query["limit"] = min(limit - len(found["messages"]), _MOST_PER_REQUEST)
            if not query["limit"]:
                break
    if "total" not in found:
        raise click.Abort
    ending = _describe_search(found) if is_search else _describe_page(found)
    lines = (line for each in found["messages"] for line in [*_describe_message(each), ""])
    report(found, [*lines, ending])
    if query["limit"] and "cursor" in found:
        raise click.Abort


def _describe_page(page: Any) -> str:
    end = page["offset"] + len(page["messages"])
    more = f" For more, add --offset {end}." if end < page["total"] else ""
    return f"{len(page['messages']):,} of {counted(page['total'], 'message')}.{more}"


def _describe_search(found: Any) -> str:
    more = f" To search the rest, add --cursor {found['cursor']}." if "cursor" in found else ""
    return f"Found {len(found['messages']):,} in {counted(found['scanned'], 'message')}.{more}"


def _describe_state(message: Any) -> Iterator[str]:
    yield f"  id: {message['id']}"
    if message["due_at"] is not None:
        yield f"  due: {local_time(message['due_at'])}"
    if holder := message["holder"]:
        who = "basic.get" if holder["kind"] == "get" else f"consumer '{holder['consumer_tag']}'"
        client = f"'{holder['client_name']}', " if holder["client_name"] else ""
        yield f"  held by {who} of user '{holder['user']}' ({client}{holder['connection']})"


def _describe_message(message: Any) -> Iterator[str]:
    notes = [
        f"#{message['position']}" if message["state"] == "ready" else message["state"],
        local_time(message["enqueued_at"]),
        f"exchange '{message['exchange']}'",
        f"key '{message['routing_key']}'",
        counted(message["payload_bytes"], "byte"),
    ]
    notes += [flag for flag in ("redelivered", "truncated") if message[flag]]
    if message["payload_encoding"] == "base64":
        notes.append("shown in base64")
    yield "  ".join(notes)
    yield from _describe_state(message)

    properties = dict(message["properties"])
    headers = dict(properties.pop("headers", {}))
    deaths = headers.get("x-death")
    if isinstance(deaths, list) and all(isinstance(death, dict) for death in deaths):
        for death in deaths:
            queue, reason, count = (death.get(field) for field in ("queue", "reason", "count"))
            yield f"  died in '{queue}': {reason}, count {count}"
        headers = {name: value for name, value in headers.items() if not _is_about_death(name)}
    if properties:
        yield f"  properties: {as_text(properties)}"
    if headers:
        yield f"  headers: {as_text(headers)}"
    for line in message["payload"].split("\n"):
        yield f"  | {line}"


def _is_about_death(header: str) -> bool:
    return header == "x-death" or header.startswith(("x-first-death-", "x-last-death-"))


def local_time(time_ms: int) -> str:
    return f"{datetime.fromtimestamp(time_ms / 1000).astimezone():%Y-%m-%d %H:%M:%S}"
