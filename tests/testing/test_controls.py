"""The clock, looking into queues, and faults, as real clients meet them."""

import socket
from concurrent.futures import ThreadPoolExecutor

import pika
import pytest
from pamqp import commands, frame, header
from pika.exceptions import ConnectionClosedByBroker, NackError, StreamLostError

from leveret.broker import Broker, QueuedMessage
from support.windows import not_on_windows, not_on_wine

PERSISTENT = pika.BasicProperties(delivery_mode=2)
HOUR = 3600


def bodies(broker, queue="q", **options):
    return [each.body for each in broker.messages(queue, **options)]


def declare_delay(channel, name, seconds, target):
    arguments = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": target}
    arguments["x-message-ttl"] = seconds * 1000
    channel.queue_declare(name, durable=True, arguments=arguments)


def pump_until(channel, condition):
    while not condition():
        channel.connection.process_data_events(0.01)


@pytest.fixture(params=["memory", pytest.param("disk", marks=not_on_windows)])
def spilling(request, tmp_path):
    """A broker that writes a backlog of a few megabytes out of its pages."""
    folder = tmp_path if request.param == "disk" else None
    with Broker(data_dir=folder, memory_limit="16MiB") as broker:
        yield broker


def fill(broker, channel, queue):
    """Leave a backlog that the broker has to read back."""
    sent = [b"%04d" % index * 1000 for index in range(1500)]
    for body in sent:
        channel.basic_publish("", queue, body, PERSISTENT)
    broker.wait_for(queue, len(sent), timeout=60)
    broker.restart()
    [lane] = broker._running[1]._find("/", queue).lanes
    assert sum(not page.is_resident() for page in lane.pages) > 20
    return sent


def test_chained_delays_start_when_the_one_before_ends(amqp_broker, channel):
    declare_delay(channel, "first", HOUR, "second")
    declare_delay(channel, "second", HOUR, "third")
    declare_delay(channel, "third", HOUR, "q")
    channel.basic_publish("", "first", b"retry")
    amqp_broker.advance(3 * HOUR - 300)
    assert (bodies(amqp_broker, "third"), bodies(amqp_broker)) == ([b"retry"], [])
    amqp_broker.advance(300)
    [message] = amqp_broker.messages("q")
    assert [death["queue"] for death in message.headers["x-death"]] == ["third", "second", "first"]


def test_deadlines_fire_in_order_across_queues(amqp_broker, channel):
    for hours in (3, 1, 2):
        declare_delay(channel, f"{hours}", hours * HOUR, "q")
        channel.basic_publish("", f"{hours}", b"%d" % hours)
    amqp_broker.advance(3 * HOUR)
    assert bodies(amqp_broker) == [b"1", b"2", b"3"]


def test_a_delay_is_over_after_just_its_length(amqp_broker, channel):
    channel.exchange_declare("later", "x-delayed-message", arguments={"x-delayed-type": "fanout"})
    channel.queue_bind("q", "later")
    for sent in range(1, 51):
        properties = pika.BasicProperties(headers={"x-delay": HOUR * 1000})
        channel.basic_publish("later", "", b"due", properties)
        amqp_broker.advance(HOUR)
        assert len(bodies(amqp_broker)) == sent
    channel.basic_publish("later", "", b"waiting", properties)
    assert "exchange 'later' in vhost '/': 1 delayed" in amqp_broker.report()


def test_a_retry_comes_back_after_its_delay(amqp_broker, channel):
    channel.queue_declare("work", arguments={"x-retry-delay": HOUR * 1000})
    channel.basic_publish("", "work", b"job")
    channel.basic_reject(channel.basic_get("work")[0].delivery_tag)
    amqp_broker.advance(HOUR - 300)
    assert "0 ready, 0 unacknowledged, 0 consuming, 1 waiting for a retry" in amqp_broker.report()
    amqp_broker.advance(300)
    assert bodies(amqp_broker, "work") == [b"job"]


def test_advance_waits_for_messages_that_must_be_read_back(spilling, connect):
    channel = connect(spilling)
    channel.queue_declare("q", durable=True)
    declare_delay(channel, "first", HOUR, "second")
    declare_delay(channel, "second", HOUR, "q")
    sent = fill(spilling, channel, "first")
    spilling.advance(2 * HOUR + 300)
    assert bodies(spilling) == sent


