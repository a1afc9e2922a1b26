"""`leveret data`: checking, repairing and getting back into the folder of a stopped broker."""

import json
import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import click

from leveret.broker.auth import passwords
from leveret.broker.auth.passwords import Password
from leveret.broker.cli.access import ask_new_password
from leveret.broker.cli.configuration import config_option, gather
from leveret.broker.cli.ownership import keeping_the_owner
from leveret.broker.cli.restore import restore, verify
from leveret.broker.engine.history.history import HISTORY_LANES
from leveret.broker.engine.node.audit_log import is_audit_lane
from leveret.broker.engine.node.catalog_repair import CatalogRepair, counted, holds_messages
from leveret.broker.engine.node.node import Node
from leveret.broker.engine.operations import admin
from leveret.broker.engine.queues.base import LANES_PER_QUEUE
from leveret.broker.server.first_user import first_password, first_user
from leveret.broker.server.offline import change_offline
from leveret.broker.server.setting_types import SettingsError
from leveret.broker.server.settings import Settings
from leveret.protocol.content.errors import ChannelError
from leveret.protocol.content.strings import printable
from leveret.storage.disks.disk import Disk
from leveret.storage.disks.files import CHECKPOINT, refuse_unfinished_restore
from leveret.storage.disks.local_disk import LocalDisk
from leveret.storage.disks.shard_folders import other_folders
from leveret.storage.errors import StorageError
from leveret.storage.formats.member import read_identity, refuse_member
from leveret.storage.repair.damage_scan import DamageScan
from leveret.storage.repair.rewrite import keep_evidence, rewrite

_ADMINISTRATOR = "administrator"

_data_dir = click.option("--data-dir", metavar="PATH", help="The folder, as for `leveret serve`.")


@click.group(commands=[restore, verify])
def data() -> None:
    """Check, repair or restore the data folder of a stopped broker, or get back into it."""


@data.command()
@_data_dir
@config_option()
def check(config: Path | None, **flags: object) -> None:
    """Read everything and change nothing. Exits with 1 if there is damage."""
    is_damaged = False
    for settings in _of_each_shard(gather(flags, os.environ, config)):
        with _opened(settings) as disk:
            scan = DamageScan(disk)
            _report_findings(scan, _say)
        is_damaged |= bool(scan.damage)
    if is_damaged:
        raise StorageError("the folder is damaged; `leveret data repair` saves what is still whole")


@data.command()
@_data_dir
@config_option()
def repair(config: Path | None, **flags: object) -> None:
    """Keep a copy of what is damaged, save the rest, and list what was lost."""
    for settings in _of_each_shard(gather(flags, os.environ, config)):
        with _opened(settings) as disk:
            repair_folder(disk, settings, _say)


@data.command("add-admin")
@click.argument("name")
@_data_dir
@config_option()
@click.option("--as-definitions", is_flag=True, help="Only print a file for a cluster to load.")
def add_admin(name: str, config: Path | None, as_definitions: bool, **flags: object) -> None:
    """Add an administrator, or make a user one. Asks for its password, or reads standard input."""
    settings = gather(flags, os.environ, config)
    if as_definitions:
        new = passwords.from_text(ask_new_password(), settings.hashing_algorithm())
        user = {"name": name, "tags": [_ADMINISTRATOR], "hashing_algorithm": new.algorithm}
        click.echo(json.dumps({"users": [user | {"password_hash": new.hash}]}))
        return

    def change(node: Node, password: Password) -> None:
        tags = [*(node.users[name].tags if name in node.users else []), _ADMINISTRATOR]
        admin.put_user(node, name, list(dict.fromkeys(tags)), password)

    _change_user(settings, change)
    _say(f"'{name}' is an administrator, with the new password.")


@data.command("set-password")
@click.argument("name")
@_data_dir
@config_option()
def set_password(name: str, config: Path | None, **flags: object) -> None:
    """Replace a user's password. Asks for the new one, or reads standard input."""

    def change(node: Node, password: Password) -> None:
        admin.put_user(node, name, admin.find_user(node, name).tags, password)

    _change_user(gather(flags, os.environ, config), change)
    _say(f"'{name}' has the new password.")


