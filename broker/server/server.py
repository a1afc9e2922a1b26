"""A whole broker on the running event loop. It changes nothing global."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    asynccontextmanager,
    closing,
    contextmanager,
)
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from leveret.broker import __version__
from leveret.broker.engine.vhosts.parameters import Component
from leveret.broker.hub.faults import Faults
from leveret.broker.server.acceptor import Acceptor
from leveret.broker.server.listener import (
    BACKLOG,
    AmqpProtocol,
    bind_sockets,
    format_address,
    room_for_sockets,
)
from leveret.broker.server.machine import limits_for
from leveret.broker.server.provisioning import provision
from leveret.broker.server.proxies import Proxies
from leveret.broker.server.runtime import IS_COMPILED, Runtime
from leveret.broker.server.settings import Settings, SettingsError
from leveret.broker.server.tls import server_context
from leveret.broker.server.workers import OpenStore
from leveret.storage.disks.disk import Disk
from leveret.storage.disks.local_disk import LocalDisk
from leveret.storage.disks.memory_disk import MemoryDisk
from leveret.storage.errors import StorageError
from leveret.storage.formats.member import refuse_member

log = logging.getLogger("leveret.server")

BUILD = "compiled" if IS_COMPILED else "interpreted, which is several times slower than compiled"


class Member(NamedTuple):
    """A node of a cluster, as its leader sees it."""

    name: str
    is_leader: bool
    is_connected: bool
    is_in_sync: bool
    lag_bytes: int


Members = Callable[[], list[Member]]


class Promotion(NamedTuple):
    """How a cluster's follower turns into a broker."""

    release_store: Callable[[], OpenStore]
    take_office: Callable[[Runtime], Members]
    """Called before anything is served or leaves the journal."""


@dataclass(frozen=True)
class Server:
    runtime: Runtime
    settings: Settings
    sockets: dict[str, list[socket.socket]]
    """The listeners, by RabbitMQ's names for their protocols."""
    port: int
    tls_port: int
    """Either is 0 if its listener is off."""
    members: Members | None
    """None unless this is a cluster's leader."""
    services: list[object] = field(default_factory=list)
    """What each service that has started gave, by which a later one can find it."""


class Service(NamedTuple):
    """What a layer above adds to a broker. It starts after AMQP's listeners, and stops first."""

    ports: Callable[[Settings], dict[str, int]]
    """By protocol. They are bound before the store is opened, and found in `Server.sockets`."""
    run: Callable[[Server], AbstractAsyncContextManager[object]]
    components: Mapping[str, Component] = {}
    """The kinds of runtime parameter that it adds, which definitions may then hold."""


@asynccontextmanager
async def serve(
    settings: Settings,
    disk: Disk | None = None,
    clock_offset_ms: int = 0,
    services: Sequence[Service] = (),
    promotion: Promotion | None = None,
    faults: Faults | None = None,
) -> AsyncIterator[Server]:
    """Run a broker for the length of the block. Raises SettingsError or StorageError.

    Without a `disk` or a data folder, it keeps everything in memory.
    """
    async with AsyncExitStack() as stack:
        context = server_context(settings)
        bound, limits = bind_ports(stack, settings, services), limits_for(settings)
        sockets, tls_sockets = bound["amqp"], bound["amqp/ssl"]
        with naming_the_folder(settings):
            if promotion is not None:
                opened = promotion.release_store()
            else:
                opened = OpenStore(disk or _open_disk(stack, settings), limits.memory_bytes)
            runtime = Runtime(opened, limits, clock_offset_ms)
        stack.push_async_callback(_close, runtime, settings)
        runtime.hub.faults = faults
        members = promotion.take_office(runtime) if promotion else None
        for service in services:
            runtime.node.components.update(service.components)
        provision(runtime.node, settings)

        place = settings.data_dir or "memory"
        log.info("Leveret %s (%s), with its data in %s", __version__, BUILD, place)
        loop = asyncio.get_running_loop()
        protocol = partial(AmqpProtocol, runtime, settings.tls_login_from)
        room, proxies = partial(room_for_sockets, runtime), Proxies(settings.proxy_from)
        acceptor = Acceptor(protocol, proxies, room, settings.handshake_timeout)
        stack.push_async_callback(acceptor.close)
        for each in sockets:
            if settings.proxy_from:
                acceptor.listen(each, None)
            else:
                listener = await loop.create_server(protocol, sock=each, backlog=BACKLOG)
                stack.callback(listener.close)
            log.info("started TCP listener on %s", format_address(each.getsockname()))
        for each in tls_sockets:
            acceptor.listen(each, context)
            log.info("started TLS (SSL) listener on %s", format_address(each.getsockname()))
        server = Server(runtime, settings, bound, _port_of(sockets), _port_of(tls_sockets), members)
        for service in services:
            server.services.append(await stack.enter_async_context(service.run(server)))
        log.info("Server startup complete")
        yield server


async def _close(runtime: Runtime, settings: Settings) -> None:
    with naming_the_folder(settings):
        await runtime.close()


def bind_ports(
    stack: AsyncExitStack, settings: Settings, services: Sequence[Service]
) -> dict[str, list[socket.socket]]:
    """The listening sockets by protocol, closed with the stack. Raises SettingsError."""
    bound = {
        "amqp": _bind(stack, settings.bind, settings.port) if settings.plain else [],
        "amqp/ssl": _bind(stack, settings.bind, settings.tls_port) if settings.tls_cert else [],
    }
    for service in services:
        for name, port in service.ports(settings).items():
            bound[name] = _bind_service(stack, settings.bind, name, port)
    return bound


def _open_disk(stack: AsyncExitStack, settings: Settings) -> Disk:
    if settings.data_dir is None:
        return MemoryDisk()
    disk = stack.enter_context(closing(LocalDisk(settings.data_dir)))
    refuse_member(disk)
    return disk


def _bind(stack: AsyncExitStack, bind: str, port: int) -> list[socket.socket]:
    return [stack.enter_context(each) for each in bind_sockets(bind, port)]


def _bind_service(stack: AsyncExitStack, bind: str, name: str, port: int) -> list[socket.socket]:
    try:
        return _bind(stack, bind, port)
    except SettingsError as error:
        raise SettingsError(f"{error} (the {name} port; see `leveret serve --help`)") from None


def _port_of(sockets: list[socket.socket]) -> int:
    return int(sockets[0].getsockname()[1]) if sockets else 0


@contextmanager
def naming_the_folder(settings: Settings) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(f"cannot use data folder {settings.data_dir}: {error}") from error
