"""`leveret definitions`: all but the messages, in RabbitMQ's definitions.json."""

import json
import os
from collections.abc import Iterator
from typing import Any, BinaryIO

import click

from leveret.broker.cli.api import REPORT, Api
from leveret.broker.cli.output import aligned, report, report_done
from leveret.broker.cli.remote import remote

_ACTIONS = {"add": "added", "change": "changed", "skip": "skipped"}


@click.group()
def definitions() -> None:
    """Export or import users, queues, exchanges and the like."""


@definitions.command("export")
@click.argument("file", type=click.Path(dir_okay=False), default="-")
@click.option("--no-secrets", is_flag=True, help="Leave out password hashes and links' passwords.")
@remote
def export_definitions(api: Api, file: str, no_secrets: bool) -> None:
    """Write the broker's definitions, or with --vhost one host's, to FILE or standard output."""
    document = api.listing("definitions", **({"secrets": "false"} if no_secrets else {}))
    holds_secrets = document.get("holds_secrets")
    if no_secrets and holds_secrets is not False:
        raise click.ClickException("this broker cannot leave secrets out of an export")
    text = json.dumps(document, indent=2)
    if file == "-":
        click.echo(text)
        return
    try:
        with open(file, "w", encoding="ascii", opener=_open_privately) as stream:
            stream.write(text + "\n")
    except OSError as error:
        raise click.ClickException(f"cannot write {file}: {error.strerror}") from None
    advice = " It holds secrets, which --no-secrets leaves out." if holds_secrets else ""
    report_done(f"Exported definitions to {file}.{advice}")


def _open_privately(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)  # Definitions hold password hashes.


@definitions.command("import")
@click.argument("file", type=click.File("rb"))
@click.option("--dry-run", is_flag=True, help="Say what it would do, and change nothing.")
@remote
def import_definitions(api: Api, file: BinaryIO, dry_run: bool) -> None:
    """Add the definitions in FILE, or - for standard input. With --vhost, add them to that host."""
    try:
        document = json.load(file)
    except ValueError as error:
        raise click.ClickException(f"the file is not JSON: {error}") from None
    path = "definitions-preview" if dry_run else "definitions"
    vhost = [api.chosen_vhost] if api.chosen_vhost else []
    result = api.post(path, *vhost, body=document, headers=REPORT)
    if result is None:  # RabbitMQ says no more.
        report_done("The broker accepted the definitions.")
    else:
        report({"status": "ok", **result}, _describe(result, dry_run=dry_run))


def _describe(result: Any, *, dry_run: bool) -> Iterator[str]:
    rows = [
        (action, entry["kind"], entry["vhost"], entry["name"], _detail(entry))
        for action, heading in _ACTIONS.items()
        for entry in result[heading]
    ]
    rows += [
        (link["action"], link["kind"], link["vhost"], link["name"], _route(link))
        for link in result["links"]
    ]
    if rows:
        yield from aligned([("ACTION", "KIND", "VHOST", "NAME", "DETAIL"), *rows])
    counts = [f"{len(result[heading]):,} {heading}" for heading in _ACTIONS.values()]
    summary = f"{', '.join(counts)}, {result['unchanged']:,} unchanged."
    yield f"Dry run, so nothing was imported. It would give {summary}" if dry_run else summary


def _detail(entry: Any) -> str:
    return str(entry.get("reason") or ", ".join(entry.get("fields", [])))


def _route(link: Any) -> str:
    rights = f"user '{link['defined_by']}'" if link["defined_by"] else "the definitions file"
    return f"from {link['from']} to {link['to']}, with the rights of {rights}"
