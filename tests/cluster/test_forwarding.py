"""Any node serves any client: a follower forwards it, with who it is, to the leader."""

import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from http.client import HTTPConnection

import pika
import psutil
import pytest
import trustme
from pika.credentials import ExternalCredentials
from wsproto.events import BytesMessage

from support import amqp10, mqtt, stomp, websocket
from support.amqp_client import TIMEOUT, Connection, ConnectionClosedError
from support.certificates import Mount, pair, tls_ports
from support.cluster import STALLING_DISK, fill, patiently, read
from support.management import Management

pytestmark = pytest.mark.cluster

MQTT = mqtt.Codec()
PROXY = "127.0.0.3"
MB = 10**6


def test_every_protocol_is_served_by_a_follower(make_cluster):
    cluster = make_cluster("--mqtt-port=0", "--stomp-port=0", "--web-stomp-port=0").start()
    leader, (follower, other) = cluster.leader(), cluster.followers()
    fill(follower, "0-9-1")
    follower.api.post("bindings/%2F/e/amq.topic/q/q", {"routing_key": "t"})
    with amqp10.dial(follower.port) as client:
        client.put("/queues/q", amqp10.message(b"1.0"))
    with mqtt.SocketClient(("127.0.0.1", follower.port_of("MQTT"))) as device:
        device.ask(MQTT.connect())
        assert device.ask(MQTT.publish("t", b"mqtt", qos=1)).kind == "PUBACK"
    with socket.create_connection(("127.0.0.1", follower.port_of("STOMP")), TIMEOUT) as hasty:
        hasty.sendall(stomp.connect_frame() + stomp.frame("SEND", b"stomp", destination="/topic/t"))
        hasty.shutdown(socket.SHUT_WR)
        assert hasty.makefile("rb").read().startswith(b"CONNECTED")
    with socket.create_connection(("127.0.0.1", follower.port_of("Web STOMP")), TIMEOUT) as page:
        page.sendall(websocket.upgrade_request())
        assert page.recv(1000).startswith(b"HTTP/1.1 101")
        page.sendall(websocket.frames(BytesMessage(stomp.connect_frame())))
        assert b"CONNECTED" in page.recv(1000)
    assert read(other) == ["0-9-1", "1.0", "mqtt", "stomp"]
    assert follower.api.get("/") == leader.api.get("/")


def test_each_node_answers_the_probes_for_itself(make_cluster):
    cluster = make_cluster("--metrics-port=0", "--management-path-prefix=/mq")
    for node in cluster.nodes:
        node.start()
    cluster.await_in_sync(*cluster.nodes)

    def statuses(node, check):
        """At first, after a forwarded request on the same connection, and on the metrics port."""
        found, path = [], f"/api/health/checks/{check}"
        for targets in ([f"/mq{path}?a"], ["/mq/api/version", f"/mq{path}"]):
            with closing(HTTPConnection("127.0.0.1", node.management_port, TIMEOUT)) as http:
                for target in targets:
                    http.request("GET", target)
                    (response := http.getresponse()).read()
            found.append(response.status)
        return {*found, Management(node.metrics_port, None).request("GET", path).status}

    for node in cluster.nodes:
        patiently(lambda node=node: statuses(node, "in-sync") == {200}, "it to be in sync")
    leading = sorted(sorted(statuses(node, "leader")) for node in cluster.nodes)
    assert leading == [[200], [503], [503]]


def test_a_client_is_local_only_if_it_reached_its_node_over_loopback(make_cluster):
    cluster = make_cluster("--proxy-from", PROXY).start()
    leader, follower = cluster.leader(), cluster.followers()[0]
    leader.api.add_user("far", "administrator", "%2F")

    def from_afar(port):
        stream = socket.create_connection(("127.0.0.1", port), TIMEOUT, (PROXY, 0))
        stream.sendall(b"PROXY TCP4 192.0.2.7 192.0.2.1 50000 5672\r\n")
        return stream

    def connect(user):
        connection = follower.dial(user=user, password=user)
        connection.socket.close()
        connection.socket = from_afar(follower.port)
        return connection.handshake()

    def status(login):
        with closing(HTTPConnection("127.0.0.1")) as http:
            http.sock = from_afar(follower.management_port)
            http.request("GET", "/api/whoami", headers={"Authorization": f"Basic {login}"})
            return http.getresponse().status

    with pytest.raises(ConnectionClosedError, match="ACCESS_REFUSED"):
        connect("guest")
    assert (status("Z3Vlc3Q6Z3Vlc3Q="), status("ZmFyOmZhcg==")) == (401, 200)
    connect("far")
    [row] = follower.api.get("connections")
    assert (row["name"], row["node"]) == ("192.0.2.7:50000 -> 192.0.2.1:5672", follower.name)


