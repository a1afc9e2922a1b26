"""The prefetch limit that a channel's consumers share."""

import random

import pytest

from support.sockless import SocklessBroker, publish_frames


@pytest.fixture
def client():
    return SocklessBroker().connect(channels=2)


def limit(client, count=0, size=0):
    client.send(1, "basic.qos", prefetch_count=count, prefetch_size=size, global_=True)


def consume(client, queue, tag=None, **fields):
    client.send(1, "queue.declare", queue=queue, nowait=True)
    client.send(1, "basic.consume", queue=queue, consumer_tag=tag or queue, nowait=True, **fields)


def put(client, queue, count=1, size=1):
    client.write(publish_frames(2, queue, bytes(size)) * count)


def deliveries(client):
    return [each for each in client.methods() if each.name == "basic.deliver"]


def tags(delivered):
    return "".join(each.consumer_tag for each in delivered)


def work(client):
    """Acknowledge one delivery at a time until none comes, and return whose they were."""
    done, held = [], deliveries(client)
    while held:
        done.append(held.pop(0))
        client.send(1, "basic.ack", delivery_tag=done[-1].delivery_tag)
        held += deliveries(client)
    return tags(done)


@pytest.mark.parametrize(("count", "expected"), [(1, "aabcabcabcbc"), (3, "aaaabcbcbcbc")])
def test_queues_take_turns(client, count, expected):
    limit(client, count)
    for queue in "abc":
        consume(client, queue)
        put(client, queue, 4)
    assert work(client) == expected


def test_room_for_many_at_once_is_shared_out(client):
    limit(client, 4)
    for queue in "ab":
        consume(client, queue)
        put(client, queue, 20)
    client.send(1, "basic.ack", delivery_tag=deliveries(client)[-1].delivery_tag, multiple=True)
    assert tags(deliveries(client)) == "abab"


@pytest.mark.parametrize(("priority", "expected"), [(0, "xyzxyz"), (1, "zzzzzz")])
def test_the_consumers_of_one_queue_take_turns_by_priority(client, priority, expected):
    limit(client, 1)
    consume(client, "q", "x")
    consume(client, "q", "y")
    consume(client, "q", "z", arguments={"x-priority": priority})
    put(client, "q", 6)
    assert work(client) == expected


@pytest.mark.parametrize(
    ("name", "field"),
    [("queue.purge", "queue"), ("queue.delete", "queue"), ("basic.cancel", "consumer_tag")],
)
def test_a_queue_that_no_longer_needs_its_turn_passes_it_on(client, name, field):
    limit(client, 1)
    for queue in "abc":
        consume(client, queue)
        put(client, queue)
    client.send(1, name, **{field: "b"})
    assert work(client) == "ac"


def test_small_messages_do_not_starve_a_large_one(client):
    limit(client, size=30)
    for queue, count, size in [("s", 6, 10), ("L", 1, 100)]:
        consume(client, queue)
        put(client, queue, count, size)
    assert work(client) == "ssssLss"


def test_lifting_the_limit_frees_all_who_wait(client):
    limit(client, 1)
    for queue in "abc":
        consume(client, queue)
        put(client, queue, 2)
    limit(client)
    assert sorted(tags(deliveries(client))) == list("aabbcc")


def test_a_direct_reply_passes_a_full_window(client):
    limit(client, 1)
    consume(client, "q")
    replies = "amq.rabbitmq.reply-to"
    client.send(1, "basic.consume", queue=replies, consumer_tag="r", no_ack=True)
    client.write(publish_frames(1, "q", reply_to=replies))
    [request] = deliveries(client)
    put(client, request.properties["reply_to"])
    assert tags(deliveries(client)) == "r"


@pytest.mark.parametrize("seed", range(10))
def test_the_window_is_never_overfilled_nor_left_idle(client, seed):
    chance, held, count = random.Random(seed), [], 2
    limit(client, count)
    consumers = {tag: tag[0] for tag in ["a1", "a2", "b1", "c1"]}
    for tag, queue in consumers.items():
        consume(client, queue, tag)
    queues = client.connection.session.vhost.queues
    for _ in range(150):
        tag, roll = chance.choice(list(consumers)), chance.random()
        if roll < 0.3:
            put(client, consumers[tag], chance.randint(1, 3))
        elif roll < 0.4:
            client.send(1, "basic.cancel", consumer_tag=tag)
            consume(client, consumers[tag], tag)
        elif roll < 0.5:
            client.send(2, "queue.purge", queue=consumers[tag])
        elif roll < 0.6:
            limit(client, count := chance.randint(1, 4))
        elif held:
            client.send(1, "basic.ack", delivery_tag=held.pop().delivery_tag)
        new = deliveries(client)
        held += new
        assert not new or len(held) <= count
        assert len(held) >= count or not any(queue.ready_count() for queue in queues.values())
