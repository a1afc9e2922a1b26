"""Certificates that renew while the broker runs.

Files are compared by what they hold, since a swapped link may lead to one of the same size and
time. A change makes a whole new context. That knows nothing of the old one's sessions, so none is
resumed on the word of an authority that has gone. Connections keep the context that they began in.
"""

import asyncio
import hashlib
import logging
import re
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self

from leveret.broker.server.setting_types import SettingsError
from leveret.broker.server.settings import Settings
from leveret.broker.server.tasks import Tasks
from leveret.broker.server.tls import TlsFiles
from leveret.broker.server.x509 import Validity, validities
from leveret.protocol.content.strings import printable

log = logging.getLogger("leveret.server")

MakeContext = Callable[[TlsFiles], ssl.SSLContext]

_CUT_HEADING = re.compile(rb"-{1,5}(B[A-Z0-9 ]*-{0,5})?")
"""OpenSSL takes a last line like this for a remark, and not for a certificate that is missing."""


class CertificateFile(NamedTuple):
    """As it was when it was loaded."""

    setting: str
    path: Path
    is_of_authorities: bool
    validities: list[Validity]
    is_outdated: bool = False
    """Whether it, or a file that goes with it, has changed since to something unusable."""


class _Loaded(NamedTuple):
    context: ssl.SSLContext
    fingerprint: str
    certificates: dict[str, CertificateFile]

    def is_valid_now(self) -> bool:
        own = self.certificates.get("cert")
        return own is None or own.validities[0].covers()


class RenewingContext(ssl.SSLContext):
    """Stands in for a context, and begins each connection in the latest good one."""

    def __new__(cls, files: TlsFiles, make: MakeContext) -> Self:
        return super().__new__(cls, ssl.PROTOCOL_TLS_CLIENT)

    def __init__(self, files: TlsFiles, make: MakeContext) -> None:
        """Reads the files. Raises SettingsError."""
        self._files = files
        self._problem = ""
        """Why the files, as they are now, are not in use."""
        self._make = make
        self._loaded = self._load()
        self._last_seen = self._loaded.fingerprint

    def wrap_bio(self, *arguments: Any, **options: Any) -> ssl.SSLObject:
        return self._loaded.context.wrap_bio(*arguments, **options)

    def wrap_socket(self, *arguments: Any, **options: Any) -> ssl.SSLSocket:
        return self._loaded.context.wrap_socket(*arguments, **options)

    def in_use(self) -> list[CertificateFile]:
        files = self._loaded.certificates.values()
        return [each._replace(is_outdated=bool(self._problem)) for each in files]

    async def renew_if_settled(self) -> None:
        """Once changed files look the same twice: a chain can be cut between two certificates."""
        before, self._last_seen = self._last_seen, await asyncio.to_thread(self._look)
        if self._last_seen == self._loaded.fingerprint:
            self._problem = ""
        elif self._last_seen == before:
            await self.renew()

    async def renew(self) -> None:
        try:
            loaded = await asyncio.to_thread(self._load_successor)
        except SettingsError as error:
            if str(error) != self._problem:
                log.warning("keeping the certificates that are in use: %s", printable(str(error)))
            self._problem = str(error)
            return
        if loaded.fingerprint != self._loaded.fingerprint:
            names = (f"{each.setting} {each.path}" for each in loaded.certificates.values())
            log.info("renewed %s", printable(" and ".join(names)))
        self._loaded, self._problem = loaded, ""

    def _look(self) -> str:
        try:
            return _fingerprint(self._files.read())
        except SettingsError as error:
            return str(error)

    def _load_successor(self) -> _Loaded:
        loaded = self._load()
        if self._loaded.is_valid_now() and not loaded.is_valid_now():
            with self._files.blaming("cert"):
                raise ValueError("it has expired, or is not valid yet")
        return loaded

    def _load(self) -> _Loaded:
        """`ssl` reads the files by itself, so a read before and after tells what it got."""
        contents = self._files.read()
        context = self._make(self._files)
        for part, content in self._files.read().items():
            with self._files.blaming(part):
                if content != contents[part]:
                    raise ValueError("it changed while it was being read")
        parts: list[str] = [part for part in ("cert", "ca") if part in contents]
        described = {part: self._describe(part, contents[part]) for part in parts}
        return _Loaded(context, _fingerprint(contents), described)

    def _describe(self, part: str, pem: bytes) -> CertificateFile:
        with self._files.blaming(part):
            if _CUT_HEADING.fullmatch(pem.rpartition(b"\n")[2]):
                raise ValueError("it is cut short")
            if not (found := validities(pem)):
                raise ValueError("it holds no certificate in PEM format")
        path = self._files.paths()[part]
        return CertificateFile(self._files.setting(part), path, part == "ca", found)


def _fingerprint(contents: dict[str, bytes]) -> str:
    return "".join(hashlib.sha256(each).hexdigest() for each in contents.values())


class Certificates:
    """The contexts of one broker. In a cluster they outlast its terms, and so do the good files."""

    def __init__(self) -> None:
        self._contexts: dict[TlsFiles, RenewingContext] = {}
        self._turn = asyncio.Lock()

    def context(self, files: TlsFiles, make: MakeContext) -> RenewingContext:
        """The files are loaded when they are first asked for. Raises SettingsError."""
        if files not in self._contexts:
            self._contexts[files] = RenewingContext(files, make)
        return self._contexts[files]

    def in_use(self) -> list[CertificateFile]:
        return [each for context in self._contexts.values() for each in context.in_use()]

    async def renew(self) -> None:
        """At once, and even if no file has changed, since the system's authorities may have."""
        async with self._turn:
            for context in list(self._contexts.values()):
                await context.renew()

    async def keep_renewing(self, interval_s: float) -> None:
        while True:
            await asyncio.sleep(interval_s)
            async with self._turn:
                for context in list(self._contexts.values()):
                    await context.renew_if_settled()


@asynccontextmanager
async def renewing(settings: Settings) -> AsyncIterator[Certificates]:
    certificates, tasks = Certificates(), Tasks()
    tasks.spawn(None, certificates.keep_renewing(settings.tls_refresh_interval / 1000))
    try:
        yield certificates
    finally:
        await tasks.cancel()
