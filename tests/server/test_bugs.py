"""A bug in the engine stops the broker, however it was reached. Any other ends one connection.

The bugs are put into tables, which compiled code reads too. In the engine it is a missing check,
which lets a client declare a queue that fails on every message.
"""

from contextlib import suppress

import pytest
from pamqp.commands import Basic

from leveret.broker.amqp import handlers
from leveret.broker.engine.arguments.rules import QUEUE_RULES
from leveret.broker.engine.vhosts.policies import KEYS
from leveret.broker.management.api import queues
from leveret.storage.errors import StorageError
from support import amqp_wire as wire
from support.amqp_client import TIMEOUT
from support.embedded import Embedded
from support.management import Management

IN_ITS_TURN = "This was in the turn of queue 'work' in vhost '/'."
IN_A_PUBLISH = "This was in a publish to queue 'broken' in vhost '/'."
MISSING_CHECK = """
from leveret.broker.engine.arguments.rules import QUEUE_RULES
del QUEUE_RULES["x-max-priority"]
"""


def broken(*_):
    return 1 / 0


def set_the_trap(broker):
    """The message in "work" has a copy in only one sound queue when its dead-lettering fails."""
    ch = broker.connect().channel(confirm=True)
    ch.bind(ch.queue(name="before", durable=True), "amq.fanout")
    ch.bind(ch.queue({"x-max-priority": -1}, "broken"), "amq.fanout")
    ch.bind(ch.queue(name="after", durable=True), "amq.fanout")
    ch.queue({"x-dead-letter-exchange": "amq.fanout", "x-max-length": 1}, "work", durable=True)
    assert ch.put("work", "confirmed", delivery_mode=2, expiration="3600000") == [True]
    return ch


def assert_nothing_half_made_was_written(broker):
    ch = broker.connect().channel()
    assert [ch.drain(name) for name in ("work", "before", "after")] == [["confirmed"], [], []]


def by_a_timer(broker, ch):
    with suppress(StorageError):
        broker.advance(3600)


def by_a_queues_turn(broker, ch):
    ch.connection.write(b"".join(ch.frames("", "work", "one too many")))


def by_a_turn_that_a_channel_brings_forward(broker, ch):
    method = wire.method_frame(ch.number, "basic.qos")
    ch.connection.write(b"".join(ch.frames("", "work", "one too many")) + method)


def by_a_rejection(broker, ch):
    ch.reject(ch.get("work"), requeue=False)


def by_a_publish(broker, ch):
    ch.connection.write(b"".join(ch.frames("amq.fanout", "", "half", delivery_mode=2)))


def by_http(broker, ch):
    message = {"routing_key": "", "payload": "half", "payload_encoding": "string"}
    message["properties"] = {"delivery_mode": 2}
    api = Management(broker.management_port)
    assert api.request("POST", "exchanges/%2F/amq.fanout/publish", message).status == 500


@pytest.mark.parametrize(
    ("reach", "note"),
    [
        (by_a_timer, IN_ITS_TURN),
        (by_a_queues_turn, IN_ITS_TURN),
        (by_a_turn_that_a_channel_brings_forward, IN_ITS_TURN),
        (by_a_rejection, "This was in the outcome of a delivery from queue 'work' in vhost '/'."),
        (by_a_publish, IN_A_PUBLISH),
        (by_http, IN_A_PUBLISH),
    ],
)
def test_a_bug_in_the_engine_stops_the_broker(monkeypatch, tmp_path, reach, note):
    monkeypatch.delitem(QUEUE_RULES, "x-max-priority")
    with Embedded(data_dir=tmp_path, management=True) as broker:
        bystander, ch = broker.connect(), set_the_trap(broker)
        reach(broker, ch)
        assert bystander.read_until_eof() == ch.connection.read_until_eof() == b""
        with pytest.raises(IndexError) as bug:
            broker.stop()
    assert bug.value.__notes__ == [note]
    with Embedded(data_dir=tmp_path) as broker:
        assert_nothing_half_made_was_written(broker)


def test_a_bug_in_the_engine_stops_the_broker_even_in_a_read(monkeypatch):
    with Embedded(management=True) as broker:
        api, bystander = Management(broker.management_port), broker.connect()
        api.put("queues/%2F/q")
        for kind in ("policies", "operator-policies"):
            api.put(f"{kind}/%2F/p", {"pattern": "q", "definition": {"expires": 60_000}})
        monkeypatch.setitem(KEYS, "expires", KEYS["expires"]._replace(overrule=broken))
        assert api.request("GET", "queues/%2F/q").status == 500
        assert bystander.read_until_eof() == b""
        with pytest.raises(ZeroDivisionError):
            broker.stop()


def test_the_daemon_then_exits_and_its_log_names_the_queue(make_daemon, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(MISSING_CHECK)
    daemon = make_daemon(env={"PYTHONPATH": tmp_path}).start()
    daemon.may_log_bugs = True
    by_a_turn_that_a_channel_brings_forward(daemon, set_the_trap(daemon))
    assert daemon.process.wait(TIMEOUT) == 1
    assert all(words in daemon.log for words in ("Traceback", "IndexError", IN_ITS_TURN))
    assert_nothing_half_made_was_written(daemon.start())


def test_a_bug_outside_the_engine_closes_only_its_own_connection(monkeypatch, caplog):
    monkeypatch.setitem(handlers._HANDLERS, Basic.Qos, broken)
    with Embedded() as broker:
        bystander, unlucky = (broker.connect().channel(confirm=True) for _ in range(2))
        bystander.put(bystander.queue(name="q"), "held")
        unlucky.get("q")
        with unlucky.connection.fails(541):
            unlucky.qos(1)
        assert bystander.put("q", "later") == [True]
        assert bystander.drain("q") == ["held", "later"]
    [logged] = [record for record in caplog.records if record.exc_info]
    assert logged.exc_info[0] is ZeroDivisionError


def test_a_bug_outside_the_engine_fails_only_its_own_request(monkeypatch):
    monkeypatch.setattr(queues, "current_resource", broken)
    with Embedded(management=True) as broker:
        api, bystander = Management(broker.management_port), broker.connect().channel(confirm=True)
        assert api.request("GET", f"queues/%2F/{bystander.queue(name='q')}").status == 500
        assert bystander.put("q", "later") == [True]
