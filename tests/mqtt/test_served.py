"""MQTT on real sockets, beside the broker's other features."""

from urllib.request import urlopen

import aiohttp
import pytest

from leveret.broker import Broker
from support.amqp_client import eventually
from support.auth_service import AuthService
from support.certificates import login_by_certificate
from support.management import Management
from support.mqtt import Codec, SocketClient
from support.oauth import private_key, public_pem, sign
from support.ports import free_ports

MQTT = Codec()
RESUME = MQTT.connect("till/3", clean=False, session_expiry=3600)
BAD_CREDENTIALS = 0x86


@pytest.fixture
def managed(tmp_path):
    """A broker, its API, and a way to read its metrics."""
    port = free_ports(1)

    def metrics():
        with urlopen(f"http://127.0.0.1:{port}/metrics") as answer:
            lines = answer.read().decode().splitlines()
        return dict(line.rsplit(" ", 1) for line in lines if not line.startswith("#"))

    with Broker(data_dir=tmp_path, mqtt_port=0, management=True, metrics_port=port) as broker:
        yield broker, Management(int(broker.management_url.rpartition(":")[2])), metrics


def leave_a_session(broker, api):
    """It has one message waiting, which is also retained."""
    with SocketClient(broker.mqtt_address) as client:
        client.ask(RESUME)
        client.ask(MQTT.subscribe(["t"], options=1))
    eventually(lambda: api.get("mqtt-sessions")[0]["state"] == "offline", "its leaving")
    with SocketClient(broker.mqtt_address) as client:
        client.ask(MQTT.connect())
        client.ask(MQTT.publish("t", b"12345", qos=1, retain=True))
    eventually(lambda: len(api.get("mqtt-sessions")) == 1, "the sender's end")


def test_it_is_off_until_it_has_a_port(amqp_broker):
    with pytest.raises(LookupError, match="mqtt_port=0"):
        _ = amqp_broker.mqtt_address


def test_the_api_shows_and_closes_a_connection(managed):
    broker, api, metrics = managed
    with SocketClient(broker.mqtt_address) as client:
        client.ask(RESUME)
        [connection] = api.get("connections")
        assert (connection["protocol"], connection["user_provided_name"]) == ("MQTT 5-0", "till/3")
        assert metrics()['rabbitmq_protocol_connections{protocol="MQTT 5-0"}'] == "1"
        assert api.get("health/checks/protocol-listener/mqtt311")["status"] == "ok"
        assert "in use" in api.request("DELETE", "mqtt-sessions/%2F/till%2F3").body["reason"]
        api.delete("connections/username/guest")
        assert client.next().kind == "DISCONNECT"


def test_an_offline_session_shows_its_size_and_age_after_a_restart(managed):
    broker, api, metrics = managed
    leave_a_session(broker, api)
    broker.restart()
    session = api.get("mqtt-sessions/%2F/till%2F3")
    assert (session["messages"], session["message_bytes"]) == (1, 5)
    assert session["offline_ms"] >= session["oldest_message_age_ms"] > 0
    expected = {"offline_sessions": "1", "offline_messages_bytes": "5", "retained_messages": "1"}
    assert {n: metrics()[f'rabbitmq_mqtt_{n}{{vhost="/"}}'] for n in expected} == expected
    assert float(metrics()['rabbitmq_mqtt_offline_seconds{vhost="/"}']) > 0


def test_an_operator_sees_what_ending_a_session_or_its_vhost_destroys(managed):
    broker, api, _ = managed
    leave_a_session(broker, api)
    counts = api.get("vhosts/%2F/preview")["counts"]
    assert (counts["retained"], counts["mqtt_sessions"]) == (1, 1)
    assert api.request("DELETE", "mqtt-sessions/%2F/till%2F3?if-at-most=0").status == 412
    api.delete("mqtt-sessions/%2F/till%2F3?if-at-most=1")
    broker.restart()
    assert (api.get("mqtt-sessions"), api.get("queues")) == ([], [])


def test_a_policy_gives_a_session_a_history(managed):
    broker, api, _ = managed
    api.put("policies/%2F/p", {"pattern": "^mqtt-", "definition": {"history-age": "1h"}})
    leave_a_session(broker, api)
    with SocketClient(broker.mqtt_address) as client:
        assert client.ask(RESUME).is_present
        client.ask(MQTT.answer("PUBACK", client.next().packet_id) + MQTT.unsubscribe(["t"]))
    events = api.get("history/%2F?queue=mqtt-subscription-till%2F3qos1")["events"]
    assert [each["event"] for each in events] == ["enqueued", "delivered", "acked"]


