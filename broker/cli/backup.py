"""`leveret backup`, and `leveret links` for what a restore has paused."""

import json
import os
import signal
import stat
import sys
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import IO

import click
import msgspec

from leveret.broker.cli.api import Api
from leveret.broker.cli.output import report, report_list, wants_json
from leveret.broker.cli.progress import in_mib, showing_progress
from leveret.broker.cli.remote import confirm, remote, yes_option
from leveret.broker.management.wording import counted
from leveret.protocol.content.strings import printable
from leveret.storage.backup import BackupChain
from leveret.storage.formats.backup import About, BackupError, Base, FrameReader, Kind, read_base

_PRIVATE = 0o600


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, allow_dash=True, readable=False))
@click.option(
    "--since",
    metavar="EARLIER",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Leave out what this earlier backup holds. A restore then needs both.",
)
@remote
def backup(api: Api, file: str, since: Path | None) -> None:
    """Copy a running broker's messages and definitions to FILE, or to standard output for -."""
    if api.chosen_vhost is not None:
        click.echo("A backup holds every virtual host, and not only the chosen one.", err=True)
    try:
        base = _base(since, file)
        with open_output(file) as output:
            about, size_bytes = _download(api, base, output)
    except OSError as error:
        place = error.filename or ("standard output" if file == "-" else file)
        raise click.ClickException(f"cannot use {place}: {error.strerror}") from None
    result = {"file": file, "bytes": size_bytes, **msgspec.structs.asdict(about)}
    kind = "an incremental" if since else "a full"
    sentence = f"Wrote {kind} backup of {about.source}: {in_mib(size_bytes)}."
    if file == "-":
        click.echo(json.dumps(result) if wants_json() else printable(sentence), err=True)
    else:
        report(result, [sentence])


@click.group(invoke_without_command=True)
@remote
def links(api: Api) -> None:
    """List the shovels and upstreams that a restore has paused, or resume them."""
    columns = {"vhost": "vhost", "kind": "component", "name": "name"}
    report_list(api.listing("paused-links"), columns, empty="No links are paused.")


@links.command()
@click.argument("names", nargs=-1)
@yes_option
@remote
def resume(api: Api, names: tuple[str, ...], yes: bool) -> None:
    """Start the paused shovels and upstreams of these names, or else all of them."""
    paused = api.get("paused-links", api.vhost) if names else api.listing("paused-links")
    if unknown := set(names).difference(link["name"] for link in paused):
        raise click.ClickException(f"no link '{min(unknown)}' is paused in vhost '{api.vhost}'")
    chosen = [link for link in paused if not names or link["name"] in names]
    count = counted(len(chosen), "link")
    if chosen and not names:
        confirm(f"resume {count}, and take messages that the original would get", yes=yes)
    for link in chosen:
        api.delete("paused-links", link["vhost"], link["component"], link["name"])
    report(chosen, [f"Resumed {count}."])


def _base(since: Path | None, file: str) -> Base:
    if since is None:
        return Base()
    with since.open("rb") as earlier:
        base = read_base(str(since), earlier)
    if file != "-" and Path(file).is_file():
        with suppress(BackupError), Path(file).open("rb") as old:
            if FrameReader(file, old.read).value(Kind.ABOUT, About).id in base.chain:
                raise click.UsageError(f"the new backup would need {file}, so it cannot replace it")
    return base


def _download(api: Api, base: Base, output: IO[bytes]) -> tuple[About, int]:
    """All is checked before the last frame is read, so a bad backup is never written whole."""
    size_bytes, body = 0, msgspec.to_builtins(base) if base.chain else None

    def copy(size: int) -> bytes:
        nonlocal size_bytes
        data = read(size)
        size_bytes += output.write(data)
        return data

    with (
        api.stream("backup", body=body) as read,
        showing_progress("Backing up", in_mib) as progress,
    ):
        chain = BackupChain(base=base, on_progress=progress.show)
        chain.read(f"the backup from {api.address}", copy)
    output.flush()
    return chain.about, size_bytes


def open_output(file: str) -> AbstractContextManager[IO[bytes]]:
    if file == "-":
        return _standard_output()
    path = Path(file)
    if path.exists() and not path.is_file():  # A pipe or a device, which must not be replaced.
        return path.open("wb")
    return _replacing(path.resolve())


@contextmanager
def _standard_output() -> Iterator[IO[bytes]]:
    output = sys.stdout.buffer
    if output.isatty():
        raise click.UsageError("standard output is a terminal; redirect it, or name a file")
    is_file = stat.S_ISREG(os.fstat(output.fileno()).st_mode)
    if is_file:
        with suppress(PermissionError):  # It is another user's, as under sudo.
            os.fchmod(output.fileno(), _PRIVATE)
    with os.fdopen(os.dup(output.fileno()), "wb") as copy:  # Nothing is left to flush at exit.
        yield copy
    if is_file:
        os.fsync(output.fileno())


@contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    """The file has only its owner's permissions, and gets its name once it is whole and synced."""
    try:
        descriptor, partial = tempfile.mkstemp(".partial", ".leveret-", path.parent)
    except OSError as error:
        raise click.ClickException(f"cannot write in {path.parent}: {error.strerror}") from None
    try:
        with ending_cleanly(), os.fdopen(descriptor, "wb") as output:
            yield output
            os.fsync(descriptor)
        Path(partial).replace(path)
    finally:
        Path(partial).unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


@contextmanager
def ending_cleanly() -> Iterator[None]:
    """Let SIGTERM unwind the block, as Ctrl-C does."""
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
