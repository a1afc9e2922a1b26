"""Connecting a link's ends, with no more rights than its author has.

A local end is a socket pair to an ordinary connection of this broker. So it meets the same
permission checks, alarms and pacing as any client, and is confirmed only what is on disk.
"""

import asyncio
import itertools
import socket
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from leveret.broker.auth.login import Peer
from leveret.broker.auth.users import User
from leveret.broker.definitions.importing import definitions_user, has_all_rights
from leveret.broker.engine.node.node import Node
from leveret.broker.links.client import AmqpClient, LinkError
from leveret.broker.links.uris import Uri
from leveret.broker.server.certificates import RenewingContext
from leveret.broker.server.client_protocol import ClientProtocol
from leveret.broker.server.listeners import AMQP_CONNECTION
from leveret.broker.server.proxies import is_loopback
from leveret.broker.server.runtime import Runtime
from leveret.broker.server.shard import LinkEnd
from leveret.protocol.content.strings import to_bytes

_numbers = itertools.count(1)


def author_in(node: Node, author: str, vhost: str) -> User | None:
    """Whom a link's local end acts as."""
    return node.users.get(author) if author else definitions_user(vhost)


def type_in(node: Node, vhost: str, queue: str) -> str | None:
    found = node.vhosts[vhost].queues.get(queue) if vhost in node.vhosts else None
    return found.type.name if found else None


class Dialer:
    def __init__(self, runtime: Runtime, title: str, author: str) -> None:
        self.contexts: dict[Uri, RenewingContext] = {}
        self._runtime = runtime
        self._title = title
        self.author = author

    @asynccontextmanager
    async def connect(
        self, uris: Sequence[Uri], only_queue: str | None = None
    ) -> AsyncIterator[AmqpClient]:
        """A client of the first broker that lets it in. Raises LinkError.

        A local end can be given the `only_queue` that takes whatever it publishes.
        """
        problems = []
        for uri in uris:
            try:
                async with asyncio.timeout(uri.query.connection_timeout / 1000):
                    client = await self._open(uri, only_queue)
                break
            except LinkError as error:
                problems.append(str(error))
            except (OSError, ValueError) as error:
                problems.append(f"{uri.shown}: {str(error) or 'timed out'}")
        else:
            raise LinkError("; ".join(problems))
        try:
            yield client
        finally:
            await client.close()

    def user(self, vhost: str) -> User:
        user = author_in(self._runtime.node, self.author, vhost)
        if user is None:
            raise LinkError(f"user '{self.author}', who defined this link, is deleted")
        return user

    async def queue_type(self, uri: Uri, queue: str) -> str | None:
        """None if it is missing, or is another broker's, as AMQP cannot ask. Raises LinkError."""
        node, shard = self._runtime.node, self._runtime.shard
        if uri.host:
            return None
        if shard is None or node.owns(uri.vhost):
            return type_in(node, uri.vhost, queue)
        try:
            return await shard.queue_type(uri.vhost, queue)
        except OSError as error:
            raise LinkError(str(error)) from None

    def may_use(self, author: str) -> bool:
        """Whether its link may log in with the passwords that this user gave."""
        return author == self.author or has_all_rights(self._runtime.node, self.author)

    async def _open(self, uri: Uri, only_queue: str | None) -> AmqpClient:
        user = self.user(uri.vhost)
        client = AmqpClient(uri, self._runtime.hub.limits.max_message_bytes)
        if uri.query.certfile is not None:
            _require_administrator(user, uri, "use a certificate of this machine")
        transport = await (self._dial(client) if uri.host else self._pair(client, user, only_queue))
        try:
            # The default login is held to loopback, and the link's author may be anywhere.
            is_guest = (
                "guest" in (uri.user, uri.password) and uri.query.auth_mechanism != "external"
            )
            if uri.host and is_guest and _stays_on_this_machine(transport):
                _require_administrator(user, uri, "log in to this machine as guest")
            await client.open(
                self._title,
                external=not uri.host or uri.query.auth_mechanism == "external",
                heartbeat_s=uri.query.heartbeat if uri.host else 0,
            )
        except BaseException:
            transport.abort()
            raise
        return client

    async def _pair(
        self, client: AmqpClient, user: User, only_queue: str | None
    ) -> asyncio.Transport:
        loop = asyncio.get_running_loop()
        node, shard, vhost = self._runtime.node, self._runtime.shard, client.uri.vhost
        name = f"link:{next(_numbers)} -> local:{node.shard}"
        if shard is not None and not node.owns(vhost):
            queue = None if only_queue is None else to_bytes(only_queue)
            end = LinkEnd(name, to_bytes(vhost), to_bytes(self.author), queue)
            return await shard.reach_vhost(end, client)
        peer = Peer(name, is_loopback=True, user=user, only_queue=only_queue)
        near, far = socket.socketpair()
        broker_end = ClientProtocol(self._runtime, AMQP_CONNECTION, peer=peer)
        accepting = loop.create_connection(lambda: broker_end, sock=far)
        try:
            # Cancelled, uvloop would close that end without telling the broker's connection.
            await asyncio.shield(accepting)
            transport, _ = await loop.create_connection(lambda: client, sock=near)
        except BaseException:
            near.close()
            raise
        return transport

    async def _dial(self, client: AmqpClient) -> asyncio.Transport:
        uri = client.uri
        context = await self._tls_context(uri) if uri.uses_tls else None
        name = uri.server_name if uri.uses_tls else None
        transport, _ = await asyncio.get_running_loop().create_connection(
            lambda: client, uri.host, uri.port, ssl=context, server_hostname=name
        )
        return transport

    async def _tls_context(self, uri: Uri) -> RenewingContext:
        """From the files as they are now, or else as they were when they were last good."""
        if uri in self.contexts:
            await self.contexts[uri].renew()
        else:
            files = uri.tls_files()
            self.contexts[uri] = await asyncio.to_thread(RenewingContext, files, uri.tls_context)
        return self.contexts[uri]


def _stays_on_this_machine(transport: asyncio.Transport) -> bool:
    address = transport.get_extra_info("peername")
    return address is None or is_loopback(address[0])


def _require_administrator(user: User, uri: Uri, action: str) -> None:
    if "administrator" not in user.tags:
        raise LinkError(f"{uri.shown}: only an administrator's link may {action}")
