"""One provider's keys, kept up with its rotations."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

from leveret.broker.identity.backend import BackendError
from leveret.broker.identity.oauth.keys import ALGORITHMS, Key, Keys, read_key_file, read_key_set
from leveret.broker.identity.oauth.provider import Provider
from leveret.broker.identity.oauth.refreshed import Clock, Refreshed
from leveret.broker.server.backend_settings.oauth import ProviderSettings
from leveret.broker.server.certificates import Certificates
from leveret.broker.server.setting_types import SettingsError, split_list
from leveret.protocol.content.strings import printable

log = logging.getLogger("leveret.auth")


class KeyRing:
    """A known key is found without waiting, so a provider that is down delays no login with one."""

    def __init__(
        self, settings: ProviderSettings, certificates: Certificates, clock: Clock = time.monotonic
    ) -> None:
        """Raises SettingsError."""
        self.provider = Provider(settings, certificates, clock=clock)
        self.algorithms = split_list(settings.algorithms) or ALGORITHMS
        if not set(self.algorithms) <= set(ALGORITHMS):
            raise SettingsError(f"oauth_algorithms takes some of {', '.join(ALGORITHMS)}")
        self._logged: set[str] = set()
        self._sources: list[Refreshed[Keys]] = []
        if settings.jwks_uri or settings.issuer:
            self._sources.append(Refreshed({}, self._download, clock))
        for key_id, path in (settings.signing_keys or {}).items():
            try:
                keys = _read_file(key_id, path)
            except BackendError as error:
                raise SettingsError(str(error)) from None
            read: Callable[[], Awaitable[Keys]] = partial(
                asyncio.to_thread, _read_file, key_id, path
            )
            self._sources.append(Refreshed(keys, read, clock))

    async def find(self, key_id: str) -> Key | None:
        """Raises BackendError if it may be among keys that cannot be read."""
        if key := self._known(key_id):
            return key
        problems = await self.refresh()
        key = self._known(key_id)
        if key is None and problems:
            raise problems[0]
        return key

    async def refresh(self) -> list[BaseException]:
        """Returns what went wrong, which has been logged."""
        readings = (source.refresh() for source in self._sources)
        results = await asyncio.gather(*readings, return_exceptions=True)
        problems = [result for result in results if isinstance(result, BaseException)]
        earlier, self._logged = self._logged, set(map(str, problems))
        for news in self._logged - earlier:
            log.warning("the OAuth 2 keys stay as they were: %s", news)
        return problems

    async def keep_fresh(self) -> None:
        """No token calls for this when a key is withdrawn."""
        while True:
            await self.refresh()
            await asyncio.sleep(self.provider.settings.key_refresh)

    async def close(self) -> None:
        for source in self._sources:
            await source.close()
        await self.provider.close()

    def _known(self, key_id: str) -> Key | None:
        return next((each.value[key_id] for each in self._sources if key_id in each.value), None)

    async def _download(self) -> Keys:
        url = await self.provider.endpoint("jwks_uri")
        document = await self.provider.get(url)
        try:
            return await asyncio.to_thread(read_key_set, document, is_public=True)
        except ValueError as error:
            raise BackendError(f"cannot use {printable(url)}: {error}") from None


def _read_file(key_id: str, path: Path) -> Keys:
    try:
        return read_key_file(key_id, path)
    except ValueError as error:
        raise BackendError(f"cannot use the signing key {path}: {error}") from None
