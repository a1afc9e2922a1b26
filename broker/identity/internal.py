"""The backend of the users that the broker stores itself.

Where a check takes a slow hash, its verdict is remembered for a while. A verdict is about one
stored `Password`, so it says nothing once the user has another, or has gone.
"""

import asyncio
from itertools import islice
from typing import NamedTuple

from leveret.broker.auth import passwords
from leveret.broker.auth.login import Peer, stored_user
from leveret.broker.auth.passwords import Password
from leveret.broker.auth.principal import INTERNAL, Principal
from leveret.broker.engine.node.node import Node
from leveret.broker.engine.operations import admin
from leveret.broker.identity.backend import Backend
from leveret.broker.identity.guesses import fingerprint
from leveret.broker.server.hasher import Hasher

_REMEMBERED_S = 60
_MOST_VERDICTS = 10_000
_VERDICT_BYTES = 600
_NO_PASSWORD = Password()


class _Verdict(NamedTuple):
    stored: Password
    is_right: bool
    expiry: asyncio.TimerHandle


class InternalBackend(Backend):
    name = INTERNAL
    timeout_s = 60
    max_calls = 10_000
    """They wait in the hasher, which lets hosts take turns."""

    def __init__(self, node: Node, hasher: Hasher) -> None:
        self._node = node
        self._hasher = hasher
        self._verdicts: dict[bytes, _Verdict] = {}  # The oldest first.
        self._checks: dict[bytes, asyncio.Event] = {}

    def is_quick(self, user: str, password: str | None) -> bool:
        """Whether `authenticate_now` may take the place of `authenticate`."""
        return not self._stored(user).hash or self.is_settled(user, password)

    def is_settled(self, user: str, password: str | None) -> bool:
        """Whether `authenticate` would compute no slow hash, not even for show."""
        return not password or not self._is_slow(user) or self._recall(user, password) is not None

    def authenticate_now(self, user: str, password: str | None) -> Principal | None:
        if password and self._is_slow(user):
            return self._node.users.get(user) if self._recall(user, password) else None
        return stored_user(self._node.users, user, password)

    async def authenticate(self, user: str, password: str | None, peer: Peer) -> Principal | None:
        """Of those who bring the same name and password at once, one checks it for all."""
        while password and not self.is_settled(user, password):
            key = _key(user, password)
            if key in self._checks:
                await self._checks[key].wait()
                continue
            self._checks[key] = asyncio.Event()
            try:
                self._remember(key, *await self._check(user, password, peer.host()))
            finally:
                self._checks.pop(key).set()
        return self.authenticate_now(user, password)

    async def close(self) -> None:
        for key in list(self._verdicts):
            self._forget(key)

    async def _check(self, user: str, password: str, host: str) -> tuple[Password, bool]:
        """Right or wrong, and whether or not there is such a user, it takes a slow hash."""
        stored, tried = self._stored(user), self._tried(user)
        is_right = await self._hasher.matches(password, tried, host) and tried is stored
        if passwords.needs_upgrade(tried, self._node.hashing_algorithm):
            stronger = await self._hasher.upgraded(tried, password, host)
            if is_right and self._node.shard == 0:  # The others only have copies.
                admin.upgrade_password(self._node, user, stored, stronger)
                return stronger, True
        return stored, is_right

    def _stored(self, user: str) -> Password:
        known = self._node.users.get(user)
        return _NO_PASSWORD if known is None else known.password

    def _tried(self, user: str) -> Password:
        """A name with no password borrows some user's, so that its refusal takes as long."""
        stored, users = self._stored(user), self._node.users
        if stored.hash or not users:
            return stored
        place = int.from_bytes(fingerprint(user)) % len(users)
        return next(islice(users.values(), place, None)).password

    def _is_slow(self, user: str) -> bool:
        usual = self._node.hashing_algorithm
        return passwords.is_slow(usual) or passwords.is_slow(self._tried(user).algorithm)

    def _recall(self, user: str, password: str) -> bool | None:
        verdict = self._verdicts.get(_key(user, password))
        return verdict.is_right if verdict and verdict.stored is self._stored(user) else None

    def _remember(self, key: bytes, stored: Password, is_right: bool) -> None:
        self._forget(key)
        if len(self._verdicts) >= _MOST_VERDICTS:
            self._forget(next(iter(self._verdicts)))
        expiry = asyncio.get_running_loop().call_later(_REMEMBERED_S, self._forget, key)
        self._verdicts[key] = _Verdict(stored, is_right, expiry)
        self._node.memory.client_bytes += _VERDICT_BYTES

    def _forget(self, key: bytes) -> None:
        if verdict := self._verdicts.pop(key, None):
            verdict.expiry.cancel()
            self._node.memory.client_bytes -= _VERDICT_BYTES


def _key(user: str, password: str) -> bytes:
    return fingerprint(user) + fingerprint(password)
