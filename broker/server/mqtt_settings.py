"""The settings whose names begin with `mqtt_`."""

from typing import Annotated

from msgspec import Meta

from leveret.broker.server.port_settings import Ports
from leveret.broker.server.setting_types import Name, Size, about

_Seconds = Annotated[int, Meta(ge=0, le=0xFFFFFFFF)]
_Short = Annotated[int, Meta(ge=1, le=0xFFFF)]


class MqttSettings(Ports, frozen=True, kw_only=True):
    default_vhost: Annotated[Name, about("For a client that names none.")] = "/"
    default_user: Annotated[Name | None, about("Whom a client with no name acts as.")] = None
    default_pass: Annotated[str | None, about("Its password. Unset, guest.", secret=True)] = None
    cert_login: Annotated[bool, about("Let such a client log in by its certificate.")] = False
    exchange: Annotated[Name, about("The topic exchange behind all topics.")] = "amq.topic"
    prefetch: Annotated[int, about("The most unanswered deliveries.", ge=1, le=32767)] = 128
    topic_alias_maximum: Annotated[int, about("In each direction.", ge=0, le=256)] = 16
    max_packet_size: Annotated[Size | None, about("If less than max_message_size.")] = None
    max_session_expiry: Annotated[_Seconds | None, about("In seconds. Unset, no limit.")] = None
    max_keep_alive: Annotated[_Short | None, about("In seconds, for clients of MQTT 5.")] = None

    def __repr__(self) -> str:
        return "MqttSettings(...)"  # They may hold a secret.
