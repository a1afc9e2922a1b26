"""`leveret data restore` and `leveret data verify`."""

import json
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import asdict
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import IO

import click
import msgspec

from leveret.broker.backup.outlook import Outlook
from leveret.broker.backup.restoring import Report, filling, finish
from leveret.broker.cli.backup import ending_cleanly
from leveret.broker.cli.configuration import config_option, gather
from leveret.broker.cli.ownership import keeping_the_owner
from leveret.broker.cli.progress import in_mib, showing_progress
from leveret.broker.engine.core.resource import describe
from leveret.broker.management.wording import counted, duration
from leveret.broker.server.setting_types import SettingsError
from leveret.protocol.content.strings import printable
from leveret.storage.backup import BackupChain
from leveret.storage.disks.disk import Disk
from leveret.storage.disks.files import RESTORING
from leveret.storage.disks.local_disk import LocalDisk
from leveret.storage.disks.shard_folders import other_folders, shard_folder
from leveret.storage.errors import StorageError
from leveret.storage.formats.backup import About, BackupError

_LAST_S = int(datetime(9999, 12, 31, tzinfo=UTC).timestamp())

_files = click.argument(
    "files",
    nargs=-1,
    required=True,
    metavar="FILE...",
    type=click.Path(exists=True, dir_okay=False, allow_dash=True),
)


