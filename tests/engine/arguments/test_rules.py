"""The arguments that queues and exchanges take, and what a redeclare must repeat."""

import pytest

from support.rig import QUORUM, STREAM, refusal

ONCE = {"x-message-deduplication": True}
RETRIES = {"x-retry-delay": 60_000}


@pytest.mark.parametrize(
    ("beside", "name", "value"),
    [
        ({}, "x-queue-type", "lazy"),
        ({}, "x-message-ttl", -1),
        ({}, "x-expires", 0),
        ({}, "x-max-priority", 256),
        ({}, "x-overflow", "drop-tail"),
        ({}, "x-dead-letter-routing-key", "without an exchange"),
        ({}, "x-delivery-limit", 3),
        (QUORUM, "x-max-priority", 1),
        (ONCE, "x-message-deduplication", 1),
        (ONCE, "x-cache-ttl", 0),
        (ONCE, "x-cache-ttl", "1h"),
        (ONCE, "x-cache-size", 0),
        (ONCE, "x-cache-size", 1.5),
        (RETRIES, "x-retry-delay", -1),
        (RETRIES, "x-retry-delay", "1000"),
        (RETRIES, "x-retry-delay", 1 << 40),
        (RETRIES, "x-retry-multiplier", 0.5),
        (RETRIES, "x-retry-multiplier", float("nan")),
        (RETRIES, "x-retry-multiplier", True),
        (RETRIES, "x-retry-max-delay", 1.5),
        (RETRIES, "x-delivery-limit", "3"),
        (STREAM, "x-max-age", 60),
        (STREAM, "x-max-age", "1w"),
        (STREAM, "x-max-length-bytes", -1),
        (STREAM, "x-retry-delay", 1),
    ],
)
def test_a_bad_argument_of_a_queue_is_refused_by_name(rig, beside, name, value):
    with refusal(406, f"invalid arg '{name}'"):
        rig.declare("q", beside | {name: value})
    assert "q" not in rig.vhost.queues


@pytest.mark.parametrize(
    "arguments",
    [
        {"hash-header": 1},
        {"hash-property": "user_id"},
        {"hash-header": "user", "hash-property": "message_id"},
    ],
)
def test_a_bad_argument_of_a_hash_exchange_is_refused_by_name(rig, arguments):
    with refusal(406, f"invalid arg '{list(arguments)[-1]}'"):
        rig.declare_exchange("x", "x-consistent-hash", arguments)


@pytest.mark.parametrize("routing", [None, "x-delayed-message", "nothing", 1, ["direct"]])
def test_a_delayed_exchange_needs_a_routing_type(rig, routing):
    arguments = {"x-delayed-type": routing} if routing else {}
    with refusal(406, "invalid arg 'x-delayed-type'"):
        rig.declare_exchange("x", "x-delayed-message", arguments)


def test_a_redeclare_must_repeat_the_routing_type(rig):
    rig.declare_exchange("x", "x-delayed-message", {"x-delayed-type": "fanout"})
    with refusal(406, "inequivalent arg 'x-delayed-type'"):
        rig.declare_exchange("x", "x-delayed-message", {"x-delayed-type": "topic"})


@pytest.mark.parametrize(
    ("again", "name"),
    [
        ({}, "x-max-length"),
        ({"x-max-length": 2}, "x-max-length"),
        ({"x-max-length": 1, "x-expires": 9}, "x-expires"),
        ({"x-max-length": 1} | QUORUM, "x-queue-type"),
    ],
)
def test_a_redeclare_must_repeat_a_queues_known_arguments(rig, again, name):
    queue = rig.declare("q", {"x-max-length": 1, "x-unknown": 1})
    assert rig.declare("q", {"x-max-length": 1, "x-queue-type": "classic"}) is queue
    with refusal(406, f"inequivalent arg '{name}'"):
        rig.declare("q", again)


@pytest.mark.parametrize("kind", [QUORUM, STREAM])
@pytest.mark.parametrize(
    ("name", "flags", "problem"),
    [
        ("q", {"durable": False}, "non-durable"),
        ("q", {"exclusive": True}, "exclusive-owner"),
        ("q", {"auto_delete": True}, "auto-delete"),
        ("", {}, "server-named"),
    ],
)
def test_a_queue_that_stores_all_is_durable_shared_and_named(rig, kind, name, flags, problem):
    with refusal(406, f"invalid property '{problem}'"):
        rig.declare(name, kind, **flags)
