"""Clients of every protocol see one broker, and reach their virtual host's shard."""

import os
import signal
import socket

import pika
import psutil
import pytest
from pika.credentials import ExternalCredentials
from wsproto.events import BytesMessage

from support import amqp10, mqtt, stomp, websocket
from support.amqp_client import TIMEOUT, ConnectionClosedError, eventually
from support.certificates import login_by_certificate, tls_ports
from support.cluster import patiently

pytestmark = pytest.mark.shards

MQTT = mqtt.Codec()


def holder_of(node, stream):
    """The process that has the broker's end of a client's socket."""
    [pid] = [
        process.pid
        for process in (psutil.Process(node.pid), *node.shards())
        for each in process.net_connections("tcp")
        if each.raddr and tuple(each.raddr) == stream.getsockname()[:2]
    ]
    return pid


def test_every_protocol_reaches_its_shard(make_node):
    node = make_node("--mqtt-port=0", "--stomp-port=0", "--web-stomp-port=0", shards=2).start()
    node.api.put("vhosts/a")
    channel = node.connect(vhost="a").channel(confirm=True)
    assert holder_of(node, channel.connection.socket) == node.pid_of(1)
    channel.bind(channel.queue(name="q"), "amq.topic", "t")
    channel.put("q", "0-9-1")
    with amqp10.dial(node.port, hostname="vhost:a") as client:
        client.put("/queues/q", amqp10.message(b"1.0"))
    with mqtt.SocketClient(("127.0.0.1", node.port_of("MQTT"))) as device:
        assert device.ask(MQTT.connect(login=("a:guest", "guest"))).kind == "CONNACK"
        assert device.ask(MQTT.publish("t", b"mqtt", qos=1)).kind == "PUBACK"
    opening, send = stomp.connect_frame(host="a"), {"destination": "/topic/t", "receipt": 1}
    with socket.create_connection(("127.0.0.1", node.port_of("Web STOMP")), TIMEOUT) as page:
        page.sendall(websocket.upgrade_request())
        assert page.recv(1000).startswith(b"HTTP/1.1 101")
        page.sendall(websocket.frames(BytesMessage(opening)))
        [connected] = websocket.events_in(page.recv(1000))
        assert connected.data.startswith("CONNECTED")
    with socket.create_connection(("127.0.0.1", node.port_of("STOMP")), TIMEOUT) as hasty:
        hasty.sendall(opening + stomp.frame("SEND", b"x" * 500_000, **send))
        hasty.shutdown(socket.SHUT_WR)
        assert hasty.makefile("rb").read().startswith(b"CONNECTED")
    assert [each.text for each in channel.take("q", 4)] == ["0-9-1", "1.0", "mqtt", "x" * 500_000]
    [attempts] = [
        e for e in node.api.get(f"auth/attempts/{name_of(node)}") if e["protocol"] == "mqtt"
    ]
    assert attempts["auth_attempts"] == 1
    assert node.api.get("overview")["churn_rates"]["connection_created"] == 5


def name_of(node):
    return node.api.get("overview")["node"]


def test_a_certificate_logs_in_to_any_shard(make_node, tmp_path):
    files, context = login_by_certificate(tmp_path, "app")
    options = [f"--{name.replace('_', '-')}={value}" for name, value in files.items()]
    node = make_node(*options, "--tls-port=0", "--management-plain", shards=2).start()
    node.api.put("vhosts/a")
    node.api.add_user("app", "", "a")
    address = "127.0.0.1", tls_ports(node)[0], "a", ExternalCredentials()
    parameters = pika.ConnectionParameters(*address, ssl_options=pika.SSLOptions(context))
    with pika.BlockingConnection(parameters) as connection:
        channel = connection.channel()
        channel.basic_publish("", channel.queue_declare("q").method.queue, b"x" * 3_000_000)
        assert len(channel.basic_get("q")[2]) == 3_000_000
        [row] = node.api.get("connections")
    assert (row["user"], row["vhost"], row["ssl_protocol"]) == ("app", "a", "tlsv1.3")


