"""The way from an exchange to queues, and the cache of it."""

from leveret.protocol.content.strings import split_address
from support.rig import refusal


def test_a_queue_gets_one_copy_however_many_ways_lead_to_it_even_round_a_cycle(rig):
    rig.bind("amq.fanout", "amq.topic", kind="exchange")
    rig.bind("amq.topic", "amq.fanout", "#", kind="exchange")
    rig.bind("amq.fanout", "dead")
    rig.bind("amq.topic", "dead", "*")
    rig.publish("key", [1], "amq.fanout", headers={"CC": ["copy"]})
    assert rig.numbers("dead") == [1]


def test_an_alternate_exchange_gets_only_what_no_binding_matches(rig):
    rig.declare_exchange("x", "direct", {"alternate-exchange": "amq.fanout"})
    rig.declare("q")
    rig.bind("x", "q", "known")
    rig.bind("amq.fanout", "dead")
    rig.publish("known", [1], "x")
    rig.publish("other", [2], "x")
    assert (rig.numbers("q"), rig.numbers("dead")) == ([1], [2])


def test_a_route_that_was_taken_follows_each_change(rig):
    rig.declare_exchange("x")
    rig.publish("key", [1], "x")
    rig.bind("x", "dead", "key")
    rig.publish("key", [2], "x")
    rig.unbind("x", "dead", "key")
    rig.publish("key", [3], "x")
    rig.delete_exchange("x")
    with refusal(404, "no exchange 'x'"):
        rig.publish("key", [4], "x")
    assert rig.numbers("dead") == [2]
    assert [split_address(each.address) for each in rig.vhost.routes.unrouted] == [("x", "key")] * 2


def test_the_properties_of_unroutable_publishes_are_counted_and_bounded(rig):
    memory, unrouted = rig.vhost.memory, rig.vhost.routes.unrouted
    rig.publish("", range(50), "amq.direct", headers={"pad": "x" * 1000})
    assert (len(unrouted), memory.unrouted_bytes) == (20, 20 * len(unrouted[0].properties))
    memory.quarter_bytes = 4 * 5000
    rig.publish("", range(20), "amq.direct", headers={"pad": "x" * 1000})
    assert 0 < memory.unrouted_bytes <= 5000
    assert not unrouted[0].properties
    rig.scheduler.start(rig.vhost.clear())
    assert memory.unrouted_bytes == 0


def test_a_route_that_depends_on_headers_is_found_for_each_message(rig):
    rig.bind("amq.headers", "dead", arguments={"colour": "red"})
    for number, colour in enumerate(["red", "blue", "red"]):
        rig.publish("", [number], "amq.headers", headers={"colour": colour})
    assert rig.numbers("dead") == [0, 2]


def test_an_internal_exchange_takes_messages_only_from_other_exchanges(rig):
    rig.declare_exchange("inner", "fanout", internal=True)
    rig.bind("amq.fanout", "inner", kind="exchange")
    rig.bind("inner", "dead")
    with refusal(403, "cannot publish to internal exchange 'inner'"):
        rig.publish("", [1], "inner")
    rig.publish("", [2], "amq.fanout")
    assert rig.numbers("dead") == [2]
