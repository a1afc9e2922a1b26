"""The x-recent-history exchange."""

import pytest

from leveret.broker.engine.operations import admin
from leveret.broker.engine.queues.delivery import REJECT
from support.rig import QUORUM, refusal

LONG = 2000


@pytest.fixture
def news(rig):
    """Declares the exchange "news" and the queue "q", and publishes some numbers to the first."""

    def declare(count, length=None, **flags):
        arguments = {} if length is None else {"x-recent-history-length": length}
        exchange = rig.declare_exchange("news", "x-recent-history", arguments, **flags)
        rig.declare("q")
        rig.publish("key", range(count), "news")
        rig.settle()
        return exchange

    return declare


def held(rig):
    return sum(lane.ready for lane in rig.store.contents.lanes.values())


@pytest.mark.parametrize(("length", "first"), [(None, 10), (3, 27), (100, 0)])
def test_a_new_binding_gets_the_latest_messages_and_then_all_others(rig, news, length, first):
    news(30, length)
    assert held(rig) == 30 - first
    for _ in range(2):
        rig.bind("news", "q", "ignored")
    rig.publish("other", [30], "news")
    assert rig.drain("q") == list(range(first, 31))


def test_it_outlasts_a_restart_which_replays_nothing(rig, news, restart):
    news(5, 3)
    rig.bind("news", "dead")
    rig.publish("", [5], "news", delivery_mode=1)
    restart()
    rig.bind("news", "q")
    assert (rig.drain("q"), rig.drain("dead")) == ([3, 4, 5], [2, 3, 4])
    assert held(rig) == 3


def test_a_transient_exchange_stores_nothing(rig, news):
    news(5, durable=False)
    rig.crash()
    assert held(rig) == 0


def test_a_message_can_stay_out_of_it(rig, news):
    news(1)
    rig.bind("news", "dead")
    rig.publish("", [1], "news", headers={"x-recent-history-no-store": True})
    rig.bind("news", "q")
    assert (rig.drain("q"), rig.drain("dead")) == ([0], [0, 1])


def test_a_replayed_message_starts_its_ttl_afresh(rig, news):
    news(0)
    rig.publish("", [1], "news", expiration="1000")
    rig.wait(5000)
    rig.bind("news", "q")
    assert rig.drain("q") == [1]


def test_an_exchange_that_is_bound_routes_them_by_their_keys(rig, news):
    news(2)
    rig.publish("other", [2], "news")
    rig.bind("amq.direct", "q", "key")
    rig.bind("news", "amq.direct", kind="exchange")
    assert rig.drain("q") == [0, 1]


def test_a_message_that_reaches_only_the_history_is_unroutable(rig, tx, news):
    news(1)
    rig.publish("", [1], "news", within=tx)
    rig.commit(tx)
    assert (rig.vhost.traffic.drop_unroutable, held(rig)) == (2, 2)


def test_it_is_no_target_for_a_dead_letter_that_must_arrive(rig, news):
    news(0)
    letters = {"x-dead-letter-exchange": "news", "x-dead-letter-strategy": "at-least-once"}
    source = rig.declare("source", QUORUM | letters)
    rig.publish("source", [1])
    rig.answer(rig.fetch("source"), REJECT)
    assert source.refused_letter_count() == 1


def test_a_long_history_leaves_memory_and_is_replayed_in_slices_amid_publishes(rig, news):
    exchange = news(LONG, LONG)
    rig.spill()
    assert rig.store.message_bytes() < 10 * LONG
    rig.bind("news", "q")
    number = LONG
    while not exchange.bindings:
        assert rig.node.catalog.unsaved == 1
        rig.publish("", [number], "news")
        number += 1
        rig.turn()
    rig.publish("", [number], "news")
    assert number > LONG + 3
    assert rig.numbers("q") == list(range(number + 1))
    rig.purge("q")
    assert (held(rig), rig.node.catalog.unsaved) == (LONG, 0)


def revoke(rig):
    admin.set_permissions(rig.node, "guest", "/", configure=".*", write=".*", read="^$")


@pytest.mark.parametrize(
    ("interrupt", "code"),
    [
        (lambda rig: rig.delete("q"), 404),
        (lambda rig: rig.delete_exchange("news"), 404),
        (revoke, 403),
    ],
    ids=["queue", "exchange", "right"],
)
def test_a_replay_that_is_interrupted_binds_nothing(rig, news, interrupt, code):
    exchange, retries = news(LONG, LONG), []
    for _ in range(2):
        rig.session.bind("news", "queue", "q", "", {}, lambda: retries.append(1))
    interrupt(rig)
    rig.settle()
    assert (len(retries), exchange.bindings, rig.node.catalog.unsaved) == (2, {}, 0)
    with refusal(code):
        rig.bind("news", "q")


def test_deleting_it_frees_all_that_it_took(rig, news):
    rig.declare("q")
    before = rig.node.memory.definition_bytes
    news(LONG, LONG)
    rig.bind("news", "q")
    rig.delete_exchange("news")
    rig.purge("q")
    assert (held(rig), rig.node.memory.definition_bytes) == (0, before)


@pytest.mark.parametrize("overflow", ["drop-head", "reject-publish-dlx"])
def test_a_replay_whose_copies_come_back_as_dead_letters_ends(rig, news, overflow):
    exchange = news(LONG, LONG)
    rig.declare(
        "full", {"x-max-length": 0, "x-overflow": overflow, "x-dead-letter-exchange": "news"}
    )
    rig.bind("news", "full")
    rig.settle()
    assert len(exchange.bindings) == 1


def test_a_replay_to_the_exchange_itself_ends(rig, news):
    news(3)
    rig.bind("news", "news", kind="exchange")
    rig.bind("news", "q")
    assert rig.drain("q") == [0, 1, 2]


@pytest.mark.parametrize("length", [0, "5", True])
def test_its_length_must_be_a_count(news, length):
    with refusal(406, "invalid arg 'x-recent-history-length'"):
        news(0, length)
