"""A whole broker on the running event loop, part by part. It changes nothing global."""

import logging
import sys
import time
from abc import abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, closing
from functools import partial
from typing import NamedTuple

from leveret.broker import __version__
from leveret.broker.hub.faults import Faults
from leveret.broker.identity.chain import authenticating
from leveret.broker.identity.members import make_backends
from leveret.broker.links.components import COMPONENTS
from leveret.broker.links.service import Links
from leveret.broker.management.service import serving_management
from leveret.broker.server.certificates import Certificates, renewing
from leveret.broker.server.client_protocol import room_for_sockets
from leveret.broker.server.control import accepting, listening
from leveret.broker.server.doors import Door
from leveret.broker.server.listeners import (
    BoundListener,
    announce,
    bind_listeners,
    lend,
    with_ports,
)
from leveret.broker.server.machine import limits_for
from leveret.broker.server.provisioning import provision
from leveret.broker.server.proxies import Address
from leveret.broker.server.runtime import Runtime
from leveret.broker.server.server import (
    BUILD,
    Members,
    Server,
    client_acceptor,
    naming_the_folder,
    serving_clients,
)
from leveret.broker.server.setting_types import SettingsError
from leveret.broker.server.settings import Settings
from leveret.broker.server.shard import Shard
from leveret.broker.server.workers import OpenStore
from leveret.storage.disks.disk import Disk
from leveret.storage.disks.files import refuse_unfinished_restore
from leveret.storage.disks.memory_disk import MemoryDisk
from leveret.storage.formats.member import refuse_member

log = logging.getLogger("leveret.server")


class Promotion(NamedTuple):
    """How a cluster's follower turns into a broker."""

    release_store: Callable[[], Awaitable[OpenStore]]
    become_leader: Callable[[Runtime], Members]
    """Called before anything is served or leaves the journal."""
    started_s: float
    listeners: list[BoundListener]
    """They outlast its terms, so that no client is refused in between."""


class ShardProcess(Shard):
    """What the rest of a process needs to know, if its broker is one of several shards."""

    addresses: dict[str, list[Address]]
    """Those of the node's listeners, by name."""

    @abstractmethod
    def serving(
        self, server: Server, links: Links, new_vhosts: list[str]
    ) -> AbstractAsyncContextManager[None]:
        """It takes part with the others for the length of the block."""

    @abstractmethod
    def should_yield(self) -> bool:
        """Whether leaders would be spread more evenly if another node led this shard."""

    @abstractmethod
    def join_cluster(self, is_in_sync: Callable[[], bool], scrape: Door) -> None:
        """Take what a cluster's node says of itself while it follows."""


@asynccontextmanager
async def serve(
    settings: Settings,
    disk: Disk | None = None,
    clock_offset_ms: int = 0,
    promotion: Promotion | None = None,
    faults: Faults | None = None,
    certificates: Certificates | None = None,
    shard: ShardProcess | None = None,
) -> AsyncIterator[Server]:
    """Run a broker for the length of the block. Raises SettingsError or StorageError.

    Without a `disk` or a data folder, it keeps everything in memory.
    """
    async with AsyncExitStack() as stack:
        certificates = certificates or await stack.enter_async_context(renewing(settings))
        if promotion is not None:
            listeners = lend(stack, promotion.listeners)
        else:
            listeners = bind_listeners(
                stack, settings, certificates, shard.addresses if shard else None
            )
        limits, backends = limits_for(settings), make_backends(settings, certificates)
        with naming_the_folder(settings):
            if promotion is not None:
                opened = await promotion.release_store()
            else:
                opened = OpenStore(disk or _open_disk(stack, settings), limits.memory_bytes)
            runtime = Runtime(opened, limits, clock_offset_ms, shard)
            stack.push_async_callback(_close, runtime, settings)
            # Now that the folder is locked. A cluster's node has a socket that outlasts its terms.
            control = stack.enter_context(listening(None if promotion else settings.control_socket))
            await runtime.load()
        runtime.hub.faults = faults
        members = promotion.become_leader(runtime) if promotion else None
        runtime.node.components.update(COMPONENTS)  # So that definitions may hold links.
        stack.callback(runtime.hasher.close)
        earlier_vhosts = set(runtime.node.vhosts)
        await provision(runtime.node, runtime.hasher, settings)
        await stack.enter_async_context(authenticating(runtime, settings.auth, backends))
        runtime.start()

        place = settings.data_dir or "memory"
        log.info("Leveret %s (%s), with its data in %s", __version__, BUILD, place)
        started_s = promotion.started_s if promotion else time.monotonic()
        settings = with_ports(settings, listeners)
        acceptor = client_acceptor(settings, partial(room_for_sockets, runtime))
        server = Server(
            runtime, settings, listeners, certificates, members, started_s, acceptor, {}
        )
        await stack.enter_async_context(serving_clients(server))
        links = Links(runtime)
        links.start()
        stack.push_async_callback(links.stop)
        api = await stack.enter_async_context(serving_management(server, links))
        await stack.enter_async_context(accepting(control, api))
        if shard is not None:
            new_vhosts = [name for name in runtime.node.vhosts if name not in earlier_vhosts]
            await stack.enter_async_context(shard.serving(server, links, new_vhosts))
        elif promotion is None:
            announce(listeners)
        yield server


def _open_disk(stack: AsyncExitStack, settings: Settings) -> Disk:
    if settings.data_dir is None:
        return MemoryDisk()
    if sys.platform == "win32":
        raise SettingsError("data_dir needs Linux or macOS; on Windows, data stays in memory")
    from leveret.storage.disks.local_disk import LocalDisk

    disk = stack.enter_context(closing(LocalDisk(settings.data_dir)))
    refuse_unfinished_restore(disk)
    refuse_member(disk)
    return disk


async def _close(runtime: Runtime, settings: Settings) -> None:
    with naming_the_folder(settings):
        await runtime.close()
