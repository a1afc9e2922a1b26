"""What RabbitMQ 4.2 exports with every built-in feature in use, and files that are not JSON.

The two samples were exported by 4.2.5, through its HTTP API and by rabbitmqctl, with the features
of `support.every_feature` in use.
"""

import json
import re
from pathlib import Path

import pytest

from leveret.broker.definitions.reading import DefinitionsError, parse
from support.amqp_client import eventually
from support.every_feature import PLUGINS, use_every_feature
from support.management import Management
from support.rabbitmq import RabbitMQ

BY_API, BY_CTL = (Path(__file__).with_name(f"rabbitmq-4.2-{way}.json") for way in ("api", "ctl"))
REPORT = {"Prefer": "return=representation"}
INTERNAL = {"vhost": "shop", "name": "internal", "type": "fanout", "internal": True}
MEANINGS = {
    "users": ("name", "tags", "password_hash", "hashing_algorithm", "limits"),
    "vhosts": ("name", "description", "tags", "default_queue_type"),
    "vhost-limits": ("vhost", "value"),
    "permissions": ("user", "vhost", "configure", "write", "read"),
    "topic-permissions": ("user", "vhost", "exchange", "write", "read"),
    "policies": ("vhost", "name", "pattern", "apply-to", "priority", "definition"),
    "operator-policies": ("vhost", "name", "pattern", "apply-to", "priority", "definition"),
    "parameters/shovel": ("vhost", "name", "value"),
    "parameters/federation-upstream": ("vhost", "name", "value"),
    "parameters/federation-upstream-set": ("vhost", "name", "value"),
    "exchanges/shop": ("name", "type", "durable", "auto_delete", "internal", "arguments", "policy"),
    "queues/shop": ("name", "type", "durable", "auto_delete", "arguments"),
    "bindings/shop": ("source", "destination", "destination_type", "routing_key", "arguments"),
}
"""The fields of each list in the HTTP API that say what the definitions came to."""
EFFECTIVE = "effective_policy_definition"
GOVERNANCE = ("name", "policy", "operator_policy", EFFECTIVE)
SHOVELLED = {"inbox", "outbox", "full-out", "local-out"}
"""The queues that the shovels declare, once they have started."""


@pytest.fixture
def broker(host):
    return host(management=True, management_port=0, event_exchange="/")


@pytest.fixture
def api(broker):
    return Management(broker.server.settings.management_port)


def imported(api, document, path="definitions"):
    answer = api.request("POST", path, document, REPORT)
    assert answer.status == 200, answer.body
    return answer.body


def meaning(rows, fields):
    assert rows
    return {
        json.dumps([row.get(field) or None for field in fields], sort_keys=True) for row in rows
    }


def queue_names(api):
    return {queue["name"] for queue in api.get("queues/shop")}


def test_all_of_the_apis_export_is_exported_again(api):
    theirs = json.loads(BY_API.read_bytes())
    assert imported(api, theirs)["skipped"] == []
    ours = api.get("definitions")
    ours["vhosts"] = api.get("vhosts")
    for vhost in theirs["vhosts"]:
        vhost.update(vhost.pop("metadata"))
    lost = [
        entry
        for section, entries in theirs.items()
        for entry in (entries if isinstance(entries, list) else [])
        if not any(entry.items() <= each.items() for each in ours[section])
    ]
    assert [entry["name"] for entry in lost] == ["internal_cluster_id"]


def test_what_was_imported_works(broker, api):
    imported(api, BY_API.read_bytes())
    for name in ("md5", "sha512"):
        assert api.as_user(f"{name}:{name}").get("whoami")["name"] == name
    shop = broker.connect("guest:guest", "shop").channel(confirm=True)
    shop.put("outbox", "shovelled")
    assert shop.fetch("inbox", no_ack=True).text == "shovelled"
    shop.publish("direct", "order.new", "routed twice")
    assert shop.fetch("quorum", no_ack=True).text == "routed twice"
    broker.connect("guest:guest", "east").channel().publish("amq.topic", "order.old", "federated")
    assert shop.fetch("quorum", no_ack=True).text == "federated"
    broker.connect("guest:guest", "east").channel().put("plain", "from a federated queue")
    waiting = broker.connect("guest:guest", "shop").channel()
    waiting.consume("plain", no_ack=True)
    assert waiting.delivery().text == "from a federated queue"
    api.add_user("joiner", "")
    assert broker.connect().channel().fetch("events", no_ack=True).routing_key.startswith("user.")
    for number in range(60):
        shop.put("governed-classic", str(number))
    assert len(shop.drain("governed-classic")) == 50  # The operator policy's limit.


def test_rabbitmqctls_export_lacks_only_its_internal_exchange(api):
    document = json.loads(BY_CTL.read_bytes())
    refusal = api.request("POST", "definitions", document).body["reason"]
    assert "no exchange 'internal'; rabbitmqctl exports no internal exchanges" in refusal
    document["exchanges"].append(INTERNAL)
    exclusive = {"source": "topic", "destination": "mine", "destination_type": "queue"}
    document["bindings"].append(exclusive | {"vhost": "shop"})
    skipped = [each["name"] for each in imported(api, document)["skipped"]]
    brokers_own = re.compile(r"amq\.gen-|amq\.rabbitmq\.log|federation: ")
    assert [name for name in skipped if not brokers_own.search(name)] == ["topic () -> mine"]
    assert api.get("global-parameters/cluster_tags")["value"] == {"region": "east"}
    assert api.get("vhost-limits/shop")[0]["value"] == {"max-connections": -1, "max-queues": 500}


