"""The backend that asks a web service, by RabbitMQ's protocol: a form in, allow or deny out."""

import logging
import ssl
from functools import partial
from urllib.parse import urlencode

import aiohttp
from yarl import URL

from leveret.broker.auth.login import Peer
from leveret.broker.auth.principal import Principal
from leveret.broker.identity.asking import AskedPrincipal
from leveret.broker.identity.backend import Backend, BackendError, Question
from leveret.broker.server.backend_settings.http import PATHS, HttpBackendSettings
from leveret.broker.server.certificates import Certificates
from leveret.broker.server.setting_types import SettingsError, split_list
from leveret.broker.server.settings import Settings
from leveret.broker.server.tls import TlsFiles, client_context
from leveret.protocol.content.strings import to_bytes

log = logging.getLogger("leveret.auth")

_MOST_ANSWER_BYTES = 16 * 1024
_FORM = {"Content-Type": "application/x-www-form-urlencoded"}
_VERSIONS = {"1.2": ssl.TLSVersion.TLSv1_2, "1.3": ssl.TLSVersion.TLSv1_3}


class HttpBackend(Backend):
    name = "http"

    def __init__(self, settings: Settings, certificates: Certificates) -> None:
        self._settings = own = settings.auth_http
        gives_rights = any(step.authorization == self.name for step in settings.auth.steps())
        for path in PATHS if gives_rights else PATHS[:1]:
            if getattr(own, path) is None:
                raise SettingsError(f"the http backend needs auth_http_{path}")
        self._urls = {path: _url(path, url) for path in PATHS if (url := getattr(own, path))}
        uses_tls = any(url.scheme == "https" for url in self._urls.values())
        files, make = TlsFiles.of(settings, "auth_http_tls_"), partial(_client_context, own)
        self._tls = certificates.context(files, make) if uses_tls else None
        self._session: aiohttp.ClientSession | None = None
        self.timeout_s = own.request_timeout / 1000

    async def authenticate(self, user: str, password: str | None, peer: Peer) -> Principal | None:
        fields = {"username": user} | ({} if password is None else {"password": password})
        tags = await self._ask("user_path", fields | _client_fields(peer)) if user else None
        if tags is None:
            return None
        principal = AskedPrincipal(user, self.name)
        principal.tags = tags
        return principal

    async def authorize(self, user: str, password: str | None, peer: Peer) -> Principal | None:
        """As in RabbitMQ, the service sees the login, but its tags do not count."""
        is_known = await self.authenticate(user, password, peer) is not None
        return AskedPrincipal(user, self.name) if is_known else None

    async def answer(self, principal: Principal, question: Question, peer: Peer) -> bool:
        assert isinstance(principal, AskedPrincipal)
        fields = {"username": principal.name, "vhost": question.vhost}
        if question.kind == "vhost":
            fields["ip"] = peer.host()
        else:
            fields |= {"resource": question.kind, "name": question.name}
            fields["permission"] = question.right
        fields["tags"] = " ".join(principal.proven_tags + principal.tags)
        fields |= _client_fields(peer, "variable_map." if question.kind == "topic" else "")
        if question.kind == "topic":
            fields["routing_key"] = question.routing_key
            fields["variable_map.username"] = principal.name
            fields["variable_map.vhost"] = question.vhost
        path = f"{question.kind}_path" if question.kind in ("vhost", "topic") else "resource_path"
        rest = await self._ask(path, fields)
        if rest:
            raise BackendError(f"auth_http_{path} said more than allow")
        return rest is not None

    async def close(self) -> None:
        if self._session is not None:
            await self._session.close()

    async def _ask(self, path: str, fields: dict[str, str]) -> list[str] | None:
        """The words after "allow", or None for "deny"."""
        form = urlencode({name: to_bytes(value) for name, value in fields.items()})
        try:
            try:
                body = await self._request(path, form)
            except (aiohttp.ServerDisconnectedError, aiohttp.ClientConnectionResetError):
                body = await self._request(path, form)  # It had closed an idle connection.
        except aiohttp.ClientConnectorError as error:
            raise BackendError(f"auth_http_{path}: {error}") from None
        except aiohttp.ClientError as error:  # These may quote the URL, and so the password.
            raise BackendError(f"auth_http_{path}: {type(error).__name__}") from None
        verdict, *rest = body.decode(errors="replace").split() or [""]
        if verdict.lower() == "allow":
            return [word.lower() for word in rest]
        if verdict.lower() != "deny":
            raise BackendError(f"auth_http_{path} said neither allow nor deny")
        if rest:
            user, reason = fields["username"][:255], " ".join(rest)[:255]
            log.info("auth_http_%s denied user %r: %r", path, user, reason)
        return None

    async def _request(self, path: str, form: str) -> bytes:
        url, is_post = self._urls[path], self._settings.method == "post"
        if not is_post:
            url = URL(f"{url}{'&' if url.query_string else '?'}{form}", encoded=True)
        async with self._open_session().request(
            self._settings.method,
            url,
            data=form if is_post else None,
            headers=_FORM if is_post else None,
            allow_redirects=False,
            server_hostname=self._settings.tls_server_name if url.scheme == "https" else None,
        ) as response:
            if response.status not in (200, 201):
                raise BackendError(f"auth_http_{path} answered with status {response.status}")
            body = b""
            async for chunk in response.content.iter_any():
                body += chunk
                if len(body) > _MOST_ANSWER_BYTES:
                    raise BackendError(f"auth_http_{path} said over {_MOST_ANSWER_BYTES} bytes")
            return body

    def _open_session(self) -> aiohttp.ClientSession:
        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, ssl=self._tls or True),
                cookie_jar=aiohttp.DummyCookieJar(),  # One user's cookie must not vouch for others.
                timeout=aiohttp.ClientTimeout(connect=self._settings.connection_timeout / 1000),
            )
        return self._session


def _url(path: str, text: str) -> URL:
    try:
        return URL(text)
    except ValueError:
        raise SettingsError(f"auth_http_{path} must be an http:// or https:// URL") from None


def _client_context(own: HttpBackendSettings, files: TlsFiles) -> ssl.SSLContext:
    context = client_context(files)
    versions = split_list(own.tls_versions)
    context.minimum_version = _VERSIONS[min(versions)]
    context.maximum_version = _VERSIONS[max(versions)]
    if not own.tls_verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def _client_fields(peer: Peer, prefix: str = "") -> dict[str, str]:
    return {f"{prefix}client_id": peer.client_id} if peer.client_id else {}
