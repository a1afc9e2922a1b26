"""The processes of a node's shards, as its front starts, restarts and stops them."""

import asyncio
import logging
import mmap
import os
import pickle
import socket
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from typing import Never

import msgspec
from msgspec.msgpack import Decoder

from leveret.broker.cluster.wire import PeerConnection, PeerError
from leveret.broker.server.proxies import Address
from leveret.broker.server.setting_types import SettingsError
from leveret.broker.server.settings import Settings
from leveret.broker.server.tasks import first_of, forever
from leveret.broker.shards.messages import (
    MOST_HANDED_BYTES,
    REFUSED_SETTINGS,
    Handed,
    Seat,
    Start,
    Status,
)
from leveret.storage.disks.shard_folders import finish_discarding, shard_folder

log = logging.getLogger("leveret.shards")

_STATUSES = Decoder(Status)
_FIRST_DELAY_S = 0.1
_LONGEST_DELAY_S = 10.0
_QUEUED_CLIENT_BYTES = 16 * MOST_HANDED_BYTES
_COUNT_BYTES = 8


def prefix_of(settings: Settings, shard: int) -> str:
    """In etcd. That of the first shard is the cluster's own."""
    prefix = settings.etcd_prefix.rstrip("/")
    return f"{prefix}/shards/{shard}" if shard else prefix


class SharedCounts:
    """The memory in which shards count their connections."""

    def __init__(self, shards: int) -> None:
        if sys.platform == "linux":  # A container may have no temporary folder to write to.
            self.file = os.fdopen(os.memfd_create("connections"), "r+b")
        else:
            self.file = tempfile.TemporaryFile()  # noqa: SIM115
        self.file.truncate(_COUNT_BYTES * shards)
        self.counts = memoryview(mmap.mmap(self.file.fileno(), 0)).cast("q")

    def close(self) -> None:
        self.file.close()


class Supervised:
    def __init__(
        self,
        command: Sequence[str],
        settings: Settings,
        number: int,
        addresses: dict[str, list[Address]],
        shared: SharedCounts,
        on_news: Callable[[], None],
    ) -> None:
        """`command` runs a shard, given a `Start`. `on_news` hears of each change of status."""
        assert settings.data_dir is not None
        self.number = number
        self.folder = shard_folder(settings.data_dir, number)
        self.status: Status | None = None
        """None unless it is running, and has opened its folder."""
        self.pid = 0
        self._command = command
        self._settings = msgspec.structs.replace(
            settings,
            data_dir=self.folder,
            control_socket=None,
            etcd_prefix=prefix_of(settings, number) or "/",
            cluster_port=settings.cluster_port and settings.cluster_port + number,
        )
        self._addresses = addresses
        self._shared = shared
        self._on_news = on_news
        self._seats: list[Seat] = []
        self._process: asyncio.subprocess.Process | None = None
        self._link: PeerConnection | None = None
        self._clients: socket.socket | None = None
        self.is_wanted = False
        self._wishes = asyncio.Event()
        self._has_started = False

    def want(self, *, is_wanted: bool) -> None:
        if is_wanted != self.is_wanted:
            self.is_wanted = is_wanted
            self._wishes.set()

    def is_running(self) -> bool:
        return self._process is not None

    def tell(self, seats: list[Seat]) -> None:
        if seats != self._seats and self._link is not None:
            self._link.send(seats)
        self._seats = seats

    def signal(self, number: int) -> None:
        if self._process is not None:
            with suppress(ProcessLookupError):
                self._process.send_signal(number)

    def hand(self, descriptor: int, handed: Handed) -> bool:
        """Give it a socket, unless that cannot be done at once."""
        data = msgspec.msgpack.encode(handed)
        if self._clients is not None and len(data) <= MOST_HANDED_BYTES:
            with suppress(OSError):
                socket.send_fds(self._clients, [data], [descriptor])
                return True
        return False

    async def keep(self, stop: asyncio.Event) -> int:
        """Run it whenever it is wanted, until `stop` is set, and give its last exit status.

        Raises SettingsError if it cannot start.
        """
        delay_s, code = _FIRST_DELAY_S, 0
        while not stop.is_set():
            self._wishes.clear()
            if not self.is_wanted:
                await first_of(None, self._wishes.wait(), stop.wait())
                continue
            started_s = asyncio.get_running_loop().time()
            code = await self._run(stop)
            if code == REFUSED_SETTINGS or (code > 0 and not self._has_started):
                raise SettingsError(f"shard {self.number} cannot run, for the reason above")
            if self.is_wanted and not stop.is_set():
                lasted_s = asyncio.get_running_loop().time() - started_s
                delay_s = _FIRST_DELAY_S if lasted_s > delay_s * 10 else 2 * delay_s
                log.error("shard %d has exited with status %d, and is restarted", self.number, code)
                await first_of(
                    None, asyncio.sleep(min(delay_s, _LONGEST_DELAY_S), True), stop.wait()
                )
                code = 0
        return code

    async def _run(self, stop: asyncio.Event) -> int:
        finish_discarding(self.folder)
        with ExitStack() as stack:
            stack.callback(self._forget)
            process = self._process = await self._spawn(stack)
            self.pid, link = process.pid, self._link
            assert link is not None
            return await first_of(
                None, process.wait(), self._listen(link), self._dismiss(link, stop)
            )

    async def _spawn(self, stack: ExitStack) -> asyncio.subprocess.Process:
        link, their_link = socket.socketpair()
        self._clients, their_clients = socket.socketpair(type=socket.SOCK_DGRAM)
        stack.enter_context(self._clients).setblocking(False)
        self._clients.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _QUEUED_CLIENT_BYTES)
        _, self._link = await asyncio.get_running_loop().create_connection(
            PeerConnection, sock=link
        )
        stack.enter_context(closing(self._link)).is_authenticated = True
        if self._seats:
            self._link.send(self._seats)
        with their_link, their_clients:
            descriptors = their_link.fileno(), their_clients.fileno(), self._shared.file.fileno()
            process = await asyncio.create_subprocess_exec(
                *self._command,
                stdin=asyncio.subprocess.PIPE,
                pass_fds=descriptors,
                start_new_session=True,  # A terminal's signals are for the front alone.
            )
        assert process.stdin is not None
        process.stdin.write(
            pickle.dumps(Start(self._settings, self.number, self._addresses, *descriptors))
        )
        process.stdin.close()
        return process

    async def _listen(self, link: PeerConnection) -> Never:
        with suppress(PeerError, OSError):
            while True:
                self.status = await link.receive_by(_STATUSES)
                self._has_started = True
                self._on_news()
        await forever()

    async def _dismiss(self, link: PeerConnection, stop: asyncio.Event) -> Never:
        """When the time comes. It stops at the end of its link, however far it has started."""
        while self.is_wanted and not stop.is_set():
            self._wishes.clear()
            await first_of(None, self._wishes.wait(), stop.wait())
        self._link = None
        if link.is_open():
            link.stream.write_eof()
        await forever()

    def _forget(self) -> None:
        self.status = self._process = self._link = self._clients = None
        self._shared.counts[self.number] = 0
        self._on_news()
