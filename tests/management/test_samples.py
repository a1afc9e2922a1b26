"""RabbitMQ's `lengths_age` and its like, and the age of a queue's oldest message."""

import time

import pytest

from leveret.broker.engine.queues.delivery import ACK
from leveret.broker.management.monitoring.contents import oldest_age_ms
from support.amqp_client import eventually
from support.rig import Rig

KINDS = ("lengths", "msg_rates", "data_rates", "node_stats")


def spans(*kinds):
    return "&".join(f"{kind}_age=60&{kind}_incr=1" for kind in kinds)


def sampled(value, path=""):
    """The paths of the figures that have samples."""
    if isinstance(value, list):
        return {each for item in value for each in sampled(item, path)}
    if not isinstance(value, dict):
        return set()
    if "samples" in value:
        assert value.keys() == {"rate", "samples", "avg", "avg_rate"}
        return {path.removesuffix("_details").removeprefix(".items")[1:]}
    return {each for key, item in value.items() for each in sampled(item, f"{path}.{key}")}


def test_the_past_is_there_for_the_first_request(embedded, api):
    channel = embedded.connect().channel(confirm=True)
    channel.put(channel.queue(name="q"), *"abc")
    time.sleep(2.2)  # For a sample. Asking would be a request.
    channel.drain("q")
    member = api.add_user("member", "management", "%2F")
    query = spans("lengths", "msg_rates")
    for described in (
        api.get(f"queues/%2F/q?{query}"),
        api.get(f"vhosts/%2F?{query}"),
        api.get(f"overview/%2F?{query}"),
        *(each.get(f"overview?{query}") for each in (api, member)),
    ):
        depths = described.get("queue_totals", described)["messages_details"]["samples"]
        assert (depths[0]["sample"], max(each["sample"] for each in depths) > 0) == (0, True)
        published = described["message_stats"]["publish_details"]
        times = [each["timestamp"] for each in published["samples"][:-1]]
        assert times == list(range(times[0], times[-1] - 1, -1000))
        assert (times[0] % 1000, published["avg_rate"] > 0) == (0, True)


def test_each_kind_of_span_covers_its_own_figures(embedded, api):
    channel = embedded.connect().channel(confirm=True)
    channel.put(channel.queue(name="q"), "a")
    [client], node = api.get("connections"), api.get("overview")["node"]
    connection = client["name"].replace(" ", "%20")
    depth, publish = {"lengths": "messages"}, {"msg_rates": "message_stats.publish"}
    octets, usage = {"data_rates": "recv_oct"}, {"node_stats": "mem_used"}
    totals = {"lengths": "queue_totals.messages", "node_stats": "churn_rates.queue_created"}
    covered = {
        ("overview?",): totals | publish,
        ("queues?", "queues?page=1&", "queues/%2F/q?"): depth | publish,
        ("vhosts?", "vhosts/%2F?"): depth | publish | octets,
        ("exchanges?", "exchanges/%2F/amq.topic?"): {"msg_rates": "message_stats.publish_in"},
        ("connections?", f"connections/{connection}?"): octets,
        ("channels?", f"channels/{connection}%20(1)?"): publish,
        ("nodes?", f"nodes/{node}?"): usage,
    }
    for paths, figures in covered.items():
        for path in paths:
            assert sampled(api.get(path)) == set()
            for kind in KINDS:
                found = sampled(api.get(path + spans(kind)))
                assert (figures[kind] in found) if kind in figures else not found, (path, kind)


def test_nobody_sees_the_past_of_another_virtual_host(embedded, api):
    api.put("vhosts/v")
    member, query = api.add_user("member", "management", "v"), spans("lengths")
    channel = embedded.connect().channel(confirm=True)
    channel.put(channel.queue(name="q"), "a")

    def depths(client, path):
        samples = client.get(f"{path}?{query}")["queue_totals"]["messages_details"]["samples"]
        return [each["sample"] for each in samples]

    eventually(lambda: sum(depths(api, "overview")) > 3, "a sample")
    assert sum(depths(member, "overview")) == sum(depths(api, "overview/v")) == 0


def test_a_virtual_hosts_octets_outlast_its_connections(embedded, api):
    connection = embedded.connect()
    before = api.get("vhosts/%2F")["recv_oct"]
    connection.drop()
    eventually(lambda: not api.get("connections"), "the connection's end")
    assert api.get("vhosts/%2F")["recv_oct"] >= before > 0


@pytest.mark.parametrize("span", ["0 1", "60 0", "-1 1", "501 1", "x 1", "1.5 1", "9" * 30 + " 1"])
@pytest.mark.parametrize("path", ["overview", "queues", "exchanges"])
def test_a_bad_span_is_refused(shared_api, path, span):
    age, step = span.split()
    answer = shared_api.request("GET", f"{path}?lengths_age={age}&lengths_incr={step}")
    assert (answer.status, "lengths_age and lengths_incr" in answer.body["reason"]) == (400, True)


def test_the_oldest_message_has_an_age_in_the_api_and_the_metrics(embedded, api):
    channel = embedded.connect().channel(confirm=True)
    api.put("queues/%2F/empty")
    api.put("queues/%2F/log", {"arguments": {"x-queue-type": "stream"}})
    channel.put("log", "kept")
    embedded.advance(600)
    channel.put(channel.queue(name="q"), "a")
    embedded.advance(600)
    ages = {each["name"]: each["oldest_message_age_ms"] for each in api.get("queues?brief=true")}
    assert (ages["empty"], ages["q"] // 100_000, ages["log"] // 100_000) == (None, 6, 12)
    metric = "\nrabbitmq_queue_oldest_message_age_seconds"
    assert f"{metric} 6" in api.get("/metrics")
    assert f'{metric}{{vhost="/",queue="q"}} 6' in api.get("/metrics/per-object")


@pytest.mark.parametrize("spills", ["never", "before", "after", "both"])
@pytest.mark.parametrize("crashes", [False, True])
def test_the_age_is_that_of_the_first_message_left_wherever_it_is(spills, crashes):
    rig = Rig()
    rig.declare("q", {"x-max-priority": 1})
    for number in range(4):
        rig.publish("q", [number])
        rig.wait(1000)
    if spills in ("before", "both"):
        rig.spill()
    rig.answer(rig.fetch("q"), outcome=ACK)
    rig.get("q")
    rig.publish("q", [4], priority=1)
    if spills in ("after", "both"):
        rig.spill()
    if crashes:
        rig.crash()
    assert oldest_age_ms(rig.vhost.queues["q"]) == 3000
    assert not rig.store.pager.is_loading()


def test_the_age_lags_from_an_ack_in_a_page_on_disk_until_that_page_is_read():
    rig = Rig()
    queue = rig.declare("q")
    for number in range(4):
        rig.publish("q", [number])
        rig.wait(1000)
    held = rig.fetch("q")
    rig.spill()
    rig.answer(held, outcome=ACK)
    assert oldest_age_ms(queue) == 4000
    rig.fetch("q")
    assert oldest_age_ms(queue) == 3000
