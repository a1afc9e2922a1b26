"""Which ports a broker has. A protocol's port is one row of `LISTENERS`."""

import logging
import socket
import ssl
from collections.abc import Callable
from contextlib import AsyncExitStack
from functools import partial
from typing import Any, NamedTuple

from leveret.broker.amqp.connection import Connection
from leveret.broker.auth.login import Peer
from leveret.broker.hub.connection import ClientConnection
from leveret.broker.hub.hub import Hub
from leveret.broker.hub.outbox import Transport
from leveret.broker.server.certificates import Certificates
from leveret.broker.server.client_protocol import ConnectionType
from leveret.broker.server.port_settings import Ports
from leveret.broker.server.protocol_choice import ProtocolChoice
from leveret.broker.server.proxies import Address, Proxies
from leveret.broker.server.setting_types import SettingsError
from leveret.broker.server.settings import GUEST, Settings
from leveret.broker.server.sockets import bind_sockets, format_address, reachable_host
from leveret.broker.server.tls import TlsFiles, server_context
from leveret.protocol.amqp10.frames import AMQP_HEADER, SASL_HEADER

log = logging.getLogger("leveret.server")


class Listener(NamedTuple):
    name: str
    """RabbitMQ's name for its protocol."""
    title: str
    """What the log calls it."""
    port_setting: str
    is_on: Callable[[Settings], bool]
    connection_type: Callable[[Settings], ConnectionType] | None = None
    """None for HTTP, which `management` serves. A protocol that is off is never imported."""
    is_tls: bool = False
    """If so, it is on only when there is a certificate."""
    takes_proxies: bool = True
    bind_settings: tuple[str, ...] = ()
    """The first of these that is set stands in for `bind`."""

    def addresses(self, settings: Settings) -> str:
        return next(filter(None, map(settings.value, self.bind_settings)), settings.bind)


AMQP_CONNECTION: ConnectionType = Connection


def _amqp(_: Settings) -> ConnectionType:
    """Version 1.0 is refused in its own words if it comes without SASL."""
    return partial(ProtocolChoice, Connection, dict.fromkeys((SASL_HEADER, AMQP_HEADER), _amqp10))


def _amqp10(hub: Hub, transport: Transport, peer: Peer) -> ClientConnection:
    from leveret.broker.amqp10.connection import Connection

    return Connection(hub, transport, peer)


def _mqtt(settings: Settings) -> Callable[[Hub, Transport, Peer], ClientConnection]:
    from leveret.broker.mqtt.connection import Connection
    from leveret.broker.mqtt.options import Options

    return partial(Connection, Options(**_options(settings.mqtt, Options._fields)))


def _stomp(settings: Settings) -> Callable[[Hub, Transport, Peer], ClientConnection]:
    from leveret.broker.stomp.connection import Connection
    from leveret.broker.stomp.options import Options

    return partial(Connection, Options(**_options(settings.stomp, Options._fields)))


def _options(group: Ports, names: tuple[str, ...]) -> dict[str, Any]:
    values = {name: getattr(group, name) for name in names}
    return values | {"default_pass": values["default_pass"] or GUEST}


def _web_mqtt(settings: Settings) -> ConnectionType:
    from leveret.broker.websocket.adapter import WebSocket
    from leveret.broker.websocket.upgrade import Endpoint

    endpoint = Endpoint(settings.web_mqtt.path, ("mqtt", "mqttv3.1"), takes_text=False)
    return partial(WebSocket, endpoint, _mqtt(settings))


def _web_stomp(settings: Settings) -> ConnectionType:
    from leveret.broker.websocket.adapter import WebSocket
    from leveret.broker.websocket.upgrade import Endpoint

    web, versions = settings.web_stomp, ("v12.stomp", "v11.stomp", "v10.stomp")
    return partial(WebSocket, Endpoint(web.path, versions, web.frames == "text"), _stomp(settings))


def _optional(
    prefix: str, names: tuple[str, str], title: str, kind: Callable[[Settings], ConnectionType]
) -> tuple[Listener, Listener]:
    """A plain listener and its TLS twin, each of which is off until it is given a port."""

    def listener(name: str, title: str, prefix: str) -> Listener:
        port, binds = f"{prefix}_port", (f"{prefix}_bind",)
        return Listener(
            name, title, port, lambda s: s.value(port) is not None, kind, bind_settings=binds
        )

    secured = listener(names[1], f"{title} TLS", f"{prefix}_tls")
    return listener(names[0], title, prefix), secured._replace(is_tls=True)


def _has_plain_http(settings: Settings) -> bool:
    is_secured = settings.management_tls_cert is not None or not settings.plain
    return settings.management and (settings.management_plain or not is_secured)


