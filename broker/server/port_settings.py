"""What the settings of the protocols that are off by default have in common."""

from typing import Annotated

import msgspec

from leveret.broker.server.setting_types import Addresses, Port, UrlPath, about


class Ports(msgspec.Struct, frozen=True, kw_only=True):
    """Those of a protocol that is off until it is given one."""

    port: Annotated[Port | None, about("A port for this protocol, which is otherwise off.")] = None
    tls_port: Annotated[Port | None, about("The same under TLS.")] = None
    bind: Annotated[Addresses | None, about("Its addresses, if not bind's.")] = None
    tls_bind: Annotated[Addresses | None, about("Its addresses under TLS.")] = None


class WebPorts(Ports, frozen=True, kw_only=True):
    path: Annotated[UrlPath, about("The path of its WebSocket.")] = "/ws"
