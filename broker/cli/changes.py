"""Saying what a change will cost before it is made, as the broker previews it."""

import sys
from collections.abc import Iterable
from typing import Any

import click

from leveret.broker.cli.api import REPORT, Api, ConditionFailed, Headers
from leveret.broker.cli.output import report, warn
from leveret.broker.cli.remote import confirm


def destroy(
    api: Api,
    *path: str,
    action: str,
    done: str,
    yes: bool,
    is_routine: bool = False,
    headers: Headers = None,
    only: Iterable[str] = (),
) -> None:
    """Delete what is at `path`, and report what went. If the user is asked, no more messages go
    than they were told of.

    A routine deletion needs no --yes in a script, and asks only if there is something to lose.
    `only` names conditions for the broker to check, such as "if-empty".
    """
    preview = api.get(*path, "preview")
    is_harmless = is_routine and not (preview["messages"] or preview["warnings"])
    asks = not (yes or is_harmless or (is_routine and not sys.stdin.isatty()))
    _show_warnings(preview)
    confirm(f"{action}, which destroys {preview['summary']}", yes=not asks)
    limit = {"if-at-most": preview["messages"]} if asks else {}
    query = limit | dict.fromkeys(only, "true")
    try:
        loss = api.delete(*path, headers={**REPORT, **(headers or {})}, **query)
    except ConditionFailed as error:
        advice = "; try again, or add --yes to destroy whatever is there" if asks else ""
        raise click.ClickException(error.message + advice) from None
    destroyed = f" Destroyed {loss['summary']}." if loss["counts"] else ""
    report({"status": "ok", **loss}, [done + destroyed])


def delete(api: Api, subject: str, *path: str, yes: bool, is_routine: bool = False) -> None:
    action, done = f"delete {subject}", f"Deleted {subject}."
    destroy(api, *path, action=action, done=done, yes=yes, is_routine=is_routine)


def heed_warnings(api: Api, *path: str, body: object = None, action: str, yes: bool) -> None:
    """Show those for sending `body` to `path`, or with no body for deleting it. At a terminal, ask
    whether to go on.
    """
    preview = api.get(*path, "preview") if body is None else api.post(*path, "preview", body=body)
    _show_warnings(preview)
    if preview["warnings"] and sys.stdin.isatty():
        confirm(action, yes=yes)


def _show_warnings(preview: Any) -> None:
    for warning in preview["warnings"]:
        warn(warning)
