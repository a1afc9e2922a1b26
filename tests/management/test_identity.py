"""What the broker says of itself and of its connections, the same over AMQP and HTTP."""

import ssl

import pika
import pytest
import trustme

from leveret.broker import __version__
from support.amqp_client import Connection, eventually
from support.embedded import Embedded
from support.management import Management, cluster_names


@pytest.mark.parametrize("given", [None, "shop"])
def test_amqp_and_http_report_the_same_cluster_name(make_daemon, given):
    options = ["--cluster-name", given] if given else []
    daemon = make_daemon("--node-name", "n1", *options, management=True).start()
    api = Management(daemon.management_port)
    [name] = cluster_names(daemon)
    assert (name == given) if given else name
    assert api.get("overview")["node"] == "n1"
    api.put("cluster-name", {"name": "renamed"})
    assert cluster_names(daemon) == {"renamed"}


def test_it_reports_the_rabbitmq_release_that_it_follows_beside_its_own():
    with Embedded(management=True) as broker:
        client = Connection(broker.url)
        start = client.greet().server_properties
        client.drop()
        overview = Management(broker.management_port).get("overview")
    assert start["version"] == overview["rabbitmq_version"] == "4.2.0"
    assert start["product"] == overview["product_name"] == "Leveret"
    assert start["product_version"] == overview["product_version"] == __version__


def test_only_a_tls_connection_reports_ssl(tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.configure_trust(context)
    pem = tmp_path / "server.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    with Embedded(tls_cert=str(pem), management=True) as broker:
        api = Management(broker.management_port)
        ends = {"src-uri": "amqp://", "src-queue": "in", "dest-uri": "amqp://", "dest-queue": "out"}
        api.put("parameters/shovel/%2F/local", {"value": ends})
        eventually(lambda: api.get("shovels")[0]["state"] == "running", "the shovel")
        links = {each["name"]: each["ssl"] for each in api.get("connections")}
        assert list(links.values()) == [False, False]

        plain = broker.connect().socket.getsockname()[1]
        over_tls = pika.ConnectionParameters(
            "127.0.0.1", broker.tls_port, ssl_options=pika.SSLOptions(context, "127.0.0.1")
        )
        with pika.BlockingConnection(over_tls):
            clients = [each for each in api.get("connections") if each["name"] not in links]
        found = [(each["peer_port"] == plain, each["ssl"]) for each in clients]
        assert sorted(found) == [(False, True), (True, False)]
