"""The backups that a broker is sending, and the last few that it has sent.

A backup goes at its reader's pace, a piece at a time. All that it costs the broker meanwhile is the
disk space of packs that would have been deleted, and it is given up before that blocks anyone.
"""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field

from leveret.broker.engine.core.events import Actor
from leveret.broker.server.server import Server
from leveret.broker.server.snapshots import off_the_loop, taken
from leveret.broker.server.tasks import first_of
from leveret.protocol.content.strings import printable
from leveret.storage.backup import BackupWriter
from leveret.storage.errors import StorageError
from leveret.storage.formats.backup import BackupError, Base, failure_frame
from leveret.storage.sizes import MIB
from leveret.storage.snapshot import Snapshot

log = logging.getLogger("leveret.backup")

Send = Callable[[bytes], Awaitable[None]]
"""It takes all the bytes at once, and then waits until the reader has room for more."""

MOST_AT_ONCE = 4
STALL_S = 60.0
"""For the reader to take one piece."""
_FAREWELL_S = 1.0
_KEPT = 10
_DISK_MARGIN_BYTES = 128 * MIB
"""Room for the log and a flush, so that space comes back before the alarm is raised."""


@dataclass(eq=False)
class Backup:
    actor: Actor
    base: Base
    started_ms: int = field(default_factory=lambda: time.time_ns() // 1_000_000)
    writer: BackupWriter | None = None
    """Until it ends."""
    sent_bytes: int = 0
    state: str = "running"
    error: str | None = None

    def progress(self) -> float:
        if self.writer is None:
            return float(self.state == "done")
        return self.writer.done_bytes / max(1, self.writer.about.pack_bytes)


class Backups:
    def __init__(self, server: Server) -> None:
        self.running: list[Backup] = []
        self.ended: deque[Backup] = deque(maxlen=_KEPT)
        self._server = server
        self._runtime = server.runtime

    async def take(self, backup: Backup, send: Send) -> None:
        """Raises BackupError, after telling the reader why if it has had anything."""
        if len(self.running) >= MOST_AT_ONCE:
            raise BackupError(f"{MOST_AT_ONCE} backups are running already")
        self.running.append(backup)
        try:
            await first_of(self._runtime, self._take(backup, send), self._watch_broker())
            backup.state = "done"
        except asyncio.CancelledError:
            backup.error = "the broker has stopped"
            raise
        except (StorageError, OSError) as error:
            backup.error = "its reader left" if isinstance(error, ConnectionError) else str(error)
            await self._tell_of_failure(backup, send)
            raise BackupError(backup.error) from error
        finally:
            self._end(backup)

    async def _take(self, backup: Backup, send: Send) -> None:
        events = self._runtime.node.events
        events.audit("backup.started", {"incremental": bool(backup.base.chain)}, backup.actor)
        await self._confirm_leadership()
        async with taken(self._runtime) as snapshot:
            name = printable(self._runtime.hub.cluster_name())
            shards = self._runtime.node.shard, self._server.settings.shards
            writer = BackupWriter(snapshot, backup.base, backup.started_ms, name, *shards)
            backup.writer = writer
            await first_of(
                self._runtime, self._send(backup, writer, send), self._watch_room(snapshot)
            )

    async def _confirm_leadership(self) -> None:
        """A leader that has been replaced lacks what was confirmed since, and cannot commit the
        audit entry. Nor can one that is short of followers or disk, but that outlasts its lease.
        """
        if self._server.members is not None:
            with suppress(TimeoutError):
                async with asyncio.timeout(3 * self._server.settings.etcd_lease):
                    await self._runtime.commit(self._runtime.store.barrier())

    async def _send(self, backup: Backup, writer: BackupWriter, send: Send) -> None:
        for part in writer.parts():
            async for data in off_the_loop(part):
                backup.sent_bytes += len(data)
                try:
                    # Another shard's is read by shard 0, and only once its turn has come.
                    async with asyncio.timeout(None if self._runtime.node.shard else STALL_S):
                        await send(data)
                except TimeoutError:
                    raise BackupError(f"its reader stalled for {STALL_S:g} s") from None

    async def _watch_broker(self) -> None:
        await self._runtime.until(lambda: self._runtime.node.stopping)
        raise BackupError("the broker has stopped, or no longer leads")

    async def _watch_room(self, snapshot: Snapshot) -> None:
        hub, space = self._runtime.hub, self._runtime.store.space

        def is_in_the_way() -> bool:
            is_low = space.free_bytes < hub.limits.disk_free_bytes + _DISK_MARGIN_BYTES
            is_short = is_low or space.full or hub.alarms.excess_file_bytes > 0
            return is_short and snapshot.is_taking_room()

        await self._runtime.until(is_in_the_way)
        raise BackupError("the broker is short of room, and needed what the backup was keeping")

    async def _tell_of_failure(self, backup: Backup, send: Send) -> None:
        if backup.writer is not None and backup.sent_bytes:
            frame = failure_frame(backup.writer.about.id, backup.sent_bytes, str(backup.error))
            with suppress(OSError):
                async with asyncio.timeout(_FAREWELL_S):
                    await send(frame)

    def _end(self, backup: Backup) -> None:
        backup.writer, backup.base = None, Base(backup.base.chain[-1:])
        self.running.remove(backup)
        self.ended.append(backup)
        user = printable(backup.actor.user)
        if backup.state == "done":
            log.info("sent '%s' a backup of %d bytes", user, backup.sent_bytes)
        else:
            backup.state, backup.error = "failed", backup.error or "internal error"
            log.warning("gave up a backup for '%s': %s", user, printable(backup.error))
