"""`leveret ping`: whether the broker on this machine answers in AMQP. It needs no credentials."""

import logging
import os
import socket
import ssl
import time
from pathlib import Path

import click
from pamqp.commands import Connection

from leveret.broker.cli.configuration import config_option, gather
from leveret.broker.server.listeners import client_listener
from leveret.broker.server.proxies import Proxies, header_for
from leveret.broker.server.settings import Settings
from leveret.broker.server.sockets import format_address, reachable_host
from leveret.protocol.amqp.frames import MIN_FRAME_MAX, PROTOCOL_HEADER, FrameReader
from leveret.protocol.amqp.methods import decode_method
from leveret.protocol.content.errors import AmqpError

_RETRY_S = 0.1
_NO_LEADER = (
    TimeoutError,
    ConnectionResetError,
    BrokenPipeError,
    ssl.SSLEOFError,
    ssl.SSLZeroReturnError,
)


@click.command()
@click.option("--port", metavar="N", help="The port, as for `leveret serve`.")
@config_option()
@click.option(
    "--timeout",
    type=click.FloatRange(0, 86400, min_open=True),
    default=5,
    show_default=True,
    metavar="SECONDS",
)
@click.option("--wait", is_flag=True, help="Keep trying until the timeout.")
@click.option("--alarms", is_flag=True, help="Also fail if it is short of memory or disk.")
def ping(config: Path | None, timeout: float, wait: bool, alarms: bool, **flags: object) -> None:
    """Exit with 0 if the broker that these settings describe serves, or waits for a leader."""
    logging.disable(logging.WARNING)  # Remarks on the settings are in the broker's own log.
    click.echo(check_broker(gather(flags, os.environ, config), timeout, wait=wait, alarms=alarms))


def check_broker(
    settings: Settings, timeout: float, *, wait: bool = False, alarms: bool = False
) -> str:
    """Says that it is well, or raises ClickException."""
    listener = client_listener(settings)
    address = reachable_host(listener.addresses(settings)), getattr(settings, listener.port_setting)
    place = format_address(address)
    deadline = time.monotonic() + timeout
    step_s = timeout / 2 if settings.etcd else timeout
    while True:
        try:
            properties = _greet(address, settings, step_s)
            break
        except (OSError, AmqpError) as error:
            if settings.etcd and isinstance(error, _NO_LEADER) and _sees_off(address, step_s):
                return f"Ping succeeded: {place} is waiting for a leader"
            if not wait or time.monotonic() > deadline:
                raise click.ClickException(f"no broker answers on {place}: {error}") from None
            time.sleep(_RETRY_S)
    if alarms and properties is None:
        raise click.ClickException(f"cannot see alarms on {place}, which needs a certificate")
    if alarms and properties and "alarm" in properties:
        raise click.ClickException(f"the broker on {place} is {properties['alarm']}")
    return f"Ping succeeded: {place}"


def _greet(
    address: tuple[str, int], settings: Settings, timeout: float
) -> dict[str, object] | None:
    """The broker's properties, or None if it would tell them only to a client's certificate."""
    with socket.create_connection(address, timeout) as plain:
        if plain.getsockname()[0] in Proxies(settings.proxy_from):
            plain.sendall(header_for(plain.getsockname(), plain.getpeername()))
        if settings.plain:
            return _read_properties(plain)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE  # We send no secret.
        with context.wrap_socket(plain) as secured:
            return None if settings.tls_require_cert else _read_properties(secured)


def _sees_off(address: tuple[str, int], timeout: float) -> bool:
    """Whether it notices a client that leaves, which a process that is frozen does not."""
    try:
        with socket.create_connection(address, timeout) as stream:
            stream.shutdown(socket.SHUT_WR)
            return not stream.recv(1)
    except OSError:
        return False


def _read_properties(stream: socket.socket) -> dict[str, object]:
    stream.sendall(PROTOCOL_HEADER)
    frames = FrameReader(MIN_FRAME_MAX)
    while not frames.advance():
        if not (chunk := stream.recv(MIN_FRAME_MAX)):
            raise ConnectionResetError("it hung up")
        frames.feed(chunk)
    method = decode_method(frames.data, frames.start, frames.end)
    if not isinstance(method, Connection.Start):
        raise ConnectionError("it did not send connection.start")
    return dict(method.server_properties)
