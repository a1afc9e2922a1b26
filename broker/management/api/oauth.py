"""The steps by which the web UI logs in at an OpenID Connect provider. None needs a login."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated, cast

import msgspec
from aiohttp import web

from leveret.broker.definitions.exporting import Json
from leveret.broker.identity.backend import BackendError
from leveret.broker.identity.chain import Chain
from leveret.broker.identity.oauth import TokenRefused
from leveret.broker.management.http import guard
from leveret.broker.management.http.context import Context
from leveret.broker.management.http.dispatch import read_body
from leveret.broker.management.http.replies import Refusal, bad_request, reply
from leveret.broker.server.backend_settings.oauth import OAUTH
from leveret.protocol.content.strings import printable

if TYPE_CHECKING:  # They need libraries that only a broker with OAuth 2 has.
    from leveret.broker.identity.oauth.backend import OAuthBackend
    from leveret.broker.identity.oauth.web_login import Tokens, WebLogin

log = logging.getLogger("leveret.management")

CALLBACK = "js/oidc-oauth/login-callback.html"
"""As in RabbitMQ, so that a client which is registered for it needs no change."""
_MAX_BODY_BYTES = 128 * 1024
_MAX_IN_FLIGHT = 32


class _Request(msgspec.Struct):
    resource: str
    home: Annotated[str, msgspec.Meta(pattern=r"^https?://[\w.:\[\]-]+/([!-~]*/)?\Z")]
    """The UI's address, which behind a proxy only the browser knows."""
    code: str = ""
    verifier: str = ""
    nonce: str = ""
    issuer: str | None = None
    refresh_token: str = ""
    id_token: str | None = None

    @property
    def callback(self) -> str:
        return self.home + CALLBACK


_Step = Callable[["WebLogin", _Request], Awaitable[object]]


class WebLogins:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._logins: dict[str, WebLogin] = {}
        if OAUTH in context.server.settings.auth.names():
            chain = cast("Chain", context.server.runtime.hub.authenticator)
            self._backend = cast("OAuthBackend", chain.backend(OAUTH))
            self._logins = self._backend.web_logins
        self._in_flight = asyncio.Semaphore(_MAX_IN_FLIGHT)

    def routes(self) -> list[web.RouteDef]:
        steps: dict[str, _Step] = {
            "begin": self._begin,
            "finish": self._finish,
            "renew": self._renew,
            "end": self._end,
        }
        posts = [
            web.post(f"/api/auth/oauth/{name}", partial(self._take, step))
            for name, step in steps.items()
        ]
        more = [web.get(f"/{CALLBACK}", _lead_home), *posts] if self._logins else []
        return [web.get("/api/auth", self._describe), *more]

    async def _describe(self, request: web.Request) -> web.StreamResponse:
        if not self._logins:
            return reply({"oauth_enabled": False})
        settings = self._context.server.settings
        has_form = settings.oauth.ui_passwords and settings.management_basic_auth
        servers = {
            name: {
                "id": name,
                "label": login.settings.ui_label,
                "oauth_provider_url": login.provider.settings.issuer,
            }
            for name, login in self._logins.items()
        }
        return reply(
            {
                "oauth_enabled": True,
                "oauth_disable_basic_auth": not has_form,
                "oauth_resource_servers": servers,
            }
        )

    async def _take(self, step: _Step, request: web.Request) -> web.StreamResponse:
        guard.check_origin(self._context, request)
        data = await read_body(self._context, request, _MAX_BODY_BYTES)
        try:
            asked = msgspec.json.decode(data, type=_Request)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise bad_request(str(error)) from None
        if asked.resource not in self._logins:
            raise bad_request("the web UI has no login for that resource server")
        if self._in_flight.locked():
            raise Refusal(
                503, "service_unavailable", "Too many logins are waiting for the provider."
            )
        try:
            async with self._in_flight:
                return reply(await step(self._logins[asked.resource], asked))
        except TokenRefused as refusal:
            self._log(request, refusal)
            raise Refusal(403, "forbidden", f"The login was refused: {refusal}.") from None
        except BackendError as error:
            self._log(request, error)
            problem = "The broker cannot use the identity provider. Its log says why."
            raise Refusal(502, "bad_gateway", problem) from None

    async def _begin(self, login: "WebLogin", asked: _Request) -> object:
        return (await login.begin(asked.callback))._asdict()

    async def _finish(self, login: "WebLogin", asked: _Request) -> object:
        return await self._checked(
            await login.finish(
                asked.callback, asked.code, asked.verifier, asked.nonce, asked.issuer
            )
        )

    async def _renew(self, login: "WebLogin", asked: _Request) -> object:
        return await self._checked(await login.renew(asked.callback, asked.refresh_token))

    async def _end(self, login: "WebLogin", asked: _Request) -> object:
        if asked.refresh_token:
            try:
                await login.revoke(asked.callback, asked.refresh_token)
            except (TokenRefused, BackendError) as error:  # The session can still be ended.
                log.warning("a refresh token of the web UI was not revoked: %s", error)
        return {"url": await login.logout_url(asked.home, asked.id_token)}

    async def _checked(self, tokens: "Tokens") -> Json:
        """The lifetime is told as a span, since a browser's clock may be wrong."""
        user = await self._backend.verify(tokens.access_token)
        if user is None:
            raise TokenRefused(
                "the access token is not a JWT; ask the provider for one by audience"
            )
        lifetime_ms = user.expires_ms - round(time.time() * 1000) if user.expires_ms else None
        return {**msgspec.to_builtins(tokens), "lifetime_ms": lifetime_ms}

    def _log(self, request: web.Request, error: Exception) -> None:
        host = guard.peer_of(self._context, request).name
        log.warning("%s: a login to the web UI failed: %s", host, printable(str(error)))


async def _lead_home(request: web.Request) -> web.StreamResponse:
    """After the `#`, the code reaches no further log, and no Referer header."""
    place = f"../../#login?{request.rel_url.raw_query_string}"
    return web.Response(status=303, headers={"Location": place})
