"""Giving each new virtual host the limits, operator policies and users of `vhost_defaults`."""

from functools import partial

from leveret.broker.auth.passwords import Password
from leveret.broker.auth.patterns import check_pattern, compile_pattern
from leveret.broker.definitions.rehearsal import empty_node
from leveret.broker.engine.node.node import Node
from leveret.broker.engine.operations import admin
from leveret.broker.engine.vhosts.policies import OPERATOR_POLICY
from leveret.broker.engine.vhosts.quotas import LIMITS, VHOST_LIMITS
from leveret.broker.engine.vhosts.vhost import VirtualHost
from leveret.broker.server.hasher import Hasher
from leveret.broker.server.setting_types import SettingsError
from leveret.broker.server.vhost_defaults import VhostDefault, VhostDefaults
from leveret.protocol.content.errors import AmqpError

_Default = tuple[VhostDefault, dict[str, Password]]
"""With its users' passwords, hashed beforehand, as making a virtual host cannot wait."""


async def set_defaults(node: Node, hasher: Hasher, defaults: VhostDefaults) -> None:
    """Raises SettingsError now for any that would fail later."""
    hashed: list[_Default] = []
    for default in defaults:
        users = default.users.items()
        passwords = {name: await hasher.from_text(user.password) for name, user in users}
        hashed.append((default, passwords))
        trial = empty_node(node.scheduler.now_ms)
        try:
            check_pattern(default.pattern)
            _give(trial, trial.add_vhost("/"), default, passwords)
        except AmqpError as error:
            subject = f"the defaults of virtual hosts that match '{default.pattern}'"
            raise SettingsError(f"invalid value in {subject}: {error.reason}") from None
    node.on_new_vhost = partial(_give_matching, hashed)


def _give_matching(defaults: list[_Default], node: Node, vhost: VirtualHost) -> None:
    for default, passwords in defaults:
        if compile_pattern(default.pattern).search(vhost.name):
            _give(node, vhost, default, passwords)


def _give(
    node: Node, vhost: VirtualHost, default: VhostDefault, passwords: dict[str, Password]
) -> None:
    """As in RabbitMQ, the first limits win, and a user that exists keeps its password and tags."""
    if default.limits and not vhost.parameters.of(VHOST_LIMITS):
        vhost.parameters.put(VHOST_LIMITS, LIMITS, dict(default.limits))
    for name, policy in default.operator_policies.items():
        vhost.parameters.put(OPERATOR_POLICY, name, {"apply-to": "all", "priority": 0} | policy)
    for name, user in default.users.items():
        if name not in node.users:
            admin.put_user(node, name, list(user.tags), passwords[name])
        admin.set_permissions(
            node, name, vhost.name, configure=user.configure, write=user.write, read=user.read
        )
