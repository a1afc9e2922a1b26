import pytest

QUORUM = {"x-queue-type": "quorum"}


@pytest.mark.parametrize(
    "arguments",
    [
        {"x-queue-mode": "lazy", "x-queue-version": 2},
        {"x-ha-policy": "all", "x-queue-master-locator": "min-masters"},
        {"x-dead-letter-exchange": "x" * 300},
        {"x-consumer-timeout": "1000"},
        QUORUM | {"x-max-in-memory-length": 0, "x-quorum-initial-group-size": 1},
        QUORUM | {"x-delivery-limit": "5"},
    ],
)
def test_queue_with_arguments_of_no_effect_works(ch, arguments):
    queue = ch.queue(arguments, durable=True)
    ch.put(queue, "m")
    ch.consume(queue, {"x-consumer-timeout": "soon"})
    ch.reject(ch.delivery(), requeue=True)
    assert ch.delivery().text == "m"


@pytest.mark.parametrize(
    "arguments",
    [
        {"x-delivery-limit": 3},
        {"x-dead-letter-strategy": "at-least-once"},
        {"x-max-age": "1D"},
        QUORUM | {"x-max-priority": 5},
        QUORUM | {"x-queue-mode": "lazy"},
    ],
)
def test_argument_of_another_queue_type_is_406(ch, arguments):
    with ch.fails(406, "invalid arg"):
        ch.queue(arguments, durable=True)


@pytest.mark.parametrize(
    ("declared", "added"),
    [
        ({}, {"x-consumer-timeout": 1000}),
        ({}, {"x-max-age": "nonsense"}),
        ({}, {"x-delivery-limit": 1}),
        (QUORUM, {"x-max-priority": 1}),
        (QUORUM, {"x-queue-mode": "lazy"}),
    ],
)
def test_redeclare_compares_only_what_defines_a_queue_of_that_type(ch, declared, added):
    queue = ch.queue(declared, durable=True)
    assert ch.queue(declared | added, name=queue, durable=True) == queue
    with ch.fails(406, "inequivalent arg 'x-max-length'"):
        ch.queue(declared | {"x-max-length": 1}, name=queue, durable=True)


@pytest.mark.parametrize("value", [True, 1.0, "1", -1])
def test_redeclare_with_another_kind_of_value_is_inequivalent(ch, value):
    queue = ch.queue({"x-max-length": 1})
    with ch.fails(406, "inequivalent arg 'x-max-length'"):
        ch.queue({"x-max-length": value}, name=queue)


def test_redeclare_with_a_void_argument_is_inequivalent(ch):
    queue = ch.queue()
    with ch.fails(406, "inequivalent arg 'x-expires'"):
        ch.queue({"x-expires": None}, name=queue)


@pytest.mark.parametrize("kind", ["classic", "quorum"])
@pytest.mark.parametrize("name", ["x-stream-offset", "x-stream-filter"])
def test_stream_consumer_argument_on_another_queue_type_is_406(ch, kind, name):
    queue = ch.queue({"x-queue-type": kind}, durable=True)
    with ch.fails(406, f"invalid arg '{name}'"):
        ch.consume(queue, {name: "first"})


def test_queue_type_of_undefined_is_accepted(ch):
    queue = ch.queue({"x-queue-type": "undefined"}, durable=True)
    ch.put(queue, "m")
    assert ch.drain(queue) == ["m"]
