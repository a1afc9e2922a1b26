import random
import time

import pytest

from leveret.broker.engine.core.resource import Declaration
from leveret.broker.engine.routing.binding import Binding
from leveret.protocol.content.properties import Properties
from leveret.protocol.content.strings import make_address
from leveret.storage.formats.message import Message
from leveret.storage.sizes import Sizes
from support.amqp_client import texts
from support.amqp_wire import Field
from support.engine import ManualWorker, idle_node

MINUTE_MS = 60_000
YEAR_MS = 365 * 86_400_000


def delayed_exchange(ch, routing="fanout", arguments=None):
    arguments = {"x-delayed-type": routing, **(arguments or {})}
    return ch.exchange("x-delayed-message", arguments, durable=True)


def delayed_queue(ch, arguments=None):
    exchange = delayed_exchange(ch)
    return exchange, ch.bind(ch.queue(arguments, durable=True), exchange)


def delay(ch, exchange, body, delay_ms, key="", **properties):
    return ch.publish(exchange, key, body, headers={"x-delay": delay_ms}, **properties)


def test_a_message_waits_for_its_delay_and_then_carries_it_negated(broker, ch):
    exchange, queue = delayed_queue(ch)
    assert delay(ch, exchange, "later", MINUTE_MS, mandatory=True)
    broker.advance(50)
    ch.assert_quiet(queue)
    assert ch.count(queue) == 0
    broker.advance(10)
    message = ch.get(queue)
    assert (message.exchange, message.headers) == (exchange, {"x-delay": -MINUTE_MS})


def test_advancing_by_exactly_the_delay_releases_it(broker, connect):
    ch = connect(confirm=False)
    exchange, queue = delayed_queue(ch)
    for count in range(1, 100):
        delay(ch, exchange, "", MINUTE_MS)
        broker.advance(60)
        assert len(broker.messages(queue)) == count


def test_messages_leave_in_due_order_from_seconds_to_a_year(broker, ch):
    exchange, queue = delayed_queue(ch)
    delays_ms = sorted({int(1.5**n) * 10_000 for n in range(37)} | {YEAR_MS})
    for delay_ms in random.Random(0).sample(delays_ms, len(delays_ms)):
        delay(ch, exchange, str(delay_ms), Field("l", delay_ms))
    broker.advance(YEAR_MS / 1000)
    assert list(map(int, ch.drain(queue))) == delays_ms


def test_equal_delays_keep_their_order(broker, connect):
    ch = connect(confirm=False)
    exchange, queue = delayed_queue(ch)
    for number in range(700):
        delay(ch, exchange, str(number), MINUTE_MS)
    broker.advance(60)
    assert [int(each.body) for each in broker.messages(queue)] == list(range(700))


@pytest.mark.parametrize("headers", [{}, {"x-delay": 0}, {"x-delay": -5}])
def test_without_a_positive_delay_it_routes_at_once(ch, headers):
    exchange, queue = delayed_queue(ch)
    ch.publish(exchange, "", "now", headers=headers)
    assert ch.get(queue).headers == headers


@pytest.mark.parametrize("value", ["60000", 59_999.5, Field("l", MINUTE_MS), Field("u", MINUTE_MS)])
def test_a_delay_may_be_any_kind_of_number(broker, ch, value):
    exchange, queue = delayed_queue(ch)
    delay(ch, exchange, "", value)
    broker.advance(60)
    assert ch.get(queue).headers == {"x-delay": -MINUTE_MS}


@pytest.mark.parametrize("value", ["soon", True, [1], float("nan"), Field("l", 2 * YEAR_MS)])
def test_a_bad_delay_is_406(ch, value):
    exchange, _ = delayed_queue(ch)
    with ch.fails(406, "invalid header 'x-delay'"):
        delay(ch, exchange, "", value)


@pytest.mark.parametrize("routing", [None, "x-delayed-message", "nothing", 1, ["direct"]])
def test_a_bad_routing_type_is_406(ch, routing):
    with ch.fails(406, "invalid arg 'x-delayed-type'"):
        ch.exchange("x-delayed-message", {"x-delayed-type": routing} if routing else {})


def test_a_redeclare_must_repeat_the_routing_type(ch):
    exchange = delayed_exchange(ch)
    with ch.fails(406, "inequivalent arg 'x-delayed-type'"):
        ch.exchange("x-delayed-message", {"x-delayed-type": "topic"}, exchange, durable=True)


def test_it_is_routed_by_the_bindings_of_the_time_it_is_due(broker, ch):
    fallback = ch.exchange("fanout")
    unrouted = ch.bound_queue(fallback)
    exchange = delayed_exchange(ch, "topic", {"alternate-exchange": fallback})
    delay(ch, exchange, "order", MINUTE_MS, "order.paid")
    delay(ch, exchange, "stray", MINUTE_MS, "other")
    ch.publish(exchange, "other", "copy", headers={"x-delay": 2 * MINUTE_MS, "BCC": ["order.x"]})
    orders = ch.bound_queue(exchange, "order.*")
    broker.advance(120)
    assert (ch.drain(orders), ch.drain(unrouted)) == (["order", "copy"], ["stray"])


