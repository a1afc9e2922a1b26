"""Whom a client acts as, whichever backend vouched for it."""

from typing import Final

from mypy_extensions import mypyc_attr

from leveret.protocol.content.errors import ChannelError, Reply

CONFIGURE: Final = "configure"
WRITE: Final = "write"
READ: Final = "read"

INTERNAL: Final = "internal"
"""The backend of the users that the broker stores itself."""


@mypyc_attr(allow_interpreted_subclasses=True)
class Principal:
    """Changed in place, so that its open connections feel a change at once."""

    def __init__(self, name: str, backend: str) -> None:
        self.name = name
        self.backend = backend
        self.tags: list[str] = []
        self.limits: dict[str, int] = {}
        self.expires_ms = 0
        """When its rights end, by the wall clock. 0 for never."""
        self.version = 0
        """Raised whenever it may have lost a right."""

    def may_enter(self, vhost: str) -> bool:
        raise NotImplementedError

    def may(self, vhost: str, right: str, kind: str, name: str) -> bool:
        """Whether it may configure, write to or read from a "queue" or an "exchange"."""
        raise NotImplementedError

    def may_use_topic(self, vhost: str, right: str, exchange: str, routing_key: str) -> bool:
        raise NotImplementedError

    def check_entry(self, vhost: str) -> None:
        if not self.may_enter(vhost):
            problem = f"access to vhost '{vhost}' refused for user '{self.name}'"
            raise ChannelError(Reply.ACCESS_REFUSED, problem)
