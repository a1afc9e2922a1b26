import pytest

from leveret.broker.engine.messages.ids import parse_id
from leveret.broker.engine.operations.moves import Move
from leveret.broker.engine.queues.delivery import ACK, REJECT, REQUEUE, RETRY, RETURN
from support.rig import HOUR_MS, MINUTE_MS, QUORUM, STREAM, TO_DEAD, dead_letters_to, refusal

KEEP = {"x-history-age": "1h"}


def send(rig, queue, numbers, **fields):
    for number in numbers:
        rig.publish(queue, [number], message_id=f"m{number}", **fields)


def story(rig, **query):
    """Each event as "queue event reason"."""
    found = rig.look_up(**query).events()
    return [" ".join(filter(None, (each.queue, each.event, each.reason))) for each in found]


def gaps(rig, **query):
    return [gap.reason for gap in rig.look_up(**query).gaps()]


def test_a_message_is_followed_from_its_publish_to_its_ack(rig, either_type, restart):
    rig.declare("q", KEEP | either_type)
    send(rig, "q", range(3), correlation_id="all")
    times = [rig.scheduler.now_ms]
    for outcome in (RETURN, RETRY, REQUEUE, ACK):
        rig.wait(1000)
        times += [rig.scheduler.now_ms] * 2
        rig.resolve(rig.get("q"), outcome)
    restart()

    assert story(rig, message_id="m0") == [
        "q enqueued",
        *("q delivered", "q requeued nack", "q delivered", "q requeued reject"),
        *("q delivered", "q requeued unacknowledged", "q delivered", "q acked"),
    ]
    events = rig.look_up(message_id="m0").events()
    assert [each.time for each in events] == times
    assert {(each.message_id, each.correlation_id) for each in events} == {("m0", "all")}
    assert events[0].user == "guest"
    assert len(story(rig, correlation_id="all")) == len(story(rig, queue="q")) == 11
    assert story(rig, message_id="all") == story(rig, message_id="m") == []
    assert len(story(rig, since_ms=times[1], until_ms=times[5])) == 4


@pytest.mark.parametrize(
    ("arguments", "end"),
    [
        ({"x-message-ttl": 10}, "q expired expired"),
        ({"x-max-length": 0}, "q dropped maxlen"),
    ],
)
def test_a_message_that_dies_in_its_queue_leaves_a_trace(rig, arguments, end):
    rig.declare("q", KEEP | arguments)
    send(rig, "q", [0])
    rig.wait(20)
    assert story(rig, message_id="m0") == ["q enqueued", end]


def test_so_does_one_that_never_enters(rig):
    rig.declare("full", KEEP | {"x-max-length": 0, "x-overflow": "reject-publish"})
    rig.declare("once", KEEP | {"x-message-deduplication": True})
    send(rig, "full", [0])
    send(rig, "once", [0, 1, 0])
    expected = ["full dropped refused", "once enqueued", "once deduplicated"]
    assert story(rig, message_id="m0") == expected


def test_a_delivery_limit_and_a_retry_are_told_of(rig):
    rig.declare("q", KEEP | {"x-retry-delay": 100, "x-delivery-limit": 1})
    send(rig, "q", [0])
    for _ in range(2):
        rig.answer(rig.fetch("q"), RETRY)
        rig.wait(200)
    tries = ["q delivered", "q requeued reject"] * 2
    assert story(rig, message_id="m0") == ["q enqueued", *tries, "q dropped delivery_limit"]


def test_a_message_that_goes_to_the_back_keeps_its_id_and_has_not_left(rig):
    rig.declare("q", KEEP | QUORUM | {"x-delivery-limit": -1})
    send(rig, "q", range(2))
    rig.answer(rig.fetch("q"), RETRY)
    assert rig.drain("q") == [1, 0]
    events = rig.look_up(message_id="m0").events()
    assert [each.event for each in events] == [
        *("enqueued", "delivered", "requeued", "delivered", "acked")
    ]
    [its_id] = {each.id for each in events}
    assert rig.look_up(id=parse_id(its_id)).events() == events
    assert rig.rewind("q").moved == 2


