"""The value of the `vhost_defaults` setting: what a virtual host is given when it is created."""

from typing import Any

import msgspec
from msgspec import Struct


class DefaultUser(Struct, forbid_unknown_fields=True):
    password: str = ""
    tags: list[str] = []
    configure: str = ".*"
    write: str = ".*"
    read: str = ".*"

    def __repr__(self) -> str:
        return "DefaultUser(...)"  # It holds a password.


class VhostDefault(Struct, forbid_unknown_fields=True):
    pattern: str = ".*"
    """For the names of the virtual hosts that get these."""
    limits: dict[str, int] = {}
    operator_policies: dict[str, dict[str, Any]] = {}
    users: dict[str, DefaultUser] = {}


class VhostDefaults(tuple[VhostDefault, ...]):
    __slots__ = ()

    @classmethod
    def parse(cls, value: object) -> "VhostDefaults":
        """A flag or a variable gives them in JSON. Raises ValueError."""
        given = msgspec.json.decode(value) if isinstance(value, str) else value
        return cls(msgspec.convert(given, list[VhostDefault]))
