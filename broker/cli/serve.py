"""`leveret serve`: the broker as a process, with everything that is global to one."""

import asyncio
import gc
import logging
import os
import resource
import signal
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path

import click
import msgspec
import uvloop

from leveret.broker import serving
from leveret.broker.cli import logs
from leveret.broker.cli.configuration import config_option, control_socket, gather, setting_options
from leveret.broker.server import heap
from leveret.broker.server.certificates import Certificates, renewing
from leveret.broker.server.collector import FullCollections, uncollected
from leveret.broker.server.settings import Settings
from leveret.broker.server.tasks import cancel, first_of, spawn

log = logging.getLogger("leveret.server")

_Run = Callable[[Settings, Certificates, asyncio.Event], Awaitable[None]]
_on_hangup: list[Callable[[], None]] = []


@click.command(params=setting_options(), context_settings={"allow_extra_args": True})
@config_option("A TOML file of settings, such as: max_message_size = '16MiB'")
def serve(config: Path | None, **flags: object) -> None:
    """Run the broker. Each option is also a variable: --data-dir is LEVERET_DATA_DIR."""
    if click.get_current_context().args:  # click would quote them, and they may be a password.
        raise click.UsageError("serve takes only options; put quotes around a value with spaces")
    logging.basicConfig(format=logs.TEXT)
    settings = gather(flags, os.environ, config)
    settings = msgspec.structs.replace(settings, control_socket=control_socket(settings))
    prepare_process(settings)
    uvloop.run(run_process(settings, _run))
    log.info("Stopped")


def prepare_process(settings: Settings) -> None:
    logging.getLogger().setLevel(settings.log_level.upper())
    if settings.log_format == "json":
        logging.getLogger().handlers[0].setFormatter(logs.JsonFormatter())
    _allow_many_sockets()
    heap.tune()
    # Messages in flight are freed by their counts. At the default of 700 they would also be
    # walked again and again, and set off full collections whose cost grows with the queues.
    # Much more than this, and each young collection would hold up the loop.
    gc.set_threshold(6000, 0, 100)
    sys.setswitchinterval(0.0002)  # How long the loop and the log's thread wait for each other.


async def run_process(settings: Settings, run: _Run) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with (
        renewing(settings) as certificates,
        _renewing_on_hangups(certificates),
        heap.trimming(),
    ):
        await run(settings, certificates, stop)


async def _run(settings: Settings, certificates: Certificates, stop: asyncio.Event) -> None:
    if settings.shards > 1:
        from leveret.broker.shards.front import Front

        front = Front(settings, certificates, [sys.executable, "-Pm", f"{__package__}.shard"])
        _on_hangup.append(partial(front.signal_shards, signal.SIGHUP))
        await front.run(stop)
    elif settings.etcd is not None:
        from leveret.broker.cluster.node import run_node
        from leveret.broker.cluster.peer_port import PeerPort

        await run_node(settings, certificates, stop, PeerPort(settings, certificates))
    else:
        await _run_alone(settings, certificates, stop)


@asynccontextmanager
async def _renewing_on_hangups(certificates: Certificates) -> AsyncIterator[None]:
    """Before and after, SIGHUP is blocked, since the loop's handlers come and go with the loop."""
    hung_up = asyncio.Event()

    async def answer() -> None:
        while await hung_up.wait():
            hung_up.clear()
            for action in _on_hangup:
                action()
            await certificates.renew()
            log.info("carrying on after SIGHUP: certificates were read again, but no settings")

    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, hung_up.set)
    answering = spawn(None, answer())
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
        await cancel(answering)


async def _run_alone(settings: Settings, certificates: Certificates, stop: asyncio.Event) -> None:
    async with uncollected(serving.serve(settings, certificates=certificates)) as running:
        collections = FullCollections(running.runtime.node)
        await first_of(None, stop.wait(), running.runtime.failed.wait(), collections.run())
        log.info("Stopping")


def _allow_many_sockets() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # macOS reports no limit, and then refuses to set none.
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
