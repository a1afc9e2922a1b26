"""The API of the broker on this machine, over its control socket, which needs no login."""

import logging
import os
import socket
import struct
import sys
import time
from contextlib import suppress
from http.client import HTTPConnection
from pathlib import Path

import click
import psutil

from leveret.broker.cli.api import Api, NoAnswer
from leveret.broker.cli.configuration import CONFIG_VARIABLE, control_socket, gather
from leveret.broker.server import control
from leveret.broker.server.settings import Settings

_POLL_S = 0.05
_CREDENTIALS = struct.Struct("iII")


def local_settings() -> Settings:
    """Those that `leveret serve` would have here, if it were given no flags."""
    config = os.environ.get(CONFIG_VARIABLE)
    logging.disable(logging.WARNING)  # Remarks on the settings are in the broker's own log.
    try:
        return gather({}, os.environ, Path(config) if config else None)
    finally:
        logging.disable(logging.NOTSET)


def _peer_pid(stream: socket.socket) -> int:
    pid = 0  # Linux too gives this, for a process of another container.
    if sys.platform == "linux":
        option = stream.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        pid, _, _ = _CREDENTIALS.unpack(option)
    if not pid:
        raise click.ClickException("cannot see the broker's process from here; send it SIGTERM")
    return int(pid)


class LocalApi(Api):
    def __init__(self, vhost: str | None = None) -> None:
        super().__init__(vhost=vhost)
        path = control_socket(local_settings())
        if path is None:
            raise NoAnswer(
                "a broker with no data folder has a control socket only if LEVERET_CONTROL_SOCKET "
                "names one; set that for it, and for this command"
            )
        self._path, self.address = path, str(path)

    def stop_broker(self) -> None:
        """Signal the process that listens on the socket, and wait for its end."""
        try:
            with control.connect(self._path, self.timeout_s) as stream:
                broker = psutil.Process(_peer_pid(stream))
        except OSError as error:
            raise self._no_answer(error) from error
        deadline = time.monotonic() + self.timeout_s
        with suppress(psutil.NoSuchProcess):
            broker.terminate()
            while broker.status() != psutil.STATUS_ZOMBIE:  # A container may never reap it.
                if time.monotonic() > deadline:
                    raise NoAnswer("the broker is still stopping") from TimeoutError()
                time.sleep(_POLL_S)

    def _connect(self) -> HTTPConnection:
        connection = HTTPConnection("localhost")
        connection.sock = control.connect(self._path, self.timeout_s)
        return connection

    def _no_answer(self, error: OSError) -> click.ClickException:
        if isinstance(error, PermissionError):
            return NoAnswer(f"only the broker's own user and root may open {self.address}")
        if isinstance(error, BrokenPipeError):
            return self._not_the_api()
        return NoAnswer(
            f"no broker answers at {self.address} ({error.strerror or error}); start one, or name "
            "its folder with LEVERET_DATA_DIR or its socket with LEVERET_CONTROL_SOCKET"
        )

    def _not_the_api(self) -> click.ClickException:
        return NoAnswer(
            f"the broker at {self.address} hung up, as it does if it stops or has no leader; "
            "see whether the change was made"
        )
