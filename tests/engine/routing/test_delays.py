"""Delayed exchanges."""

import random
from itertools import groupby

import pytest

from leveret.broker.engine.queues.delivery import REJECT
from leveret.protocol.content.strings import split_address
from leveret.storage.sizes import Sizes
from support.amqp_wire import Field
from support.rig import MINUTE_MS, QUORUM, Rig, refusal

YEAR_MS = 365 * 86_400_000
DUE_MS = MINUTE_MS + 1
"""The clock is rounded down, so a whole delay has surely passed only a millisecond later."""


def declare(rig, arguments=None):
    """The exchange "later", which leads to the queue "due"."""
    rig.declare_exchange("later", "x-delayed-message", {"x-delayed-type": "fanout"})
    queue = rig.declare("due", arguments)
    rig.bind("later", "due")
    return queue


def delay(rig, numbers, delay_ms, key="", **options):
    return rig.publish(key, numbers, "later", headers={"x-delay": delay_ms}, **options)


@pytest.mark.parametrize(
    "value",
    ["60000", 59_999.5, *(Field(tag, MINUTE_MS) for tag in "Ilu")],
)
def test_a_message_waits_for_its_delay_and_then_carries_it_negated(rig, value):
    declare(rig)
    assert delay(rig, [1], value) == [True]
    rig.wait(MINUTE_MS)
    assert (rig.numbers("due"), list(rig.vhost.routes.unrouted)) == ([], [])
    rig.wait(1)
    message = rig.fetch("due")
    assert (message.exchange, message.headers) == ("later", {"x-delay": -MINUTE_MS})


def test_messages_leave_in_due_order_from_seconds_to_a_year(rig):
    declare(rig)
    delays_ms = sorted({int(1.5**n) * 10_000 for n in range(37)} | {YEAR_MS})
    for delay_ms in random.Random(0).sample(delays_ms, len(delays_ms)):
        delay(rig, [delay_ms], Field("l", delay_ms))
    rig.wait(YEAR_MS + 1)
    assert rig.numbers("due") == delays_ms


def test_equal_delays_keep_their_order(rig):
    declare(rig)
    delay(rig, range(700), MINUTE_MS)
    rig.wait(DUE_MS)
    assert rig.numbers("due") == list(range(700))


@pytest.mark.parametrize("headers", [{}, {"x-delay": 0}, {"x-delay": -5}])
def test_without_a_positive_delay_it_routes_at_once(rig, headers):
    declare(rig)
    rig.publish("", [1], "later", headers=headers)
    assert rig.headers("due") == [headers]


@pytest.mark.parametrize("value", ["soon", True, [1], float("nan"), Field("l", 2 * YEAR_MS)])
def test_a_bad_delay_is_refused(rig, value):
    declare(rig)
    with refusal(406, "invalid header 'x-delay'"):
        delay(rig, [1], value)


def test_it_is_routed_by_the_bindings_of_the_time_it_is_due(rig):
    arguments = {"x-delayed-type": "topic", "alternate-exchange": "amq.fanout"}
    rig.declare_exchange("later", "x-delayed-message", arguments)
    rig.bind("amq.fanout", "dead")
    delay(rig, [1], MINUTE_MS, "order.paid")
    delay(rig, [2], MINUTE_MS, "other")
    rig.publish("other", [3], "later", headers={"x-delay": 2 * MINUTE_MS, "BCC": ["order.x"]})
    rig.declare("orders")
    rig.bind("later", "orders", "order.*")
    rig.wait(2 * DUE_MS)
    assert (rig.numbers("orders"), rig.numbers("dead")) == ([1, 3], [2])


def test_one_that_is_due_and_unroutable_is_noted(rig):
    declare(rig)
    delay(rig, [1], MINUTE_MS, "nowhere")
    rig.delete("due")
    rig.wait(DUE_MS)
    [noted] = rig.vhost.routes.unrouted
    assert split_address(noted.address) == ("later", "nowhere")


def test_an_expiration_counts_from_the_release(rig):
    declare(rig)
    delay(rig, [1], MINUTE_MS, expiration="30000")
    rig.wait(DUE_MS)
    rig.wait(29_999)
    assert rig.numbers("due") == [1]
    rig.wait(1)
    assert rig.numbers("due") == []


def test_it_waits_for_room_in_a_queue_that_rejects_publishes(rig):
    declare(rig, {"x-max-length": 1, "x-overflow": "reject-publish"})
    delay(rig, [1, 2], MINUTE_MS)
    rig.wait(DUE_MS)
    rig.wait(10_000)
    assert rig.drain("due") == [1]
    rig.wait(1000)
    assert rig.drain("due") == [2]


def test_in_a_transaction_the_delay_starts_at_the_commit(rig, tx):
    declare(rig)
    delay(rig, [1], MINUTE_MS, within=tx)
    tx.roll_back()
    delay(rig, [2], MINUTE_MS, within=tx)
    rig.wait(10 * MINUTE_MS)
    rig.commit(tx)
    rig.wait(MINUTE_MS)
    assert rig.numbers("due") == []
    rig.wait(1)
    assert rig.numbers("due") == [2]


def test_a_dead_letter_is_delayed_and_is_then_no_repeat(rig):
    declare(rig, {"x-dead-letter-exchange": "later", "x-message-deduplication": True})
    rig.publish("due", [1], headers={"x-delay": MINUTE_MS}, message_id="1")
    rig.resolve(rig.get("due"), REJECT)
    assert rig.fetch("due") is None
    rig.wait(DUE_MS)
    assert rig.fetch("due").headers["x-first-death-reason"] == "rejected"


def test_deleting_the_exchange_drops_what_it_holds(rig, restart):
    declare(rig)
    delay(rig, [1], MINUTE_MS)
    rig.delete_exchange("later")
    declare(rig)
    restart()
    rig.wait(DUE_MS)
    assert rig.numbers("due") == []


def test_a_crowd_on_disk_that_falls_due_at_once_leaves_whole_and_in_order():
    rig = Rig(sizes=Sizes())
    declare(rig)
    delays_ms = random.Random(0).choices(range(2000, 2020), k=20_000)
    for delay_ms, run in groupby(delays_ms):
        delay(rig, run, delay_ms)
    rig.spill()
    rig.wait(3000)
    assert rig.numbers("due") == sorted(delays_ms)


def test_releases_wait_for_a_slow_disk_instead_of_filling_memory():
    rig = Rig(sizes=Sizes(unsynced_bytes=10_000))
    queue = declare(rig, QUORUM)
    delay(rig, range(100), 1000, size=1000, delivery_mode=1)
    rig.turn(500, step_ms=1)
    rig.turn(1000, step_ms=1, disk=False)
    assert 0 < queue.ready_count() <= 10
    rig.turn(1000, step_ms=1)
    assert queue.ready_count() == 100


def test_delays_outlast_a_restart_and_are_not_cut_short(rig, restart):
    declare(rig, QUORUM)
    for delay_ms in (YEAR_MS // 100, 2500, 100, 1300):
        delay(rig, [delay_ms], delay_ms, delivery_mode=1)
    restart(down_ms=2500)
    assert rig.drain("due") == [100, 1300]
    rig.wait(1)
    assert rig.drain("due") == [2500]