def _change_user(settings: Settings, change: Callable[[Node, Password], None]) -> None:
    with _opened(settings) as disk:
        if CHECKPOINT not in disk.names():
            raise StorageError(f"{settings.data_dir} holds no broker's data")
        identity = read_identity(disk)
        if identity is not None and identity.cluster is not None:
            raise StorageError(
                f"{settings.data_dir} belongs to a cluster, which only its leader may change. Save "
                "the output of `leveret data add-admin NAME --as-definitions` on every node, and "
                "restart them in turn with --definitions naming it"
            )
        password = passwords.from_text(ask_new_password(), settings.hashing_algorithm())
        try:
            change_offline(disk, settings, lambda node: change(node, password))
        except ChannelError as error:
            raise click.ClickException(error.reason) from None
    if settings.definitions is not None:
        _say(f"If {settings.definitions} has this user, the next start undoes the change.")


def repair_folder(disk: Disk, settings: Settings, say: Callable[[str], None]) -> None:
    scan = DamageScan(disk)
    _report_findings(scan, say)
    if not scan.damage:
        return
    refuse_member(disk)
    for name in keep_evidence(scan):
        say(f"kept: {disk.path(name)}")
    repair = CatalogRepair(scan.contents)
    password = passwords.from_text(first_password(settings), settings.hashing_algorithm())
    repair.run(scan.orphans, first_user(settings, password))
    # Said before the rewrite: after an interruption, a second run may find no trace of the loss.
    for loss in _losses(scan, repair.queue_names()):
        say(f"lost: {loss}")
    for note in repair.notes:
        say(f"changed: {note}")
    rewrite(scan)
    say(f"Repaired. The folder holds {_count_messages(scan)}.")


def _of_each_shard(settings: Settings) -> Iterator[Settings]:
    yield settings
    for folder in other_folders(settings.data_dir) if settings.data_dir else []:
        _say(f"{folder}:")
        yield settings.with_value("data_dir", folder)


@contextmanager
def _opened(settings: Settings) -> Iterator[Disk]:
    folder = settings.data_dir
    if folder is None:
        raise SettingsError("in_memory is set, so there is no data folder")
    try:
        with keeping_the_owner(folder), closing(LocalDisk(folder)) as disk:
            refuse_unfinished_restore(disk)
            yield disk
    except OSError as error:
        raise StorageError(f"cannot use data folder {folder}: {error.strerror}") from error


def _report_findings(scan: DamageScan, say: Callable[[str], None]) -> None:
    path = scan.disk.path
    for name, offset, problem in scan.damage:
        say(f"damaged: {path(name)} at offset {offset}: {problem}")
    if scan.tear:
        name, offset, size = scan.tear
        say(f"unfinished: {path(name)} at offset {offset}: {size} of a last write, to be trimmed")
    if not scan.damage:
        say(f"No damage. The folder holds {_count_messages(scan)}.")


def _losses(scan: DamageScan, names: dict[int, str]) -> Iterator[str]:
    histories: set[str] = set()
    for by_lane, about in ((scan.lost, ""), (scan.lost_from_log, "about ")):
        by_name: Counter[str] = Counter()
        for lane, count in by_lane.items():
            name = names.get(lane // LANES_PER_QUEUE, "a queue whose name is lost")
            if holds_messages(lane):
                by_name[name] += count
            elif is_audit_lane(lane):
                yield f"{about}{count} of the audit log's entries"
            elif lane % LANES_PER_QUEUE in HISTORY_LANES:
                histories.add(name)
            else:
                yield f"{about}{count} of the de-duplication keys of {name}"
        for name, count in sorted(by_name.items()):
            yield f"{about}{counted(count)} of {name}"
    yield from (f"part of the history of {name}" for name in sorted(histories))
    yield from scan.unknowns


def _count_messages(scan: DamageScan) -> str:
    lanes = scan.contents.lanes.values()
    return counted(sum(lane.ready for lane in lanes if holds_messages(lane.id)))


def _say(line: str) -> None:
    click.echo(printable(line))
