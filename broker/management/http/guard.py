"""Who is calling, whether they may, and whether a foreign web page is behind it.

A page on another origin has two ways to use an operator's browser. It can send a request that
the browser adds a remembered login to, but the browser then says where the request came from. Or
it can point its own name at the broker (DNS rebinding) and try a password, but the Host header
then holds a name that the broker does not answer to. Such a page cannot be told from a tool when it
only reads, so it is refused wherever it would need no secret.
"""

import asyncio
import base64
import ipaddress
import logging
import re
import socket
from urllib.parse import urlsplit

from aiohttp import web

from leveret.broker.auth.login import BEARER, Login, LoginRefused, Peer
from leveret.broker.auth.principal import Principal
from leveret.broker.management.http import cors
from leveret.broker.management.http.context import Context
from leveret.broker.management.http.ports import ADMITTED
from leveret.broker.management.http.replies import Refusal, bad_request, not_authorised
from leveret.broker.management.http.routes import ApiRoute, Level
from leveret.broker.server.proxies import is_loopback
from leveret.broker.server.settings import GUEST
from leveret.protocol.content.strings import printable, to_text

log = logging.getLogger("leveret.management")

_BASIC_CHALLENGE = 'Basic realm="Leveret", charset="UTF-8"'
_BEARER_CHALLENGE = 'Bearer realm="Leveret"'
_PRIVATE_SUFFIXES = (".localhost", ".local", ".internal", ".svc")
_FORWARDING_HEADER = re.compile(
    r"via|(.+-)?forwarded(-.+)?|(.+-)?(real|client|connecting)-?ip|x-envoy-.+", re.IGNORECASE
)


class LoginFailed(Refusal):
    def __init__(self, reason: str, challenge: str) -> None:
        super().__init__(401, "not_authorized", reason)
        self.challenge = challenge


def peer_of(context: Context, request: web.Request) -> Peer:
    """What a proxy has forwarded is not local. Whom it names is not believed, as anyone can."""
    peer = _connected_peer(context, request)
    if any(_FORWARDING_HEADER.fullmatch(name) for name in request.headers):
        return peer._replace(is_loopback=False)
    return peer


def node_reached(context: Context) -> str:
    """The one that the client of the request in hand has connected to."""
    peer = ADMITTED.get()
    return peer.detour.node if peer and peer.detour else context.node_name


def _connected_peer(context: Context, request: web.Request) -> Peer:
    if admitted := ADMITTED.get():
        return Peer(admitted.host(), admitted.is_loopback, is_tls=admitted.is_tls)
    host = request.remote or ""
    is_local = bool(host) and is_loopback(host)
    if host and host in context.proxies:
        origin = context.acceptor.origin(request.transport)
        host, is_local = (origin.remote[0], origin.is_loopback) if origin else (host, False)
    return Peer(host, is_local, is_tls=request.secure)


def check_origin(context: Context, request: web.Request, *, needs_login: bool = True) -> None:
    hosts = context.server.settings.management_hosts.lower().replace(",", " ").split()
    origin, host = request.headers.get("Origin"), request.headers.get("Host", "")
    try:
        name = urlsplit(f"//{host}").hostname or ""
        source = urlsplit(origin or f"//{host}")
    except ValueError:
        raise bad_request("the Host or Origin header is malformed") from None
    is_same_origin = source.netloc.lower() == host.lower()
    if needs_login and not is_same_origin and _is_invited(context, request):
        return
    if not (is_same_origin or (source.hostname in hosts and source.hostname != name)) or (
        request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site")
    ):
        raise Refusal(403, "forbidden", "requests from another origin's pages are refused")
    # Forwarding headers count for nothing here, as a page can add them.
    peer = _connected_peer(context, request)
    needs_no_secret = _credentials(request)[1] == GUEST if needs_login else peer.is_loopback
    # Under TLS the browser has checked the name. A page that changes something sends its origin.
    may_be_rebound = not peer.is_tls and (origin is not None or needs_no_secret)
    if may_be_rebound and not (name in hosts or _is_private(name)):
        problem = f"this broker does not answer to '{name}'; add it to the management_hosts setting"
        raise Refusal(403, "forbidden", problem)


def _is_invited(context: Context, request: web.Request) -> bool:
    """A page of another origin has not rebound a name, so the Host header does not matter."""
    admitted = cors.admitted_as(context.server.settings, request)
    if admitted == cors.ANY:
        return cors.needed_preflight(request) and _credentials(request)[1] != GUEST
    return admitted is not None


async def log_in(context: Context, request: web.Request) -> Principal:
    peer, (name, password) = peer_of(context, request), _credentials(request)
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    takes_passwords = context.server.settings.management_basic_auth
    challenge = _BASIC_CHALLENGE if takes_passwords else _BEARER_CHALLENGE
    if scheme.lower() == BEARER.lower():
        login = Login(peer, BEARER, "", token.strip())
    elif not takes_passwords:
        raise LoginFailed("log in with a bearer token: basic authentication is off", challenge)
    elif name or password:
        login = Login(peer, "HTTP", name, password)
    else:
        raise LoginFailed("log in with HTTP basic authentication", challenge)
    try:
        return await authenticate(context, login)
    except LoginRefused as refusal:
        log.warning("%s: %s", peer.name, printable(refusal.reason))
        count_login(context, request, name, succeeded=False)
        raise LoginFailed(refusal.reason, challenge) from None


async def authenticate(context: Context, login: Login) -> Principal:
    """Raises LoginRefused."""
    context.server.runtime.hub.authenticator.begin(login)
    if not login.is_done():
        done = asyncio.Event()
        login.on_done = done.set
        try:
            await done.wait()
        finally:
            login.abandon()
    return login.result()


async def log_in_again(context: Context, request: web.Request, user: Principal) -> Principal:
    """After a wait, in which a stored user may have changed, or a token expired."""
    if user.stored() is None and not user.has_expired(context.server.runtime.node.scheduler.now_ms):
        return user
    return await log_in(context, request)


def count_login(context: Context, request: web.Request, name: str, *, succeeded: bool) -> None:
    host = _connected_peer(context, request).host()
    context.server.runtime.hub.login_attempts.count("http", host, name, succeeded=succeeded)


def authorise(user: Principal, route: ApiRoute, vhost: str | None) -> None:
    """Monitoring users may look into any virtual host, except at policies and parameters."""
    if not route.level.admits(user):
        tag = route.level.name.lower()
        raise not_authorised(f"Not {tag} user: '{user.name}' needs the tag '{tag}' for this")
    is_looking = route.method == "GET" and route.level != Level.POLICYMAKER
    exempt = Level.MONITORING if is_looking else Level.ADMINISTRATOR
    if vhost is not None and not exempt.admits(user):
        user.check_entry(vhost)


def _credentials(request: web.Request) -> tuple[str, str]:
    scheme, _, encoded = request.headers.get("Authorization", "").partition(" ")
    try:
        name, _, password = to_text(base64.b64decode(encoded)).partition(":")
    except ValueError:
        return "", ""
    return (name, password) if scheme.lower() == "basic" else ("", "")


def _is_private(name: str) -> bool:
    """Whether it is an address, or a name that no outsider can register."""
    try:
        ipaddress.ip_address(name)
    except ValueError:
        is_ours = name == socket.gethostname().lower()
        return is_ours or "." not in name or name.endswith(_PRIVATE_SUFFIXES)
    return True
