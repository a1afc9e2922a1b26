"""Clients' TLS sessions, and when the broker's own certificates are valid."""

import base64
import re
import ssl
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from leveret.broker.definitions.exporting import Json
from leveret.broker.server.settings import FIELDS, Settings
from leveret.broker.server.tls import certificate_name

_PEM = re.compile(rb"-----BEGIN (?:TRUSTED )?CERTIFICATE-----(.+?)-----END", re.DOTALL)
_FIELDS = (
    *("ssl_protocol", "ssl_cipher", "ssl_hash", "ssl_key_exchange"),
    *("peer_cert_subject", "peer_cert_issuer", "peer_cert_validity"),
)
_VERSION_TAG = 0xA0
_SHORT_TIME_TAG = 0x17


class CertificateFile(NamedTuple):
    setting: str
    path: Path
    pem: bytes

    def ends_of_invalid(self, within_s: float) -> list[str]:
        """When those of its certificates end that are not valid from now until then."""
        now = datetime.now(UTC)
        try:
            validities = [_validity(base64.b64decode(text)) for text in _PEM.findall(self.pem)]
        except (ValueError, IndexError):
            validities = []
        ends = [
            f"{end:%Y-%m-%d %H:%M:%S}"
            for start, end in validities
            if start > now or (end - now).total_seconds() < within_s
        ]
        return ends if validities else ["unknown, as the file could not be read"]


def read_certificates(settings: Settings) -> list[CertificateFile]:
    """The chains and authorities of every listener."""
    files = []
    for setting in FIELDS:
        is_used = settings.etcd is not None or not setting.startswith("cluster_")
        path = getattr(settings, setting, None)
        if path and is_used and setting.endswith(("tls_cert", "tls_ca")):
            files.append(CertificateFile(setting, path, _read(path)))
    return files


def describe_tls(session: ssl.SSLObject | None) -> Json:
    """A connection's fields, which are null without TLS."""
    described: Json = dict.fromkeys(_FIELDS)
    if session is None or (cipher := session.cipher()) is None:
        return described
    described |= {"ssl_protocol": str(session.version()).lower(), **_suites()[cipher[0]]}
    peer: dict[str, Any] | None = session.getpeercert()
    if peer:
        times = (ssl.cert_time_to_seconds(peer[field]) for field in ("notBefore", "notAfter"))
        start, end = (f"{datetime.fromtimestamp(each, UTC):%Y-%m-%dT%H:%M:%SZ}" for each in times)
        described |= {
            "peer_cert_subject": certificate_name(peer, "distinguished_name"),
            "peer_cert_issuer": certificate_name({"subject": peer["issuer"]}, "distinguished_name"),
            "peer_cert_validity": f"{start} - {end}",
        }
    return described


@cache
def _suites() -> dict[str, Json]:
    """The parts of each of OpenSSL's cipher suites, spelt as Erlang does."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.set_ciphers("ALL:COMPLEMENTOFALL:@SECLEVEL=0")
    return {
        suite["name"]: {
            "ssl_cipher": str(suite["symmetric"]).replace("-", "_"),
            "ssl_hash": suite["digest"] or "aead",
            "ssl_key_exchange": "_".join(
                dict.fromkeys(str(suite[part]).partition("-")[2] for part in ("kea", "auth"))
            ),
        }
        for suite in context.get_ciphers()
    }


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""


def _validity(der: bytes) -> tuple[datetime, datetime]:
    """`ssl` tells this only of a peer. In RFC 5280 it follows the serial, algorithm and issuer."""
    _, certificate = _elements(der)[0]
    _, signed = _elements(certificate)[0]
    fields = [content for tag, content in _elements(signed) if tag != _VERSION_TAG]
    start, end = (_time(*each) for each in _elements(fields[3]))
    return start, end


def _elements(der: bytes) -> list[tuple[int, bytes]]:
    """The tag and content of each element in a run of them."""
    found = []
    while der:
        tag, size, start = der[0], der[1], 2
        if size & 0x80:
            start += size & 0x7F
            size = int.from_bytes(der[2:start])
        found.append((tag, der[start : start + size]))
        der = der[start + size :]
    return found


def _time(tag: int, text: bytes) -> datetime:
    century = "" if tag != _SHORT_TIME_TAG else "19" if text >= b"50" else "20"
    return datetime.strptime(century + text.decode(), "%Y%m%d%H%M%SZ").replace(tzinfo=UTC)
