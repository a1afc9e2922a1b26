"""The backend of the users that the broker stores itself."""

import asyncio

from leveret.broker.auth import passwords
from leveret.broker.auth.login import Peer, stored_user
from leveret.broker.auth.principal import INTERNAL, Principal
from leveret.broker.engine.node.node import Node
from leveret.broker.identity.backend import Backend

_QUICK_HASHES = {f"rabbit_password_hashing_{name}" for name in ("sha256", "sha512", "md5")}


class InternalBackend(Backend):
    name = INTERNAL
    max_calls = 2
    """Each keeps a core busy."""

    def __init__(self, node: Node) -> None:
        self._node = node

    def is_quick(self, user: str, password: str | None) -> bool:
        """Whether `authenticate_now` may take the place of `authenticate`."""
        known = self._node.users.get(user)
        return known is None or not password or known.hashing_algorithm in _QUICK_HASHES

    def authenticate_now(self, user: str, password: str | None) -> Principal | None:
        return stored_user(self._node.users, user, password)

    async def authenticate(self, user: str, password: str | None, peer: Peer) -> Principal | None:
        if password is None or self.is_quick(user, password):
            return self.authenticate_now(user, password)
        known = self._node.users[user]
        stored = known.password_hash, known.hashing_algorithm
        is_right = await asyncio.to_thread(passwords.matches, password, *stored)
        is_current = not known.is_deleted and known.password_hash == stored[0]
        return known if is_right and is_current else None