def test_advance_expires_queues_and_spares_heartbeats(amqp_broker, connect):
    channel = connect(amqp_broker, "?heartbeat=30")
    channel.queue_declare("idle", arguments={"x-expires": HOUR * 1000})
    amqp_broker.advance(HOUR)
    with pytest.raises(LookupError, match="no queue 'idle'"):
        amqp_broker.messages("idle")
    assert channel.queue_declare("other").method.queue == "other"


def test_the_clock_outlasts_a_restart(amqp_broker, channel):
    amqp_broker.advance(10 * HOUR)
    declare_delay(channel, "delay", HOUR, "q")
    channel.queue_declare("busy", durable=True, arguments={"x-expires": HOUR * 1000})
    channel.basic_consume("busy", print)
    channel.basic_publish("", "delay", b"late", PERSISTENT)
    amqp_broker.restart()
    assert (bodies(amqp_broker), bodies(amqp_broker, "busy")) == ([], [])
    amqp_broker.advance(HOUR)
    assert bodies(amqp_broker) == [b"late"]


@pytest.mark.parametrize("seconds", [-1, float("nan"), float("inf")])
def test_the_clock_only_moves_forward(amqp_broker, seconds):
    with pytest.raises(ValueError, match="forward"):
        amqp_broker.advance(seconds)


def test_messages_are_shown_in_delivery_order_and_left_unmarked(amqp_broker, channel):
    channel.queue_declare("ranked", arguments={"x-max-priority": 5})
    for body, priority in [(b"low", 1), (b"out", 5), (b"high", 5)]:
        properties = pika.BasicProperties(priority=priority, headers={"k": 1})
        channel.basic_publish("", "ranked", body, properties)
    out, _, _ = channel.basic_get("ranked")
    high = QueuedMessage(b"high", "", "ranked", False, {"headers": {"k": 1}, "priority": 5})
    assert amqp_broker.messages("ranked", limit=1) == [high]
    channel.basic_reject(out.delivery_tag)
    shown = [(each.body, each.redelivered) for each in amqp_broker.messages("ranked")]
    got = [channel.basic_get("ranked") for _ in range(3)]
    assert shown == [(body, method.redelivered) for method, _, body in got]
    assert shown == [(b"out", True), (b"high", False), (b"low", False)]


def test_messages_reaches_what_has_spilled(spilling, connect):
    channel = connect(spilling)
    channel.queue_declare("q", durable=True)
    sent = fill(spilling, channel, "q")
    assert bodies(spilling, limit=700) == sent[:700]
    assert bodies(spilling) == sent
    assert connect(spilling).basic_get("q")[2] == sent[0]


def test_a_control_sees_all_that_was_sent_before_it(amqp_broker, channel):
    for count in range(1, 101):
        channel.basic_publish("", "q", bytes(300_000 if count % 10 == 0 else 1))
        assert len(amqp_broker.messages("q")) == count


def test_wait_for_says_what_was_there(amqp_broker, channel):
    channel.basic_publish("", "q", b"only one")
    channel.basic_publish("", "typo", b"lost")
    with pytest.raises(TimeoutError, match=r"(?s)2 or more.*b'only one'.*1 ready.*'typo'"):
        amqp_broker.wait_for("q", 2, timeout=0)
    with pytest.raises(TimeoutError, match="no such queue"):
        amqp_broker.wait_for("missing", timeout=0)


def test_waiting_for_none_includes_acknowledgements(amqp_broker, channel):
    channel.basic_publish("", "q", b"one")
    method, _, _ = channel.basic_get("q")
    with pytest.raises(TimeoutError, match="0 ready, 1 unacknowledged"):
        amqp_broker.wait_for("q", 0, timeout=0)
    channel.basic_ack(method.delivery_tag)
    assert amqp_broker.wait_for("q", 0) == []


def test_a_wait_on_another_thread_outlasts_a_restart(amqp_broker, channel, connect):
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(amqp_broker.wait_for, "q", timeout=60)
        amqp_broker.restart()
        connect(amqp_broker).basic_publish("", "q", b"after")
        assert [each.body for each in waiting.result()] == [b"after"]


