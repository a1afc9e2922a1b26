"""What the commands that go through a queue's messages share: filters, cursors and progress."""

import sys
from collections.abc import Callable, Generator
from functools import wraps
from typing import Any

import click

from leveret.broker.cli.api import Api
from leveret.broker.cli.remote import split_pair

_SLICE_MS = 500
"""How long one request scans, and so how often progress is shown."""
_TIME = "An interval before now such as 2h, or a time with its zone such as 2030-01-31T03:00Z."
_CONDITIONS = {
    "contains": ("TEXT", "Only messages with this in their body, headers or ids."),
    "message_id": ("TEXT", "Only those with this message_id property."),
    "correlation_id": ("TEXT", "Only those with this correlation_id property."),
    "died_in": ("QUEUE", "Only dead letters that last died in this queue."),
    "reason": ("REASON", "Only dead letters that last died for this reason, such as expired."),
    "since": ("TIME", f"Only those that came at or after this. {_TIME}"),
    "until": ("TIME", "Only those that came before this."),
}

state_option = click.option(
    "--state",
    metavar="STATES",
    help="all, or some of ready,unacked,retrying,dead_lettering,delayed.",
)


def filter_options(command: Callable[..., None]) -> Callable[..., None]:
    """The command gets them as `conditions`, in the form that a request's body has."""

    @wraps(command)
    def run(*arguments: object, header: tuple[str, ...], **parameters: object) -> None:
        given = {name: parameters.pop(name) for name in _CONDITIONS}
        if "" in given.values():  # As from a variable that is not set. It would choose everything.
            raise click.UsageError("a filter's value must not be empty")
        given["headers"] = dict(map(split_pair, header)) or None
        conditions = {name: value for name, value in given.items() if value is not None}
        command(*arguments, conditions=conditions, **parameters)

    about = "Only those with this header value. Repeatable."
    decorated = click.option("--header", multiple=True, metavar="NAME=VALUE", help=about)(run)
    for name, (metavar, about) in reversed(_CONDITIONS.items()):
        flag = "--" + name.replace("_", "-")
        decorated = click.option(flag, metavar=metavar, help=about)(decorated)
    return decorated


def as_query(conditions: dict[str, Any], **more: object) -> dict[str, Any]:
    headers = {f"header.{name}": value for name, value in conditions.get("headers", {}).items()}
    fields = conditions | headers | more | {"headers": None}
    return {name: value for name, value in fields.items() if value is not None}


def progress_bar(length: int, **options: Any) -> Any:
    """It shows only at a terminal."""
    options |= {"file": sys.stderr, "hidden": not sys.stderr.isatty(), "update_min_steps": 0}
    return click.progressbar(length=max(1, length), show_pos=True, **options)


def scan(api: Api, queue: str, route: str, query: dict[str, Any]) -> Generator[Any, None, None]:
    """The answers to the end of the queue. The caller may change the query between them."""

    def ask(**more: object) -> Any:
        return api.get("queues", api.vhost, queue, route, **query | more, scan_ms=_SLICE_MS)

    page = ask()
    yield page
    if "cursor" in page:
        with progress_bar(page["total"], label="Scanning") as bar:
            bar.update(page["scanned"])
            while "cursor" in page:
                page = ask(cursor=page["cursor"])
                bar.update(page["scanned"])
                yield page
