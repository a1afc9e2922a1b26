"""What the audit log keeps, and what it leaves out."""

import pytest

from leveret.broker.engine.core.events import Actor
from leveret.broker.engine.node.audit_log import CATEGORIES, read_entry
from leveret.broker.engine.operations import admin
from leveret.broker.engine.operations.moves import Move
from leveret.storage.sizes import MIB
from support.rig import SIZES

CLIENT = Actor("guest", "amqp", "192.0.2.7:4000", is_client=True)
OPERATOR = Actor("ops", "http", "192.0.2.8")


@pytest.fixture(autouse=True)
def audited(rig):
    start(rig)


def start(rig, limit_bytes=MIB):
    rig.node.audit_log.start(limit_bytes)
    rig.node.events.actor = CLIENT


def entries(rig, *categories):
    found = []
    for lane in filter(None, map(rig.node.audit_log.lane, categories or CATEGORIES)):
        for page in lane.pages:
            rig.store.pager.load_now(page)
            found += map(read_entry, page.messages)
    return sorted(found, key=lambda entry: entry["id"])


def told(rig, *categories):
    return [
        (each["action"], each["object"], each["details"].get("messages"))
        for each in entries(rig, *categories)
    ]


def test_an_entry_says_who_did_what_and_when(rig):
    rig.declare("orders")
    rig.publish("orders", range(3))
    rig.wait(5000)
    rig.purge("orders")
    assert entries(rig, "messages") == [
        {
            "id": 2,
            "time": 5001,
            "user": "guest",
            "backend": None,
            "via": "amqp",
            "address": "192.0.2.7:4000",
            "action": "queue.purged",
            "vhost": "/",
            "object": "orders",
            "details": {"messages": 3},
        }
    ]


def test_a_deletion_counts_unacknowledged_messages_and_stands_for_its_bindings(rig):
    rig.declare("q")
    rig.bind("amq.topic", "q")
    rig.publish("q", range(3))
    rig.get("q")
    rig.delete("q")
    assert told(rig, "topology") == [("queue.created", "q", None), ("binding.created", "q", None)]
    assert told(rig, "messages") == [("queue.deleted", "q", 3)]


@pytest.mark.parametrize("flags", [{"exclusive": True}, {"auto_delete": True, "durable": False}])
def test_a_clients_temporary_queue_writes_nothing(rig, flags):
    position = rig.store.barrier()
    rig.declare("q", **flags)
    rig.bind("amq.topic", "q")
    rig.purge("q")
    rig.publish("q", [1])
    rig.unbind("amq.topic", "q")
    rig.delete("q")
    assert (told(rig), rig.store.barrier()) == ([], position)


def test_a_transient_queue_counts_once_it_loses_messages_or_an_operator_acts(rig):
    for name in ("empty", "full", "theirs"):
        rig.declare(name, durable=False)
    rig.publish("full", [1])
    rig.delete("empty")
    rig.delete("full")
    rig.node.events.actor = OPERATOR
    rig.delete("theirs")
    assert told(rig) == [("queue.deleted", "full", 1), ("queue.deleted", "theirs", 0)]


def test_what_changes_nothing_leaves_no_entry(rig):
    def provide():
        admin.put_vhost(rig.node, "v", description="new")
        admin.put_user(rig.node, "u", ["management"], None)
        admin.set_user_limits(rig.node, "u", {"max-channels": 5})
        admin.set_permissions(rig.node, "u", "v", configure="", write="", read=".*")
        admin.set_topic_permissions(rig.node, "u", "v", "amq.topic", write="", read=".*")
        rig.node.global_parameters.put("cluster_name", "ours")
        rig.set_policy("q", {"max-length": 5})
        rig.declare("q")
        rig.declare_exchange("x")
        rig.bind("x", "q")
        rig.purge("q")

    provide()
    first = told(rig)
    provide()
    assert (len(first), told(rig)) == (11, first)


def test_a_deleted_virtual_host_is_one_entry_with_its_counts(rig):
    for name in "ab":
        rig.declare(name)
        rig.publish(name, range(2))
    rig.set_policy("a", {"max-length": 5})
    before = len(entries(rig))
    admin.delete_vhost(rig.node, "/")
    rig.settle()
    assert told(rig)[before:] == [("vhost.deleted", "/", 4), ("permission.deleted", "guest", None)]


def test_a_move_ends_in_the_name_of_whoever_began_it(rig):
    for name in "ab":
        rig.declare(name)
    rig.publish("a", range(3))
    rig.node.events.actor = OPERATOR
    Move(rig.session, "a", "b", lambda: "")
    rig.node.events.actor = CLIENT
    rig.settle()
    assert told(rig, "messages") == [("job.started", "a", None), ("messages.moved", "a", 3)]
    assert {each["user"] for each in entries(rig, "messages")} == {"ops"}


@pytest.mark.parametrize(
    "uri",
    [
        "amqp://user:hunter2@host/v",
        "amqps://host?password=hunter2",
        "amqp://user:hunter2?x@host",
        "amqp://user:a@hunter2@host?k=hunter2@",
        b"amqp://user:hunter2@host",
    ],
)
def test_a_uri_loses_its_secrets_wherever_a_client_puts_it(rig, uri):
    text = uri if isinstance(uri, str) else "q"
    rig.declare(text, {"from": [{"uri": uri, text: 1}]})
    assert "amqp" in str(entries(rig)[0]["details"])
    assert "hunter2" not in str(entries(rig))


def test_an_entry_is_small_whatever_a_client_declares(rig):
    deep = {}
    for _ in range(20):
        deep = {"more": deep}
    rig.declare("large", {"note": "x" * 100_000})
    rig.declare("deep", deep)
    assert [str(each).count("(too large)") for each in entries(rig)] == [1, 1]
    assert rig.node.audit_log.lane("topology").ready_bytes < 1000


def test_churn_pushes_out_only_its_own_category_and_that_is_counted(rig):
    start(rig, 50_000)
    admin.put_user(rig.node, "u", [], None)
    rig.declare("orders")
    rig.publish("orders", [1])
    rig.purge("orders")
    for number in range(100):
        rig.declare(f"q{number}")
        rig.delete(f"q{number}")
        rig.wait(1)
        if number % 10 == 0:
            rig.spill()
    rig.crash()
    start(rig, 50_000)
    kept, coverage = entries(rig, "topology"), rig.node.audit_log.coverage("topology")
    assert 10 < len(kept) < 30
    assert coverage == ("topology", len(kept), 201 - len(kept), kept[0]["time"])
    assert told(rig, "administration", "messages") == [
        ("user.created", "u", None),
        ("queue.purged", "orders", 1),
    ]
    assert rig.node.audit_log.coverage("messages") == ("messages", 1, 0, None)
    rig.declare("next")
    assert entries(rig)[-1]["id"] == 204


def test_a_category_that_has_lost_every_entry_is_complete_only_from_now(rig):
    rig.declare("q")
    rig.node.audit_log.lane("topology").purge()
    rig.wait(5000)
    assert rig.node.audit_log.coverage("topology") == ("topology", 0, 1, 5001)


def test_entries_count_as_memory_in_use_until_a_flush_takes_them(rig):
    memory, used = rig.node.memory, []
    for number in range(300):
        rig.declare(f"q{number}")
        rig.turn(2)
        used.append(memory.used_bytes() - memory.definition_bytes - rig.disk.memory_bytes())
    assert used[10] - used[0] > 10 * 400
    assert max(used) < SIZES.unwritten_bytes
    assert len(entries(rig)) == 300
