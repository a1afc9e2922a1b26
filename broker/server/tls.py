"""TLS contexts, made from files. `certificates.py` makes them again when those change."""

import logging
import re
import ssl
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from leveret.broker.server.setting_types import SettingsError, read_secret, split_list
from leveret.broker.server.settings import Settings, Tls
from leveret.protocol.content.strings import printable
from leveret.storage.sizes import MIB

log = logging.getLogger("leveret.server")

_VERSIONS = {"1.2": ssl.TLSVersion.TLSv1_2, "1.3": ssl.TLSVersion.TLSv1_3}
_MAX_FILE_BYTES = 8 * MIB


@dataclass(frozen=True)
class TlsFiles:
    """What one context is made from. Its methods read files, and raise SettingsError."""

    prefix: str
    """With a field's name after it, it is that of a setting."""
    cert: Path | None = None
    key: Path | None = None
    ca: Path | None = None
    key_password: str | None = field(default=None, repr=False)
    key_password_file: Path | None = None

    @classmethod
    def of(cls, settings: Settings, prefix: str) -> Self:
        given = (settings.value(prefix + part) for part in ("cert", "key", "ca", "key_password"))
        cert, key, ca, password = given
        file = dict(settings.secret_files).get(f"{prefix}key_password")
        return cls(prefix, cert, key, ca, password, file)

    def setting(self, part: str) -> str:
        return self.prefix + part

    def paths(self) -> dict[str, Path]:
        parts = "cert", "key", "ca", "key_password_file"
        return {part: path for part in parts if (path := getattr(self, part))}

    def read(self) -> dict[str, bytes]:
        """What each file holds, by its field's name."""
        contents = {}
        for part, path in self.paths().items():
            with self.blaming(part):
                status = path.stat()
                if not stat.S_ISREG(status.st_mode):  # A pipe would hold a thread for ever.
                    raise OSError(0, "it is not a file")
                if status.st_size > _MAX_FILE_BYTES:
                    raise OSError(0, f"it is larger than {_MAX_FILE_BYTES // MIB} MiB")
                contents[part] = path.read_bytes()
        return contents

    def load(self, context: ssl.SSLContext) -> ssl.SSLContext:
        if self.cert is not None:
            # OpenSSL does not say which of the pair it failed on, so one is tried alone first.
            with self.blaming("cert"):
                ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_verify_locations(self.cert)
            with self.blaming("key"):
                context.load_cert_chain(self.cert, self.key, self._password)
        if self.ca is not None:
            with self.blaming("ca"):
                context.load_verify_locations(self.ca)
        return context

    @contextmanager
    def blaming(self, part: str) -> Iterator[None]:
        """Name this file in the error, for whatever goes wrong."""
        try:
            yield
        except (OSError, ValueError) as error:
            place = f"{self.setting(part)} {getattr(self, part) or self.cert}"
            raise SettingsError(f"cannot use {place}: {self._explain(part, error)}") from None

    def _explain(self, part: str, error: OSError | ValueError) -> str:
        if not isinstance(error, ssl.SSLError):
            return str(getattr(error, "strerror", error))
        if error.reason is None or re.search("PEM|NO_CERTIFICATE_OR", error.reason):
            if part != "key":
                return "it holds no certificate in PEM format, or a damaged one"
            opened = f" that {self.setting('key_password')} opens" if self.key_password else ""
            return f"it holds no private key in PEM format{opened}"
        if re.search("MISMATCH|NO_CERTIFICATE_ASSIGNED", error.reason):
            return f"it is not the key of {self.setting('cert')}"
        return error.reason.lower().replace("_", " ")

    def _password(self) -> str:
        """Without this, OpenSSL would ask at the terminal."""
        if self.key_password_file is not None:  # It may be renewed with its key.
            return read_secret(self.key_password_file, self.setting("key_password_file"))
        if not self.key_password:
            raise OSError(0, f"it is encrypted; set {self.setting('key_password')}")
        return self.key_password


def client_context(files: TlsFiles) -> ssl.SSLContext:
    """It trusts the system's authorities, unless it is given others."""
    with files.blaming("ca"):
        context = ssl.create_default_context(cafile=files.ca)
    return replace(files, ca=None).load(context)


def server_context(tls: Tls, files: TlsFiles) -> ssl.SSLContext:
    """For a port that clients use."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.options |= ssl.OP_NO_RENEGOTIATION
    versions = set(split_list(tls.versions))
    if tls.ciphers:
        versions &= _limit_ciphers(context, tls)
    if not versions:
        raise SettingsError(
            f"{tls.prefix}ciphers has no suite that works with {tls.prefix}versions"
        )
    context.minimum_version = _VERSIONS[min(versions)]
    context.maximum_version = _VERSIONS[max(versions)]
    if tls.ca is not None and tls.verify:
        context.verify_mode = ssl.CERT_REQUIRED if tls.require_cert else ssl.CERT_OPTIONAL
    return files.load(context)


def _limit_ciphers(context: ssl.SSLContext, tls: Tls) -> set[str]:
    """Returns the versions that are left with a suite."""
    setting, named = f"{tls.prefix}ciphers", split_list(tls.ciphers)
    context.set_ciphers("ALL:!aNULL:!PSK:!SRP:!kDHE")
    offered = {each["name"]: each["protocol"] == "TLSv1.3" for each in context.get_ciphers()}
    if unknown := [name for name in named if name not in offered]:
        log.warning("%s has suites that are not available: %s", setting, printable(str(unknown)))
    older = [name for name in named if offered.get(name) is False]
    newer = [name for name in named if offered.get(name)]
    if older:
        context.set_ciphers(":".join(older))
    # Python cannot choose among TLS 1.3's suites, so the others are refused once they are agreed.
    preferred = next(name for name, is_newer in offered.items() if is_newer)
    if newer and preferred not in newer:
        raise SettingsError(f"{setting} must have {preferred} if it has any suite of TLS 1.3")
    context.sslobject_class = _held_to(older + newer)
    return {version for version, suites in (("1.2", older), ("1.3", newer)) if suites}


def _held_to(suites: list[str]) -> type[ssl.SSLObject]:
    class Held(ssl.SSLObject):
        def do_handshake(self) -> None:
            super().do_handshake()
            if (agreed := self.cipher()) and agreed[0] not in suites:
                raise ssl.SSLError(0, f"the cipher suite {agreed[0]} is not allowed")

    return Held
