"""Clients' TLS sessions, and when the broker's own certificates end."""

import ssl
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import cache
from typing import Any

from leveret.broker.definitions.exporting import Json
from leveret.broker.management.monitoring.exposition import Metric, Sample
from leveret.broker.server.certificates import CertificateFile
from leveret.broker.server.x509 import distinguished_name

_FIELDS = (
    *("ssl_protocol", "ssl_cipher", "ssl_hash", "ssl_key_exchange"),
    *("peer_cert_subject", "peer_cert_issuer", "peer_cert_validity"),
)


def certificate_metrics(files: list[CertificateFile]) -> Iterator[Metric]:
    if not files:
        return
    by_name: dict[tuple[str, str], list[CertificateFile]] = {}
    for each in files:  # Links may share a file, and have read it at different times.
        by_name.setdefault((each.setting, str(each.path)), []).append(each)
    ends, refusals = [], []
    for (setting, path), loads in by_name.items():
        labels = {"setting": setting, "file": path}
        end = min(validity.end for each in loads for validity in each.validities)
        ends.append(Sample(int(end.timestamp()), labels))
        refusals.append(Sample(int(any(each.is_outdated for each in loads)), labels))
    yield Metric("certificate_expiry_timestamp_seconds", "When its first certificate ends", ends)
    yield Metric("certificate_renewal_failing", "1 while changed files cannot be used", refusals)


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
            "peer_cert_subject": distinguished_name(peer["subject"]) or None,
            "peer_cert_issuer": distinguished_name(peer["issuer"]),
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
