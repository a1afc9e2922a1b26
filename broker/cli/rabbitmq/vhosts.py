"""The keys that say what new virtual hosts are given, such as `default_users.NAME.password`."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

from leveret.broker.cli.rabbitmq.entries import Entries
from leveret.broker.server.setting_types import split_list
from leveret.broker.server.vhost_defaults import DefaultUser, VhostDefault, VhostDefaults

_DAY_MS = 86_400_000
_UNITS_MS = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": _DAY_MS}
_UNITS_MS |= {"w": 7 * _DAY_MS, "f": 14 * _DAY_MS}
_TERM = rf"(\d+(?:\.\d+)?)({'|'.join(_UNITS_MS)})"
_UNITS_BYTES = {"": 1, "KB": 2**10, "MB": 2**20, "GB": 2**30}


def _duration_ms(text: str) -> int:
    if not re.fullmatch(f"(?:{_TERM})+", text):
        raise ValueError(f"Expected a duration such as 30s or 1h30m, got {text!r}")
    return round(sum(float(count) * _UNITS_MS[unit] for count, unit in re.findall(_TERM, text)))


def _size_bytes(text: str) -> int:
    """Unlike RabbitMQ's other sizes, these take a kilobyte for 1,024 bytes."""
    match = re.fullmatch(r"(\d+)([KMG]B|)", text.upper())
    if match is None:
        raise ValueError(f"Expected a size such as 512KB or 2GB, got {text!r}")
    return int(match[1]) * _UNITS_BYTES[match[2]]


_Fields = Mapping[str, Callable[[str], Any]]
_LIMITS: _Fields = {"pattern": str, "max_connections": int, "max_queues": int}
_POLICIES: _Fields = {
    **dict.fromkeys(("vhost_pattern", "queue_pattern", "apply_to"), str),
    **dict.fromkeys(("expires", "message_ttl"), _duration_ms),
    **dict.fromkeys(("max_length", "max_in_memory_length", "delivery_limit"), int),
    **dict.fromkeys(("max_length_bytes", "max_in_memory_bytes"), _size_bytes),
}
_USERS: _Fields = {
    **dict.fromkeys(("vhost_pattern", "password", "configure", "write", "read"), str),
    "tags": split_list,
}


def take_vhost_defaults(entries: Entries) -> dict[str, Any]:
    defaults = []
    for _, given in _take_groups(entries, "default_limits.vhosts.", _LIMITS):
        defaults.append(VhostDefault(given.pop("pattern", ".*"), limits=given))
    for name, given in _take_groups(entries, "default_policies.operator.", _POLICIES):
        vhosts, queues = given.pop("vhost-pattern", ".*"), given.pop("queue-pattern", ".*")
        policy = {"pattern": queues, "apply-to": given.pop("apply-to", "all"), "definition": given}
        if given:  # Or else it only tuned classic queues.
            defaults.append(VhostDefault(vhosts, operator_policies={name: policy}))
    for name, given in _take_groups(entries, "default_users.", _USERS):
        vhosts = given.pop("vhost-pattern", ".*")
        defaults.append(VhostDefault(vhosts, users={name: DefaultUser(**given)}))
    return {"vhost_defaults": VhostDefaults(defaults)} if defaults else {}


def _take_groups(
    entries: Entries, prefix: str, fields: _Fields
) -> list[tuple[str, dict[str, Any]]]:
    """Each name after the prefix, in order, and its fields as the HTTP API spells them."""
    groups: dict[str, dict[str, Any]] = defaultdict(dict)
    for key in list(entries):
        match = re.fullmatch(rf"{re.escape(prefix)}((?:\\\.|[^.\\])+)\.(\w+)", key)
        if match and match[2] in fields:
            name, field = match[1].replace("\\.", "."), match[2]
            groups[name][field.replace("_", "-")] = entries.pop(key).read(fields[field])
    return sorted(groups.items())
