"""AMQP URIs, with RabbitMQ's query parameters. No error here quotes one: it may hold a password."""

import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import parse_qsl, unquote, urlsplit

import msgspec
from msgspec import Meta, Struct

from leveret.broker.server.tls import TlsFiles, client_context
from leveret.protocol.content.strings import MAX_SHORT_BYTES, to_bytes

_PORTS = {"amqp": 5672, "amqps": 5671}
_FILE_KEYS = {"cert": "certfile", "key": "keyfile", "ca": "cacertfile", "key_password": "password"}


class Query(Struct, frozen=True, forbid_unknown_fields=True):
    heartbeat: Annotated[int, Meta(ge=0, le=65535)] = 10
    connection_timeout: Annotated[int, Meta(gt=0, le=3_600_000)] = 10_000
    auth_mechanism: Literal["plain", "amqplain", "external"] = "plain"
    verify: Literal["verify_peer", "verify_none"] = "verify_peer"
    server_name_indication: str | None = None
    cacertfile: str | None = None
    certfile: str | None = None
    keyfile: str | None = None
    password: str = ""
    """That of the key file."""
    # These tune RabbitMQ's client, and mean nothing here.
    channel_max: str = ""
    frame_max: str = ""
    depth: str = ""
    fail_if_no_peer_cert: str = ""
    customize_hostname_check: str = ""


class _QueryFiles(TlsFiles):
    def setting(self, part: str) -> str:
        return _FILE_KEYS[part]


@dataclass(frozen=True)
class Uri:
    shown: str
    """Without credentials or query, and so fit for a log, a status or a header."""
    host: str
    """Empty for this broker."""
    port: int
    uses_tls: bool
    vhost: str
    user: str
    password: str = field(repr=False)
    query: Query = field(repr=False)
    text: str = field(repr=False, compare=False)

    @property
    def server_name(self) -> str:
        """The name to ask for under TLS, and to check. If it is empty, neither is done."""
        name = self.query.server_name_indication or self.host
        return "" if self.query.server_name_indication == "disable" else name

    def tls_files(self) -> TlsFiles:
        query = self.query
        given = query.certfile, query.keyfile, query.cacertfile
        cert, key, ca = (Path(each) if each else None for each in given)
        return _QueryFiles("", cert, key, ca, query.password)

    def tls_context(self, files: TlsFiles) -> ssl.SSLContext:
        context = client_context(files)
        context.check_hostname = self.query.verify == "verify_peer" and bool(self.server_name)
        if self.query.verify == "verify_none":
            context.verify_mode = ssl.CERT_NONE
        return context


def parse_uris(given: str | list[str], default_vhost: str) -> list[Uri]:
    """Raises ValueError."""
    if given == []:
        raise ValueError("the list of URIs is empty")
    return [_parse(text, default_vhost) for text in ([given] if isinstance(given, str) else given)]


def _parse(text: str, default_vhost: str) -> Uri:
    try:
        parts = urlsplit(text)
        host, port = parts.hostname or "", parts.port
        host.encode("idna")
    except ValueError:
        raise ValueError("the URI's host or port is malformed") from None
    if parts.scheme not in _PORTS or not text.lower().startswith(f"{parts.scheme}://"):
        raise ValueError("a URI must start with amqp:// or amqps://")
    if "@" in parts.path + parts.query or "#" in text or parts.path.count("/") > 1:
        raise ValueError("percent-encode any / ? # or @ in the URI's password and virtual host")
    uses_tls = parts.scheme == "amqps"
    if not host and (uses_tls or port is not None):
        raise ValueError("a URI with TLS or a port needs a host")
    vhost = unquote(parts.path[1:]) or default_vhost
    if len(to_bytes(vhost)) > MAX_SHORT_BYTES:
        raise ValueError(f"the URI's virtual host is longer than {MAX_SHORT_BYTES} bytes")
    try:
        query = msgspec.convert(dict(reversed(parse_qsl(parts.query))), Query, strict=False)
    except msgspec.ValidationError as error:
        raise ValueError(f"in the URI's query: {error}") from None
    if not uses_tls and (query.cacertfile or query.certfile):
        raise ValueError("a URI with certificates must start with amqps://")
    return Uri(
        shown=f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}",
        host=host,
        port=_PORTS[parts.scheme] if port is None else port,
        uses_tls=uses_tls,
        vhost=vhost,
        user=unquote(parts.username or "guest"),
        password=unquote(parts.password or "guest"),
        query=query,
        text=text,
    )
