"""`leveret publish` and `browse`."""

import sys
from base64 import b64encode
from collections.abc import Iterator
from datetime import datetime
from typing import Any

import click

from leveret.broker.cli.api import REPORT, Api
from leveret.broker.cli.output import as_text, report
from leveret.broker.cli.remote import exchange_in_path, pairs_option, remote, split_pair
from leveret.broker.management.wording import counted
from leveret.protocol.content.strings import to_bytes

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
@click.option("--offset", type=click.IntRange(0), default=0, help="How many messages to pass over.")
@click.option("--limit", "-n", type=click.IntRange(1), default=10, help="How many to show.")
@click.option("--truncate", type=click.IntRange(0), default=50_000, help="Bytes of a body to show.")
@remote
def browse(api: Api, queue: str, **query: int) -> None:
    """Show a queue's ready messages, and leave them exactly as they are."""
    page = api.get("queues", api.vhost, queue, "messages", **query)
    report(page, _describe_page(page))


def _describe_page(page: Any) -> Iterator[str]:
    for message in page["messages"]:
        yield from _describe_message(message)
        yield ""
    end = page["offset"] + len(page["messages"])
    more = f" For more, add --offset {end}." if end < page["total"] else ""
    yield f"{len(page['messages']):,} of {counted(page['total'], 'message')}.{more}"


def _describe_message(message: Any) -> Iterator[str]:
    notes = [
        f"#{message['position']}",
        local_time(message["enqueued_at"]),
        f"exchange '{message['exchange']}'",
        f"key '{message['routing_key']}'",
        counted(message["payload_bytes"], "byte"),
    ]
    notes += [flag for flag in ("redelivered", "truncated") if message[flag]]
    if message["payload_encoding"] == "base64":
        notes.append("shown in base64")
    yield "  ".join(notes)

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
