"""The web UI as a client of OpenID Connect: the authorization code flow, with PKCE.

The browser keeps all the state, so a login outlives a restart or a failover. The broker makes the
calls to the provider, so the client's secret stays here and the UI's pages talk to no other origin.
"""

import base64
import hashlib
import secrets
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import quote, urlsplit

import msgspec

from leveret.broker.identity.backend import BackendError
from leveret.broker.identity.oauth import TokenRefused
from leveret.broker.identity.oauth.claims import words
from leveret.broker.identity.oauth.provider import Document, Provider, with_query
from leveret.broker.identity.oauth.tokens import peek
from leveret.broker.server.backend_settings.oauth import ResourceSettings
from leveret.broker.server.certificates import Certificates
from leveret.protocol.content.strings import printable


class Attempt(NamedTuple):
    """The browser goes to `url`, and keeps the rest until it is back."""

    url: str
    state: str
    nonce: str
    verifier: str


class Tokens(msgspec.Struct, omit_defaults=True):
    access_token: str
    refresh_token: str | None = None
    id_token: str | None = None

    def __repr__(self) -> str:
        return "Tokens(...)"


class WebLogin:
    """Its calls raise BackendError, or TokenRefused if the provider says no."""

    def __init__(self, settings: ResourceSettings, certificates: Certificates) -> None:
        self.settings = settings
        own = msgspec.structs.replace(settings, issuer=settings.ui_issuer or settings.issuer)
        self.provider = Provider(own, certificates, settings.ui_discovery_url)

    async def begin(self, redirect_uri: str) -> Attempt:
        state, nonce, verifier = (secrets.token_urlsafe(32) for _ in range(3))
        challenge = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest())
        query = {
            **(self.settings.ui_authorization_params or {}),
            "response_type": "code",
            "client_id": self.settings.ui_client_id,
            "redirect_uri": redirect_uri,
            "scope": self.settings.ui_scopes,
            "state": state,
            "nonce": nonce,
            "code_challenge": challenge.decode().rstrip("="),
            "code_challenge_method": "S256",
        }
        url = with_query(await self.provider.endpoint("authorization_endpoint"), query)
        return Attempt(url, state, nonce, verifier)

    async def finish(
        self, redirect_uri: str, code: str, verifier: str, nonce: str, issuer: str | None
    ) -> Tokens:
        """`issuer` is whom the code says that it is from (RFC 9207). No other may be shown it."""
        if issuer is not None and not self.provider.is_named(issuer):
            raise TokenRefused(f"the answer came from another issuer, {issuer!r:.200}")
        grant = {"code": code, "code_verifier": verifier, "redirect_uri": redirect_uri}
        tokens = await self._redeem({"grant_type": "authorization_code", **grant}, redirect_uri)
        if "openid" in self.settings.ui_scopes.split():
            self._check_identity(tokens.id_token or "", nonce)
        return tokens

    async def renew(self, redirect_uri: str, refresh_token: str) -> Tokens:
        grant = {"grant_type": "refresh_token", "refresh_token": refresh_token}
        return await self._redeem(grant, redirect_uri)

    async def revoke(self, redirect_uri: str, refresh_token: str) -> None:
        if url := await self.provider.optional_endpoint("revocation_endpoint"):
            form = {"token": refresh_token, "token_type_hint": "refresh_token"}
            await self._post(url, form, redirect_uri)

    async def logout_url(self, home: str, id_token: str | None) -> str | None:
        """Where a browser ends its session with the provider, if it can."""
        url = await self.provider.optional_endpoint("end_session_endpoint")
        query = {"client_id": self.settings.ui_client_id, "post_logout_redirect_uri": home}
        return url and with_query(url, query | ({"id_token_hint": id_token} if id_token else {}))

    def _check_identity(self, id_token: str, nonce: str) -> None:
        """It came straight from the provider, so TLS stands in for its signature (Core 3.1.3.7)."""
        unverified = peek(id_token)
        if unverified is None:
            raise TokenRefused("the provider gave no ID token")
        claims = unverified.claims
        if not self.provider.is_named(claims.get("iss")):
            raise TokenRefused(f"the ID token is from another issuer, {claims.get('iss')!r:.200}")
        if self.settings.ui_client_id not in words(claims.get("aud")):
            raise TokenRefused("the ID token is for another client")
        if claims.get("nonce") != nonce:
            raise TokenRefused("the ID token is from another login")

    async def _redeem(self, grant: Mapping[str, str], redirect_uri: str) -> Tokens:
        url = await self.provider.endpoint("token_endpoint")
        form = {**(self.settings.ui_token_params or {}), **grant}
        try:
            return msgspec.convert(await self._post(url, form, redirect_uri), Tokens)
        except msgspec.ValidationError:
            raise BackendError(f"{printable(url)} gave no access token") from None

    async def _post(self, url: str, form: Mapping[str, str], redirect_uri: str) -> Document | None:
        client, secret = self.settings.ui_client_id, self.settings.ui_client_secret
        form, headers = {**form, "client_id": client}, {}
        if not secret:  # Entra ID serves a single-page application only at its origin.
            page = urlsplit(redirect_uri)
            headers["Origin"] = f"{page.scheme}://{page.netloc}"
        elif await self.provider.supports("token_endpoint_auth_methods", "client_secret_post"):
            form["client_secret"] = secret
        else:
            login = f"{quote(client, safe='')}:{quote(secret, safe='')}"
            headers["Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
        status, answer = await self.provider.call(url, form, headers)
        if status in (400, 401, 403) and answer and "error" in answer:
            said = answer.get("error_description") or answer["error"]
            raise TokenRefused(f"the provider said {said!r:.300}")
        if status not in (200, 204):
            raise BackendError(f"{printable(url)} answered with the status {status}")
        return answer
