"""AMQP 1.0 on real sockets, beside the broker's other features."""

import time
from urllib.request import urlopen

import pytest
from proton import Delivery, Message
from proton.utils import BlockingConnection, SendException, SyncRequestResponse

from leveret.broker import Broker
from support.amqp10 import SocketClient, begin_frame, composite, dial, frame, message, opening
from support.amqp_client import TIMEOUT, eventually
from support.auth_service import AuthService
from support.certificates import login_by_certificate
from support.embedded import Embedded
from support.management import Management
from support.oauth import private_key, public_pem, sign
from support.ports import free_ports


def test_qpid_proton_sends_receives_and_asks(amqp_broker):
    url, login = f"127.0.0.1:{amqp_broker.port}", {"user": "guest", "password": "guest"}
    connection = BlockingConnection(
        url, TIMEOUT, allow_insecure_mechs=True, max_frame_size=4096, **login
    )
    sender, receiver = connection.create_sender("q"), connection.create_receiver("/queues/q")
    for body in (None, "text", {"k": [1, 2.5]}, bytes(1_000_000)):
        sender.send(Message(body, durable=True, properties={"k": 1}))
        found = receiver.receive()
        assert (found.body, found.properties, found.durable) == (body, {"k": 1}, True)
        receiver.accept()
    with pytest.raises(SendException) as unrouted:
        connection.create_sender("/exchanges/amq.direct/none").send(Message("lost"))
    assert unrouted.value.state == Delivery.RELEASED
    assert SyncRequestResponse(connection, "/queues/q").reply_to.startswith("/queues/amq.dyn-")
    connection.close()
    assert amqp_broker.messages("q") == []


def test_the_header_may_come_in_pieces_and_counts_as_one_connection(embedded):
    with SocketClient(("127.0.0.1", embedded.port)) as client:
        for each in opening():
            client.write(bytes([each]))
        properties = client.next("open").properties
        assert (properties["product"], properties["product_name"]) == ("RabbitMQ", "Leveret")
        churn = Management(embedded.management_port).get("overview")["churn_rates"]
        assert (churn["connection_created"], churn["connection_closed"]) == (1, 0)


def test_the_api_and_metrics_show_links_and_close_a_connection():
    with Embedded(management=True, metrics_port=(port := free_ports(1))) as broker:
        api, client = Management(broker.management_port), dial(broker.port)
        client.receiver(client.declare("q"), 7, name="till")
        [connection] = api.get("connections")
        assert (connection["protocol"], connection["container_id"]) == ("AMQP 1-0", "test")
        [session] = api.get(f"connections/{connection['name'].replace(' ', '%20')}/sessions")
        expected = {"link_name": "till", "queue_name": "q", "credit": 7}
        assert session["outgoing_links"][-1].items() >= expected.items()
        assert [each["target_address"] for each in session["incoming_links"]] == ["/management"]
        with urlopen(f"http://127.0.0.1:{port}/metrics") as answer:
            metrics = answer.read().decode()
        assert 'rabbitmq_protocol_connections{protocol="AMQP 1-0"} 1' in metrics
        assert 'rabbitmq_amqp10_links{direction="outgoing"} 2' in metrics
        with client:
            api.delete("connections/username/guest")
            assert client.error() == ("close", "amqp:connection:forced")


def test_a_tests_faults_reach_it(amqp_broker):
    with dial(amqp_broker.port) as client:
        handle = client.sender("q")
        amqp_broker.nack_next()
        amqp_broker.withhold_confirms()
        ids = [client.transfer(handle, message(b"%d" % n)) for n in range(3)]
        answers = [client.next("disposition") for _ in range(2)]
        amqp_broker.release_confirms()
        answers.append(client.next("disposition"))
    found = [(each.first, each.state.kind) for each in answers]
    assert found == [(ids[0], "rejected"), (ids[2], "accepted"), (ids[1], "accepted")]
    assert [each.body for each in amqp_broker.messages("q")] == [b"1", b"2"]


def test_a_certificate_logs_in_over_tls(tmp_path):
    tls, context = login_by_certificate(tmp_path, "guest")
    with (
        Broker(tls_port=0, **tls) as broker,
        SocketClient((broker.host, broker.tls_port), context) as client,
    ):
        assert client.open(mechanism="EXTERNAL", password="").declare("q")


def test_anonymous_and_the_default_virtual_host_follow_their_settings():
    with (
        Broker(anonymous_user="guest", default_vhost="shop") as broker,
        dial(broker.port, mechanism="ANONYMOUS") as client,
    ):
        assert client.request("PUT", "/queues/q", {})[1]["vhost"] == "shop"


