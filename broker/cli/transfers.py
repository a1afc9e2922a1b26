"""`leveret messages`: handling single messages, and carrying many to and from a file."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import IO, Any

import click

from leveret.broker.cli.api import Api, Refused
from leveret.broker.cli.backup import open_output
from leveret.broker.cli.output import report, report_done, report_list
from leveret.broker.cli.progress import in_mib, showing_progress
from leveret.broker.cli.remote import confirm, remote, yes_option
from leveret.broker.cli.searching import as_query, filter_options, state_option
from leveret.broker.management.wording import counted
from leveret.storage.sizes import MIB

_PART_BYTES = MIB
_READ_BYTES = 64 * 1024
_STANDARD = "-"

_target = click.argument("file", type=click.Path(dir_okay=False, allow_dash=True, readable=False))


@click.group()
def messages() -> None:
    """Delete, download, export or import messages. `leveret browse` finds their ids."""


@messages.command("delete")
@click.argument("queue")
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@yes_option
@remote
def delete_messages(api: Api, queue: str, ids: tuple[str, ...], yes: bool) -> None:
    """Remove messages, in the order given. They are not dead-lettered."""
    subject = f"{counted(len(ids), 'message')} from '{queue}'"
    confirm(f"delete {subject}", yes=yes)
    for done, message_id in enumerate(ids):
        try:
            api.delete("queues", api.vhost, queue, "messages", message_id)
        except click.ClickException as error:
            raise click.ClickException(f"deleted {done}, and then: {error.message}") from None
    report_done(f"Deleted {subject}.")


@messages.command("body")
@click.argument("queue")
@click.argument("message_id", metavar="ID")
@_target
@remote
def download_body(api: Api, queue: str, message_id: str, file: str) -> None:
    """Write a message's whole body to FILE, or with - to standard output."""
    path = "queues", api.vhost, queue, "messages", message_id, "body"
    with api.stream(*path) as read, _writing(file) as output:
        size = sum(output.write(piece) for piece in iter(lambda: read(_READ_BYTES), b""))
    if file != _STANDARD:
        report({"bytes": size}, [f"Wrote {counted(size, 'byte')} to {file}."])


@messages.command("export")
@click.argument("queue")
@_target
@state_option
@remote
@filter_options
def export_messages(
    api: Api, queue: str, file: str, state: str | None, conditions: dict[str, Any]
) -> None:
    """Copy messages to FILE as JSON Lines, or with - to standard output. They stay queued."""
    path, count = ("queues", api.vhost, queue), 0
    most = api.get(*path, "messages", state="all", limit=1, truncate=0, scan_ms=0)["total"]
    with (
        api.stream(*path, "export", **as_query(conditions, state=state)) as read,
        _writing(file) as output,
        showing_progress("Exporting") as progress,
    ):
        while piece := read(_READ_BYTES):
            output.write(piece)
            count += piece.count(b"\n")
            progress.show(count, most)
    if file != _STANDARD:
        report({"exported": count}, [f"Exported {counted(count, 'message')} to {file}."])


@messages.command("import")
@click.argument("queue")
@click.argument("file", type=click.File("rb"))
@click.option("--from-line", type=click.IntRange(1), default=1, help="Skip the lines before this.")
@remote
def import_messages(api: Api, queue: str, file: IO[bytes], from_line: int) -> None:
    """Add the messages in FILE to a queue. With - they come from standard input."""
    path, imported, next_line = ("queues", api.vhost, queue, "import"), 0, from_line
    size = 0 if file is sys.stdin.buffer else os.fstat(file.fileno()).st_size
    sent_bytes = 0
    try:
        with showing_progress("Importing", in_mib) as progress:
            for lines in _parts(file, from_line):
                part = b"".join(lines)
                answer = api.post(*path, body=part, first_line=next_line)
                imported += answer["imported"]
                next_line = answer["next_line"] or next_line + len(lines)
                if answer["error"]:
                    raise Refused(answer["error"])
                sent_bytes += len(part)
                progress.show(sent_bytes, size)
    except (click.ClickException, KeyboardInterrupt) as error:
        cause = error.message if isinstance(error, click.ClickException) else "interrupted"
        is_unsure = not isinstance(error, Refused)
        doubt = ", which may repeat some" if is_unsure else ""
        advice = f"to go on, add --from-line {next_line}{doubt}"
        raise click.ClickException(f"{cause}; imported {imported:,}; {advice}") from None
    report({"imported": imported}, [f"Imported {counted(imported, 'message')} into '{queue}'."])


@messages.command("holders")
@click.argument("queue")
@remote
def list_holders(api: Api, queue: str) -> None:
    """List who holds a queue's unacknowledged messages."""
    fields = {"kind": "kind", "tag": "consumer_tag", "user": "user", "client": "client_name"}
    report_list(
        api.get("queues", api.vhost, queue, "holders"),
        fields | {name: name for name in ("connection", "channel", "messages")},
        empty="No unacknowledged messages.",
    )


def _parts(file: IO[bytes], from_line: int) -> Iterator[list[bytes]]:
    """Whole lines. A long one goes by itself."""
    lines: list[bytes] = []
    size = 0
    for line in islice(file, from_line - 1, None):
        if lines and size + len(line) > _PART_BYTES:
            yield lines
            lines, size = [], 0
        lines.append(line)
        size += len(line)
    yield lines


@contextmanager
def _writing(file: str) -> Iterator[IO[bytes]]:
    try:
        with open_output(file) as output:
            yield output
            output.flush()
    except OSError as error:
        raise click.ClickException(f"cannot write {file}: {error.strerror}") from None
