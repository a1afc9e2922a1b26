"""The HTTP request that opens a WebSocket: whether to accept it, and what it says of the client."""

import ipaddress
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import urlsplit

import h11
from wsproto import ConnectionType
from wsproto.events import AcceptConnection, Request
from wsproto.handshake import H11Handshake
from wsproto.utilities import RemoteProtocolError

from leveret.broker.auth.login import Peer

MAX_REQUEST_BYTES = 32 * 1024
_END = b"\r\n\r\n"
_GET = b"GET "


class Endpoint(NamedTuple):
    path: str
    subprotocols: tuple[str, ...]
    """The most wanted first. A client may also name none."""
    prefers_text: bool = False
    """If so, output that is UTF-8 goes in text frames, which older clients need."""
    takes_text: bool = True


class Refusal(Exception):
    def __init__(self, status: HTTPStatus, reason: str) -> None:
        super().__init__(reason)
        self.status = status

    def response(self) -> bytes:
        body = f"{self}\n".encode()
        head = (
            f"HTTP/1.1 {self.status.value} {self.status.phrase}",
            "Connection: close",
            "Content-Type: text/plain; charset=utf-8",
            f"Content-Length: {len(body)}",
            "Sec-WebSocket-Version: 13",
        )
        return "\r\n".join(head).encode() + _END + body


def request_size(data: bytearray, new_bytes: int) -> int:
    """How much of what has come is the request, or 0 if that is not whole yet. Raises Refusal."""
    if not _GET.startswith(data[: len(_GET)]):
        raise Refusal(HTTPStatus.BAD_REQUEST, "this port takes only WebSocket clients")
    end = data.find(_END, max(0, len(data) - new_bytes - len(_END)), MAX_REQUEST_BYTES)
    if end < 0 and len(data) >= MAX_REQUEST_BYTES:
        problem = f"the request is over {MAX_REQUEST_BYTES} bytes"
        raise Refusal(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE, problem)
    return 0 if end < 0 else end + len(_END)


def accept(endpoint: Endpoint, head: bytes, peer: Peer) -> tuple[bytes, Peer]:
    """The response to a whole request, and the client as it now appears. Raises Refusal."""
    handshake = H11Handshake(ConnectionType.SERVER)
    try:
        handshake.receive_data(head)
        [request] = handshake.events()
        assert isinstance(request, Request)
        if request.target.partition("?")[0].rstrip("/") != endpoint.path.rstrip("/"):
            raise Refusal(HTTPStatus.NOT_FOUND, f"the WebSocket is at {endpoint.path}")
        response = handshake.send(AcceptConnection(_subprotocol(endpoint, request)))
        return response, _as_seen(peer, request)
    except (RemoteProtocolError, h11.ProtocolError) as error:
        raise Refusal(HTTPStatus.BAD_REQUEST, f"not a WebSocket request: {error}") from None
    except ValueError:
        raise Refusal(HTTPStatus.BAD_REQUEST, "a header is malformed") from None


def _subprotocol(endpoint: Endpoint, request: Request) -> str | None:
    known = [name for name in endpoint.subprotocols if name in request.subprotocols]
    if request.subprotocols and not known:
        problem = f"the subprotocol must be one of {', '.join(endpoint.subprotocols)}"
        raise Refusal(HTTPStatus.BAD_REQUEST, problem)
    return known[0] if known else None


def _as_seen(peer: Peer, request: Request) -> Peer:
    """Any page can have a browser dial loopback, or show its certificate. The Origin says whose."""
    origins = [value.decode() for name, value in request.extra_headers if name == b"origin"]
    pages = {urlsplit(origin).hostname or "" for origin in origins}
    foreign = {page for page in pages if not _is_loopback(page)}
    if foreign - {urlsplit(f"//{request.host}").hostname}:
        peer = peer._replace(certificate_name=None)
    return peer._replace(is_loopback=False) if foreign else peer


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
