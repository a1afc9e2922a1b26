"""rabbitmqadmin 2, which fails a command for any field that it misses."""

import shlex

import pytest

from support.amqp_client import eventually

pytestmark = pytest.mark.tools

DECLARATIONS = """
    vhosts declare --name shop --default-queue-type quorum --description 'A shop'
    vhosts enable_deletion_protection --name shop
    vhost_limits declare --name max-queues --value 50
    users declare --name clerk --password secret --tags management
    user_limits declare --username clerk --name max-channels --value 60
    permissions declare --username clerk --configure .* --read .* --write .*
    exchanges declare --name events --type topic
    queues declare --name orders --type quorum --durable true
    queues declare --name notes --type classic --durable false
    streams declare --name history --expiration 1D
    bindings declare --source events --destination-type queue --destination orders --routing-key o.#
    policies declare --name ttl --pattern ^orders --apply-to queues \
        --definition '{"expires":999999}'
    policies patch --name ttl --definition '{"max-length":70}'
    policies update_definition --name ttl --definition-key max-length --new-value 80
    operator_policies declare --name cap --pattern ^n --apply-to queues \
        --definition '{"max-length":9}'
    global_parameters set --name cluster_tags --value '{"zone":"north"}'
    federation declare_upstream_for_exchanges --name up --uri URI/shop
    policies declare --name f --pattern ^events --apply-to exchanges \
        --definition '{"federation-upstream":"up"}'
    shovels declare_amqp091 --name mover --source-uri URI/shop --destination-uri URI/shop \
        --source-queue a --destination-queue b
    feature_flags enable --name stream_queue
    feature_flags enable_all
    queues rebalance
"""
# Each command, and something that it must print.
READINGS = {
    "show overview": "Leveret",
    "show churn": "(re)declarations",
    "show memory_breakdown_in_bytes --node NODE": "Binary heap",
    "show memory_breakdown_in_percent --node NODE": "%",
    "nodes list": "NODE",
    "plugins list_all": "rabbitmq_shovel",
    "auth_attempts stats --node NODE": "amqp",
    "vhosts list": "A shop",
    "vhost_limits list": "50",
    "users list": "clerk",
    "user_limits list": "60",
    "permissions list": "clerk",
    "connections list": "clerk",
    "connections list_of_user --username clerk": "clerk",
    "channels list": "(1)",
    "list consumers": "reader",
    "exchanges list": "events",
    "queues list": "notes",
    "queues show --name orders": "quorum",
    "streams list": "history",
    "streams show --name history": "stream",
    "bindings list": "o.#",
    "policies list": "80",
    "policies list_matching_object --name orders --type queues": "ttl",
    "operator_policies list": "cap",
    "parameters list_all": "mover",
    "global_parameters list": "north",
    "federation list_all_upstreams": "/shop",
    "federation list_all_links": "exchange",
    "shovels list_all": "mover",
    "feature_flags list": "stream_queue",
    "deprecated_features list": "global_qos",
    "deprecated_features list_used": "transient_nonexcl_queues",
    "definitions export_from_vhost --stdout": "orders",
}
PASSING_CHECKS = """
    local_alarms
    cluster_wide_alarms
    node_is_quorum_critical
    port_listener --port PORT
    protocol_listener --protocol amqp
"""
FAILING_CHECKS = """
    deprecated_features_in_use
    port_listener --port 1
    protocol_listener --protocol mqtt
"""
DELETIONS = """
    connections close_of_user --username clerk
    queues purge --name orders
    shovels delete --name mover
    federation delete_upstream --name up
    bindings delete --source events --destination-type queue --destination orders --routing-key o.#
    policies delete --name ttl
    operator_policies delete --name cap
    streams delete --name history
    queues delete --name orders
    queues delete --name orders --idempotently
    exchanges delete --name events
    global_parameters clear --name cluster_tags
    vhost_limits delete --name max-queues
    user_limits delete --username clerk --name max-channels
    permissions delete --username clerk
    users delete --name clerk
    vhosts disable_deletion_protection --name shop
    vhosts delete --name shop
"""


def lines(text):
    return [line.strip() for line in text.strip().splitlines()]


def test_a_whole_job(embedded, api, run_tool, tmp_path):
    def filled(text):
        text = text.replace("URI", f"amqp://guest:guest@127.0.0.1:{embedded.port}")
        return text.replace("NODE", node).replace("PORT", str(embedded.port))

    def run(command, **expected):
        address = "--host", "127.0.0.1", "--port", embedded.management_port, "--vhost", "/"
        return run_tool("rabbitmqadmin", *address, *shlex.split(filled(command)), **expected)

    node = api.get("overview")["node"]
    for command in lines(DECLARATIONS):
        run(command)
    embedded.connect(user="clerk", password="secret").channel().consume(
        "notes", consumer_tag="reader"
    )
    eventually(lambda: api.get("federation-links") and api.get("shovels"), "the links")
    assert [each for each, text in READINGS.items() if filled(text) not in run(each)] == []
    for checks, succeeds in ((PASSING_CHECKS, True), (FAILING_CHECKS, False)):
        for check in lines(checks):
            run(f"health_check {check}", succeeds=succeeds)

    run("publish message --exchange events --routing-key o.new --payload 订单")
    assert "订单" in run("get messages --queue orders")
    file = tmp_path / "definitions.json"
    run(f"definitions export --file {file}")
    for command in lines(DELETIONS):
        run(command)
    assert [each["name"] for each in api.get("users")] == ["guest"]
    run(f"definitions import --file {file}")
    assert embedded.connect(user="clerk", password="secret").exists("queue", "orders")
