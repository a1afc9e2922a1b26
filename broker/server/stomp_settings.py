"""The settings whose names begin with `stomp_` and `web_stomp_`."""

from typing import Annotated, Literal

from leveret.broker.server.port_settings import Ports, WebPorts
from leveret.broker.server.setting_types import (
    Name,
    SettingsError,
    about,
)


class StompSettings(Ports, frozen=True, kw_only=True):
    default_vhost: Annotated[Name, about("For a client that names no host.")] = "/"
    default_user: Annotated[Name | None, about("Whom a client with no login acts as.")] = None
    default_pass: Annotated[str | None, about("Its password. Unset, guest.", secret=True)] = None
    cert_login: Annotated[bool, about("Let such a client log in by its certificate.")] = False
    implicit_connect: Annotated[bool, about("Let such a client leave out CONNECT.")] = False
    topic_exchange: Annotated[Name, about("The exchange behind /topic.")] = "amq.topic"
    nack_requeue: Annotated[bool, about("Whether NACK requeues, unless it says.")] = True
    hide_server_info: Annotated[bool, about("Leave the broker's name out of CONNECTED.")] = False

    def __post_init__(self) -> None:
        if self.implicit_connect and self.default_user is None and not self.cert_login:
            raise SettingsError("stomp_implicit_connect needs stomp_default_user or its cert_login")

    def __repr__(self) -> str:
        return "StompSettings(...)"  # They may hold a secret.


class WebStompSettings(WebPorts, frozen=True, kw_only=True):
    frames: Annotated[Literal["text", "binary"], about("Send text where possible, or binary.")] = (
        "text"
    )