@pytest.mark.parametrize(
    ("reset", "error", "text"),
    [
        (False, ConnectionClosedByBroker, "320"),
        pytest.param(True, StreamLostError, "ConnectionResetError", marks=not_on_wine),
    ],
)
def test_dropped_connections_give_their_messages_back(amqp_broker, channel, reset, error, text):
    channel.basic_publish("", "q", b"one")
    channel.basic_get("q")
    amqp_broker.drop_connections(reset=reset)
    assert [each.redelivered for each in amqp_broker.messages("q")] == [True]
    with pytest.raises(error, match=text):
        pump_until(channel, lambda: False)
    assert "Protocol errors: none" in amqp_broker.report()


def test_blocked_publishers_are_told_and_lose_nothing(amqp_broker, channel):
    told = []
    channel.connection.add_on_connection_blocked_callback(lambda _, f: told.append(f.method.reason))
    channel.connection.add_on_connection_unblocked_callback(lambda *_: told.append("unblocked"))
    channel.basic_publish("", "q", b"before")
    amqp_broker.block_publishers("testing")
    channel.basic_publish("", "q", b"during")
    assert bodies(amqp_broker) == [b"before"]
    amqp_broker.unblock_publishers()
    assert bodies(amqp_broker) == [b"before", b"during"]
    pump_until(channel, lambda: len(told) == 2)
    assert told == ["testing", "unblocked"]


def test_nacks_are_spent_only_on_confirmed_publishes(amqp_broker, channel):
    amqp_broker.nack_next(2)
    channel.basic_publish("", "q", b"unconfirmed")
    channel.confirm_delivery()
    for _ in range(2):
        with pytest.raises(NackError):
            channel.basic_publish("", "q", b"nacked")
    channel.basic_publish("", "q", b"confirmed")
    assert bodies(amqp_broker) == [b"unconfirmed", b"confirmed"]


@pytest.mark.parametrize("properties", [None, PERSISTENT])
def test_later_confirms_do_not_cover_withheld_ones(amqp_broker, channel, properties):
    acks = []
    pipelined = channel._impl  # The blocking channel would wait for each confirm.
    pipelined.confirm_delivery(lambda f: acks.append((f.method.delivery_tag, f.method.multiple)))
    amqp_broker.withhold_confirms(2)
    for _ in range(4):
        pipelined.basic_publish("", "q", b"one", properties)
    pump_until(channel, lambda: len(acks) >= 2)
    assert (acks, len(bodies(amqp_broker))) == ([(3, False), (4, False)], 4)
    amqp_broker.release_confirms()
    pump_until(channel, lambda: len(acks) >= 4)
    assert acks[2:] == [(1, False), (2, False)]


@pytest.mark.parametrize("on_disk", [False, pytest.param(True, marks=not_on_windows)])
def test_a_restart_keeps_just_what_is_durable(tmp_path, connect, on_disk):
    with Broker(data_dir=tmp_path if on_disk else None) as broker:
        url, channel = broker.url, connect(broker)
        channel.queue_declare("q", durable=True, auto_delete=True)
        channel.queue_declare("transient")
        channel.basic_consume("q", print)
        channel.basic_publish("", "q", b"persistent", PERSISTENT)
        channel.basic_publish("", "q", b"transient")
        broker.block_publishers()
        broker.restart()
        assert broker.url == url
        with pytest.raises(LookupError):
            broker.messages("transient")
        connect(broker).basic_publish("", "q", b"new")
        assert bodies(broker) == [b"persistent", b"new"]


def test_a_restart_says_goodbye(amqp_broker):
    with socket.create_connection((amqp_broker.host, amqp_broker.port)) as client:
        client.sendall(header.ProtocolHeader().marshal())
        amqp_broker.restart()
        with client.makefile("rb") as stream:
            said = stream.read()
    _, _, close = frame.unmarshal(said[frame.unmarshal(said)[0] :])
    assert (type(close), close.reply_code) == (commands.Connection.Close, 320)


def test_the_report_is_bounded_and_keeps_names_as_text(amqp_broker, channel):
    for index in range(100):
        channel.basic_publish("", f"key\n{index}", b"lost", mandatory=index == 99)
    with pytest.raises(pika.exceptions.ChannelClosedByBroker):
        channel.queue_declare("a\x1b[2Jb", passive=True)
    amqp_broker.restart()
    report = amqp_broker.report()
    assert report.count("routing key") == 20
    assert r"routing key 'key\n99' in vhost '/': 4 bytes, returned" in report
    assert "channel 1: NOT_FOUND" in report
    assert "\x1b" not in report
