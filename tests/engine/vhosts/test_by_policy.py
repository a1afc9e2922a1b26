import pytest

from leveret.broker.engine.vhosts.policies import POLICY
from leveret.protocol.content.errors import ChannelError
from support.amqp_client import texts
from support.hosted import Hosted


@pytest.fixture
def hosted(tmp_path):
    with Hosted(data_dir=str(tmp_path)) as running:
        yield running


@pytest.fixture
def ch(hosted):
    return hosted.connect().channel(confirm=True)


@pytest.fixture
def set_policy(hosted):
    def put(node, definition):
        node.vhosts["/"].parameters.put(POLICY, "all", {"pattern": "^q", "definition": definition})

    return lambda definition: hosted.run(put, definition)


def test_retries(ch, set_policy):
    queue, dead = ch.queue(name="q"), ch.queue(name="dead")
    route = {"dead-letter-exchange": "", "dead-letter-routing-key": dead}
    backoff = {"retry-delay": 3_600_000, "retry-multiplier": 1.5, "retry-max-delay": 5}
    set_policy(route | backoff | {"delivery-limit": 2})
    ch.put(queue, "job")
    for _ in range(3):
        ch.reject(ch.fetch(queue), requeue=True)
    assert texts(ch.take(dead, 1)) == ["job"]
    set_policy({"retry-delay": 3_600_000})
    ch.put(queue, "job")
    ch.reject(ch.get(queue), requeue=True)
    assert ch.get(queue) is None


def test_deduplication_starts_shrinks_and_stops(ch, set_policy):
    queue = ch.queue(name="q")

    def passing(keys):
        for key in keys:
            ch.put(queue, key, message_id=key)
        return "".join(ch.drain(queue))

    set_policy({"message-deduplication": True, "cache-ttl": 600_000})
    assert passing("abcabc") == "abc"
    set_policy({"message-deduplication": True, "cache-size": 1})
    assert passing("cb") == "b"
    set_policy({"message-deduplication": False})
    assert passing("bb") == "bb"


def test_retention(ch, set_policy):
    stream = ch.queue({"x-queue-type": "stream"}, "q", durable=True)
    ch.put(stream, *"abc")
    set_policy({"max-length-bytes": 2})
    assert ch.count(stream) == 2
    set_policy({"max-age": "1s"})
    ch.assert_count(stream, 0)


@pytest.mark.parametrize(
    "key", ["retry-delay", "retry-multiplier", "message-deduplication", "cache-size", "max-age"]
)
def test_a_bad_value_is_refused_by_name(set_policy, key):
    with pytest.raises(ChannelError, match=f"'{key}'"):
        set_policy({key: "much"})
