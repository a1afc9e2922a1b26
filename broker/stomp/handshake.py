"""Answering CONNECT: the version, the login, the virtual host and heart-beats."""

import re
from typing import Final, final

from leveret.broker.auth.login import ANONYMOUS, EXTERNAL, Login, LoginRefused
from leveret.broker.engine.operations.session import random_name
from leveret.broker.hub.connection import ClientConnection, Negotiated
from leveret.broker.stomp.options import Options
from leveret.protocol.content.strings import to_text
from leveret.protocol.content.tables import Table
from leveret.protocol.stomp.frames import Headers, invalid, quoted
from leveret.protocol.stomp.writer import VERSIONS

_BEATS: Final = re.compile(rb" *([0-9]{1,10}) *, *([0-9]{1,10}) *")


@final
class Handshake:
    def __init__(self, connection: ClientConnection, options: Options) -> None:
        self.version = b""
        self.session_id = random_name("session-").encode()
        self._connection = connection
        self._options = options
        self._mechanism = ""
        self._client_beat_s = 0
        self._client_properties: Table = {"product": "STOMP client"}

    def negotiated(self) -> Negotiated:
        name = (
            f"{'Web ' if self._connection.peer.is_websocket else ''}STOMP {to_text(self.version)}"
        )
        agreed = self._client_properties, self._client_beat_s, 1
        return Negotiated(name.rstrip(), self._mechanism, *agreed)

    def connect(self, headers: Headers) -> Headers | None:
        """Those of the answer, or None if it must be called again after authenticating."""
        connection = self._connection
        self.version = _choose_version(headers.get(b"accept-version", b"1.0"))
        if self.version == b"1.0":
            headers = {name: value.lstrip(b" ") for name, value in headers.items()}
        self._client_beat_s, own_beat_s = _beats_s(headers.get(b"heart-beat", b"0,0"))
        if b"client-id" in headers:
            self._client_properties["connection_name"] = to_text(headers[b"client-id"][:255])
        authentication = connection.authentication
        if not (authentication.principal or authentication.log_in(self._login(headers), "stomp")):
            return None
        vhost = to_text(headers.get(b"host", b"")) or self._options.default_vhost
        if connection.open(vhost, self._client_beat_s, own_beat_s) is None:
            return None
        beats = f"{own_beat_s * 1000},{self._client_beat_s * 1000}".encode()
        answer = {b"version": self.version, b"session": self.session_id, b"heart-beat": beats}
        if not self._options.hide_server_info:
            identity = connection.hub.identity
            answer[b"server"] = f"Leveret/{identity.get('product_version', '')}".encode()
        return answer

    def _login(self, headers: Headers) -> Login:
        peer, options = self._connection.peer, self._options
        name, secret = to_text(headers.get(b"login", b"")), to_text(headers.get(b"passcode", b""))
        if not name and options.cert_login and peer.certificate_name is not None:
            login = Login(peer, EXTERNAL, peer.certificate_name, None)
        elif name or secret:  # A token needs no name.
            login = Login(peer, "PLAIN", name or options.default_user or "", secret)
        elif options.default_user is not None:
            login = Login(peer, ANONYMOUS, options.default_user, options.default_pass)
        else:
            raise LoginRefused("", "CONNECT must have the headers 'login' and 'passcode'")
        self._mechanism = login.mechanism
        return login


def _choose_version(accepted: bytes) -> bytes:
    common = {each.strip() for each in accepted.split(b",", 16)}.intersection(VERSIONS)
    if not common:
        raise invalid(f"the broker speaks STOMP 1.0 to 1.2, and none of {quoted(accepted)}")
    return max(common)


def _beats_s(header: bytes) -> tuple[int, int]:
    """The client's and the broker's, in whole seconds that are no stricter for the client."""
    match = _BEATS.fullmatch(header)
    if match is None:
        raise invalid(f"the header 'heart-beat' must be two numbers, not {quoted(header)}")
    offered_ms, wanted_ms = int(match[1]), int(match[2])
    return (offered_ms + 999) // 1000, max(wanted_ms // 1000, min(wanted_ms, 1))
