"""What the settings say of STOMP."""

from typing import NamedTuple


class Options(NamedTuple):
    default_vhost: str = "/"
    default_user: str | None = None
    """Whom a client that gives no login acts as. Without one, it is refused."""
    default_pass: str = ""
    cert_login: bool = False
    implicit_connect: bool = False
    topic_exchange: str = "amq.topic"
    nack_requeue: bool = True
    hide_server_info: bool = False
