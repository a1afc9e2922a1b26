"""The servers as one directory, reached through a bounded pool of connections.

A request goes to the server that last worked, and then to each of the others. Referrals are never
followed, so a password goes only to the servers that the settings name.
"""

import asyncio
import logging
import ssl
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import TypeVar

from sansldap import LDAPResult
from sansldap import LDAPResultCode as Code

from leveret.broker.identity.backend import BackendError
from leveret.broker.identity.ldap.connection import Connection, Entry, Search, ServerError, describe
from leveret.broker.server.backend_settings.ldap import LdapServer, LdapSettings
from leveret.broker.server.certificates import Certificates
from leveret.broker.server.settings import Settings
from leveret.broker.server.tls import TlsFiles, client_context
from leveret.protocol.content.strings import printable

log = logging.getLogger("leveret.auth")

T = TypeVar("T")

_PATIENCE_S = 5
"""However long a request may wait for a server, after this the later ones go elsewhere."""

# By name, since the library makes a code that it does not know equal to SUCCESS.
_SUCCESS = Code.SUCCESS.name
_NO_ENTRY = {Code.NO_SUCH_OBJECT.name, Code.INVALID_DN_SYNTAX.name}
_UNSEEN = _NO_ENTRY | {Code.REFERRAL.name, Code.INSUFFICIENT_ACCESS_RIGHTS.name}
_REFUSED = _NO_ENTRY | {Code.INVALID_CREDENTIALS.name, Code.INAPPROPRIATE_AUTHENTICATION.name}
_TRY_ELSEWHERE = {Code.BUSY.name, Code.UNAVAILABLE.name}


class Account:
    """Whom to bind as. With no name, nobody."""

    def __init__(self, name: str = "", password: str = "") -> None:
        self.name = name
        self.password = password
        self.mark = object()
        """What a connection remembers of it, which is not its password."""


class BindRefused(BackendError):
    def __init__(self, account: Account) -> None:
        super().__init__(f"the directory refuses the password of {account.name!r}")


class _Pooled:
    def __init__(self, connection: Connection, server: LdapServer) -> None:
        self.connection = connection
        self.server = server
        self.bound_as: object = None


class Directory:
    """Its requests raise BackendError."""

    def __init__(self, settings: Settings, certificates: Certificates) -> None:
        """Raises SettingsError."""
        self._settings = own = settings.ldap
        self._servers = own.server_list()
        """The one to try first is first."""
        files = TlsFiles.of(settings, "ldap_tls_")
        self._tls = certificates.context(files, partial(_tls_context, own))
        self._room = asyncio.Semaphore(own.connections)
        self._idle: dict[_Pooled, asyncio.TimerHandle] = {}
        """Each with the timer that closes it. The last to be used is last."""

    async def accepts(self, account: Account) -> bool:
        """Whether the password is right."""
        return await self._request(account, lambda pooled: _bind(pooled, account))

    async def search(self, account: Account, search: Search) -> list[Entry] | None:
        """None if its base is missing, hidden, or on another server."""
        return await self._request(account, lambda pooled: _search(pooled, account, search))

    def close(self) -> None:
        for pooled in list(self._idle):
            self._discard(pooled)

    async def _request(self, account: Account, work: Callable[[_Pooled], Awaitable[T]]) -> T:
        problems = []
        async with self._room:
            for server, pooled in self._attempts(account):
                try:
                    return await self._attempt(server, pooled, work)
                except OSError as error:
                    if pooled and not isinstance(error, TimeoutError):
                        continue  # Servers close connections that they find idle.
                    problems.append(f"{server.url}: {str(error) or 'it did not answer in time'}")
                    self._pass_over(server, problems[-1])
        raise BackendError("; ".join(dict.fromkeys(problems)))

    def _attempts(self, account: Account) -> Iterator[tuple[LdapServer, _Pooled | None]]:
        """A connection that is open, if there is one, and then a new one to each server."""
        if self._idle:
            pooled = max(reversed(self._idle), key=lambda each: each.bound_as is account.mark)
            self._idle.pop(pooled).cancel()
            yield pooled.server, pooled
        for server in list(self._servers):
            yield server, None

    async def _attempt(
        self, server: LdapServer, pooled: _Pooled | None, work: Callable[[_Pooled], Awaitable[T]]
    ) -> T:
        settings = self._settings
        tls = self._tls if server.is_ldaps or settings.starttls else None
        problem = f"{server.url} was silent for {_PATIENCE_S} s"
        alarm = asyncio.get_running_loop().call_later(_PATIENCE_S, self._pass_over, server, problem)
        try:
            async with asyncio.timeout(settings.timeout / 1000):
                if pooled is None:
                    name = settings.tls_name or server.host
                    pooled = _Pooled(await Connection.open(server, tls, name), server)
                result = await work(pooled)
        except BaseException:
            if pooled is not None:
                pooled.connection.close()
            raise
        finally:
            alarm.cancel()
        self._keep(pooled)
        return result

    def _pass_over(self, server: LdapServer, problem: str) -> None:
        for pooled in [each for each in self._idle if each.server is server]:
            self._discard(pooled)
        if server is self._servers[0] and len(self._servers) > 1:
            self._servers.append(self._servers.pop(0))
            log.warning("turning to %s, after %s", self._servers[0].url, printable(problem))

    def _keep(self, pooled: _Pooled) -> None:
        seconds = self._settings.idle_timeout / 1000
        self._idle[pooled] = asyncio.get_running_loop().call_later(seconds, self._discard, pooled)

    def _discard(self, pooled: _Pooled) -> None:
        self._idle.pop(pooled).cancel()
        pooled.connection.close()


async def _bind(pooled: _Pooled, account: Account) -> bool:
    if account.name and not account.password:
        return False  # Many servers would take it for an anonymous bind, and accept it.
    pooled.bound_as = None
    result = await pooled.connection.bind(account.name, account.password)
    if result.result_code.name == _SUCCESS:
        pooled.bound_as = account.mark
    elif result.result_code.name not in _REFUSED:
        raise _failure(pooled, "a bind", result)
    return pooled.bound_as is not None


async def _search(pooled: _Pooled, account: Account, search: Search) -> list[Entry] | None:
    if pooled.bound_as is not account.mark and not await _bind(pooled, account):
        raise BindRefused(account)
    result, entries = await pooled.connection.search(search)
    if result.result_code.name == _SUCCESS:
        return entries
    if result.result_code.name in _UNSEEN:
        return None
    raise _failure(pooled, "a search", result)


def _failure(pooled: _Pooled, request: str, result: LDAPResult) -> Exception:
    problem = f"{request} failed: {describe(result)}"
    if result.result_code.name in _TRY_ELSEWHERE:
        return ServerError(problem)
    return BackendError(f"{pooled.server.url}: {problem}")


def _tls_context(settings: LdapSettings, files: TlsFiles) -> ssl.SSLContext:
    context = client_context(files)
    if settings.tls_require_1_3:
        context.minimum_version = ssl.TLSVersion.TLSv1_3
    if not settings.tls_verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context
