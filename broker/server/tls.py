"""TLS: the server's certificate, and the names in clients' certificates."""

import logging
import re
import ssl
from collections.abc import Callable
from pathlib import Path
from typing import Any

from leveret.broker.server.setting_types import SettingsError, split_list
from leveret.broker.server.settings import Tls
from leveret.protocol.content.strings import printable

log = logging.getLogger("leveret.server")

_VERSIONS = {"1.2": ssl.TLSVersion.TLSv1_2, "1.3": ssl.TLSVersion.TLSv1_3}
_ALTERNATIVE_NAMES = {
    "san_dns": "DNS",
    "san_email": "email",
    "san_ip": "IP Address",
    "san_uri": "URI",
}

# RabbitMQ writes other attributes' names in capitals.
_ABBREVIATIONS = {
    "commonName": "CN",
    "countryName": "C",
    "domainComponent": "DC",
    "localityName": "L",
    "organizationName": "O",
    "organizationalUnitName": "OU",
    "stateOrProvinceName": "ST",
    "streetAddress": "STREET",
    "surname": "SN",
    "userId": "UID",
}


def server_context(tls: Tls) -> ssl.SSLContext | None:
    """None if there is no certificate. Raises SettingsError."""
    if (cert := tls.cert) is None:
        return None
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

    def password() -> str:
        if tls.key_password is None:
            raise OSError(0, f"it is encrypted; set {tls.prefix}key_password")
        return tls.key_password

    # OpenSSL does not say which of the pair it failed on, so the certificate is tried alone first.
    _load(tls, "cert", cert, ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_verify_locations)
    _load(tls, "key", tls.key or cert, lambda path: context.load_cert_chain(cert, path, password))
    if tls.ca is not None:
        _load(tls, "ca", tls.ca, context.load_verify_locations)
        if tls.verify:
            context.verify_mode = ssl.CERT_REQUIRED if tls.require_cert else ssl.CERT_OPTIONAL
    return context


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


def _load(tls: Tls, part: str, path: Path, load: Callable[[Path], None]) -> None:
    setting = tls.prefix + part
    try:
        load(path)
    except ssl.SSLError as error:
        wanted = "private key" if part == "key" else "certificate"
        if error.reason is None or re.search("PEM|NO_CERTIFICATE_OR", error.reason):
            problem = f"it holds no {wanted} in PEM format"
            if part == "key" and tls.key_password is not None:
                problem += f" that {setting}_password opens"
        elif re.search("MISMATCH|NO_CERTIFICATE_ASSIGNED", error.reason):
            problem = f"it is not the key of {tls.prefix}cert"
        else:
            problem = error.reason.lower().replace("_", " ")
        raise SettingsError(f"cannot use {setting} {path}: {problem}") from None
    except OSError as error:
        raise SettingsError(f"cannot use {setting} {path}: {error.strerror}") from None


def certificate_name(certificate: dict[str, Any] | None, login_from: str) -> str | None:
    """The user that a verified certificate stands for: by default its subject, by RFC 4514."""
    if not certificate:
        return None
    if kind := _ALTERNATIVE_NAMES.get(login_from):
        names = certificate.get("subjectAltName", ())
        return next((name for each, name in names if each == kind), None)
    subject = certificate.get("subject", ())
    if login_from == "common_name":
        parts = [value for group in subject for name, value in group if name == "commonName"]
    else:
        parts = ["+".join(_attribute(*pair) for pair in group) for group in reversed(subject)]
    return ",".join(parts) or None


def _attribute(name: str, value: str) -> str:
    value = re.sub(r'[,+"\\<>;]|\A[ #]| \Z', r"\\\g<0>", value)
    value = re.sub(r"[\x00-\x1f\x7f]", lambda match: f"\\{ord(match[0]):02X}", value)
    return f"{_ABBREVIATIONS.get(name, name.upper())}={value}"
