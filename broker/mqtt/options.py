"""What the settings say of MQTT."""

from typing import NamedTuple


class Options(NamedTuple):
    default_vhost: str = "/"
    default_user: str | None = None
    """Whom a client that gives no name acts as. Without one, it is refused."""
    default_pass: str = ""
    cert_login: bool = False
    exchange: str = "amq.topic"
    prefetch: int = 128
    topic_alias_maximum: int = 16
    max_packet_size: int | None = None
    max_keep_alive: int | None = None
