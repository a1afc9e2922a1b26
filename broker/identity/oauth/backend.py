"""The chain's way in."""

import logging

from leveret.broker.auth.login import Peer
from leveret.broker.auth.principal import Principal
from leveret.broker.identity.backend import Backend
from leveret.broker.identity.oauth import TokenRefused
from leveret.broker.identity.oauth.key_ring import KeyRing
from leveret.broker.identity.oauth.scopes import TokenUser
from leveret.broker.identity.oauth.tokens import Resource, verify
from leveret.broker.identity.oauth.web_login import WebLogin
from leveret.broker.server.backend_settings.oauth import OAUTH
from leveret.broker.server.certificates import Certificates
from leveret.broker.server.settings import Settings
from leveret.broker.server.tasks import Pace, Tasks

log = logging.getLogger("leveret.auth")


class OAuthBackend(Backend):
    name = OAUTH
    takes_tokens = True
    max_calls = 10_000
    """Tokens with unknown keys all wait for one reading, and must leave room for the others."""

    def __init__(self, settings: Settings, certificates: Certificates) -> None:
        self._rings: list[KeyRing] = []
        self._resources: list[Resource] = []
        for name, own in settings.oauth.resources().items():
            provider = own.provider()
            ring = next((each for each in self._rings if each.provider.settings == provider), None)
            if ring is None:
                self._rings.append(ring := KeyRing(provider, certificates))
            self._resources.append(Resource(name, own, ring))
        self.web_logins = {
            each.id: WebLogin(each.settings, certificates)
            for each in self._resources
            if each.settings.ui_client_id
        }
        """By resource server."""
        self._pace = Pace()
        self._tasks = Tasks()

    def start(self) -> None:
        for ring in self._rings:
            self._tasks.spawn(None, ring.keep_fresh())

    async def authenticate(self, user: str, password: str | None, peer: Peer) -> Principal | None:
        """The token names the user, so the name that comes with it counts for nothing."""
        try:
            return await self.verify(password or "")
        except TokenRefused as refusal:
            log.warning("%s: a token was refused: %s", peer.name, refusal)
            return None

    async def verify(self, token: str) -> TokenUser | None:
        return await verify(token.strip(), self._resources, self._pace)

    async def close(self) -> None:
        await self._tasks.cancel()
        for ring in self._rings:
            await ring.close()
        for login in self.web_logins.values():
            await login.provider.close()