@pytest.mark.parametrize(("is_allowed", "code"), [(True, 0), (False, BAD_CREDENTIALS)])
def test_a_certificate_logs_in_only_if_that_is_asked_for(tmp_path, is_allowed, code):
    tls, context = login_by_certificate(tmp_path, "guest")
    with (
        Broker(mqtt_tls_port=0, mqtt_cert_login=is_allowed, **tls) as broker,
        SocketClient(broker.mqtt_address, context) as client,
    ):
        assert client.ask(MQTT.connect(login=None)).code == code


def test_a_token_is_a_password(tmp_path):
    (key := tmp_path / "one.pem").write_bytes(public_pem(private_key("one")))
    oauth = {"oauth_resource_server_id": "rabbitmq", "oauth_signing_keys": {"one": key}}
    with (
        Broker(mqtt_port=0, auth_backends="internal,oauth", **oauth) as broker,
        SocketClient(broker.mqtt_address) as client,
    ):
        assert client.ask(MQTT.connect(login=("", sign()))).code == 0


@pytest.mark.parametrize(("source", "code"), [("127.0.0.1", 0), ("192.0.2.7", BAD_CREDENTIALS)])
def test_a_proxy_says_who_its_client_is(source, code):
    with (
        Broker(mqtt_port=0, proxy_from="127.0.0.1") as broker,
        SocketClient(broker.mqtt_address) as client,
    ):
        header = f"PROXY TCP4 {source} 127.0.0.1 1 2\r\n".encode()
        assert client.ask(header + MQTT.connect()).code == code


def test_packets_wait_in_order_for_a_backend():
    with (
        AuthService() as service,
        Broker(mqtt_port=0, **service.settings()) as broker,
        SocketClient(broker.mqtt_address) as client,
    ):
        client.socket.sendall(
            MQTT.connect("c", login=("ann", "ann"), will={"topic": "w", "payload": b""})
            + MQTT.subscribe(["t/+", "u"])
            + MQTT.publish("t/1")
            + MQTT.publish("t/2")
        )
        assert [client.next().kind for _ in range(2)] == ["CONNACK", "SUBACK"]
        assert [client.next().topic for _ in range(2)] == ["t/1", "t/2"]


def test_what_waits_for_a_backend_outlasts_a_client_that_sends_and_leaves():
    with AuthService() as service, Broker(mqtt_port=0, **service.settings()) as broker:
        with SocketClient(broker.mqtt_address) as client:
            client.ask(MQTT.connect(login=("ann", "ann")))
            client.socket.sendall(MQTT.publish("t", b"kept", retain=True) + MQTT.disconnect())
        with SocketClient(broker.mqtt_address) as client:
            client.ask(MQTT.connect())
            client.ask(MQTT.subscribe(["t"]))
            assert client.next().payload == b"kept"


@pytest.mark.asyncio
async def test_a_page_from_elsewhere_cannot_be_the_built_in_guest(make_daemon):
    daemon = make_daemon("--web-mqtt-port", "0").start()
    url = f"ws://127.0.0.1:{daemon.port_of('Web MQTT')}/ws"
    for origin, code in (("http://localhost:3000", 0), ("https://a.example", BAD_CREDENTIALS)):
        async with (
            aiohttp.ClientSession() as http,
            http.ws_connect(url, origin=origin, protocols=["mqtt"]) as web,
        ):
            await web.send_bytes(MQTT.connect())
            assert MQTT.take_packets(bytearray(await web.receive_bytes()))[0].code == code


def test_a_new_limit_on_expiry_covers_the_sessions_that_are_there(tmp_path):
    with Broker(data_dir=tmp_path, mqtt_port=0) as broker, SocketClient(broker.mqtt_address) as old:
        old.ask(RESUME)
    with Broker(data_dir=tmp_path, mqtt_port=0, mqtt_max_session_expiry=60) as broker:
        broker.advance(61)
        with SocketClient(broker.mqtt_address) as client:
            assert not client.ask(RESUME).is_present


@pytest.mark.asyncio
async def test_a_websocket_takes_no_text(web_mqtt_url):
    async with aiohttp.ClientSession() as http, http.ws_connect(web_mqtt_url) as web:
        await web.send_str(MQTT.connect(login=None).decode())
        await web.receive()
        assert web.close_code == 1003
