"""Whom an acceptor evicts, and accepting while it is being shut down."""

import asyncio
import socket
import ssl
from contextlib import ExitStack
from itertools import pairwise

import pytest
import trustme
import uvloop

from leveret.broker.server.acceptor import Acceptor
from leveret.broker.server.tasks import Pace


class Witness(asyncio.Protocol):
    is_connected = False

    def connection_made(self, transport):
        self.is_connected = True

    def connection_lost(self, exc):
        self.is_connected = False


async def shut_down_after(turns):
    acceptor, witness = Acceptor(lambda: 10, 5, lambda *_: None), Witness()
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_connection(listener.getsockname()),
    ):
        await acceptor.listen([listener], lambda _: witness, holds=True)
        for _ in range(turns):
            await asyncio.sleep(0)
        await acceptor.close()
        async with asyncio.timeout(5):
            while witness.is_connected:  # noqa: ASYNC110
                await asyncio.sleep(0)


@pytest.mark.parametrize("turns", range(10))
def test_a_protocol_that_was_given_a_connection_hears_of_its_end(turns):
    """Or else it would answer a request on a transport that is gone, and log a traceback."""
    uvloop.run(shut_down_after(turns))


async def test_the_longest_unused_goes_and_those_who_have_logged_in_go_last():
    acceptor, made = Acceptor(lambda: 2, 5, lambda *_: None), asyncio.Queue()
    clients = {}

    class Announcing(asyncio.Protocol):
        def connection_made(self, transport):
            made.put_nowait(transport)

    async def connect(name):
        clients[name] = await asyncio.open_connection(*listener.getsockname())
        return await made.get()

    async def is_evicted(name):
        return await asyncio.wait_for(clients[name][0].read(), 5) == b""

    with socket.create_server(("127.0.0.1", 0)) as listener:
        await acceptor.listen([listener], lambda _: Announcing(), holds=True)
        acceptor.note_login(operator := await connect("operator"))
        await connect("silent")
        acceptor.note_login(await connect("idle"))
        assert await is_evicted("silent")
        acceptor.note_login(operator)
        acceptor.release(await connect("released"))
        assert await is_evicted("idle")
        await connect("last")
        assert not any(clients[name][0].at_eof() for name in ("operator", "released"))
        await acceptor.close()
    for _, writer in clients.values():
        writer.close()


async def test_hellos_that_come_together_are_answered_a_few_at_a_time():
    context, answered = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH), []
    trustme.CA().issue_cert("localhost").configure_cert(context)
    context.sni_callback = lambda *_: answered.append(True)
    hello = ssl.MemoryBIO()
    with pytest.raises(ssl.SSLWantReadError):
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).wrap_bio(
            ssl.MemoryBIO(), hello, server_hostname="localhost"
        ).do_handshake()
    acceptor, greeting, counts = Acceptor(lambda: 100, 100, lambda *_: None), hello.read(), [0]
    with socket.create_server(("127.0.0.1", 0)) as listener, ExitStack() as stack:
        await acceptor.listen([listener], lambda _: Witness(), context)
        address = listener.getsockname()
        clients = [stack.enter_context(socket.create_connection(address)) for _ in range(40)]
        for _ in range(200):  # They are accepted one in each pass.
            await asyncio.sleep(0)
        for client in clients:
            client.sendall(greeting)
        while counts[-1] < len(clients):
            await asyncio.sleep(0)
            counts.append(len(answered))
        await acceptor.close()
    assert max(after - before for before, after in pairwise(counts)) <= Pace.AT_ONCE
