"""Moving a virtual host between real processes, through crashes, and changing their number."""

import os
import random
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from support.amqp_client import ClosedError, Connection, eventually
from support.shards import await_settled, move, placements

pytestmark = pytest.mark.shards

ROUNDS = int(os.environ.get("KILL_ROUNDS", "1")) * 6


def test_a_move_keeps_every_message_and_pauses_only_its_own_clients(node):
    own, other = (node.connect(vhost=each).channel(confirm=True) for each in "ab")
    kinds = {"durable": {"durable": True}, "transient": {}, "passing": {"auto_delete": True}}
    for name, flags in kinds.items():
        own.put(own.queue(name=name, **flags), "persistent", delivery_mode=2)
        own.put(name, "transient")
    own.consume("passing")
    own.put(own.queue(name="large", durable=True), *["x" * 10**6] * 60, delivery_mode=2)
    [message] = node.api.get("queues/a/durable/messages?limit=1")["messages"]
    with own.connection.fails(320):
        node.api.put("vhosts/a/shard", {"shard": 2})
    waiting = node.connect(vhost="a").channel()
    assert other.put(other.queue(), "undisturbed") == [True]
    assert await_settled(node.api, "a")["shard"] == 2
    assert node.api.get(f"queues/a/durable/messages/{message['id']}")["id"] == message["id"]
    assert [waiting.drain(name) for name in kinds] == [["persistent", "transient"]] * 3
    [entry] = node.api.get("audit?action=vhost.moved")["entries"]
    assert (entry["user"], entry["vhost"], entry["category"]) == ("guest", "a", "administration")
    assert node.restart().connect(vhost="a").channel().count("large") == 60


def test_a_move_to_a_shard_that_fails_can_be_called_off(node):
    channel = node.connect(vhost="a").channel(confirm=True)
    channel.put(channel.queue(name="q"), "kept")
    channel.consume(channel.queue({"x-expires": 200}, name="lapsing"))
    channel.queue({"x-expires": 250})
    eventually(lambda: len(node.api.get("queues/a")) == 2, "the first lease to be over")
    os.kill(target := node.pid_of(2), signal.SIGSTOP)
    assert node.api.put("vhosts/a/shard", {"shard": 2})["moving_to"] == 2
    node.api.put("vhosts/a/shard", {"shard": 1})
    assert node.connect(vhost="a").channel().drain("q") == ["kept"]
    assert node.api.request("PUT", "vhosts/a/shard", {"shard": 0}).status == 400
    os.kill(target, signal.SIGCONT)
    assert await_settled(node.api, "a") == {
        "shard": 1,
        "moving_to": None,
        "settled": True,
        "error": "it was called off",
    }
    eventually(lambda: len(node.api.get("queues/a")) == 1, "the unused queue to expire")
    node.api.delete("vhosts/a")
    node.api.put("vhosts/a")
    assert await_settled(node.api, "a")["error"] is None


def test_a_deletion_that_meets_a_move_still_makes_its_checks(node):
    api, slow, source = node.api, node.pid_of(1), node.pid_of(2)
    api.post("vhosts/b/deletion/protection")
    with ThreadPoolExecutor() as pool:
        os.kill(slow, signal.SIGSTOP)  # Every change now waits for it.
        change = pool.submit(api.add_user, "first", "")
        eventually(lambda: len(api.get("users")) == 2, "the first change")
        deletion = pool.submit(api.request, "DELETE", "vhosts/b")
        pool.submit(api.add_user, "second", "")
        eventually(lambda: len(api.get("users")) == 3, "a change after the deletion")
        os.kill(source, signal.SIGSTOP)
        moving = pool.submit(api.request, "PUT", "vhosts/b/shard", {"shard": 0})
        eventually(lambda: moving.done() or not api.get("vhosts/b/shard")["settled"], "the move")
        os.kill(slow, signal.SIGCONT)
        os.kill(source, signal.SIGCONT)
        change.result()
    assert deletion.result().status == 412
    assert "b" in placements(api)


def test_a_move_does_not_bring_back_one_that_is_being_deleted(node):
    node.api.put("vhosts/c", {"shard": 0})
    node.api.post("definitions/c", {"queues": [{"name": str(n)} for n in range(3000)]})
    with ThreadPoolExecutor() as pool:
        with node.connect(vhost="c").fails(320):
            pool.submit(node.api.delete, "vhosts/c")
        assert node.api.request("PUT", "vhosts/c/shard", {"shard": 1}).status in (400, 404)
    assert "c" not in placements(node.api)


