"""The cluster port, and dialling another node's: TLS, and proving the secret."""

import asyncio
import logging
import socket
import ssl
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing
from dataclasses import replace
from urllib.parse import urlsplit

from leveret.broker.cluster import wire
from leveret.broker.cluster.forwarding import Forwarder
from leveret.broker.cluster.leader import Leadership
from leveret.broker.cluster.splice import Legs
from leveret.broker.cluster.wire import PeerConnection, PeerError, PeerGone
from leveret.broker.server.acceptor import Acceptor
from leveret.broker.server.certificates import Certificates
from leveret.broker.server.machine import limits_for
from leveret.broker.server.proxies import Address, Origin, is_loopback
from leveret.broker.server.setting_types import SettingsError
from leveret.broker.server.settings import Settings
from leveret.broker.server.sockets import bind_sockets, format_address
from leveret.broker.server.tasks import Tasks, Waking
from leveret.broker.server.tls import TlsFiles, client_context
from leveret.protocol.content.strings import printable
from leveret.storage.errors import StorageError

log = logging.getLogger("leveret.cluster")

_HANDSHAKE_S = 2.0
_ELECTION_S = 8
"""How long clients wait for a leader, beyond its lease."""
_MAX_UNAUTHENTICATED = 24
_NEEDS_TLS = "needs TLS: set cluster_tls_cert, or waive it with cluster_plaintext"


def _is_local(host: str | None) -> bool:
    try:
        return host == "localhost" or is_loopback(host or "")
    except ValueError:  # Any other name.
        return False


def _tls_contexts(
    settings: Settings, certificates: Certificates
) -> tuple[ssl.SSLContext | None, ssl.SSLContext | None]:
    """For accepting followers, and for reaching a leader."""
    files = TlsFiles.of(settings, "cluster_tls_")
    if files.cert is None:
        return None, None
    accepting = certificates.context(
        replace(files, ca=None),
        lambda own: own.load(ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)),
    )
    return accepting, certificates.context(TlsFiles(files.prefix, ca=files.ca), client_context)


class PeerPort:
    def __init__(self, settings: Settings, certificates: Certificates) -> None:
        assert settings.cluster_secret
        self.leadership: Leadership | None = None
        legs = Legs(limits_for(settings).memory_bytes)
        self.forwarder = Forwarder(self.dial, legs, settings.etcd_lease + _ELECTION_S)
        is_local = all(_is_local(urlsplit(url).hostname) for url in settings.etcd_urls())
        self.host = settings.advertise or ("127.0.0.1" if is_local else socket.gethostname())
        self.is_local = _is_local(self.host)
        self.port = settings.cluster_port
        self._bind = settings.cluster_bind or (self.host if self.is_local else "*")
        self._key = wire.derive_key(settings.cluster_secret)
        self._server_tls, self._client_tls = _tls_contexts(settings, certificates)
        self._is_loopback_only = self._server_tls is None and not settings.cluster_plaintext
        self._acceptor = Acceptor(lambda: _MAX_UNAUTHENTICATED, _HANDSHAKE_S, self._note_failure)
        self._tasks = Tasks()
        self._last_refusal = ""

    @asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            sockets = [stack.enter_context(each) for each in bind_sockets(self._bind, self.port)]
            for each in sockets:
                host, self.port = each.getsockname()[:2]
                if self._is_loopback_only and not is_loopback(host):
                    raise SettingsError(f"cluster traffic on {host} {_NEEDS_TLS}")
            stack.push_async_callback(self._tasks.cancel)
            stack.push_async_callback(self._acceptor.close)
            await self._acceptor.listen(sockets, self._protocol, self._server_tls, holds=True)
            yield

    async def dial(self, host: str, port: int) -> PeerConnection:
        """Raises PeerError or OSError."""
        async with asyncio.timeout(_HANDSHAKE_S):
            stream, peer = await asyncio.get_running_loop().create_connection(
                PeerConnection, host, port, ssl=self._client_tls
            )
            try:
                if self._is_loopback_only and not is_loopback(stream.get_extra_info("peername")[0]):
                    raise PeerError(f"cluster traffic to {host} {_NEEDS_TLS}")
                await peer.authenticate(self._key, as_leader=False)
            except BaseException:
                peer.close()
                raise
        return peer

    def _protocol(self, _: Origin | None) -> asyncio.Protocol:
        return PeerConnection(lambda peer: self._tasks.spawn(None, self._serve(peer)))

    async def _serve(self, peer: PeerConnection) -> None:
        address = peer.stream.get_extra_info("peername")
        name = format_address(address) if address else "a node"
        hello: object = None
        with closing(peer):
            try:
                async with asyncio.timeout(_HANDSHAKE_S):
                    await peer.authenticate(self._key, as_leader=True)
                    hello = await peer.receive()
                self._acceptor.release(peer.stream)
                if isinstance(hello, wire.Forward | wire.Call):
                    await self.forwarder.admit(peer, hello)
                    return
                if not isinstance(hello, wire.Hello):
                    raise PeerError(f"it sent {type(hello).__name__} out of turn")
                name = printable(hello.name)
                if leadership := self.leadership:
                    self._last_refusal = ""
                    await Waking(leadership.runtime, leadership.serve(peer, hello))
            except PeerGone as error:
                if isinstance(hello, wire.Hello):  # Any other caller may just have lost its client.
                    self._warn(name, error)
            except (PeerError, OSError, StorageError) as error:
                self._warn(name, error)

    def _note_failure(self, address: Address, error: OSError) -> None:
        self._warn(format_address(address), error)

    def _warn(self, name: str, error: Exception) -> None:
        reason = str(error) or "no answer in time"
        if reason != self._last_refusal:
            log.warning("%s is not following: %s", name, reason)
        self._last_refusal = reason