@pytest.fixture
def oauth_broker(tmp_path):
    (key := tmp_path / "one.pem").write_bytes(public_pem(private_key("one")))
    oauth = {"oauth_resource_server_id": "rabbitmq", "oauth_signing_keys": {"one": key}}
    with Broker(auth_backends="internal,oauth", **oauth) as broker:
        yield broker


def test_a_token_is_renewed_and_then_expires(oauth_broker):
    with dial(oauth_broker.port, user="", password=sign()) as client:
        later = sign(exp=int(time.time()) + 7200).encode()
        assert client.request("PUT", "/auth/tokens", later) == (204, None)
        oauth_broker.advance(5000)
        client.declare("q")
        oauth_broker.advance(5000)
        assert client.error() == ("close", "amqp:unauthorized-access")


@pytest.mark.parametrize(
    ("claims", "ended"), [({"scope": "rabbitmq.read:*/*"}, "end"), ({"sub": "other"}, "close")]
)
def test_a_token_with_other_rights_ends_what_it_must(oauth_broker, claims, ended):
    with dial(oauth_broker.port, user="", password=sign()) as client:
        client.sender("q")
        client.send_request("PUT", "/auth/tokens", sign(claims).encode())
        assert client.error() == (ended, "amqp:unauthorized-access")


@pytest.mark.parametrize(
    "attempt",
    [
        lambda client: client.attach(True, composite("source", address="/queues/q")),
        lambda client: client.attach(True, composite("source", address="/topic/#")),
        lambda client: client.attach(True, composite("source", dynamic=True)),
        lambda client: client.attach(False, composite("target", address="/queues/q")),
        lambda client: client.transfer(client.sender(None), message(to="/queues/q")),
        lambda client: client.send_request("DELETE", "/queues/q"),
        lambda client: client.send_request("GET", "/bindings?src=amq.topic&dstq=q&key="),
    ],
    ids=["queue", "topic", "dynamic", "target", "relay", "delete", "list"],
)
def test_the_lack_of_a_permission_ends_the_session(embedded, attempt):
    Management(embedded.management_port).add_user("ann", "", "%2F", "^own$")
    embedded.connect().channel().queue(name="q")
    with dial(embedded.port, user="ann", password="ann") as client:
        attempt(client)
        assert client.error() == ("end", "amqp:unauthorized-access")


def test_topic_permissions_cover_copies_and_a_revoked_right_ends_a_consumer(embedded):
    api = Management(embedded.management_port)
    api.put("topic-permissions/%2F/guest", {"exchange": "amq.topic", "write": "^a$", "read": ""})
    with dial(embedded.port) as client:
        client.transfer(client.sender("/exchanges/amq.topic/a"), message(b"", {"x-cc": ["b"]}))
        assert client.error() == ("end", "amqp:unauthorized-access")
    with dial(embedded.port) as client:
        client.receiver("q")
        api.put("permissions/%2F/guest", {"configure": ".*", "write": ".*", "read": "^$"})
        assert client.error() == ("end", "amqp:unauthorized-access")


def test_frames_wait_in_order_for_a_backend():
    with (
        AuthService() as service,
        Broker(**service.settings()) as broker,
        dial(broker.port, user="ann", password="ann") as client,
    ):
        client.attach(True, composite("source", dynamic=True))
        handle = client.attach(True, composite("source", address="/topic/t.*"))
        client.flow(handle, 10)
        relay = client.attach(False, composite("target"))
        for number in (1, 2):
            raw = message(b"%d" % number, to=f"/exchanges/amq.topic/t.{number}")
            client.transfer(relay, raw, piece=20)
        assert [client.delivery().body for _ in range(2)] == [b"1", b"2"]
        assert client.declare("q")


def test_what_was_settled_outlasts_a_client_that_closes_at_once(daemon):
    with dial(daemon.port) as client:
        handle = client.attach(False, composite("target", address="q"))
        client.write(
            frame("transfer", message(), handle=handle, id=0, settled=True) + frame("close")
        )
        client.next("close")
    with dial(daemon.port) as client:
        assert eventually(lambda: client.take_all("q"), "the message")


def test_two_sessions_may_each_ask_a_backend_about_a_new_name():
    with (
        AuthService() as service,
        Broker(**service.settings()) as broker,
        dial(broker.port, user="ann", password="ann") as client,
    ):
        sources = composite("source", dynamic=True), composite("source", address="/topic/t")
        attaches = [
            frame("attach", channel=n, handle=0, role=True, source=sources[n]) for n in (0, 1)
        ]
        client.write(begin_frame(channel=1) + b"".join(attaches))
        assert all(client.next("attach").source for _ in sources)
