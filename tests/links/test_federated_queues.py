import time

import pytest

from support.amqp_client import TIMEOUT, eventually, texts
from support.sites import BODY_BYTES, pairs

QUORUM = {"x-queue-type": "quorum"}


def declare(site, arguments=None, name="jobs"):
    channel = site.channel()
    channel.queue(arguments, name=name, durable=True)
    return channel


def federate(near, uri, **keys):
    near.federate(uri, pattern="^jobs$", **keys)


def await_consumers(channel, count):
    eventually(lambda: channel.status("jobs").consumer_count == count, f"{count} consumers")


def work(site, count, prefetch=10):
    """Acknowledge messages until each of `fill`'s numbers has come, and return all that did."""
    channel, seen, missing = site.channel(), [], set(range(count))
    channel.qos(prefetch)
    channel.consume("jobs")
    while missing:
        channel.ack(message := channel.delivery())
        seen.append(int(message.body))
        missing.discard(seen[-1])
    channel.close()
    return seen


@pairs(rabbitmq_near=True)
@pytest.mark.parametrize("arguments", [{}, QUORUM], ids=["classic", "quorum"])
def test_messages_cross_only_for_a_consumer(near, far, arguments):
    worker, upstream = declare(near, arguments), far.channel()
    federate(near, far.uri())
    upstream.queue(arguments, name="jobs", durable=True)
    upstream.bind("jobs", "amq.direct", "k")
    worker.queue(name="other")
    upstream.publish("amq.direct", "k", "m", headers={"CC": ["other"]}, user_id="guest")
    upstream.assert_count("jobs", 1)
    assert upstream.status("jobs").consumer_count == 0

    tag = worker.consume("jobs")
    message = worker.delivery()
    assert (message.text, message.exchange, message.routing_key) == ("m", "", "jobs")
    assert "user_id" not in message.properties
    step = {"uri": f"amqp://127.0.0.1:{far.broker.port}/{far.path}", "queue": "jobs"}
    assert message.properties["headers"] == {
        "x-original-exchange": "amq.direct",
        "x-original-routing-key": "k",
        "x-original-cc": ["other"],
        "x-received-from": [step | {"redelivered": False, "visit-count": 1}],
    }
    assert worker.count("other") == 0
    near.await_link(type="queue", queue="jobs", upstream_queue="jobs", status="running")

    worker.ack(message)
    worker.cancel(tag)
    await_consumers(upstream, 0)
    upstream.put("jobs", "stays")
    upstream.assert_count("jobs", 1)
    worker.consume("jobs")
    assert worker.delivery().text == "stays"


@pairs(rabbitmq_near=True)
def test_the_upstreams_own_consumers_come_first(near, far):
    worker, upstream = declare(near), declare(far)
    federate(near, far.uri())
    worker.consume("jobs")
    await_consumers(upstream, 1)
    upstream.qos(3)
    upstream.consume("jobs")
    far.channel().put("jobs", *"abcd")
    assert texts(upstream.deliveries(3)) == list("abc")
    assert worker.delivery().text == "d"


@pairs(rabbitmq_near=False)
def test_a_busy_consumer_leaves_the_backlog_upstream(near, far):
    worker, upstream = declare(near), declare(far, QUORUM)
    far.fill("", "jobs", 200)
    federate(near, far.uri(), prefetch_count=10)
    worker.qos(1)
    worker.consume("jobs")
    worker.delivery()
    await_consumers(upstream, 0)
    assert upstream.count("jobs") >= 180
    worker.close()
    assert work(near, 200) == list(range(200))


@pairs(rabbitmq_near=False)
def test_pausing_counts_towards_no_delivery_limit(near, far):
    """RabbitMQ takes back what a quorum queue is just sending when the cancel comes."""
    worker, upstream = declare(near), declare(far, QUORUM | {"x-delivery-limit": 0})
    far.fill("", "jobs", 300)
    federate(near, far.uri(), prefetch_count=10)
    for _ in range(4):
        tag = worker.consume("jobs")
        worker.deliveries(20)
        worker.cancel(tag)
        await_consumers(upstream, 0)
        worker.inbox.clear()
    worker.close()
    assert work(near, 300) == list(range(300))