def test_refusals_come_at_the_usual_step_and_revocations_hold_at_once(node):
    for _ in range(3):  # Each shard greets in its turn.
        wrong = node.dial(password="wrong", vhost="a")
        wrong.greet()
        with pytest.raises(ConnectionClosedError, match="ACCESS_REFUSED"):
            wrong.login()
        with pytest.raises(ConnectionClosedError, match="vhost none not found"):
            node.connect(vhost="none")
    for vhost in "abab":
        node.api.add_user("app", "", vhost)
        connection = node.connect(user="app", password="app", vhost=vhost)
        with connection.fails(320):
            node.api.delete(f"permissions/{vhost}/app")
        with pytest.raises(ConnectionClosedError, match="NOT_ALLOWED"):
            node.connect(user="app", password="app", vhost=vhost)
        node.api.delete("users/app")
        with pytest.raises(ConnectionClosedError, match="ACCESS_REFUSED"):
            node.connect(user="app", password="app", vhost=vhost)


def test_an_amqp_client_at_the_http_port_is_told_so(node):
    with socket.create_connection(("127.0.0.1", node.management_port), TIMEOUT) as stray:
        stray.sendall(b"AMQP\0\0\x09\x01")
        assert stray.recv(5) == b"HTTP/"


def test_a_frozen_shard_holds_up_nobody_and_then_lets_in_no_revoked_user(node):
    for name in ("app", "leaked"):
        node.api.add_user(name, "", "a")
    intruder = node.connect(user="leaked", password="leaked", vhost="a").channel()
    os.kill(frozen := node.pid_of(1), signal.SIGSTOP)
    for _ in range(3):
        node.connect(vhost="b").close()
    for name in ("app", "leaked"):
        node.api.delete(f"users/{name}")
    node.api.add_user("leaked", "", "a")
    assert node.api.get("overview")["alarms"] == ["shard"]
    assert node.api.request("GET", "health/checks/virtual-hosts").status == 503
    os.kill(frozen, signal.SIGCONT)
    for _ in range(3):
        with pytest.raises(ConnectionClosedError, match="ACCESS_REFUSED"):
            node.connect(user="app", password="app", vhost="a")
    with pytest.raises(ConnectionClosedError, match="user 'leaked' is deleted"):
        intruder.delivery()


def test_limits_are_for_the_whole_node(make_node):
    node = make_node("--max-connections=3", "--memory-limit=300MB", shards=2).start()
    node.api.put("vhosts/a")
    assert node.api.get("nodes")[0]["mem_limit"] == 300 * 10**6
    first, *_ = node.connect(vhost="a"), node.connect(), node.connect(vhost="a")
    assert node.api.request("GET", "health/checks/below-node-connection-limit").status == 503
    for vhost in "/a":
        with pytest.raises(ConnectionClosedError, match=r"node connection limit \(3\)"):
            node.connect(vhost=vhost)
        node._connections[-1].drop()
    first.close()
    node.api.put("user-limits/guest/max-connections", {"value": 2})

    def is_refused():
        try:
            node.connect().close()
        except ConnectionClosedError as refusal:
            node._connections[-1].drop()
            return "user connection limit (2)" in refusal.text
        return False

    eventually(is_refused, "the shards to add up")


@pytest.mark.parametrize("shard", [0, 1])
def test_a_shard_that_crashes_is_restarted_and_disturbs_no_other(node, shard):
    vhost = "/a"[shard]
    own, other = (node.connect(vhost=each).channel(confirm=True) for each in (vhost, "b"))
    own.put(own.queue(name="q", durable=True), "kept", delivery_mode=2)
    node.kill_shard(shard)
    eventually(lambda: "is restarted" in node.log, "the front to notice")
    assert other.put(other.queue(name="q", durable=True), "on", delivery_mode=2) == [True]
    assert node.connect(vhost=vhost).channel().drain("q") == ["kept"]
    assert other.drain("q") == ["on"]


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_shards_end_with_their_node(node, how):
    processes, connection = node.shards(), node.connect(vhost="a")
    assert len(processes) == 3
    if how == signal.SIGTERM:
        with connection.fails(320):
            assert node.stop() == 0
    else:
        processes[1].suspend()
        node.kill()

    def has_ended(process):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE

    patiently(lambda: all(map(has_ended, processes)), "the shards to end")