def test_rabbitmqs_own_bookkeeping_is_left_out(api):
    deleting = {
        "vhost": "/",
        "component": "exchange-delete-in-progress",
        "name": "x",
        "value": True,
    }
    digest = {"name": "imported_definition_hash_value", "value": "ab"}
    assert imported(api, {"parameters": [deleting], "global_parameters": [digest]})["added"] == []


def test_erlangs_ways_of_writing_objects_and_types(api):
    ends = {"src-uri": "amqp://", "src-queue": "a", "dest-uri": "amqp://", "dest-queue": "b"}
    lists = {"src-queue-args": [], "dest-queue-args": [["x-max-length", 5]]}
    shovel = ends | lists | {"src-consumer-args": [], "dest-publish-properties": []}
    document = {
        "vhosts": [{"name": "v", "metadata": {"default_queue_type": "rabbit_quorum_queue"}}],
        "queues": [{"vhost": "v", "name": "q", "type": "rabbit_classic_queue"}],
        "parameters": [{"vhost": "/", "component": "shovel", "name": "s", "value": shovel}],
    }
    imported(api, document)
    assert api.get("vhosts/v")["default_queue_type"] == "quorum"
    assert api.get("queues/v/q")["type"] == "classic"
    value = api.get("parameters/shovel/%2F/s")["value"]
    assert (value["src-queue-args"], value["dest-queue-args"]) == ({}, {"x-max-length": 5})


@pytest.mark.parametrize(
    ("kind", "definitions", "problem"),
    [
        ("classic", [{"delivery-limit": 5, "message-ttl": 9}], "its message-ttl would apply"),
        ("quorum", [{"ha-mode": "all", "expires": 9}], "its expires would apply"),
        ("stream", [{"overflow": "drop-head", "max-length-bytes": 9}], "its max-length-bytes"),
        ("quorum", [{"dead-letter-exchange": "x"}, {"queue-mode": "lazy"}], "would hide 'p0'"),
        ("classic", [{"delivery-limit": 5, "dead-letter-exchange": "x"}], None),
        ("stream", [{"message-ttl": 9}], None),
    ],
)
def test_a_policy_that_rabbitmq_passed_over_costs_no_messages(api, kind, definitions, problem):
    document = {
        "queues": [{"name": "q", "arguments": {"x-queue-type": kind}}],
        "policies": [
            {"name": f"p{rank}", "pattern": "", "priority": rank, "definition": definition}
            for rank, definition in enumerate(definitions)
        ],
    }
    answer = api.request("POST", "definitions/%2F", document | {"rabbit_version": "4.2.5"})
    if problem is None:
        assert answer.status == 204
    else:
        assert problem in answer.body["reason"]
        assert api.get("queues") == []
        imported(api, document, "definitions/%2F")  # Written for Leveret, it means what it says.


@pytest.mark.parametrize(
    ("data", "place"),
    [
        (b'{\r\n "users": [\r\n  {"name": "a"},\r\n ]\r\n}', "line 4, column 2: .*trailing comma"),
        ('\ufeff{"users": [{"name": "死信" "tags": ""}]}'.encode(), "line 1, column 26: "),
        (b'{\n // ours\n "users": []}', "line 2, column 2: "),
        (b'{\n "users": [\n  {"name": "a"}\n\n', "line 3, column 16: .*truncated"),
        (b'{\n "users": [{"name": "caf\xe9"}]}', "line 2, column 25: it is not saved as UTF-8"),
        (b"", "line 1, column 1: "),
    ],
)
def test_a_fault_in_the_json_is_placed(data, place):
    with pytest.raises(DefinitionsError, match=f"^file, {place}"):
        list(parse(data, "file"))


@pytest.mark.rabbitmq
def test_a_live_export_means_the_same_on_both_brokers(api, tmp_path):
    with RabbitMQ(tmp_path, PLUGINS).start() as rabbitmq:
        theirs = Management(rabbitmq.management_port)
        use_every_feature(theirs)
        eventually(lambda: queue_names(theirs) >= SHOVELLED, "the shovels' queues")
        imported(api, theirs.get("definitions"))
        for path, fields in MEANINGS.items():
            assert meaning(api.get(path), fields) == meaning(theirs.get(path), fields)
        # RabbitMQ's API shows a queue's policies only some time after the queue was last used.
        listed = rabbitmq.ctl("list_queues", "-p", "shop", "--formatter", "json", *GOVERNANCE)
        queues = [each | {EFFECTIVE: dict(each[EFFECTIVE])} for each in json.loads(listed)]
        assert meaning(api.get("queues/shop"), GOVERNANCE) == meaning(queues, GOVERNANCE)
