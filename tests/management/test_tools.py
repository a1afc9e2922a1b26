"""Whole jobs, by tools that were written for RabbitMQ."""

import json
import subprocess

import pytest
from amqpstorm.management import ApiError, ManagementApi

from support.rabbitmq import rabbitmqadmin


def test_amqpstorm(embedded):
    api = ManagementApi(embedded.management_url, "guest", "guest")
    assert api.aliveness_test() == {"status": "ok"}
    api.virtual_host.create("shop")
    api.user.create("clerk", "secret", tags="management")
    api.user.set_permission("clerk", "shop")
    clerk = ManagementApi(embedded.management_url, "clerk", "secret")
    shop = {"virtual_host": "shop"}
    clerk.exchange.declare("events", "topic", **shop)
    clerk.queue.declare("orders", durable=True, **shop)
    clerk.queue.bind("orders", "events", "order.*", **shop)
    assert clerk.basic.publish("订单", "order.new", "events", **shop) == {"routed": True}

    assert [(q["name"], q["messages"]) for q in clerk.queue.list("shop")] == [("orders", 1)]
    assert [each["name"] for each in clerk.exchange.list("shop", name="eve")] == ["events"]
    assert [each["routing_key"] for each in clerk.exchange.bindings("events", "shop")] == [
        "order.*"
    ]
    assert [message.body for message in clerk.basic.get("orders", **shop)] == ["订单"]
    assert api.overview()["message_stats"]["deliver_get"] == 1

    clerk.queue.unbind("orders", "events", "order.*", **shop)
    assert clerk.exchange.bindings("events", "shop") == []
    clerk.queue.purge("orders", "shop")
    clerk.queue.delete("orders", "shop")
    clerk.exchange.delete("events", "shop")
    with pytest.raises(ApiError) as gone:
        clerk.queue.get("orders", "shop")
    assert gone.value.error_code == 404
    api.user.delete("clerk")
    api.virtual_host.delete("shop")
    assert [each["name"] for each in api.virtual_host.list()] == ["/"]


@pytest.mark.rabbitmq
def test_rabbitmqadmin(embedded, tmp_path):
    def run(command, *options):
        words = [f"--port={embedded.management_port}", *options, *command.split()]
        return subprocess.check_output([*rabbitmqadmin(), *words], text=True)

    def read(command):
        return json.loads(run(command, "--format=raw_json"))

    for declaration in [
        "vhost name=shop",
        "vhost_limit vhost=shop name=max-queues value=5",
        "user name=clerk password=secret tags=management",
        "permission vhost=shop user=clerk configure=.* write=.* read=.*",
        "exchange name=events type=topic",
        'queue name=orders durable=true arguments={"x-max-length":9}',
        "binding source=events destination=orders routing_key=order.#",
        'policy name=ttl pattern=^orders definition={"message-ttl":60000} priority=1',
        'operator_policy name=cap pattern=.* definition={"max-length":5}',
    ]:
        run(f"declare {declaration}")
    assert "published" in run("publish exchange=events routing_key=order.new payload=订单")
    assert "NOT routed" in run("publish routing_key=nowhere payload=x")
    assert [(q["name"], q["messages"], q["policy"]) for q in read("list queues")] == [
        ("orders", 1, "ttl")
    ]
    embedded.connect().channel().consume(embedded.connect().channel().queue(auto_delete=True))
    for kind in [
        *("connections", "channels", "consumers", "exchanges", "queues", "bindings", "users"),
        *("vhosts", "permissions", "nodes", "parameters", "policies", "operator_policies"),
        "vhost_limits",
    ]:
        assert "No items" not in run(f"list {kind}"), kind
    assert "leveret@" in run("show overview")
    assert [m["payload"] for m in read("get queue=orders ackmode=ack_requeue_false")] == ["订单"]

    run(f"export {tmp_path}/definitions.json")
    run("purge queue name=orders")
    for deletion in [
        "binding source=events destination_type=queue destination=orders properties_key=order.%23",
        "queue name=orders",
        "exchange name=events",
        "policy name=ttl",
        "operator_policy name=cap",
        "user name=clerk",
        "vhost name=shop",
    ]:
        run(f"delete {deletion}")
    assert [each["name"] for each in read("list users")] == ["guest"]
    run(f"import {tmp_path}/definitions.json")
    assert embedded.connect(user="clerk", password="secret", vhost="shop").is_open


def test_the_requests_of_nservicebus(api):
    """Its transport makes these as it starts, and stops if a check or a required field fails."""
    overview = api.get("overview")
    assert tuple(map(int, overview["rabbitmq_version"].split("."))) >= (4, 0, 0)
    assert overview["disable_stats"] is False
    flags = {each["name"]: each["state"] for each in api.get("feature-flags")}
    assert flags["stream_queue"] == "enabled"

    api.put("queues/%2F/Sales", {"arguments": {"x-queue-type": "quorum"}})
    queue = api.get("queues/%2F/Sales")
    assert (queue["effective_policy_definition"], queue["policy"]) == ({}, None)
    assert "x-delivery-limit" not in queue["arguments"]
    policy = {"pattern": "^Sales$", "apply-to": "quorum_queues", "priority": 0}
    limit = {"delivery-limit": 100_000}
    api.put("policies/%2F/nsb.Sales.delivery-limit", policy | {"definition": limit})
    assert api.get("queues/%2F/Sales")["delivery_limit"] == 100_000  # So its next start goes on.

    page = api.get("queues/%2F/?page=1&page_size=500")
    assert (page["page"], page["page_count"], page["items"][0]["type"]) == (1, 1, "quorum")
    required = {"source", "destination", "destination_type", "routing_key", "properties_key"}
    assert required <= api.get("queues/%2F/Sales/bindings")[0].keys()