def test_a_certificate_logs_in_through_a_follower(make_cluster, tmp_path):
    authority = trustme.CA()
    mount = Mount(tmp_path, **pair(authority), ca=authority.cert_pem.bytes())
    options = *mount.flags("tls_"), *mount.flags("cluster_tls_"), "--tls-login-from=common_name"
    cluster = make_cluster(*options, "--tls-port=0", "--bind=127.0.0.1").start()
    follower = cluster.followers()[0]
    follower.api.add_user("app", "", "%2F")
    context = ssl.create_default_context(cadata=authority.cert_pem.bytes().decode())
    authority.issue_cert("app.test", common_name="app").configure_cert(context)
    parameters = pika.ConnectionParameters(
        "127.0.0.1",
        tls_ports(follower)[0],
        credentials=ExternalCredentials(),
        ssl_options=pika.SSLOptions(context),
    )
    with pika.BlockingConnection(parameters) as connection:
        channel, body = connection.channel(), bytes(range(251)) * 40_000
        channel.queue_declare("q")
        channel.basic_publish("", "q", body)
        assert channel.basic_get("q")[2] == body
        [row] = follower.api.get("connections")
    assert (row["user"], row["ssl"], row["ssl_protocol"]) == ("app", True, "tlsv1.3")
    assert "CN=app" in row["peer_cert_subject"]


def test_limits_count_a_client_once_whichever_node_it_is_on(make_cluster):
    cluster = make_cluster("--max-connections=3").start()
    first, *_ = [node.connect() for node in cluster.nodes]
    for node in cluster.nodes:
        with pytest.raises(ConnectionClosedError, match=r"node connection limit \(3\)"):
            node.connect().close()
        patiently(lambda: len(cluster.leader().api.get("connections")) == 3, "three clients")
    first.close()


def test_a_crowd_gets_in_through_followers(cluster):
    with ThreadPoolExecutor(100) as pool:
        list(pool.map(lambda node: node.connect(), cluster.followers() * 150))
    assert len(cluster.leader().api.get("connections")) == 300


@pytest.mark.parametrize("fault", ["kill", "pause"])
def test_clients_wait_out_an_election_and_the_old_leaders_are_cut_off(cluster, fault):
    leader, survivors = cluster.leader(), cluster.followers()
    fill(survivors[0], "kept")
    earlier = survivors[1].connect()
    getattr(leader, fault)()
    with ThreadPoolExecutor() as pool:
        connections = [pool.submit(Connection(node.url).handshake) for node in survivors]
        nodes = [pool.submit(node.api.get, "overview") for node in survivors]
    assert {each.result()["node"] for each in nodes} == {cluster.leader(besides=leader).name}
    for connection in connections:
        channel = connection.result().channel()
        assert channel.call("queue.declare", queue="q", passive=True).message_count == 1
        connection.result().close()
    with suppress(ConnectionResetError):
        assert not earlier.read_until_eof()


def test_a_follower_whose_disk_is_stuck_finds_the_next_leader(make_cluster):
    cluster = make_cluster(size=4, env=STALLING_DISK).start()
    leader, (stuck, *others) = cluster.leader(), cluster.followers()
    stuck.stall_disk()
    fill(leader, "kept")
    cluster.await_in_sync(leader, *others)
    assert leader.stop() == 0
    assert read(stuck) == ["kept"]


def test_a_follower_holds_little_for_a_client_or_a_leader_that_does_not_read(cluster):
    leader, follower = cluster.leader(), cluster.followers()[0]
    process = psutil.Process(follower.pid)
    consumer, publisher = follower.connect().channel(), follower.connect().channel(confirm=True)
    consumer.call("basic.consume", queue=consumer.queue(name="q"), no_ack=True)
    before = process.memory_info().rss
    for _ in range(100):
        assert publisher.put("q", "x" * MB) == [True]
    assert publisher.call("queue.declare", queue="q", passive=True).message_count > 50

    leader.pause()
    assert _flood(publisher.connection.socket) < 50 * MB
    assert process.memory_info().rss - before < 20 * MB


def _flood(stream):
    """With heartbeats, until it has been held up, or cut off."""
    sent = 0
    stream.settimeout(0.5)
    with suppress(OSError):
        while sent < 100 * MB:
            sent += stream.send(b"\x08\0\0\0\0\0\0\xce" * 100_000)
    return sent
