"""Following a leader, for as long as one connection to it lasts."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import closing
from itertools import count

from leveret.broker.cluster import wire
from leveret.broker.cluster.feed import PING_S, STALL_S
from leveret.broker.cluster.folder import Folder
from leveret.broker.cluster.history import end_of_log, position_kept, read_history
from leveret.broker.cluster.replica import Replica
from leveret.broker.cluster.wire import PeerConnection, PeerError
from leveret.broker.server.node_stats import NodeStats
from leveret.broker.server.tasks import first_of
from leveret.storage.disks.local_disk import LocalDisk
from leveret.storage.errors import StorageError
from leveret.storage.formats.checkpoint import Checkpoint
from leveret.storage.formats.member import Point
from leveret.storage.shipping import cut_log
from leveret.storage.snapshot import install_pack

log = logging.getLogger("leveret.cluster")

_PINGS_PER_REPORT = 4


class Follower:
    def __init__(
        self,
        peer: PeerConnection,
        epoch: int,
        folder: Folder,
        replica: Replica,
        stats: Callable[[], NodeStats | None],
    ) -> None:
        self.committed = 0
        """The leader's, when it last said."""
        self._peer = peer
        self._epoch = epoch
        self._folder = folder
        self._replica = replica
        self._stats = stats
        self._acked = 0
        self._is_reading = False
        self._agrees = False  # Until the leader has said where to start, our log may not be its.

    async def run(self) -> None:
        """Raises PeerError or OSError when the peer goes, and StorageError if it must not go on."""
        await first_of(self._replica, self._receive(), self._acknowledge(), self._keep_alive())

    def lag_bytes(self) -> int:
        return max(0, self.committed - (self._synced() if self._agrees else 0))

    async def _receive(self) -> None:
        while True:
            await self._act_on(await self._next())

    async def _act_on(self, message: wire.PeerMessage) -> None:
        match message:
            case wire.Records(position, data) if self._is_next(position):
                self._replica.store.copy(data)
                await self._replica.has_room()
            case wire.Ping(committed):
                self._note_committed(committed)
            case wire.Resume(position):
                await self._resume(position)
            case wire.Snapshot(checkpoint):
                await self._install_snapshot(checkpoint)
            case _:
                raise PeerError(f"it sent {type(message).__name__} out of turn")

    async def _acknowledge(self) -> None:
        while True:
            await self._replica.until(lambda: self._agrees and self._synced() != self._acked)
            self._send_ack()

    async def _keep_alive(self) -> None:
        """By our own clock, as the leader's pings may be queued behind a large message."""
        for pings in count():
            self._send_ack(b"" if pings % _PINGS_PER_REPORT else wire.encode_stats(self._stats()))
            await asyncio.sleep(PING_S)

    def _note_committed(self, position: int) -> None:
        """Only a position within the leader's own epoch is past all that earlier ones committed."""
        self.committed, store = position, self._replica.store
        if self._agrees and position <= self._synced() and end_of_log(store).epoch == self._epoch:
            span = read_history(store.contents.definitions)[-1]
            if position > span.start:
                self._folder.note_committed(Point(self._epoch, position))

    def _check_committed_is_kept(self, kept: int) -> None:
        """Call it before giving up the log after this position."""
        committed, end = self._folder.identity.committed, end_of_log(self._replica.store)
        if end.epoch >= committed.epoch and kept < min(committed.position, end.position):
            raise StorageError(
                f"data folder {self._folder.path} holds committed messages that the leader lacks, "
                "and is left as it is; see 'Restoring a folder' in docs/clustering.md"
            )

    def _is_next(self, position: int) -> bool:
        return self._agrees and position == self._replica.position()

    def _synced(self) -> int:
        return self._replica.store.committer.synced

    def _send_ack(self, stats: bytes = b"") -> None:
        if self._agrees:
            self._acked = self._synced()
        is_waiting = self._is_reading and self._synced() == self._replica.position()
        self._peer.send(wire.Ack(self._acked, is_waiting, stats))

    async def _next(self) -> wire.PeerMessage:
        self._is_reading = True
        message = await self._peer.receive(STALL_S)
        self._is_reading = False
        return message

    async def _resume(self, position: int) -> None:
        self._agrees = False
        if position < self._replica.position():
            self._check_committed_is_kept(position)
            dropped = self._replica.position() - position
            async with self._replica.closed():
                if position < self._replica.store.maintenance.checkpoint.earliest_cut():
                    raise PeerError("a checkpoint has passed the place where our logs part")
                cut_log(self._folder.disk, position)
            log.info("dropped the log's last %d bytes, not known to be committed", dropped)
        self._agrees = True
        self._send_ack()

    async def _install_snapshot(self, checkpoint: Checkpoint) -> None:
        """What we have is kept until the whole snapshot is on disk."""
        self._agrees = False
        ours = read_history(self._replica.store.contents.definitions), self._replica.position()
        theirs = read_history(checkpoint.definitions), checkpoint.position
        self._check_committed_is_kept(position_kept(*ours, *theirs))
        log.info("copying the leader's data: %d packs", len(checkpoint.packs))
        with closing(self._folder.begin_snapshot()) as arriving:
            for number in checkpoint.packs:
                await self._receive_pack(arriving, number)
            async with self._replica.closed():
                self._folder.install_snapshot(arriving, checkpoint)
        self._agrees = True
        self._send_ack()

    async def _receive_pack(self, arriving: LocalDisk, number: int) -> None:
        data: list[bytes] = []
        while not data or data[-1]:
            match await self._next():
                case wire.Piece(pack, piece) if pack == number:
                    data.append(piece)
                case wire.Ping(committed):
                    self.committed = committed
                case message:
                    raise PeerError(f"it sent {type(message).__name__} within a snapshot")
        await asyncio.to_thread(install_pack, arriving, number, data)
