"""A backend as a member of the chain: with its limits, its cache of logins, and its questions."""

import asyncio
import logging
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import NamedTuple, cast

from leveret.broker.auth.login import Peer
from leveret.broker.auth.principal import Principal
from leveret.broker.identity.asking import Answers, AskedPrincipal, Asker
from leveret.broker.identity.backend import Backend, BackendError
from leveret.broker.identity.calls import Calls
from leveret.broker.identity.guesses import fingerprint, keep_latest
from leveret.broker.server.backend_settings.chain import BACKENDS, ChainSettings
from leveret.broker.server.backend_settings.oauth import OAUTH, OAuthSettings
from leveret.broker.server.certificates import Certificates
from leveret.broker.server.runtime import Runtime
from leveret.broker.server.setting_types import SettingsError, split_list
from leveret.broker.server.settings import Settings
from leveret.broker.server.tasks import cancel, spawn

log = logging.getLogger("leveret.auth")

_MOST_LOGINS = 4096
_LOGIN_BYTES = 3000


def make_backends(settings: Settings, certificates: Certificates) -> list[Backend]:
    """Those that the settings name, but for the internal one. Raises SettingsError."""
    names = sorted(settings.auth.names() & BACKENDS.keys())
    if settings.oauth != OAuthSettings() and OAUTH not in names:
        log.warning("no token will log in: the oauth settings need oauth in auth_backends")
    return [_load(name)(settings, certificates) for name in names]


def _load(name: str) -> Callable[[Settings, Certificates], Backend]:
    module, _, factory = BACKENDS[name].factory.partition(":")
    try:
        return cast(
            "Callable[[Settings, Certificates], Backend]", getattr(import_module(module), factory)
        )
    except ModuleNotFoundError as error:
        raise SettingsError(
            f"the {name} backend needs the module {error.name}: install the extra leveret[{name}]"
        ) from None


class _Key(NamedTuple):
    is_proven: bool
    host: str
    """A backend may let a user into a virtual host only from some addresses."""
    client_id: str
    name: bytes
    password: bytes | None


class Member:
    def __init__(self, runtime: Runtime, backend: Backend, settings: ChainSettings) -> None:
        self.backend = backend
        self._runtime = runtime
        tally = runtime.hub.login_attempts.of_backend(backend.name)
        self._calls = Calls(backend, tally)
        is_cached, ttl_s = backend.name in split_list(settings.cache), settings.cache_ttl / 1000
        self._login_s = ttl_s if is_cached else 0
        self._refusal_s = self._login_s if settings.cache_refusals else 0
        self._asker = Asker(runtime, backend, Calls(backend, tally), ttl_s, self._refusal_s)
        self._logins: dict[_Key, tuple[float, Principal | None]] = {}  # Each with its end.
        self._under_way: dict[_Key, asyncio.Task[Principal | None]] = {}

    async def log_in(
        self, name: str, password: str | None, peer: Peer, *, is_proven: bool = False
    ) -> Principal | None:
        """If it `is_proven` by another backend, this one gives the rights. Raises BackendError."""
        if not self._login_s:
            return await self._ask(name, password, peer, is_proven)
        secret = None if password is None else fingerprint(password)
        key = _Key(is_proven, peer.host(), peer.client_id, fingerprint(name), secret)
        end_s, principal = self._logins.get(key, (0, None))
        if time.monotonic() < end_s:
            return principal
        if key not in self._under_way:
            task = spawn(self._runtime, self._ask(name, password, peer, is_proven))
            task.add_done_callback(partial(self._remember, key))
            self._under_way[key] = task
        return await asyncio.shield(self._under_way[key])

    def clear_cache(self) -> None:
        self._runtime.node.memory.client_bytes -= len(self._logins) * _LOGIN_BYTES
        self._logins.clear()
        self._asker.forget_all()

    async def close(self) -> None:
        await cancel(*self._under_way.values())
        await self._asker.tasks.cancel()
        await self.backend.close()

    async def _ask(
        self, name: str, password: str | None, peer: Peer, is_proven: bool
    ) -> Principal | None:
        async def ask() -> Principal | None:
            method = self.backend.authorize if is_proven else self.backend.authenticate
            principal = await method(name, password, peer)
            if principal is not None and not principal.name:
                raise BackendError("it accepted a user who has no name")
            return principal

        principal = await self._calls.make(ask, f"the login of user {name!r}")
        if isinstance(principal, AskedPrincipal):
            principal.answers = Answers(self._asker, principal, peer)
        return principal

    def _remember(self, key: _Key, task: asyncio.Task[Principal | None]) -> None:
        del self._under_way[key]
        if task.cancelled() or task.exception():
            return
        principal, logins, now_s = task.result(), self._logins, time.monotonic()
        before = len(logins)
        if life_s := self._refusal_s if principal is None else self._login_s:
            keep_latest(logins, key, (now_s + life_s, principal), _MOST_LOGINS)
        while logins and logins[oldest := next(iter(logins))][0] <= now_s:
            del logins[oldest]
        self._runtime.node.memory.client_bytes += (len(logins) - before) * _LOGIN_BYTES
