"""The leader's side of one follower's connection.

A follower first catches up from the files, by the log if that reaches back far enough and else by
a snapshot. It is then *live*, and gets each batch as the leader's own log does.
"""

import asyncio
import logging
import time
from collections.abc import Callable

from leveret.broker.cluster import wire
from leveret.broker.cluster.folder import Folder
from leveret.broker.cluster.history import common_position, read_history
from leveret.broker.cluster.wire import PeerConnection, PeerError
from leveret.broker.server.node_stats import NodeStats
from leveret.broker.server.runtime import Runtime
from leveret.broker.server.snapshots import off_the_loop, taken
from leveret.broker.server.tasks import first_of
from leveret.storage.shipping import read_records
from leveret.storage.sizes import MIB, NEVER

log = logging.getLogger("leveret.cluster")

STALL_S = 2.0
"""A peer or a disk that shows no progress for this long is given up, if it has little to store."""
PING_S = 0.25

_SLOWEST_DISK_BYTES_PER_S = 16 * MIB
_CATCH_UP_STALL_S = 60.0
_NEARLY_THERE_BYTES = 4 * MIB
_MAX_UNSENT_BYTES = 64 * MIB


def time_to_sync_s(size_bytes: int) -> float:
    """What is allowed beyond STALL_S. Neither copying one batch nor syncing it shows progress."""
    return size_bytes / _SLOWEST_DISK_BYTES_PER_S


class Feed:
    def __init__(
        self,
        peer: PeerConnection,
        hello: wire.Hello,
        runtime: Runtime,
        folder: Folder,
        acked: Callable[[], None],
    ) -> None:
        self.member = hello.member
        self.name = hello.name
        self.synced = 0
        self.stats: NodeStats | None = None
        self.needs_log_from = 0
        """No segment from this position on may be deleted, as it is yet to be read for sending."""
        self._peer = peer
        self._hello = hello
        self._runtime = runtime
        self._store = runtime.store
        self._folder = folder
        self._on_ack = acked
        self._held: list[bytes] | None = None  # New batches, while the last old ones are sent.
        self._live_from: int | None = None
        self._heard_s = self._progress_s = time.monotonic()
        self._ended = asyncio.Event()

    def is_caught_up(self) -> bool:
        return self._live_from is not None and self.synced >= self._live_from

    def ship(self, encoded: list[bytes]) -> None:
        if self._held is not None:
            self._held += encoded
        elif self._live_from is not None:
            self._peer.send_encoded(encoded)

    def ping(self) -> None:
        self._peer.send(wire.Ping(self._store.committed()))

    def end(self) -> None:
        self._ended.set()

    async def run(self) -> None:
        """Raises PeerError or OSError when the connection ends."""
        await first_of(self._runtime, self._read_acks(), self._watch(), self._send())

    async def _read_acks(self) -> None:
        while isinstance(ack := await self._peer.receive(), wire.Ack):
            self._heard_s = time.monotonic()
            has_all = ack.synced == self._store.committer.end
            if ack.synced > self.synced or ack.is_waiting or has_all:
                self._progress_s = self._heard_s
            self.synced = ack.synced
            if ack.stats:
                self.stats = wire.decode_stats(ack.stats)
            self._on_ack()
        raise PeerError(f"it sent {type(ack).__name__} out of turn")

    async def _watch(self) -> None:
        while True:
            self.ping()
            await asyncio.sleep(PING_S)
            self._check_progress()
            # One that is waited for holds publishers back, and so never gets this far behind.
            waiting_bytes = self._peer.unsent_bytes() + sum(map(len, self._held or []))
            if waiting_bytes > _MAX_UNSENT_BYTES + 2 * self._runtime.hub.limits.max_message_bytes:
                raise PeerError("it cannot keep up")
            if self.needs_log_from != NEVER and self._store.space.full:
                raise PeerError("there is no room to keep the log that it needs")

    def _check_progress(self) -> None:
        now_s, timeout_s = time.monotonic(), _CATCH_UP_STALL_S
        if self.is_caught_up():
            timeout_s = STALL_S + time_to_sync_s(self._store.committer.end - self.synced)
        if now_s - self._progress_s > timeout_s:
            if (silent_s := now_s - self._heard_s) > STALL_S:
                raise PeerError(f"it has been silent for {silent_s:.0f} s")
            raise PeerError("its disk does not answer, or it is gone")

    async def _send(self) -> None:
        committer, hello = self._store.committer, self._hello
        history = read_history(self._store.contents.definitions)
        position = common_position(history, committer.end, hello.history, hello.position)
        if position is None or position < hello.earliest_cut:
            position = await self._send_snapshot()
        else:
            self._peer.send(wire.Resume(position))
        while committer.synced - position > _NEARLY_THERE_BYTES:
            position = await self._send_log(position, committer.synced)
        self._held, end = [], committer.end
        while position < end:
            await self._synced_to(end)
            position = await self._send_log(position, end)
            if position > end:  # By a snapshot, which has overtaken some of what is held.
                self._held, end = [], committer.end
        self._peer.send_encoded(self._held)
        self._held, self._live_from, self.needs_log_from = None, committer.end, NEVER
        self._on_ack()
        await self._ended.wait()

    async def _synced_to(self, position: int) -> None:
        await self._runtime.until(lambda: self._store.committer.synced >= position)

    async def _send_log(self, position: int, end: int) -> int:
        self.needs_log_from = position
        salt = self._store.maintenance.checkpoint.salt
        found = await asyncio.to_thread(read_records, self._folder.disk, salt, position, end)
        if not found:
            return await self._send_snapshot()
        for records in found:
            self._peer.send_encoded(wire.encode_records(position, [records]))
            position += len(records)
            await self._peer.drain()
        return position

    async def _send_snapshot(self) -> int:
        """It holds all that the follower can have acknowledged, so that never moves back."""
        log.info("sending %s a snapshot", self.name)
        self.needs_log_from = self._store.barrier()
        async with taken(self._runtime) as snapshot:
            self._peer.send(wire.Snapshot(snapshot.checkpoint))
            for number in snapshot.checkpoint.packs:
                pack = snapshot.packs[number]
                async for piece in off_the_loop(snapshot.pieces(pack)):
                    self._peer.send(wire.Piece(number, piece))
                    await self._peer.drain()
                    self._progress_s = time.monotonic()
                self._peer.send(wire.Piece(number, b""))
                snapshot.release(pack)
        return snapshot.checkpoint.position
