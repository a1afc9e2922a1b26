"""The PROXY protocol, with headers written out here. tests/cluster has the real HAProxy."""

import re
import socket
import ssl
import struct
import subprocess
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection

import pytest
import trustme

from leveret.broker.server.proxies import read_origin
from leveret.broker.server.setting_types import SettingsError
from leveret.broker.server.settings import Settings
from support.amqp_client import TIMEOUT, Connection, ConnectionClosedError, eventually
from support.amqp_wire import PROTOCOL_HEADER
from support.daemon import LEVERET, Daemon
from support.management import Management

PROXY = "127.0.0.2"
SIGNATURE = b"\r\n\r\n\0\r\nQUIT\n"


def v1(source, family="TCP4"):
    return f"PROXY {family} {source} {source} 4321 5672\r\n".encode()


def v2(source, family=socket.AF_INET, extensions=b""):
    content = socket.inet_pton(family, source) * 2 + struct.pack(">HH", 4321, 5672) + extensions
    kind = 0x11 if family == socket.AF_INET else 0x21
    return SIGNATURE + struct.pack(">BBH", 0x21, kind, len(content)) + content


@pytest.fixture(scope="module")
def authority():
    return trustme.CA()


@pytest.fixture(scope="module")
def broker(tmp_path_factory, authority):
    home = tmp_path_factory.mktemp("daemon")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(home / "pem")
    options = "--proxy-from", "2001:db8::1, 127.0.0.2/31", "--tls-cert", "pem", "--tls-port", 0
    with Daemon(home, *options, "--handshake-timeout", 2000, management=True) as daemon:
        daemon.start()
        daemon.tls_port = int(re.search(r"TLS \(SSL\) listener on \S+:(\d+)", daemon.log)[1])
        yield daemon
        assert daemon.stop() == 0


@pytest.fixture
def dial(broker, authority):
    """Opens a socket to one of the broker's ports, as the proxy unless told otherwise."""
    with ExitStack() as sockets:

        def dial(port, header, source=PROXY):
            address = "127.0.0.1", getattr(broker, port)
            stream = sockets.enter_context(socket.create_connection(address, TIMEOUT, (source, 0)))
            stream.sendall(header)
            if "tls" not in port:
                return stream
            context = ssl.create_default_context(cadata=authority.cert_pem.bytes().decode())
            return sockets.enter_context(context.wrap_socket(stream, server_hostname="127.0.0.1"))

        yield dial


def amqp_over(stream, broker):
    connection = Connection(broker.url)
    connection.drop()
    connection.socket = stream
    return connection


def guest_logs_in(stream, port, broker):
    if "management" in port:
        with closing(HTTPConnection("127.0.0.1")) as http:
            http.sock = stream
            http.request("GET", "/api/whoami", headers={"Authorization": "Basic Z3Vlc3Q6Z3Vlc3Q="})
            return {200: True, 401: False}[http.getresponse().status]
    with suppress(ConnectionClosedError):
        return amqp_over(stream, broker).handshake().is_open
    return False


def is_dropped(stream):
    with suppress(ConnectionResetError):
        return stream.recv(1) == b""
    return True


@pytest.mark.parametrize("port", ["port", "tls_port", "management_port", "management_tls_port"])
@pytest.mark.parametrize(
    ("header", "is_local"),
    [
        (v1("192.0.2.7"), False),
        (v1("2001:db8::7", "TCP6"), False),
        (v2("192.0.2.7", extensions=b"\x04\x00\x02ab"), False),
        (v2("2001:db8::7", socket.AF_INET6), False),
        (b"PROXY UNKNOWN\r\n", False),
        (SIGNATURE + b"\x20\x00\x00\x00", False),
        (v1("127.0.0.1"), True),
        (v2("::1", socket.AF_INET6), True),
    ],
)
def test_guest_is_local_only_if_the_header_says_so(broker, dial, port, header, is_local):
    assert guest_logs_in(dial(port, header), port, broker) == is_local


