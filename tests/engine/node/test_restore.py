"""What a new start finds."""

from itertools import pairwise

import pytest

from leveret.broker.engine.node.node import Node
from leveret.broker.engine.node.restore import restore
from leveret.broker.engine.operations import admin
from leveret.broker.engine.queues.delivery import ACK, RETRY
from leveret.storage.disks.disk import Workers
from leveret.storage.store import Store
from support.engine import ManualWorker
from support.rig import HOUR_MS, QUORUM, SIZES, refusal


def test_only_what_is_durable_and_shared_is_back(rig, restart):
    rig.declare("transient", durable=False)
    rig.declare("exclusive", exclusive=True)
    rig.declare_exchange("kept")
    rig.declare_exchange("lost", durable=False)
    for exchange in ("kept", "lost"):
        for queue in ("dead", "transient", "exclusive"):
            rig.bind(exchange, queue)
    restart()
    assert (list(rig.vhost.queues), "lost" in rig.vhost.exchanges) == (["dead"], False)
    bindings = rig.vhost.exchanges["kept"].bindings.values()
    assert [each.destination.name for each in bindings] == ["dead"]


def test_what_was_not_acknowledged_is_back_in_order_and_marked_redelivered(rig, restart):
    rig.publish("dead", range(30))
    rig.resolve(rig.get("dead", 20)[::2], ACK)
    restart()
    arrived = rig.subscribe("dead").take()
    assert [each.number for each in arrived] == [*range(1, 20, 2), *range(20, 30)]
    assert all(each.redelivered for each in arrived)


def test_a_transient_message_is_back_only_in_a_queue_that_stores_all(rig, restart):
    rig.declare("quorum", QUORUM)
    for name in ("dead", "quorum"):
        rig.publish(name, [1], delivery_mode=1)
        rig.publish(name, [2])
    restart()
    assert (rig.numbers("dead"), rig.numbers("quorum")) == ([2], [1, 2])


def test_what_was_purged_unbound_or_deleted_stays_so(rig, restart):
    rig.declare("again")
    rig.bind("amq.fanout", "dead")
    rig.bind("amq.fanout", "again")
    rig.publish("", [1], "amq.fanout")
    rig.purge("dead")
    rig.unbind("amq.fanout", "dead")
    rig.delete("again")
    rig.declare("again")
    restart()
    rig.publish("", [2], "amq.fanout")
    assert rig.numbers("dead") == rig.numbers("again") == []


def test_a_new_queue_gets_none_of_an_older_ones_messages(rig, restart):
    rig.publish("dead", [1])
    restart()
    rig.declare("new")
    rig.publish("new", [2])
    restart()
    assert (rig.numbers("dead"), rig.numbers("new")) == ([1], [2])


def test_bindings_arguments_and_policies_are_in_force_again(rig, restart):
    rig.declare("q", {"x-dead-letter-exchange": "amq.fanout"})
    rig.set_policy("q", {"max-length": 1})
    rig.bind("amq.headers", "q", arguments={"colour": "red"})
    rig.bind("amq.fanout", "amq.topic", kind="exchange")
    rig.bind("amq.topic", "dead", "#")
    restart()
    for number, colour in enumerate(["red", "blue", "red"]):
        rig.publish("", [number], "amq.headers", headers={"colour": colour})
    assert (rig.drain("q"), rig.drain("dead")) == ([2], [0])


def test_users_their_rights_and_virtual_hosts_are_back(rig, restart):
    admin.put_vhost(rig.node, "shop", description="Orders", tags=["eu"])
    for name in ("app", "gone"):
        admin.put_user(rig.node, name, ["monitoring"], None)
    admin.delete_user(rig.node, "gone")
    admin.set_user_limits(rig.node, "app", {"max-channels": 3})
    admin.set_permissions(rig.node, "app", "shop", configure="^app", write="", read="")
    rig.node.global_parameters.put("region", "eu")
    restart()
    app, shop = rig.node.users["app"], rig.node.vhosts["shop"]
    assert sorted(rig.node.users) == ["app", "guest"]
    assert (app.tags, app.limits) == (["monitoring"], {"max-channels": 3})
    assert (shop.description, shop.tags) == ("Orders", ["eu"])
    assert rig.node.global_parameters.values == {"region": "eu"}
    rig.session = rig.open_session("app", "shop")
    rig.declare("app.1")
    with refusal(403, "configure access to queue 'other'"):
        rig.declare("other")


def test_a_deleted_virtual_host_leaves_nothing_in_the_store(rig, restart):
    before = dict(rig.store.contents.definitions)
    vhost = admin.put_vhost(rig.node, "other")
    admin.set_permissions(rig.node, "guest", "other", configure=".*", write=".*", read=".*")
    vhost.parameters.put("policy", "p", {"pattern": "", "definition": {"expires": 60_000}})
    rig.session = rig.open_session(vhost="other")
    rig.declare("q")
    rig.declare_exchange("later", "x-delayed-message", {"x-delayed-type": "fanout"})
    rig.bind("later", "q")
    rig.publish("q", [1])
    rig.publish("", [2], "later", headers={"x-delay": 1000})
    admin.delete_vhost(rig.node, "other")
    restart()
    assert (rig.store.contents.definitions, rig.store.contents.lanes) == (before, {})


def test_no_step_of_a_restore_takes_up_more_than_a_page_of_anything(rig):
    for number in range(100):
        rig.declare(f"q{number}")
        rig.bind("amq.fanout", f"q{number}")
    rig.declare("busy", {"x-message-deduplication": True, "x-retry-delay": HOUR_MS})
    for number in range(100):
        rig.publish("busy", [number], message_id=str(number))
    rig.resolve(rig.get("busy", 100), RETRY)
    rig.settle()
    rig.spill()
    node = Node(Store(rig.disk, Workers(*[ManualWorker()] * 3), SIZES), 1, restored=False)

    def loaded():
        if (vhost := node.vhosts.get("/")) is None:
            return 0
        count = len(vhost.queues) + len(vhost.exchanges["amq.fanout"].bindings)
        if busy := vhost.queues.get("busy"):
            count += busy.retrying_count() + busy.deduplicator.window.index.count
        return count

    counts = [loaded() for _ in restore(node)]
    assert counts[-1] == loaded() == len(rig.vhost.queues) + 300
    assert max(after - before for before, after in pairwise(counts)) <= SIZES.page_slots


def test_queues_that_are_alike_share_their_options_unless_a_policy_parts_them(rig, restart):
    for name in "abc":
        rig.declare(name, {"x-max-length": 5})
    rig.declare("other", {"x-max-length": 6})
    rig.set_policy("b", {"message-ttl": 7})
    restart()
    a, b, c, other = (rig.vhost.queues[name].options for name in [*"abc", "other"])
    assert a is c
    assert (a.max_length, b.max_length, other.max_length) == (5, 5, 6)
    assert b.ttl_ms == 7 != a.ttl_ms


@pytest.mark.parametrize("durable", [True, False])
def test_a_queues_id_is_not_given_out_again_after_a_restart(rig, restart, durable):
    earlier = rig.declare("gone", durable=durable).id
    rig.delete("gone")
    restart()
    assert rig.declare("new").id > earlier
