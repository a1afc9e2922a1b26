"""What a data folder has beyond its store when it belongs to a cluster.

A member is a folder, not a name: one that is wiped comes back as a new one. A snapshot from the
leader is gathered in a folder of its own, and replaces the store in steps that a restart finishes.
"""

import asyncio
import secrets
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import msgspec

from leveret.broker.server.setting_types import SettingsError
from leveret.broker.server.tasks import spawn, within
from leveret.protocol.content.strings import printable
from leveret.storage.disks import files
from leveret.storage.disks.local_disk import LocalDisk
from leveret.storage.formats.checkpoint import Checkpoint, read_checkpoint
from leveret.storage.formats.member import Identity, Point, read_identity, write_identity
from leveret.storage.snapshot import install_checkpoint

_OUTGOING = "snapshot.outgoing"
"""Release 0.1 linked packs there while it sent them."""
# An incoming snapshot's folder is renamed as it passes from one step to the next.
_ARRIVING = "snapshot.arriving"
_CLEARING = "snapshot.clearing"
_MOVING = "snapshot.moving"
_SAVE_S = 1.0


class Folder:
    def __init__(self, path: Path, disk: LocalDisk, node_name: str | None) -> None:
        self.path = path
        self.disk = disk
        files.refuse_unfinished_restore(disk)
        self.finish_install()
        for leftover in (_ARRIVING, _OUTGOING):
            shutil.rmtree(path / leftover, ignore_errors=True)
        known = read_identity(disk) if files.CHECKPOINT in disk.names() else None
        self.identity = known or Identity(secrets.token_hex(8))
        self._take_name(node_name)
        self.is_up_to_date = False
        """Whether it has had all that was committed at some time since it was opened. Until then
        it may be an old copy."""

    def join(self, cluster: str) -> None:
        self.identity.cluster = cluster
        write_identity(self.disk, self.identity)

    def note_committed(self, point: Point) -> None:
        """Call it when the log is synced up to the leader's committed position."""
        self.identity.committed = point
        self.is_up_to_date = True

    @asynccontextmanager
    async def saving_committed(self, stop: asyncio.Event) -> AsyncIterator[None]:
        """Keep what is noted on disk: close behind during the block, and exactly at its end.

        A sync that fails sets `stop`, and is raised at the end.
        """
        ended = asyncio.Event()
        saving = spawn(None, self._save_committed(ended))
        saving.add_done_callback(lambda _: stop.set())
        try:
            yield
        finally:
            ended.set()
            await saving

    async def _save_committed(self, ended: asyncio.Event) -> None:
        saved, is_last = self.identity.committed, False
        while not is_last:
            is_last = await within(_SAVE_S, ended.wait())
            identity = msgspec.structs.replace(self.identity)
            if identity.committed != saved:
                with suppress(OSError):  # As on a full disk. The earlier point is still true.
                    await asyncio.to_thread(write_identity, self.disk, identity)
                    saved = identity.committed

    def begin_snapshot(self) -> LocalDisk:
        shutil.rmtree(self.path / _ARRIVING, ignore_errors=True)
        return LocalDisk(self.path / _ARRIVING)

    def install_snapshot(self, arriving: LocalDisk, checkpoint: Checkpoint) -> None:
        """Replace the store, which must be closed, with synced packs and their checkpoint."""
        install_checkpoint(arriving, checkpoint, read_checkpoint(self.disk).salt)
        self._step(_ARRIVING, _CLEARING)
        self.finish_install()

    def finish_install(self) -> None:
        if (self.path / _CLEARING).exists():
            for kind in (files.LOG, files.PACK, files.SPILL):
                for number in files.numbers(self.disk, kind):
                    self.disk.remove(files.numbered(kind, number))
            self.disk.sync_names()
            self._step(_CLEARING, _MOVING)
        if (self.path / _MOVING).exists():
            for file in list((self.path / _MOVING).iterdir()):
                self.disk.rename(f"{_MOVING}/{file.name}", file.name)
            self.disk.sync_names()
            (self.path / _MOVING).rmdir()
            self.disk.sync_names()

    def _take_name(self, name: str | None) -> None:
        """A copy would pass for its original, and could be elected without what that has synced."""
        known = self.identity.name
        if self.identity.cluster is None or known is None:
            self.identity.name = name
            write_identity(self.disk, self.identity)
        elif name != known:
            raise SettingsError(
                f"data folder {self.path} is that of node {printable(known)}; start it under "
                "that name, or join with an empty folder"
            )

    def _step(self, name: str, new_name: str) -> None:
        self.disk.rename(name, new_name)
        self.disk.sync_names()