@pytest.mark.parametrize("overflow", ["drop-head", "reject-publish", "reject-publish-dlx"])
def test_a_length_limit_drops_nothing_that_was_safe_upstream(near, far, overflow):
    limit = {"x-max-length": 20, "x-overflow": overflow, "x-dead-letter-exchange": "amq.fanout"}
    channel = declare(near, limit)
    dead = channel.bound_queue("amq.fanout")
    declare(far)
    far.fill("", "jobs", 100)
    federate(near, far.uri())
    assert sorted(work(near, 100)) == list(range(100))
    assert channel.count(dead) == 0


@pairs(rabbitmq_near=True)
def test_messages_follow_the_consumers_between_two_sites(near, far):
    channels = [declare(near), declare(far)]
    federate(near, far.uri())
    federate(far, near.uri())
    channels[1].put("jobs", "m")
    for site, other in [(near, 1), (far, 0), (near, 1)]:
        worker = site.channel()
        worker.consume("jobs")
        message = worker.delivery()
        worker.close()
        await_consumers(channels[other], 0)
    trail = message.properties["headers"]["x-received-from"]
    assert [step["visit-count"] for step in trail] == [2, 1]
    eventually(lambda: [each.count("jobs") for each in channels] == [1, 0], "the requeue")


@pairs(rabbitmq_near=False)
@pytest.mark.parametrize("fault", ["cut", "kill"])
def test_none_is_lost_in_an_outage(near, far, cable, fault):
    worker, count = declare(near), 1000
    declare(far, QUORUM)
    far.fill("", "jobs", count)
    federate(near, far.uri(cable.port), prefetch_count=50)
    cable.after(count * BODY_BYTES // 2, near.kill if fault == "kill" else cable.cut)
    worker.send("basic.consume", queue="jobs")
    assert cable.tripped.wait(TIMEOUT)
    worker.connection.drop()
    if fault == "kill":
        near.revive()
    cable.mend()
    assert len(work(near, count, prefetch=100)) <= count + 100


def test_links_come_and_go_with_their_queues_and_leave_the_upstream_queue(near, far):
    upstream, channel = declare(far, name="theirs"), near.channel()
    upstream.put("theirs", "kept")
    near.define("federation-upstream", "up", uri=far.uri(), queue="theirs", consumer_tag="mine")
    near.policy("^jobs", {"federation-upstream": "up"})
    channel.queue(name="jobs, private", exclusive=True)
    channel.queue({"x-queue-type": "stream"}, name="jobs, a stream", durable=True)
    for remove in (f"queues/{near.path}/jobs", f"policies/{near.path}/p"):
        declare(near)
        link = near.await_link(queue="jobs", upstream_queue="theirs", status="running")
        assert len(near.links()) == 1
        near.api.delete(f"federation-links/vhost/{near.path}/{link['id']}/node/restart")
        near.await_link(status="running")
        assert 'queue="jobs",' in near.api.get("/metrics").partition("rabbitmq_link_up{")[2]
        near.api.delete(remove)
        assert near.links() == []
    assert upstream.drain("theirs") == ["kept"]


@pairs(rabbitmq_near=False)
def test_an_upstream_queue_that_is_deleted_is_declared_again(near, far):
    worker, upstream = declare(near), far.channel()
    federate(near, far.uri(), consumer_tag="mine")
    worker.consume("jobs")
    await_consumers(upstream, 1)
    upstream.call("queue.delete", queue="jobs")
    eventually(lambda: far.queues() == ["jobs"], "the queue")
    eventually(lambda: upstream.put("jobs", "m") == [True], "the queue to take a message")
    assert worker.delivery().text == "m"


def test_a_pause_does_not_make_an_upstream_queue_delete_itself(near, far):
    worker = near.channel()
    for channel in (worker, far.channel()):
        channel.queue(name="jobs", auto_delete=True)
    far.fill("", "jobs", 50)
    federate(near, far.uri(), prefetch_count=5)
    worker.qos(1)
    worker.consume("jobs")
    first = worker.delivery()
    with pytest.raises(TimeoutError):
        worker.connection.pump(time.monotonic() + 0.5)  # Longer than a pause waits.
    worker.ack(first)
    for number in range(1, 50):
        worker.ack(message := worker.delivery())
        assert int(message.body) == number
