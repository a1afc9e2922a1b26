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


@pytest.mark.parametrize("kind", ["x-consistent-hash", "x-modulus-hash"])
def test_a_key_keeps_its_queue_across_a_kill(daemon, kind):
    ch = daemon.connect().channel()
    exchange = shard(ch, kind, {"c": "1", "a": "2", "b": "1"})
    before = owners(ch, exchange, "abc")
    daemon.kill()
    assert owners(daemon.start().connect().channel(), exchange, "abc") == before
