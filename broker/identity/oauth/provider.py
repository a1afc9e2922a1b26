"""Talking to a provider, and finding its endpoints."""

import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import urlencode

import aiohttp
import msgspec

from leveret.broker.identity.backend import BackendError
from leveret.broker.identity.oauth.refreshed import Clock, Refreshed
from leveret.broker.server.backend_settings.oauth import ProviderSettings
from leveret.broker.server.certificates import Certificates
from leveret.broker.server.setting_types import split_list
from leveret.broker.server.tls import TlsFiles, client_context
from leveret.protocol.content.strings import printable

Document = dict[str, Any]

_TIMEOUT = aiohttp.ClientTimeout(total=4)
_MAX_REPLY_BYTES = 2**20


def with_query(url: str, query: Mapping[str, str] | None) -> str:
    return f"{url}{'&' if '?' in url else '?'}{urlencode(query)}" if query else url


class Provider:
    def __init__(
        self,
        settings: ProviderSettings,
        certificates: Certificates,
        discovery_url: str | None = None,
        clock: Clock = time.monotonic,
    ) -> None:
        """Raises SettingsError."""
        self.settings = settings
        files = TlsFiles("oauth_tls_", ca=settings.tls_ca)
        self._tls = certificates.context(files, client_context) if settings.tls_verify else None
        place = f"{(settings.issuer or '').rstrip('/')}/{settings.discovery_path.lstrip('/')}"
        self._discovery_url = discovery_url or with_query(place, settings.discovery_params)
        self._discovered: Refreshed[Document] = Refreshed({}, self._discover, clock)

    def is_named(self, issuer: object) -> bool:
        """Auth0's name ends in a slash that its users seldom write."""
        names = [self.settings.issuer or "", *split_list(self.settings.other_issuers)]
        return isinstance(issuer, str) and issuer.rstrip("/") in (n.rstrip("/") for n in names)

    async def endpoint(self, name: str) -> str:
        """Raises BackendError."""
        if url := await self.optional_endpoint(name):
            return url
        raise BackendError(f"{self._discovery_url} gives no {name}")

    async def optional_endpoint(self, name: str) -> str | None:
        url = getattr(self.settings, name, None) or (await self._description()).get(name)
        if url is None or (isinstance(url, str) and self.settings.may_call(url)):
            return url
        raise BackendError(f"the {name} that {self._discovery_url} gives is not an https URL")

    async def supports(self, kind: str, feature: str) -> bool:
        listed = (await self._description()).get(f"{kind}_supported")
        return isinstance(listed, list) and feature in listed

    async def get(self, url: str) -> Document:
        status, document = await self.call(url)
        if status != 200:
            raise BackendError(f"{printable(url)} answered with the status {status}")
        if document is None:
            raise BackendError(f"{printable(url)} did not answer with a JSON object")
        return document

    async def call(
        self,
        url: str,
        form: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> tuple[int, Document | None]:
        """GET, or POST a form. No redirect is followed, as it could lead away from TLS."""
        body = bytearray()
        try:
            async with (
                aiohttp.ClientSession(timeout=_TIMEOUT) as session,
                session.request(
                    "GET" if form is None else "POST",
                    url,
                    data=form,
                    headers={"Accept": "application/json", **(headers or {})},
                    ssl=self._tls or False,
                    allow_redirects=False,
                ) as response,
            ):
                async for chunk in response.content.iter_any():
                    body += chunk
                    if len(body) > _MAX_REPLY_BYTES:
                        raise ValueError(f"its answer is over {_MAX_REPLY_BYTES} bytes")
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise BackendError(printable(f"cannot read {url}: {_cause(error)}")) from None
        try:
            return response.status, msgspec.json.decode(body, type=Document)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            return response.status, None

    async def close(self) -> None:
        await self._discovered.close()

    async def _description(self) -> Document:
        discovered = self._discovered
        if not discovered.value:
            return await discovered.refresh()
        if discovered.age_s() >= self.settings.key_refresh:
            with suppress(BackendError):
                await discovered.refresh()
        return discovered.value

    async def _discover(self) -> Document:
        document = await self.get(self._discovery_url)
        if "issuer" not in document and "jwks_uri" not in document:
            raise BackendError(f"{self._discovery_url} does not describe a provider")
        return document


def _cause(error: Exception) -> str:
    match error:
        case TimeoutError():
            return f"no answer came in {_TIMEOUT.total} s"
        case aiohttp.ClientConnectorCertificateError():
            return f"{error.certificate_error}; oauth_tls_ca names the authorities to trust"
        case aiohttp.ClientConnectorError():
            return str(error.os_error)
        case aiohttp.ClientError():  # Its text may quote the request's headers.
            return f"its answer is not whole, or not HTTP ({type(error).__name__})"
    return str(error)