def test_one_that_is_due_and_unroutable_is_in_the_report(broker, ch):
    delay(ch, delayed_exchange(ch), "", MINUTE_MS, "nowhere")
    broker.advance(60)
    assert "routing key 'nowhere'" in broker.report()


def test_an_expiration_counts_from_the_release(broker, ch):
    exchange, queue = delayed_queue(ch)
    delay(ch, exchange, "", MINUTE_MS, expiration="30000")
    broker.advance(80)
    assert ch.count(queue) == 1
    broker.advance(11)
    assert ch.count(queue) == 0


def test_it_waits_for_room_in_a_queue_that_rejects_publishes(broker, ch):
    exchange, queue = delayed_queue(ch, {"x-max-length": 1, "x-overflow": "reject-publish"})
    delay(ch, exchange, "a", MINUTE_MS)
    delay(ch, exchange, "b", MINUTE_MS)
    broker.advance(70)
    assert ch.get(queue, no_ack=True).text == "a"
    broker.advance(2)
    assert ch.drain(queue) == ["b"]


def test_in_a_transaction_the_delay_starts_at_the_commit(broker, ch, tx):
    exchange, queue = delayed_queue(ch)
    delay(tx, exchange, "undone", MINUTE_MS)
    tx.call("tx.rollback")
    delay(tx, exchange, "done", MINUTE_MS)
    broker.advance(600)
    tx.call("tx.commit")
    assert ch.count(queue) == 0
    broker.advance(60)
    assert ch.drain(queue) == ["done"]


def test_a_dead_letter_is_delayed_and_is_then_no_repeat(broker, ch):
    exchange = delayed_exchange(ch)
    arguments = {"x-dead-letter-exchange": exchange, "x-message-deduplication": True}
    queue = ch.bind(ch.queue(arguments), exchange)
    ch.put(queue, "again", headers={"x-delay": MINUTE_MS}, message_id="1")
    ch.reject(ch.get(queue), requeue=False)
    assert broker.messages(queue) == []
    broker.advance(60)
    assert ch.get(queue).headers["x-first-death-reason"] == "rejected"


def test_deleting_the_exchange_drops_what_it_holds(broker, connect, ch):
    exchange, queue = delayed_queue(ch)
    delay(ch, exchange, "gone", MINUTE_MS, delivery_mode=2)
    ch.call("exchange.delete", exchange=exchange)
    ch.exchange("x-delayed-message", {"x-delayed-type": "fanout"}, exchange, durable=True)
    ch.bind(queue, exchange)
    broker.restart()
    broker.advance(60)
    assert connect().count(queue) == 0


def test_a_crowd_on_disk_that_falls_due_at_once_leaves_whole_and_in_order(daemon):
    ch = daemon.connect().channel()
    exchange, queue = delayed_queue(ch)
    delays_ms = random.Random(0).choices(range(2000, 2020), k=20_000)
    frames = {
        delay_ms: b"".join(ch.frames(exchange, "", bytes(300), headers={"x-delay": delay_ms}))
        for delay_ms in set(delays_ms)
    }
    ch.call("tx.select")  # So that all count from one moment.
    ch.connection.write(b"".join(frames[delay_ms] for delay_ms in delays_ms))
    ch.call("tx.commit")
    ch.consume(queue, no_ack=True)
    assert [-each.headers["x-delay"] for each in ch.deliveries(20_000)] == sorted(delays_ms)


def test_releases_wait_for_a_slow_disk_instead_of_filling_memory():
    disk = ManualWorker()
    node = idle_node(worker=disk, sizes=Sizes(unsynced_bytes=10_000))
    vhost = node.add_vhost("/")
    routing = {"x-delayed-type": "fanout"}
    exchange = vhost.add_exchange(
        Declaration("later", routing, durable=True), "x-delayed-message", 1, internal=False
    )
    queue = vhost.add_queue(Declaration("due", {"x-queue-type": "quorum"}, durable=True), 2)
    vhost.bind(Binding(exchange, queue, "", {}))
    properties = Properties()
    properties.put_header("x-delay", 1000)
    for _ in range(100):
        exchange.delay_queue.enqueue(
            Message(make_address("later", ""), properties.encode(), bytes(1000), 0)
        )

    def run(duration_ms, *, stalled):
        for _ in range(duration_ms):
            node.scheduler.now_ms += 1
            node.scheduler.turn()
            node.store.advance(node.scheduler.now_ms)
            if not stalled:
                disk.run()

    run(500, stalled=False)
    run(1000, stalled=True)
    assert 0 < queue.ready_count() <= 10
    run(1000, stalled=False)
    assert queue.ready_count() == 100


@pytest.mark.parametrize("spilled", [False, True])
def test_delays_outlast_a_restart_and_are_not_cut_short(daemon, restart, spill, spilled):
    ch = daemon.connect().channel(confirm=True)
    exchange, queue = delayed_queue(ch, {"x-queue-type": "quorum"})
    started = time.monotonic()
    for delay_ms in (YEAR_MS // 100, 2500, 100, 1300):
        delay(ch, exchange, str(delay_ms), delay_ms)
    if spilled:
        spill(daemon)
    ch = restart()
    assert texts(ch.take(queue, 3)) == ["100", "1300", "2500"]
    assert time.monotonic() - started >= 2.5
