"""The control socket, on which whoever runs the broker uses its API without a password.

The file's mode is the only guard: it lets in the user that the broker runs as, and root.
"""

import asyncio
import logging
import os
import socket
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from leveret.broker.server.setting_types import SettingsError
from leveret.broker.server.tasks import Tasks, Work

log = logging.getLogger("leveret.server")

Accept = Callable[[socket.socket], Work[None]]
"""Takes over a client's connection, and sees to its closing."""

_MAX_ADDRESS_BYTES = 103  # That of macOS. Linux takes 107.
_ACCEPT_RETRY_S = 0.1
_PROBE_S = 1.0


def connect(path: Path, timeout_s: float) -> socket.socket:
    with ExitStack() as on_failure, _address(path) as address:
        stream = on_failure.enter_context(socket.socket(socket.AF_UNIX))
        stream.settimeout(timeout_s)
        stream.connect(address)
        on_failure.pop_all()
    return stream


@contextmanager
def listening(path: Path | None) -> Iterator[socket.socket | None]:
    """Raises SettingsError if the path is taken. Clients wait until `accepting` starts.

    Some file systems cannot hold a socket, and the broker is of use without one.
    """
    with ExitStack() as stack:
        try:
            listener = _listen(stack, path) if path else None
        except OSError as error:
            stack.close()
            listener, advice = None, "set control_socket to a path that can hold one"
            log.warning("no control socket at %s, so no rabbitmqctl: %s; %s", path, error, advice)
        yield listener


@asynccontextmanager
async def accepting(listener: socket.socket | None, accept: Accept) -> AsyncIterator[None]:
    tasks = Tasks()

    async def keep_accepting(listener: socket.socket) -> None:
        while True:
            try:
                stream, _ = await asyncio.get_running_loop().sock_accept(listener)
            except OSError as error:
                log.warning("cannot accept a client of the control socket: %s", error.strerror)
                await asyncio.sleep(_ACCEPT_RETRY_S)
            else:
                tasks.spawn(None, accept(stream))

    if listener is not None:
        tasks.spawn(None, keep_accepting(listener))
    try:
        yield
    finally:
        await tasks.cancel()


def _listen(stack: ExitStack, path: Path) -> socket.socket:
    _remove_stale(path)
    listener = stack.enter_context(socket.socket(socket.AF_UNIX))
    with _address(path) as address:
        listener.bind(address)
    stack.callback(path.unlink, missing_ok=True)
    path.chmod(0o600)  # Nobody can connect before `listen`.
    listener.listen()
    listener.setblocking(False)
    return listener


def _remove_stale(path: Path) -> None:
    """A broker that is killed leaves its socket behind."""
    if not path.exists():
        return
    if not path.is_socket():
        raise SettingsError(f"{path} is in the way of the control socket, and is not a socket")
    try:
        connect(path, _PROBE_S).close()
    except ConnectionRefusedError:
        path.unlink()
    else:
        raise SettingsError(f"control socket {path} is in use by another broker")


@contextmanager
def _address(path: Path) -> Iterator[str]:
    """A path that is too long for a socket's address is reached by a link to its folder."""
    if len(os.fsencode(path)) <= _MAX_ADDRESS_BYTES:
        yield str(path)
        return
    with TemporaryDirectory() as scratch:
        link = Path(scratch, "d")
        link.symlink_to(path.parent.absolute())
        yield str(link / path.name)
