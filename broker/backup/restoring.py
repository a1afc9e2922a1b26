"""Filling an empty folder from backups.

A marker file stands in the folder from the first write to the last, and no broker starts on a
folder that has it. So a restore that is killed leaves nothing that could pass for a whole one.
"""

import re
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import NamedTuple

from leveret.broker.backup.outlook import Outlook, message_count, outlooks
from leveret.broker.engine.core.catalog import HISTORY_GAPS, make_key
from leveret.broker.engine.node.node import Node
from leveret.broker.links.pauses import PAUSE_AT_START, LinkName, defined_links
from leveret.broker.links.record import without_remote_queues
from leveret.protocol.content.tables import decode_table, encode_table
from leveret.storage.backup import BackupChain
from leveret.storage.disks import files
from leveret.storage.disks.disk import Disk, IdleWorker, Workers
from leveret.storage.errors import StorageError, SyncError
from leveret.storage.formats.backup import BackupError
from leveret.storage.sizes import Sizes
from leveret.storage.store import Store

_MOUNT_POINT_FILES = {"lost+found"}
_WRITTEN = re.compile(
    rf"(\d{{20}}\.({files.PACK}|{files.LOG})|{files.CHECKPOINT}|{files.REACH}|{files.RESERVE})"
    rf"({re.escape(files.UNFINISHED)})?"
)


class Report(NamedTuple):
    queues: int
    messages: int
    outlooks: list[Outlook]
    paused: list[LinkName]


@contextmanager
def filling(disk: Disk) -> Iterator[None]:
    """The folder must be empty, and is so again if the block fails."""
    if files.RESTORING in disk.names():
        _clear(disk)
    if others := sorted(set(disk.names()) - _MOUNT_POINT_FILES - {files.RESTORING}):
        raise StorageError(
            f"{disk.path('')} is not empty, as it has {others[0]}; a restore replaces nothing, so "
            "move the folder aside or name another"
        )
    try:
        disk.open(files.RESTORING).close()
        disk.sync_names()
        yield
    except BaseException:
        with suppress(OSError, StorageError):  # The marker then stays.
            _clear(disk)
            _unmark(disk)
        raise
    _unmark(disk)


def finish(chain: BackupChain, now_ms: int) -> Report:
    """Make stores of the backups that have been read, and load each as a broker would."""
    reports = [_finish(each, now_ms) for each in chain.shards]
    return Report(
        sum(each.queues for each in reports),
        sum(each.messages for each in reports),
        [outlook for each in reports for outlook in each.outlooks],
        sorted(link for each in reports for link in each.paused),
    )


def _finish(chain: BackupChain, now_ms: int) -> Report:
    disk, stored = chain.disk, chain.checkpoint.definitions
    try:
        chain.install(PAUSE_AT_START | without_remote_queues(stored) | _history_gap(stored))
        with closing(Store(disk, Workers(*[IdleWorker()] * 3), Sizes(reserve_bytes=1))) as store:
            report = _report(Node(store, now_ms, chain.about.shard), now_ms)
    except (OSError, SyncError):
        raise
    except Exception as error:
        raise BackupError(f"the backup holds what no broker could load: {error!r}") from error
    disk.remove(files.RESERVE)
    return report


def _history_gap(definitions: dict[bytes, bytes]) -> dict[bytes, bytes]:
    """Whatever the original went on to do is missing from every history."""
    key = make_key(HISTORY_GAPS)
    if key not in definitions:
        return {}
    return {key: encode_table(decode_table(definitions[key]) | {"running": True, "restored": True})}


def _report(node: Node, now_ms: int) -> Report:
    vhosts = [vhost for _, vhost in sorted(node.vhosts.items())]
    queues = [queue for vhost in vhosts for queue in vhost.queues.values()]
    return Report(
        len(queues),
        sum(map(message_count, queues)),
        [outlook for vhost in vhosts for outlook in outlooks(vhost, now_ms)],
        sorted(defined_links(node)),
    )


def _clear(disk: Disk) -> None:
    for name in filter(_WRITTEN.fullmatch, disk.names()):
        disk.remove(name)
    disk.sync_names()


def _unmark(disk: Disk) -> None:
    disk.remove(files.RESTORING)
    disk.sync_names()
