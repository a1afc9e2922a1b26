"""Which ports a broker has. A protocol's port is one row of `LISTENERS`."""

import logging
import socket
import ssl
from collections.abc import Callable
from contextlib import AsyncExitStack
from typing import NamedTuple

import msgspec

from leveret.broker.amqp.connection import Connection
from leveret.broker.server.client_protocol import ConnectionType
from leveret.broker.server.proxies import Proxies
from leveret.broker.server.settings import Settings, SettingsError
from leveret.broker.server.sockets import bind_sockets, format_address
from leveret.broker.server.tls import server_context

log = logging.getLogger("leveret.server")


class Listener(NamedTuple):
    name: str
    """RabbitMQ's name for its protocol."""
    title: str
    """What the log calls it."""
    port_setting: str
    is_on: Callable[[Settings], bool]
    connection_type: ConnectionType | None = None
    """None for HTTP, which `management` serves."""
    is_tls: bool = False
    """If so, it is on only when there is a certificate."""
    takes_proxies: bool = True


def _has_plain_http(settings: Settings) -> bool:
    return settings.management and (settings.plain or settings.management_plain)


def _has_metrics_port(settings: Settings) -> bool:
    return settings.metrics_port is not None


AMQP = Listener("amqp", "TCP", "port", lambda s: s.plain, Connection)
AMQPS = Listener("amqp/ssl", "TLS (SSL)", "tls_port", lambda _: True, Connection, is_tls=True)
HTTP = Listener("http", "management", "management_port", _has_plain_http)
HTTPS = Listener(
    "https", "management TLS", "management_tls_port", lambda s: s.management, is_tls=True
)
# Scrapers go to each node directly, and log in as nobody.
PROMETHEUS = Listener(
    "http/prometheus", "metrics", "metrics_port", _has_metrics_port, takes_proxies=False
)
LISTENERS = AMQP, AMQPS, HTTP, HTTPS, PROMETHEUS


class BoundListener(NamedTuple):
    listener: Listener
    sockets: list[socket.socket]
    """One for each address, all on one port."""
    tls: ssl.SSLContext | None
    proxies: Proxies


def bind_listeners(stack: AsyncExitStack, settings: Settings) -> list[BoundListener]:
    """Those that are on. Their sockets are closed with the stack. Raises SettingsError."""
    tls = server_context(settings)
    return [
        BoundListener(
            listener,
            [stack.enter_context(each) for each in _bind(listener, settings)],
            tls if listener.is_tls else None,
            Proxies(settings.proxy_from if listener.takes_proxies else ""),
        )
        for listener in LISTENERS
        if listener.is_on(settings) and (tls or not listener.is_tls)
    ]


def announce(bound: list[BoundListener]) -> None:
    for listener, sockets, *_ in bound:
        for each in sockets:
            log.info(
                "started %s listener on %s", listener.title, format_address(each.getsockname())
            )
    log.info("Server startup complete")


def with_ports(settings: Settings, bound: list[BoundListener]) -> Settings:
    """With each port that was left to chance as it was picked, so that it can be bound again."""
    ports = {each.listener.port_setting: each.sockets[0].getsockname()[1] for each in bound}
    return msgspec.structs.replace(settings, **ports)


def _bind(listener: Listener, settings: Settings) -> list[socket.socket]:
    try:
        return bind_sockets(settings.bind, getattr(settings, listener.port_setting))
    except SettingsError as error:
        if listener.connection_type is Connection:
            raise
        hint = f"the {listener.name} port; see `leveret serve --help`"
        raise SettingsError(f"{error} ({hint})") from None
