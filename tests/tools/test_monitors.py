"""Telegraf's input and KEDA's scaler, each run once by a small Go program beside this file."""

import json

import pytest

from support.amqp_client import eventually
from support.cluster import Cluster
from support.etcd import Etcd

pytestmark = pytest.mark.tools


@pytest.fixture
def channel(embedded):
    """With 3 orders, of which one is unacknowledged, 5 failed orders and 1 mail."""
    channel = embedded.connect().channel(confirm=True)
    for name, count in (("orders", 3), ("orders.failed", 5), ("mail", 1)):
        channel.put(channel.queue(name=name), *["abcd"] * count, timestamp=1234)
    channel.fetch("orders")
    return channel


def test_telegraf(embedded, api, channel, run_tool):
    api.put("vhosts/up")
    upstream = {"uri": f"amqp://guest:guest@127.0.0.1:{embedded.port}/up"}
    api.put("parameters/federation-upstream/%2F/u", {"value": upstream})
    api.put(
        "policies/%2F/f", {"pattern": "^amq.topic$", "definition": {"federation-upstream": "u"}}
    )
    channel.bind("mail", "amq.topic", "#")
    message = {"routing_key": "k", "payload": "p"}
    eventually(lambda: api.post("exchanges/up/amq.topic/publish", message)["routed"], "the link")
    eventually(lambda: api.get("federation-links")[0]["forwarded"], "the message")

    gathered = json.loads(run_tool("telegraf", embedded.management_url))

    def fields(kind, **tags):
        rows = [row for row in gathered["rows"] if row["name"] == f"rabbitmq_{kind}"]
        (found,) = (row["fields"] for row in rows if tags.items() <= row["tags"].items())
        return found

    assert gathered["errors"] == []
    assert fields("overview").items() >= {("messages_ready", 9), ("amqp_listeners", 1)}
    assert fields("queue", queue="orders").items() >= {
        ("messages_ready", 2),
        ("messages_unack", 1),
        ("message_bytes_ram", 12),
        ("head_message_timestamp", 1234),
    }
    node = fields("node")
    assert node["mem_total"] > node["mem_used"] > node["mem_binary"] > 0
    assert fields("exchange", exchange="", vhost="/")["messages_publish_out"] >= 9
    assert fields("federation", upstream="u")["messages_confirm"] == 1


def test_telegraf_gathers_every_node_of_a_cluster(run_tool, tmp_path):
    with Etcd(tmp_path) as etcd, Cluster(tmp_path, etcd.start()) as cluster:
        gathered = json.loads(run_tool("telegraf", cluster.start().leader().management_url))
    assert gathered["errors"] == []
    rows = [row for row in gathered["rows"] if row["name"] == "rabbitmq_node"]
    assert sorted(row["tags"]["node"] for row in rows) == ["a", "b", "c"]
    for node in (row["fields"] for row in rows):
        assert node["running"] == 1
        assert node["mem_total"] > node["mem_used"]
        assert node["disk_free"] > node["disk_free_limit"] > 0
        assert node["fd_total"] > node["fd_used"] > 0


@pytest.mark.usefixtures("channel")
@pytest.mark.parametrize(
    ("trigger", "expected"),
    [
        ({"protocol": "amqp", "queueName": "orders"}, 2),
        ({"queueName": "orders"}, 3),
        ({"queueName": "orders", "excludeUnacknowledged": "true"}, 2),
        ({"queueName": r"^(?!.*\.failed$)", "useRegex": "true"}, 4),
        ({"queueName": "^orders", "useRegex": "true", "operation": "max"}, 5),
        ({"queueName": "^nothing", "useRegex": "true"}, 0),
    ],
    ids=str,
)
def test_keda_scales_by_length(embedded, run_tool, trigger, expected):
    assert scaled(embedded, run_tool, mode="QueueLength", **trigger) == expected


def test_keda_scales_by_rate(embedded, channel, run_tool):
    def rate():
        channel.put("orders", "more")
        return scaled(embedded, run_tool, mode="MessageRate", queueName="orders")

    assert eventually(rate, "a rate") > 0


def scaled(broker, run_tool, protocol="http", **trigger):
    port = broker.port if protocol == "amqp" else broker.management_port
    host = f"{protocol}://guest:guest@127.0.0.1:{port}/"
    return float(run_tool("keda", json.dumps({"host": host, "value": "1", **trigger})))
