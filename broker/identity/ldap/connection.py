"""One connection to an LDAP server, which has one request under way at a time."""

import asyncio
import ssl
from typing import NamedTuple, cast

import sansldap
from sansldap import LDAPFilter, LDAPMessage, LDAPResult, LDAPResultCode, SearchScope

from leveret.broker.server.backend_settings.ldap import LdapServer

_MAX_REPLY_BYTES = 256 * 1024
_SLICE_BYTES = 2048
"""About a millisecond of decoding."""
_NO_ATTRIBUTES = "1.1"


class Search(NamedTuple):
    base: str
    scope: SearchScope
    filter: LDAPFilter
    """A structure, so there is no syntax for a name to break out of."""
    attribute: str | None = None
    """The one whose values are wanted."""


class Entry(NamedTuple):
    dn: str
    values: list[bytes]


class ServerError(OSError):
    """Like a failure of the network, it ends the connection, and the next server is tried."""


def describe(result: LDAPResult) -> str:
    code = result.result_code.name.lower().replace("_", " ")
    return f"{code} ({result.diagnostics_message:.200})" if result.diagnostics_message else code


class Connection(asyncio.Protocol):
    """Its methods raise OSError. After that, or a cancellation, it can only be closed."""

    _transport: asyncio.Transport

    def __init__(self) -> None:
        self._session = sansldap.LDAPClient()
        self._input = bytearray()
        self._room_bytes = 0  # What the request that is under way may still receive.
        self._news = asyncio.Event()
        self._end: str | None = None

    @classmethod
    async def open(cls, server: LdapServer, tls: ssl.SSLContext | None, name: str) -> "Connection":
        """`name` is the one that the server's certificate must have."""
        loop = asyncio.get_running_loop()
        at_once = tls if server.is_ldaps else None
        _, connection = await loop.create_connection(
            cls, server.host, server.port, ssl=at_once, server_hostname=name if at_once else None
        )
        if tls and not at_once:
            try:
                await connection._start_tls(tls, name)
            except BaseException:
                connection.close()
                raise
        return connection

    async def bind(self, name: str, password: str) -> LDAPResult:
        self._session.bind_simple(name, password)
        match await self._exchange():
            case [sansldap.BindResponse(result=result)]:
                return result
        raise ServerError("it answered a bind with something else")

    async def search(self, search: Search) -> tuple[LDAPResult, list[Entry]]:
        """References to other servers are left out."""
        wanted = search.attribute or _NO_ATTRIBUTES
        self._session.search_request(
            search.base, search.scope, filter=search.filter, attributes=[wanted]
        )
        *found, done = await self._exchange()
        if not isinstance(done, sansldap.SearchResultDone):
            raise ServerError("it answered a search with something else")
        return done.result, [
            Entry(each.object_name, [value for part in each.attributes for value in part.values])
            for each in found
            if isinstance(each, sansldap.SearchResultEntry)
        ]

    def close(self, reason: str = "the connection is closed") -> None:
        self._end = self._end or reason
        self._news.set()
        self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast("asyncio.Transport", transport)

    def data_received(self, data: bytes) -> None:
        self._room_bytes -= len(data)
        if self._room_bytes < 0:
            self.close(f"it sent more than {_MAX_REPLY_BYTES} bytes, or what was not asked for")
        else:
            self._input += data
            self._news.set()

    def connection_lost(self, error: Exception | None) -> None:
        self._end = self._end or str(error or "it closed the connection")
        self._news.set()

    async def _start_tls(self, tls: ssl.SSLContext, name: str) -> None:
        self._session.extended_request(sansldap.ExtendedOperations.LDAP_START_TLS.value)
        match await self._exchange():
            case [sansldap.ExtendedResponse(result=result)]:
                if result.result_code is not LDAPResultCode.SUCCESS:
                    raise ServerError(f"it refused StartTLS: {describe(result)}")
            case _:
                raise ServerError("it answered StartTLS with something else")
        # Anybody could have written what came in the clear, so none of it may be read later.
        self._session = sansldap.LDAPClient()
        secured = await asyncio.get_running_loop().start_tls(
            self._transport, self, tls, server_hostname=name
        )
        if secured is None:
            raise ServerError("it closed the connection")
        self._transport = secured

    async def _exchange(self) -> list[LDAPMessage]:
        """Send the session's request, and return all of its reply."""
        if self._end is not None:
            raise ServerError(self._end)
        self._room_bytes = _MAX_REPLY_BYTES
        self._transport.write(self._session.data_to_send())
        reply: list[LDAPMessage] = []
        while not (reply and hasattr(reply[-1], "result")):
            reply += self._decode(await self._read())
        self._room_bytes = 0
        if self._input:
            raise ServerError("it sent what was not asked for")
        return reply

    async def _read(self) -> bytes:
        if self._input:
            await asyncio.sleep(0)
        while not self._input:
            if self._end is not None:
                raise ServerError(self._end)
            self._news.clear()
            await self._news.wait()
        data = bytes(self._input[:_SLICE_BYTES])
        del self._input[:_SLICE_BYTES]
        return data

    def _decode(self, data: bytes) -> list[LDAPMessage]:
        try:
            return self._session.receive(data)
        except (sansldap.LDAPError, LookupError) as error:
            raise ServerError(f"its reply is not valid: {error!s:.200}") from None