AMQP = Listener("amqp", "TCP", "port", lambda s: s.plain, _amqp, bind_settings=("plain_bind",))
AMQPS = Listener("amqp/ssl", "TLS (SSL)", "tls_port", lambda _: True, _amqp, is_tls=True)
HTTP = Listener(
    "http", "management", "management_port", _has_plain_http, bind_settings=("management_bind",)
)
HTTPS = Listener(
    "https",
    "management TLS",
    "management_tls_port",
    lambda s: s.management,
    is_tls=True,
    bind_settings=("management_tls_bind", "management_bind"),
)
PROMETHEUS = Listener(
    "http/prometheus",
    "metrics",
    "metrics_port",
    lambda s: s.metrics_port is not None,
    takes_proxies=False,  # Scrapers go to each node directly, and log in as nobody.
    bind_settings=("metrics_bind",),
)
PROMETHEUS_TLS = PROMETHEUS._replace(
    name="https/prometheus",
    title="metrics TLS",
    port_setting="metrics_tls_port",
    is_on=lambda s: s.metrics_tls_port is not None,
    is_tls=True,
)
SCRAPED = PROMETHEUS, PROMETHEUS_TLS
MQTT = _optional("mqtt", ("mqtt", "mqtt/ssl"), "MQTT", _mqtt)
WEB_MQTT = _optional("web_mqtt", ("http/web-mqtt", "https/web-mqtt"), "Web MQTT", _web_mqtt)
STOMP = _optional("stomp", ("stomp", "stomp/ssl"), "STOMP", _stomp)
WEB_STOMP = _optional("web_stomp", ("http/web-stomp", "https/web-stomp"), "Web STOMP", _web_stomp)
LISTENERS = AMQP, AMQPS, HTTP, HTTPS, *SCRAPED, *MQTT, *WEB_MQTT, *STOMP, *WEB_STOMP


def client_listener(settings: Settings) -> Listener:
    """The one to send AMQP clients to."""
    return AMQP if settings.plain else AMQPS


def management_address(settings: Settings, host: str | None = None) -> str | None:
    """The URL of the API and the UI, by default for this machine. None if they are off."""
    if not settings.management:
        return None
    listener = HTTP if HTTP.is_on(settings) else HTTPS
    host = host or reachable_host(listener.addresses(settings))
    address = format_address((host, settings.value(listener.port_setting)))
    return f"{listener.name}://{address}{settings.path_prefix()}"


class BoundListener(NamedTuple):
    listener: Listener
    sockets: list[socket.socket]
    """One for each address, all on one port."""
    tls: ssl.SSLContext | None
    proxies: Proxies
    addresses: list[Address]


def bind_listeners(
    stack: AsyncExitStack,
    settings: Settings,
    certificates: Certificates,
    held: dict[str, list[Address]] | None = None,
) -> list[BoundListener]:
    """Those that are on. Their sockets are closed with the stack. Raises SettingsError.

    A shard has no sockets, and is told by name where its node has `held` them.
    """
    bound = []
    for listener in LISTENERS:
        tls = settings.tls() if listener.connection_type else settings.http_tls()
        if listener.is_on(settings) and (tls.cert or not listener.is_tls):
            files, make = TlsFiles.of(settings, tls.prefix), partial(server_context, tls)
            context = certificates.context(files, make) if listener.is_tls else None
            sockets = [] if held else [stack.enter_context(e) for e in _bind(listener, settings)]
            addresses = held[listener.name] if held else [e.getsockname()[:2] for e in sockets]
            proxies = Proxies(settings.proxy_from if listener.takes_proxies else "")
            bound.append(BoundListener(listener, sockets, context, proxies, addresses))
    return bound


def lend(stack: AsyncExitStack, bound: list[BoundListener]) -> list[BoundListener]:
    """The same ports, for a server that closes its sockets. Clients then wait for the next one."""
    return [
        each._replace(sockets=[stack.enter_context(own.dup()) for own in each.sockets])
        for each in bound
    ]


def announce(bound: list[BoundListener]) -> None:
    for each in bound:
        for address in each.addresses:
            log.info("started %s listener on %s", each.listener.title, format_address(address))
    log.info("Server startup complete")


def with_ports(settings: Settings, bound: list[BoundListener]) -> Settings:
    """With each port that was left to chance as it was picked, so that it can be bound again."""
    for each in bound:
        settings = settings.with_value(each.listener.port_setting, each.addresses[0][1])
    return settings


def _bind(listener: Listener, settings: Settings) -> list[socket.socket]:
    try:
        return bind_sockets(listener.addresses(settings), settings.value(listener.port_setting))
    except SettingsError as error:
        if listener.connection_type is _amqp:
            raise
        hint = f"the {listener.name} port; see `leveret serve --help`"
        raise SettingsError(f"{error} ({hint})") from None