def test_a_history_keeps_its_gaps(node):
    channel = node.connect(vhost="a").channel(confirm=True)
    channel.put(channel.queue({"x-history-age": "1h"}, name="q", durable=True), "", delivery_mode=2)
    node.kill_shard(1)
    eventually(lambda: "is restarted" in node.log, "the front to notice")
    [gap] = node.api.get("history/a")["gaps"]
    eventually(lambda: node.api.get("overview")["alarms"] == [], "all to be in touch")
    for shard in (2, 1):
        move(node.api, "a", shard)
        assert node.api.get("history/a")["gaps"] == [gap]


def test_a_shard_with_a_new_folder_gives_no_queue_the_id_of_one_that_left(make_node):
    node = make_node(shards=2).start()
    node.api.put("vhosts/a")
    node.connect(vhost="a").channel().queue(name="q", durable=True)
    move(node.api, "a", 0)
    assert node.stop() == 0
    shutil.rmtree(node.data_dir / "shard-1")
    node.start().api.put("vhosts/b", {"shard": 1})
    node.connect(vhost="b").channel().queue(name="q", durable=True)
    move(node.api, "a", 1)
    for vhost in "ab":
        node.connect(vhost=vhost).channel(confirm=True).put("q", vhost, delivery_mode=2)
    assert [node.connect(vhost=each).channel().drain("q") for each in "ab"] == [["a"], ["b"]]


def test_a_crash_at_any_point_leaves_it_whole_in_one_place(node):
    confirmed, stop, chance = [], threading.Event(), random.Random(1)
    channel = node.connect(vhost="a").channel(confirm=True)
    channel.put(channel.queue(name="ballast", durable=True), *["x" * 10**5] * 50, delivery_mode=2)
    channel.queue(name="q", durable=True)
    publisher = threading.Thread(target=publish, args=[node.url_for(vhost="a"), confirmed, stop])
    publisher.start()
    try:
        for round_ in range(ROUNDS):
            source, pids = placements(node.api)["a"], [node.pid_of(n) for n in range(3)]
            eventually(lambda: node.api.get("overview")["alarms"] == [], "all to be in touch")
            node.api.put("vhosts/a/shard", {"shard": (target := (source + 1) % 3)})
            stop.wait(chance.uniform(0, 0.08))
            os.kill(pids[(source, target, 0)[round_ % 3]], signal.SIGKILL)
            eventually(lambda n=round_: node.log.count("is restarted") > n, "the front to notice")
            assert await_settled(node.api, "a")["shard"] == target
            count = len(confirmed)
            eventually(lambda n=count: len(confirmed) > n, "publishing to go on")
    finally:
        stop.set()
        publisher.join()
    assert [(e["vhost"], e["name"]) for e in node.api.get("queues")] == [
        ("a", "ballast"),
        ("a", "q"),
    ]
    channel = node.connect(vhost="a").channel()
    assert channel.count("ballast") == 50
    assert set(confirmed) <= set(channel.drain("q", 10**6))


def publish(url, confirmed, stop):
    while not stop.is_set():
        with suppress(OSError, EOFError, ClosedError):
            channel = Connection(url).handshake().channel(confirm=True)
            while not stop.wait(0.002):
                if channel.put("q", body := str(len(confirmed)), delivery_mode=2) == [True]:
                    confirmed.append(body)


def test_a_folder_gets_more_shards_and_then_fewer_only_once_they_are_empty(make_node):
    node = make_node(shards=1).start()
    channel = node.connect().channel(confirm=True)
    channel.put(channel.queue(name="q", durable=True), "kept", delivery_mode=2)

    def with_shards(count):
        if node.is_running:
            assert node.stop() == 0
        node.options[1] = count
        return node

    move(with_shards(3).start().api, "%2F", 2)
    for count in (2, 1):
        assert with_shards(count).run() == 1
        assert f"virtual hosts are on 3 shards, and shards is {count}" in node.log
    move(with_shards(3).start().api, "%2F", 0)
    assert with_shards(1).start().connect().channel().drain("q") == ["kept"]
