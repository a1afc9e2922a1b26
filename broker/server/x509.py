"""What certificates say: whom a client's stands for, and when the broker's own are valid."""

import base64
import re
import ssl
from datetime import UTC, datetime
from ipaddress import ip_address
from typing import Any, NamedTuple

_PEM = re.compile(rb"-----BEGIN (?:TRUSTED |X509 )?CERTIFICATE-----([^-]+)-----END")
_VERSION_TAG = _OTHER_NAME_TAG = 0xA0
_EXTENSIONS_TAG = 0xA3
_SHORT_TIME_TAG = 0x17
_ALTERNATIVE_NAMES_ID = b"\x55\x1d\x11"
_ENCODINGS = {0x0C: "utf-8", 0x13: "ascii", 0x14: "latin-1", 0x16: "ascii", 0x1E: "utf-16-be"}
"""Of ASN.1's kinds of string, by tag."""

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


class Validity(NamedTuple):
    start: datetime
    end: datetime

    def covers(self, seconds: float = 0) -> bool:
        """Whether it is valid now, and for that much longer."""
        now = datetime.now(UTC)
        return self.start <= now and (self.end - now).total_seconds() >= seconds


def validities(pem: bytes) -> list[Validity]:
    """Of each certificate in a file, which `ssl` tells only of a peer's. Raises ValueError."""
    try:
        # In a certificate it follows the serial, the algorithm and the issuer.
        spans = [_fields(base64.b64decode(text))[3][1] for text in _PEM.findall(pem)]
        return [Validity(*(_time(*each) for each in _elements(span))) for span in spans]
    except (ValueError, IndexError, TypeError):
        raise ValueError("a certificate's dates cannot be read") from None


class LoginName(NamedTuple):
    """Which of a certificate's names is its user's."""

    source: str = "distinguished_name"
    position: int = 0
    """Among the alternative names of that kind."""

    def of(self, session: ssl.SSLObject | None) -> str | None:
        """None unless the peer has shown a certificate that is verified, and has such a name."""
        peer: dict[str, Any] | None = session.getpeercert() if session else None
        if session is None or not peer:
            return None
        subject = peer.get("subject", ())
        if self.source == "distinguished_name":
            return distinguished_name(subject) or None
        if self.source == "common_name":
            return ",".join(v for group in subject for k, v in group if k == "commonName") or None
        try:
            return self._alternative_names(session, peer)[self.position] or None
        except (ValueError, IndexError):
            return None

    def _alternative_names(self, session: ssl.SSLObject, peer: dict[str, Any]) -> list[str]:
        if self.source == "san_other_name":
            return _other_names(session.getpeercert(binary_form=True) or b"")
        kind = _ALTERNATIVE_NAMES[self.source]
        names = [name for each, name in peer.get("subjectAltName", ()) if each == kind]
        return [str(ip_address(name)) for name in names] if self.source == "san_ip" else names


def distinguished_name(groups: Any) -> str:
    """A subject or an issuer as `ssl` gives it, written by RFC 4514."""
    return ",".join("+".join(_attribute(*pair) for pair in group) for group in reversed(groups))


def _attribute(name: str, value: str) -> str:
    value = re.sub(r'[,+"\\<>;]|\A[ #]| \Z', r"\\\g<0>", value)
    value = re.sub(r"[\x00-\x1f\x7f]", lambda match: f"\\{ord(match[0]):02X}", value)
    return f"{_ABBREVIATIONS.get(name, name.upper())}={value}"


def _other_names(der: bytes) -> list[str]:
    """Such as a Windows principal's, which `ssl` leaves out. One that is no text is empty."""
    names = []
    for tag, name in _elements(_extension(der, _ALTERNATIVE_NAMES_ID)):
        if tag == _OTHER_NAME_TAG:
            _, (_, value) = _elements(name)
            [(kind, text)] = _elements(value)
            names.append(text.decode(_ENCODINGS[kind]) if kind in _ENCODINGS else "")
    return names


def _extension(der: bytes, wanted: bytes) -> bytes:
    extensions = dict(_fields(der)).get(_EXTENSIONS_TAG)
    for _, extension in _elements(_content(extensions)) if extensions else []:
        (_, identifier), *_, (_, value) = _elements(extension)
        if identifier == wanted:
            return _content(value)
    return b""


def _fields(der: bytes) -> list[tuple[int, bytes]]:
    """Those that are signed, in the order of RFC 5280, without the version."""
    return [each for each in _elements(_content(_content(der))) if each[0] != _VERSION_TAG]


def _content(der: bytes) -> bytes:
    return _elements(der)[0][1]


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