@pytest.mark.parametrize("header", [v1("127.0.0.1"), v2("::1", socket.AF_INET6)])
@pytest.mark.parametrize(
    ("proxy", "is_local"), [(PROXY, True), ("192.0.2.1", False), ("2001:db8::1", False)]
)
async def test_the_loopback_of_a_proxy_elsewhere_is_not_local(header, proxy, is_local):
    class FromProxy(socket.socket):
        def getpeername(self):
            return proxy, 1234

    ours, theirs = socket.socketpair()
    with FromProxy(fileno=ours.detach()) as client, theirs:
        client.setblocking(False)
        theirs.sendall(header)
        assert (await read_origin(client, TIMEOUT)).is_loopback == is_local


@pytest.mark.parametrize("port", ["port", "tls_port", "management_port"])
def test_other_addresses_need_no_header(broker, dial, port):
    assert guest_logs_in(dial(port, b"", source="127.0.0.1"), port, broker)


def test_other_addresses_cannot_send_one(dial):
    header = v1("127.0.0.1")
    assert dial("port", header, source="127.0.0.1").recv(8) == PROTOCOL_HEADER
    request = header + b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"
    assert b" 400 " in dial("management_port", request, source="127.0.0.1").recv(20)


@pytest.mark.parametrize("header", [v1("127.0.0.9"), v2("127.0.0.9")])
def test_a_header_sent_bytewise_names_the_connection(broker, dial, header):
    stream = dial("port", b"")
    stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for byte in header:
        stream.sendall(bytes([byte]))
    amqp_over(stream, broker).handshake()
    names = [each["name"] for each in Management(broker.management_port).get("connections")]
    assert "127.0.0.9:4321 -> 127.0.0.9:5672" in names


@pytest.mark.parametrize("port", ["port", "management_port"])
@pytest.mark.parametrize(
    ("start", "complaint"),
    [
        (PROTOCOL_HEADER, "sent no PROXY header"),
        (b"GET / HTTP/1.1\r\n\r\n", "sent no PROXY header"),
        (b"PROXY " + b"x" * 200, "malformed"),
        (b"PROXY\r\n", "malformed"),
        (v1("example.invalid"), "malformed"),
        (v1("::1"), "malformed"),
        (v1("fe80::1%<b>", "TCP6"), "malformed"),
        (v1("192.0.2.7").replace(b"4321", b"65536"), "malformed"),
        (SIGNATURE + b"\x21\x11\xff\xff", "malformed"),
        (SIGNATURE + b"\x21\x11\x00\x01x", "malformed"),
        (SIGNATURE + b"\x31\x11\x00\x00", "malformed"),
    ],
)
def test_a_listed_address_without_a_valid_header_is_dropped(broker, dial, port, start, complaint):
    earlier = len(broker.log)
    assert is_dropped(dial(port, start))
    eventually(lambda: complaint in broker.log[earlier:], "the reason to be logged")


def test_half_a_header_is_not_waited_for_for_ever(broker, dial):
    assert is_dropped(dial("port", b"PROXY TCP4"))
    eventually(lambda: "no whole PROXY header in time" in broker.log, "the reason to be logged")


def test_ping_sends_a_header_if_it_must(make_daemon):
    env = {"LEVERET_PROXY_FROM": "127.0.0.0/8, ::1"}
    daemon = make_daemon(env=env).start()
    ping = [LEVERET, "ping", "--alarms", "--port", str(daemon.port)]
    assert subprocess.run(ping, env=env, check=False).returncode == 0
    assert subprocess.run(ping, env={}, check=False).returncode == 1


@pytest.mark.parametrize("listed", ["haproxy", "10.0.0.1/8"])
def test_the_setting_takes_only_addresses_and_networks(listed):
    with pytest.raises(SettingsError, match=f"proxy_from.*{listed}"):
        Settings(proxy_from=listed)
