import pytest

KEYS = [f"customer-{number}" for number in range(1200)]


def shard(ch, kind, weights):
    exchange = ch.exchange(kind, durable=True)
    for name, weight in weights.items():
        ch.bind(ch.queue(name=name, durable=True), exchange, weight)
    return exchange


def owners(ch, exchange, queues):
    """The queue that each key goes to."""
    ch = ch.connection.channel()
    for key in KEYS:
        ch.publish(exchange, key, key)
    assert sum(map(ch.count, queues)) == len(KEYS)
    for queue in queues:
        ch.consume(queue, consumer_tag=queue, no_ack=True)
    found = {each.text: each.consumer_tag for each in ch.deliveries(len(KEYS))}
    ch.close()
    return found


def shares(found, queues):
    return [list(found.values()).count(queue) / len(found) for queue in queues]


def test_shares_follow_the_weights(ch):
    exchange = shard(ch, "x-consistent-hash", {"a": "1", "b": "2", "c": "5"})
    expected = pytest.approx([1 / 8, 2 / 8, 5 / 8], abs=0.04)
    assert shares(owners(ch, exchange, "abc"), "abc") == expected


def test_a_modulus_hash_shares_evenly_whatever_the_binding_keys(ch):
    exchange = shard(ch, "x-modulus-hash", {"a": "", "b": "9", "c": "any"})
    assert shares(owners(ch, exchange, "abc"), "abc") == pytest.approx([1 / 3] * 3, abs=0.04)


def test_a_new_shard_moves_only_the_keys_that_it_takes(ch):
    exchange = shard(ch, "x-consistent-hash", {"a": "1", "b": "1"})
    before = owners(ch, exchange, "ab")
    ch.bind(ch.queue(name="c"), exchange, "1")
    after = owners(ch, exchange, "abc")
    assert {after[key] for key in KEYS if after[key] != before[key]} == {"c"}
    ch.call("queue.delete", queue="c")
    assert owners(ch, exchange, "ab") == before


@pytest.mark.parametrize("kind", ["x-consistent-hash", "x-modulus-hash"])
def test_a_key_keeps_its_queue_across_a_restart(daemon, restart, kind):
    ch = daemon.connect().channel()
    exchange = shard(ch, kind, {"c": "1", "a": "2", "b": "1"})
    before = owners(ch, exchange, "abc")
    assert owners(restart(), exchange, "abc") == before


@pytest.mark.parametrize(
    ("arguments", "properties"),
    [
        ({"hash-header": "user"}, lambda n: {"headers": {"user": f"u{n}"}}),
        ({"hash-property": "message_id"}, lambda n: {"message_id": f"m{n}"}),
        ({"hash-property": "correlation_id"}, lambda n: {"correlation_id": f"c{n}"}),
        ({"hash-property": "timestamp"}, lambda n: {"timestamp": 1_700_000_000 + n}),
    ],
)
def test_a_header_or_property_takes_the_place_of_the_key(ch, arguments, properties):
    exchange = ch.exchange("x-consistent-hash", arguments)
    queues = [ch.bind(ch.queue(name=name), exchange, "1") for name in "ab"]
    for number in range(20):
        for key in "xy":
            ch.publish(exchange, key, str(number), **properties(number))
    a, b = (set(ch.drain(queue)) for queue in queues)
    assert (len(a) + len(b), len(a | b)) == (20, 20)
    assert 0 < len(a) < 20


@pytest.mark.parametrize("kind", ["x-consistent-hash", "x-modulus-hash"])
def test_copy_keys_reach_no_second_shard(ch, kind):
    exchange = shard(ch, kind, {"a": "1", "b": "1"})
    ch.publish(exchange, "key", headers={"CC": KEYS[:20]})
    assert ch.count("a") + ch.count("b") == 1


@pytest.mark.parametrize("weight", ["", "0", "-1", "1.5", "one", "٣", "1000001"])
def test_a_bad_weight_is_406(ch, weight):
    exchange = ch.exchange("x-consistent-hash")
    with ch.fails(406, f"binding key '{weight}' must be a weight"):
        ch.bound_queue(exchange, weight)


@pytest.mark.parametrize(
    "arguments",
    [
        {"hash-header": 1},
        {"hash-property": "user_id"},
        {"hash-header": "user", "hash-property": "message_id"},
    ],
)
def test_a_bad_argument_is_406(ch, arguments):
    with ch.fails(406, f"invalid arg '{list(arguments)[-1]}'"):
        ch.exchange("x-consistent-hash", arguments)