CHAIN = [
    *("work enqueued", "work delivered", "work rejected"),
    *("wait enqueued dead_letter", "wait expired expired", "dead enqueued dead_letter"),
]


@pytest.fixture
def chain(rig):
    """The last queue keeps no history."""
    rig.declare("work", KEEP | dead_letters_to("wait"))
    rig.declare("wait", KEEP | TO_DEAD | {"x-message-ttl": 5})
    send(rig, "work", range(2))
    rig.resolve(rig.get("work", 2), REJECT)
    rig.wait(10)


def test_a_message_is_followed_through_dead_letter_queues_by_any_of_its_ids(rig, chain):
    assert story(rig, message_id="m1") == CHAIN
    ids = {each.id for each in rig.look_up(message_id="m1").events()}
    assert len(ids) == 3
    for its_id in ids:
        assert story(rig, id=parse_id(its_id)) == CHAIN
    assert story(rig, message_id="m1", queue="wait") == CHAIN[3:5]


@pytest.mark.parametrize("hidden", ["work", "wait", "dead"])
def test_nothing_is_told_of_a_queue_that_the_user_may_not_read(rig, chain, hidden):
    found = rig.look_up(lambda queue: queue != hidden, message_id="m1")
    assert hidden not in repr([found.events(), found.gaps()]).replace("dead_letter", "")
    assert {each.queue for each in found.events()} >= {"work", "wait"} - {hidden}


def test_a_move_names_its_destination_to_those_who_may_read_that(rig):
    rig.declare("q", KEEP)
    send(rig, "q", [0])
    Move(rig.session, "q", "dead", lambda: "")
    rig.settle()
    moved = rig.look_up(message_id="m0").events()[-1]
    assert (moved.event, moved.user, moved.destination) == ("moved", "guest", "dead")
    assert rig.look_up(lambda queue: queue == "q").events()[-1].destination is None


def test_a_queue_that_is_declared_again_without_a_history_says_so(rig):
    rig.declare("q", KEEP)
    send(rig, "q", [0])
    rig.vhost.delete_queue(rig.vhost.queue("q"))
    rig.settle()
    assert gaps(rig, queue="q") == []
    rig.declare("q")
    assert story(rig, queue="q") == ["q enqueued", "q purged queue_deleted"]
    assert gaps(rig, queue="q") == ["history is off"]


def test_a_moved_message_leaves_before_it_arrives(rig, either_type):
    rig.declare("q", KEEP)
    rig.declare("other", KEEP | either_type)
    send(rig, "other", [2])
    send(rig, "q", range(2))
    Move(rig.session, "q", "other", lambda: "")
    rig.settle()
    expected = ["q enqueued", "q moved move", "other enqueued move"]
    assert story(rig, message_id="m1") == expected
    for event in rig.look_up(message_id="m1").events():
        assert story(rig, id=parse_id(event.id)) == expected


def test_a_purge_is_told_of_for_each_message_though_none_is_read(rig):
    rig.declare("q", KEEP | {"x-max-priority": 1})
    for number in range(600):
        send(rig, "q", [number], priority=number % 2, delivery_mode=1 + (number % 7 > 0))
    rig.get("q")
    rig.settle()
    rig.spill()
    rig.session.purge_queue("q")
    assert not rig.store.pager.is_loading()
    purged = [each for each in rig.look_up(limit=2000).events() if each.event == "purged"]
    assert sorted(int(each.message_id[1:]) for each in purged) == [0, *range(2, 600)]
    assert {each.user for each in purged} == {"guest"}
    assert story(rig, message_id="m599") == ["q enqueued", "q purged"]


@pytest.mark.parametrize("is_spooled", [False, True])
def test_a_transaction_is_told_of_when_it_commits(rig, tx, is_spooled):
    rig.declare("q", KEEP)
    rig.publish("q", range(4), within=tx)
    if is_spooled:
        tx.spool()
    assert story(rig) == []
    rig.commit(tx)
    tx.add_outcome(1, *rig.get("q"), ACK)
    assert [each.user for each in rig.look_up().events()[:4]] == ["guest"] * 4
    assert story(rig)[4:] == ["q delivered"]
    rig.commit(tx)
    assert story(rig)[4:] == ["q delivered", "q acked"]


