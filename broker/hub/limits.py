"""How much of the broker one client may take up."""

from dataclasses import dataclass
from typing import Final

from leveret.broker.auth.login import LoginRules
from leveret.storage.sizes import MIB

WRITE_BYTES: Final = 256 * 1024
"""Output goes to the transport at the end of a turn, or as soon as there is this much."""
SMALL_WRITE_BYTES: Final = 8 * 1024
"""In place of WRITE_BYTES and UNREAD_REPLY_BYTES, while clients have left much unread."""
SLICE_BYTES: Final = MIB
"""The most that the transport is given at once, as TLS encrypts it all then."""
UNREAD_REPLY_BYTES: Final = 4 * MIB
"""A client that leaves this much unread, on top of a full socket, is not read from either."""
BACKLOG_BYTES: Final = 4 * MIB
"""Input that is kept for a connection's waiting channels, before it is read from no more."""
LARGE_BODY_BYTES: Final = 256 * 1024
"""A larger body is not read until there is memory for it."""

CLOSE_TIMEOUT_MS: Final = 2000
_ANY_LOGIN: Final = LoginRules()


@dataclass(frozen=True)
class Limits:
    """The limits that an operator can set."""

    logins: LoginRules = _ANY_LOGIN
    default_vhost: str = "/"
    max_connections: int = 65536
    channel_max: int = 2047
    heartbeat_s: int = 60
    max_message_bytes: int = 128 * MIB
    max_transaction_bytes: int = 256 * MIB
    max_transaction_operations: int = 100_000
    handshake_timeout_ms: int = 10_000
    body_timeout_ms: int = 60_000
    consumer_timeout_ms: int = 1_800_000
    memory_bytes: int = 1024 * MIB
    disk_free_bytes: int = 50_000_000
    audit_bytes: int = 32 * MIB
    mqtt_session_expiry_s: int | None = None
