"""What the commands that go through a queue's messages share: filters and cursors."""

from collections.abc import Callable, Generator
from functools import wraps
from typing import Any

import click

from leveret.broker.cli.api import Api
from leveret.broker.cli.progress import showing_progress
from leveret.broker.cli.remote import given, split_pair

_SLICE_MS = 500
"""How long one request scans, and so how often progress is shown."""
TIME_HELP = "An interval before now such as 2h, or a time with its zone such as 2030-01-31T03:00Z."
_CONDITIONS = {
    "contains": ("TEXT", "Only messages with this in their body, headers or ids."),
    "message_id": ("TEXT", "Only those with this message_id property."),
    "correlation_id": ("TEXT", "Only those with this correlation_id property."),
    "died_in": ("QUEUE", "Only dead letters that last died in this queue."),
    "reason": ("REASON", "Only dead letters that last died for this reason, such as expired."),
    "since": ("TIME", f"Only those that came at or after this. {TIME_HELP}"),
    "until": ("TIME", "Only those that came before this."),
}

state_option = click.option(
    "--state",
    metavar="STATES",
    help="all, or some of ready,unacked,retrying,dead_lettering,delayed.",
)


def narrowing(options: dict[str, Any]) -> dict[str, Any]:
    """Those that were given, of options that choose some messages out of all."""
    if "" in options.values():  # As from a variable that is not set. It would choose everything.
        raise click.UsageError("an option's value must not be empty")
    return given(options)


def filter_options(command: Callable[..., None]) -> Callable[..., None]:
    """The command gets them as `conditions`, in the form that a request's body has."""

    @wraps(command)
    def run(*arguments: object, header: tuple[str, ...], **parameters: object) -> None:
        options = {name: parameters.pop(name) for name in _CONDITIONS}
        options["headers"] = dict(map(split_pair, header)) or None
        command(*arguments, conditions=narrowing(options), **parameters)

    about = "Only those with this header value. Repeatable."
    decorated = click.option("--header", multiple=True, metavar="NAME=VALUE", help=about)(run)
    for name, (metavar, about) in reversed(_CONDITIONS.items()):
        flag = "--" + name.replace("_", "-")
        decorated = click.option(flag, metavar=metavar, help=about)(decorated)
    return decorated


def as_query(conditions: dict[str, Any], **more: object) -> dict[str, Any]:
    headers = {f"header.{name}": value for name, value in conditions.get("headers", {}).items()}
    return given(conditions | headers | more | {"headers": None})


def scan(api: Api, queue: str, route: str, query: dict[str, Any]) -> Generator[Any, None, None]:
    """The answers to the end of the queue. The caller may change the query between them."""

    def ask(**more: object) -> Any:
        return api.get("queues", api.vhost, queue, route, **query | more, scan_ms=_SLICE_MS)

    page = ask()
    yield page
    if "cursor" in page:
        with showing_progress("Scanning") as progress:
            scanned, total = page["scanned"], page["total"]
            while "cursor" in page:
                page = ask(cursor=page["cursor"])
                scanned += page["scanned"]
                progress.show(scanned, total)
                yield page