@click.command()
@_files
@click.option("--data-dir", metavar="PATH", help="The folder, as for `leveret serve`.")
@config_option()
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def restore(files: tuple[str, ...], config: Path | None, as_json: bool, **flags: object) -> None:
    """Fill an empty folder from a backup.

    Name the full backup first, and then any incremental ones in order. - is standard input.
    """
    folder = gather(flags, os.environ, config).data_dir
    if folder is None:
        raise SettingsError("in_memory is set, so there is no data folder")
    with ending_cleanly(), ExitStack() as stack:
        chain = _read(files, partial(_fill, stack, folder), "Restoring")
        report = finish(chain, time.time_ns() // 1_000_000)
    if as_json:
        click.echo(json.dumps(_as_json(chain.about, report), indent=2))
    else:
        for line in _as_lines(chain.about, report, folder):
            click.echo(printable(line))


@click.command()
@_files
def verify(files: tuple[str, ...]) -> None:
    """Read backups as a restore would, and write nothing. Exits with 1 if one is not whole."""
    chain = _read(files, lambda shard: None, "Verifying")
    click.echo(printable(f"No damage. This restores {_source(chain.about)}."))


def _fill(stack: ExitStack, data_dir: Path, shard: int) -> Disk:
    """The first shard's marker goes last, and so stands for all."""
    folder = shard_folder(data_dir, shard)
    disk = stack.enter_context(_opened(folder.absolute()))
    for unfinished in other_folders(folder) if RESTORING in disk.names() else []:
        shutil.rmtree(unfinished)
    stack.enter_context(filling(disk))
    stack.enter_context(keeping_the_owner(folder))
    return disk


def _read(files: tuple[str, ...], disk_of: Callable[[int], Disk | None], verb: str) -> BackupChain:
    with showing_progress(verb, in_mib) as progress:
        chain = BackupChain(disk_of(0), on_progress=progress.show, other_disk=disk_of)
        for file in files:
            if file == "-" and sys.stdin.isatty():
                raise click.UsageError("standard input is a terminal; redirect it, or name a file")
            name = "standard input" if file == "-" else file
            with click.open_file(file, "rb") as stream:
                chain.read(name, partial(_read_some, name, stream))
    return chain


def _read_some(name: str, stream: IO[bytes], size: int) -> bytes:
    try:
        return stream.read(size)
    except OSError as error:
        raise BackupError(f"cannot read {name}: {error.strerror}") from error


@contextmanager
def _opened(folder: Path) -> Iterator[Disk]:
    """Folders that it makes belong to their parent's owner, and go again on a failure."""
    missing = [each for each in (folder, *folder.parents) if not each.exists()]
    try:
        with closing(LocalDisk(folder)) as disk:
            for each in reversed(missing) if os.geteuid() == 0 else []:
                parent = each.parent.stat()
                os.chown(each, parent.st_uid, parent.st_gid, follow_symlinks=False)
            yield disk
    except BaseException as error:
        for each in missing:
            with suppress(OSError):
                each.rmdir()
        if isinstance(error, OSError):
            raise StorageError(f"cannot use data folder {folder}: {error.strerror}") from error
        raise


def _as_json(about: About, report: Report) -> object:
    return msgspec.structs.asdict(about) | {
        "queues": report.queues,
        "messages": report.messages,
        "deadlines": [asdict(each) for each in report.outlooks],
        "paused_links": [each._asdict() for each in report.paused],
    }


def _as_lines(about: About, report: Report, folder: Path) -> Iterator[str]:
    held = f"{counted(report.messages, 'message')} in {counted(report.queues, 'queue')}"
    yield f"Restored {_source(about)}, into {folder}: {held}."
    if about.shards > 1:
        yield f"Start the broker with --shards {about.shards}."
    wordings = {
        "queue": _of_queue,
        "stream": _of_queue,
        "exchange": _of_delays,
        "history": _of_history,
    }
    for outlook in report.outlooks:
        yield from wordings[outlook.kind](outlook)
    if not report.outlooks:
        yield "Nothing will expire."
    for link in report.paused:
        yield f"paused: {describe(link.component, link.name, link.vhost)}"
    if report.paused:
        yield "Once the original broker is gone for good, run `leveret links resume`."


def _of_queue(outlook: Outlook) -> Iterator[str]:
    subject = describe(outlook.kind, outlook.name, outlook.vhost)
    fate = "dropped"
    if outlook.dead_letter_exchange is not None:
        fate = f"dead-lettered to exchange '{outlook.dead_letter_exchange}'"
    if outlook.overdue:
        share = _share(outlook.overdue, outlook)
        yield f"expired: {share} in {subject}, to be {fate} after the start"
    if outlook.at_risk:
        share = _share(outlook.at_risk, outlook)
        yield f"at risk: {share} in {subject}, which that exchange routes to no queue or a full one"
    if outlook.later:
        yield f"will expire: {_share(outlook.later, outlook)} in {subject}, {_span(outlook)}"
    if outlook.expires_ms:
        yield (
            f"will expire: {subject} itself, with {counted(outlook.messages, 'message')}, if "
            f"nobody uses it for {duration(outlook.expires_ms)} after the start"
        )


def _of_delays(outlook: Outlook) -> Iterator[str]:
    subject = describe(outlook.kind, outlook.name, outlook.vhost)
    if outlook.overdue:
        yield f"overdue: {_share(outlook.overdue, outlook)} in {subject}, to be routed at the start"
    if outlook.later:
        yield f"will be due: {_share(outlook.later, outlook)} in {subject}, {_span(outlook)}"


def _of_history(outlook: Outlook) -> Iterator[str]:
    subject, age = describe("queue", outlook.name, outlook.vhost), duration(outlook.expires_ms or 0)
    yield f"will expire: whatever is older than {age} in the history of {subject}"


def _share(count: int, outlook: Outlook) -> str:
    return f"{count:,} of {counted(outlook.messages, 'message')}"


def _span(outlook: Outlook) -> str:
    first, last = _time(outlook.next_ms or 0), _time(outlook.last_ms or 0)
    return f"at {first}" if first == last else f"from {first} to {last}"


def _source(about: About) -> str:
    return f"{about.source} as it was at {_time(about.time_ms)}"


def _time(ms: int) -> str:
    """A TTL can reach past the last year that has four digits."""
    return f"{datetime.fromtimestamp(min(ms // 1000, _LAST_S), UTC):%Y-%m-%d %H:%M:%S} UTC"
