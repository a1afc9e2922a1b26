"""Whoever calls over the control socket. It owns the data folder, so it may do anything."""

from leveret.broker.auth.users import User, full_permissions
from leveret.broker.engine.node.node import Node

OWNER = ""
"""No user has this name. A link that it defines has full rights, like one of a definitions file."""


def owner_of(node: Node) -> User:
    owner = User(OWNER)
    owner.tags = ["administrator"]
    owner.permissions = dict.fromkeys(node.vhost_names(), full_permissions())
    return owner
