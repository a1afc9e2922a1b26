"""Servers that hang or talk nonsense, played by sockets of the test's own."""

import asyncio
import random
import ssl
from contextlib import suppress

import pytest
import trustme

from leveret.broker.auth.login import Peer
from leveret.broker.identity.backend import BackendError
from leveret.broker.identity.ldap import directory
from leveret.broker.identity.ldap.backend import LdapBackend
from leveret.broker.server.certificates import Certificates
from leveret.broker.server.settings import make_settings
from support.amqp_client import TIMEOUT


def result(operation, code, message_id=1):
    return bytes([0x30, 12, 2, 1, message_id, operation, 7, 10, 1, code, 4, 0, 4, 0])


BIND, DONE, EXTENDED = 0x61, 0x65, 0x78
ACCEPTED = result(BIND, 0)


class Fake:
    """It answers the first request on each connection with `reply`, and then only listens."""

    def __init__(self, reply, tls):
        self.reply, self.tls = reply, tls
        self.heard = bytearray()
        self.accepted = 0

    async def serve(self, reader, writer):
        self.accepted += 1
        with suppress(OSError):
            self.heard.extend(await reader.read(1000))
            writer.write(self.reply)
            if self.tls:
                await writer.start_tls(self.tls)
            self.heard.extend(await reader.read())
        writer.close()


@pytest.fixture
async def fake():
    servers = []

    async def make(reply=b"", tls=None):
        played = Fake(reply, tls)
        servers.append(await asyncio.start_server(played.serve, "127.0.0.1", 0))
        played.url = f"ldap://127.0.0.1:{servers[-1].sockets[0].getsockname()[1]}"
        return played

    yield make
    for server in servers:
        server.close()


def backend_of(*servers, **given):
    usual = {"servers": ",".join(each.url for each in servers), "starttls": False}
    settings = {f"ldap_{name}": value for name, value in (usual | given).items()}
    return LdapBackend(make_settings(settings | {"auth_backends": "ldap+internal"}), Certificates())


async def log_in(backend):
    try:
        return await backend.authenticate("ann", "hunter2", Peer("127.0.0.1", True))
    finally:
        await backend.close()


async def test_a_fake_that_accepts_is_believed(fake):
    assert (await log_in(backend_of(await fake(ACCEPTED)))).name == "ann"


@pytest.mark.parametrize(
    ("reply", "problem"),
    [
        (b"HTTP/1.1 400 Bad Request\r\n\r\n" * 9, "its reply is not valid"),
        (b"\x30\x02\x02\x00", "its reply is not valid"),
        (b"\x30\x84\x7f\xff\xff\xff" + bytes(300_000), "more than 262144 bytes"),
        (result(BIND, 0, message_id=9), "unexpected message id"),
        (result(DONE, 0), "answered a bind with something else"),
        (result(BIND, 10), "a bind failed: referral"),
        (result(BIND, 14), "a bind failed: sasl bind in progress"),
        (result(BIND, 99), "a bind failed: unknown"),
        (result(BIND, 53), "a bind failed: unwilling to perform"),
    ],
    ids=lambda value: value if isinstance(value, str) else str(len(value)),
)
async def test_nonsense_lets_nobody_in(fake, reply, problem):
    with pytest.raises(BackendError, match=problem) as failure:
        await log_in(backend_of(await fake(reply)))
    assert "hunter2" not in str(failure.value)


async def test_a_damaged_reply_is_never_a_bug(fake):
    server, chance = await fake(), random.Random(1)
    backend, failures = backend_of(server, timeout=20), 0
    for _ in range(150):
        reply = bytearray(result(BIND, 49))
        reply[chance.randrange(len(reply))] ^= 1 << chance.randrange(8)
        server.reply = bytes(reply)
        try:
            assert await log_in(backend) is None
        except BackendError:
            failures += 1
    assert failures


async def test_a_busy_server_is_passed_over_but_a_refusal_is_final(fake):
    busy, refusing, lax = [await fake(result(BIND, code)) for code in (51, 49, 0)]
    assert await log_in(backend_of(busy, lax)) is not None
    assert await log_in(backend_of(refusing, lax)) is None
    assert lax.accepted == 1


async def test_no_password_is_sent_if_starttls_is_refused(fake):
    server = await fake(result(EXTENDED, 2))
    with pytest.raises(BackendError, match="it refused StartTLS"):
        await log_in(backend_of(server, starttls=True))
    assert b"1.3.6.1.4.1.1466.20037" in server.heard
    assert b"hunter2" not in server.heard


@pytest.mark.parametrize("message_id", [1, 2])
@pytest.mark.parametrize("size", [14, 13])
async def test_an_acceptance_slipped_in_before_tls_counts_for_nothing(fake, message_id, size):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(context)
    server = await fake(result(EXTENDED, 0) + result(BIND, 0, message_id)[:size], context)
    with pytest.raises(BackendError):
        await log_in(backend_of(server, starttls=True, tls_verify=False, timeout=200))


async def test_a_hung_server_holds_only_so_many_sockets_and_loses_its_turn(
    fake, monkeypatch, caplog
):
    monkeypatch.setattr(directory, "_PATIENCE_S", 0.05)
    hung, sound = await fake(), await fake(ACCEPTED)
    backend = backend_of(hung, sound, connections=3, timeout=600_000)
    logins = [asyncio.create_task(log_in(backend)) for _ in range(20)]
    await until(lambda: hung.heard.count(b"hunter2") == 3 and "turning" in caplog.text)
    assert (hung.accepted, sound.accepted) == (3, 0)
    for login in logins:
        login.cancel()
    assert await log_in(backend) is not None


async def until(condition):
    async with asyncio.timeout(TIMEOUT):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.01)
