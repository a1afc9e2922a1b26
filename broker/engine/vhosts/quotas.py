"""The limits that an administrator sets on a virtual host or a user. A negative one is none."""

from __future__ import annotations

from typing import TYPE_CHECKING, Final

from leveret.broker.engine.arguments.rules import UNSET, number
from leveret.broker.engine.vhosts.parameters import Component
from leveret.protocol.content.errors import precondition_failed

if TYPE_CHECKING:
    from leveret.broker.engine.vhosts.vhost import VirtualHost

MAX_CHANNELS: Final = "max-channels"
MAX_CONNECTIONS: Final = "max-connections"
MAX_QUEUES: Final = "max-queues"

VHOST_LIMITS: Final = "vhost-limits"
LIMITS: Final = "limits"
"""The name of that component's one parameter."""


def checked_limits(limits: object, known: tuple[str, ...]) -> dict[str, int]:
    if not isinstance(limits, dict):
        raise precondition_failed("limits must be an object of names and numbers")
    for name, value in limits.items():
        if name not in known:
            raise precondition_failed(f"unknown limit '{name}'; expected {' or '.join(known)}")
        if type(value) is not int or abs(value) >= 2**63:
            raise precondition_failed(f"the limit '{name}' must be an integer")
    return dict(limits)


def _check(vhost: VirtualHost, name: str, value: object) -> None:
    if name != LIMITS:
        raise precondition_failed(f"the parameter of {VHOST_LIMITS} must be named '{LIMITS}'")
    checked_limits(value, (MAX_CONNECTIONS, MAX_QUEUES))


def _changed(vhost: VirtualHost, name: str) -> None:
    limits = vhost.parameters.of(VHOST_LIMITS).get(LIMITS)
    vhost.max_connections = number(limits, MAX_CONNECTIONS) if isinstance(limits, dict) else UNSET
    vhost.max_queues = number(limits, MAX_QUEUES) if isinstance(limits, dict) else UNSET


COMPONENTS: Final = {VHOST_LIMITS: Component(_check, _changed, event="vhost.limits")}