def test_a_delayed_message_is_enqueued_when_it_is_due(rig):
    rig.declare("q", KEEP)
    rig.declare_exchange("later", "x-delayed-message", {"x-delayed-type": "fanout"})
    rig.bind("later", "q")
    send(rig, "", [0], exchange="later", headers={"x-delay": 5000})
    assert story(rig) == []
    rig.wait(6000)
    assert story(rig, message_id="m0") == ["q enqueued"]


def test_a_number_that_a_restart_gives_out_again_mixes_no_two_messages(rig):
    rig.declare("q", KEEP)
    send(rig, "q", [0], delivery_mode=1)
    rig.restart(down_ms=5)
    send(rig, "q", [1])
    rig.drain("q")
    assert story(rig, message_id="m0") == ["q enqueued"]
    assert story(rig, message_id="m1") == ["q enqueued", "q delivered", "q acked"]


def test_events_are_paged_in_order_across_queues(rig):
    for name in "ab":
        rig.declare(name, KEEP)
    for number in range(40):
        send(rig, "ab"[number % 3 % 2], [number], correlation_id="c")
    rig.purge("a")
    for query in ({}, {"correlation_id": "c"}):
        pages = [rig.look_up(limit=7, **query)]
        while pages[-1].search.cursor:
            pages.append(rig.look_up(limit=7, after=pages[-1].search.cursor, **query))
        events = [each for page in pages for each in page.events()]
        assert events == rig.look_up().events()
        assert [each.message_id for each in events[:40]] == [f"m{n}" for n in range(40)]
        assert len(events) == 67


def test_a_look_up_reads_only_what_the_index_names(rig, restart, monkeypatch):
    history = rig.declare("q", KEEP).history
    history.events.segment_bytes = 2000
    for first in range(0, 1500, 10):
        send(rig, "q", range(first, first + 10))
        rig.resolve(rig.get("q", 10), ACK)
        rig.settle()
    restart()
    rig.spill()
    for number in (0, 700, 1499):
        assert story(rig, message_id=f"m{number}") == ["q enqueued", "q delivered", "q acked"]
    rig.spill()
    assert story(rig, message_id="absent") == []
    pages = rig.vhost.queues["q"].history.events.lane.pages
    assert sum(page.is_resident() for page in pages) <= 2 < 10 < len(pages)


def test_events_go_when_they_are_too_old_but_not_before_their_message_has(rig):
    rig.declare("q", KEEP)
    send(rig, "q", range(2))
    rig.answer(rig.fetch("q"), ACK)
    rig.wait(5 * HOUR_MS)
    assert story(rig, message_id="m0") == story(rig, queue="q") == []
    assert story(rig, message_id="m1") == ["q enqueued"]
    rig.drain("q")
    rig.wait(59 * MINUTE_MS)
    assert story(rig, message_id="m1") == ["q enqueued", "q delivered", "q acked"]
    rig.wait(2 * MINUTE_MS)
    assert story(rig, message_id="m1") == gaps(rig) == []
    assert not any(lane.pages for lane in rig.store.contents.lanes.values())


def test_a_crash_is_a_gap_and_a_clean_restart_is_none(rig):
    rig.declare("q", KEEP)
    rig.wait(1000)
    send(rig, "q", [0])
    rig.restart(down_ms=10)
    assert gaps(rig) == []
    rig.crash(down_ms=500)
    rig.restart()
    [gap] = rig.look_up().gaps()
    assert gap == (None, 1001, 1511, "the broker crashed, failed over or was restored")
    assert gaps(rig, since_ms=1512) == gaps(rig, until_ms=1001) == []
    rig.wait(2 * HOUR_MS)
    assert gaps(rig) == []


def test_a_queue_with_no_history_is_one_gap(rig):
    assert gaps(rig, queue="dead") == ["history is off"]


@pytest.mark.parametrize(
    "arguments",
    [{"x-history-age": 5}, {"x-history-age": "0s"}, {"x-history-bytes": 0}, KEEP | STREAM],
)
def test_bad_arguments_are_refused(rig, arguments):
    with refusal(406, "invalid arg 'x-history-"):
        rig.declare("q", arguments)
