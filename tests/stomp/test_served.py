"""STOMP on real sockets, beside the broker's other features."""

import os
import subprocess
import sys
from pathlib import Path
from urllib.request import urlopen

import aiohttp
import pytest

from leveret.broker import Broker
from support.amqp_client import eventually
from support.auth_service import AuthService
from support.certificates import login_by_certificate
from support.management import Management
from support.oauth import private_key, public_pem, sign
from support.ports import free_ports
from support.stomp import SocketClient, connect_frame, frame, take_frames

EXAMPLE = Path(__file__).parents[2] / "docs/examples/python/jobs_by_stomp.py"


def test_the_example_runs_on_stomp_py(stomp_address):
    env = os.environ | {"STOMP_ADDRESS": "{}:{}".format(*stomp_address)}
    printed = subprocess.check_output([sys.executable, EXAMPLE], env=env, text=True, timeout=60)
    assert printed == "on disk: resize\non disk: upload\ndone: resize\ndone: upload\n"


def test_it_is_off_until_it_has_a_port(amqp_broker):
    with pytest.raises(LookupError, match="stomp_port=0"):
        _ = amqp_broker.stomp_address


def test_a_message_with_a_receipt_outlasts_a_restart_on_the_same_port(amqp_broker, stomp_address):
    with SocketClient(stomp_address) as client:
        client.ask(connect_frame())
        client.ask(frame("SEND", b"kept", destination="q", persistent="true", receipt=1))
        amqp_broker.restart()
        assert client.next().headers["message"] == "connection_forced"
    with SocketClient(stomp_address) as client:
        client.ask(connect_frame())
        assert client.ask(frame("SUBSCRIBE", destination="q")).body == b"kept"


def test_the_api_shows_and_closes_a_connection():
    port = free_ports(1)
    with (
        Broker(stomp_port=0, management=True, metrics_port=port) as broker,
        SocketClient(broker.stomp_address) as client,
    ):
        api = Management(int(broker.management_url.rpartition(":")[2]))
        client.ask(connect_frame(client_id="till 3"))
        client.ask(frame("SUBSCRIBE", destination="q", id="s", prefetch_count=7, receipt=1))
        [connection], [consumer] = api.get("connections"), api.get("consumers")
        assert (connection["protocol"], connection["user_provided_name"]) == ("STOMP 1.2", "till 3")
        assert (consumer["consumer_tag"], consumer["prefetch_count"]) == ("T_s", 7)
        with urlopen(f"http://127.0.0.1:{port}/metrics") as answer:
            metrics = answer.read().decode()
        assert 'rabbitmq_protocol_connections{protocol="STOMP 1.2"} 1' in metrics
        assert api.get("health/checks/protocol-listener/stomp")["status"] == "ok"
        api.delete("connections/username/guest")
        assert client.next().command == "ERROR"
        eventually(lambda: api.get("connections") == [], "its end")


@pytest.mark.parametrize(("is_allowed", "answer"), [(True, "CONNECTED"), (False, "ERROR")])
def test_a_certificate_logs_in_only_if_that_is_asked_for(tmp_path, is_allowed, answer):
    tls, context = login_by_certificate(tmp_path, "guest")
    with (
        Broker(stomp_tls_port=0, stomp_cert_login=is_allowed, **tls) as broker,
        SocketClient(broker.stomp_address, context) as client,
    ):
        assert client.ask(frame("CONNECT")).command == answer


def test_a_token_needs_no_login(tmp_path):
    (key := tmp_path / "one.pem").write_bytes(public_pem(private_key("one")))
    oauth = {"oauth_resource_server_id": "rabbitmq", "oauth_signing_keys": {"one": key}}
    with (
        Broker(stomp_port=0, auth_backends="internal,oauth", **oauth) as broker,
        SocketClient(broker.stomp_address) as client,
    ):
        assert client.ask(connect_frame(login="", passcode=sign())).command == "CONNECTED"


def test_a_proxy_says_who_its_client_is():
    with Broker(stomp_port=0, proxy_from="127.0.0.1") as broker:
        for source, answer in (("127.0.0.1", "CONNECTED"), ("192.0.2.7", "ERROR")):
            with SocketClient(broker.stomp_address) as client:
                header = f"PROXY TCP4 {source} 127.0.0.1 1 2\r\n".encode()
                assert client.ask(header + connect_frame()).command == answer


def test_frames_wait_in_order_for_a_backend():
    with (
        AuthService() as service,
        Broker(stomp_port=0, **service.settings()) as broker,
        SocketClient(broker.stomp_address) as client,
    ):
        client.socket.sendall(
            connect_frame(login="ann", passcode="ann")
            + frame("SUBSCRIBE", destination="/topic/t", id=1)
            + frame("SEND", b"1", destination="/topic/t", reply_to="/temp-queue/r")
            + frame("SEND", b"2", destination="/topic/t")
        )
        assert [client.next().body for _ in range(3)] == [b"", b"1", b"2"]


def test_what_waits_for_a_backend_outlasts_a_client_that_sends_and_leaves():
    with AuthService() as service, Broker(stomp_port=0, **service.settings()) as broker:
        with SocketClient(broker.stomp_address) as client:
            client.ask(connect_frame(login="ann", passcode="ann"))
            client.socket.sendall(frame("SEND", b"kept", destination="q"))
        with SocketClient(broker.stomp_address) as client:
            client.ask(connect_frame())
            assert client.ask(frame("SUBSCRIBE", destination="q")).body == b"kept"


@pytest.mark.asyncio
@pytest.mark.parametrize(("body", "kind"), [("é".encode(), str), (b"\xff", bytes)])
async def test_a_websocket_carries_text_where_it_can(web_stomp_url, body, kind):
    async with (
        aiohttp.ClientSession() as http,
        http.ws_connect(web_stomp_url, protocols=["v11.stomp", "v12.stomp"]) as web,
    ):
        await web.send_str(connect_frame().decode())
        assert (web.protocol, (await web.receive_str())[:9]) == ("v12.stomp", "CONNECTED")
        await web.send_bytes(
            frame("SUBSCRIBE", destination="q") + frame("SEND", body, destination="q")
        )
        data = (await web.receive()).data
    [message] = take_frames(bytearray(data.encode() if kind is str else data))
    assert (type(data), message.body) == (kind, body)


@pytest.mark.asyncio
async def test_the_api_and_a_tests_faults_reach_a_websocket():
    with Broker(web_stomp_port=0, management=True) as broker:
        api = Management(int(broker.management_url.rpartition(":")[2]))
        async with aiohttp.ClientSession() as http, http.ws_connect(broker.web_stomp_url) as web:
            await web.send_str(connect_frame().decode())
            await web.receive_str()
            assert [each["protocol"] for each in api.get("connections")] == ["Web STOMP 1.2"]
            broker.drop_connections(reset=True)
            await web.receive()
            assert web.close_code == 1006


@pytest.mark.asyncio
async def test_a_page_from_elsewhere_cannot_be_the_built_in_guest(make_daemon):
    daemon = make_daemon("--web-stomp-port", "0").start()
    url = f"ws://127.0.0.1:{daemon.port_of('Web STOMP')}/ws"
    for origin, answer in (("http://localhost:3000", "CONNECTED"), ("https://a.example", "ERROR")):
        async with aiohttp.ClientSession() as http, http.ws_connect(url, origin=origin) as web:
            await web.send_str(connect_frame().decode())
            assert (await web.receive_str()).startswith(answer)
