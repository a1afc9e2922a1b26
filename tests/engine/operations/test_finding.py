"""Searching a queue, the ids of its messages, and removing or moving some of them."""

import pytest

from leveret.broker.engine.messages.filters import MessageFilter
from leveret.broker.engine.messages.ids import format_id, parse_id
from leveret.broker.engine.operations import admin
from leveret.broker.engine.operations.finding import open_browser, remove
from leveret.broker.engine.operations.moves import Move
from leveret.broker.engine.queues.delivery import REJECT, RETRY
from leveret.broker.engine.queues.selection import STATES, Ids, Selection
from support.rig import HOUR_MS, QUORUM, STREAM, TO_DEAD, refusal


def search(rig, name, states=STATES, ids=None, **conditions):
    chosen = None if ids is None else Ids(rig.store, ids)
    selection = Selection(states, MessageFilter(**conditions), chosen)
    return rig.read_all(open_browser(rig.session, name, selection))


def states(found):
    return [(int(each.message.body), each.state) for each in found]


def ids_in(rig, name):
    return {int(each.message.body): each.id() for each in search(rig, name)}


def delete(rig, name, message_id):
    [found] = search(rig, name, ids=[message_id])
    return remove(rig.session, rig.vhost.queues[name], found)


def move(rig, source, destination, selection, **options):
    job = Move(rig.session, source, destination, lambda: "", selection=selection, **options)
    while job.state == "running":
        rig.turn()
    return job


def declare_delays(rig):
    rig.declare_exchange("later", "x-delayed-message", {"x-delayed-type": "direct"})
    for name in "qr":
        rig.declare(name)
        rig.bind("later", name, name)


def test_a_search_finds_messages_on_disk_in_delivery_order(rig):
    rig.declare("q", {"x-max-priority": 2})
    for priority in range(3):
        rig.publish("q", range(priority, 300, 3), priority=priority)
    rig.spill()
    found = search(rig, "q", contains="29")
    order = rig.numbers("q")
    assert [int(each.message.body) for each in found] == [n for n in order if "29" in str(n)]
    assert all(order[each.position] == int(each.message.body) for each in found)


def test_each_state_is_told_apart(rig):
    at_least_once = {"x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish"}
    nowhere = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "absent"}
    rig.declare("q", QUORUM | nowhere | at_least_once | {"x-retry-delay": 500})
    rig.publish("q", range(4))
    _, retried, rejected = rig.get("q", 3)
    rig.resolve([retried], RETRY)
    rig.resolve([rejected], REJECT)
    rig.spill()
    found = search(rig, "q")
    assert states(found) == [(0, "unacked"), (1, "retrying"), (2, "dead_lettering"), (3, "ready")]
    assert (found[1].due_ms, found[1].failures) == (rig.scheduler.now_ms + 501, 1)
    assert states(search(rig, "q", ["retrying"])) == [(1, "retrying")]
    assert [delete(rig, "q", each.id()) for each in found] == [False, True, False, True]


def test_a_walk_resumes_from_its_bookmark_after_a_restart(rig, restart):
    rig.declare("q", {"x-max-priority": 1})
    rig.publish("q", range(20, 40), priority=0)
    rig.publish("q", range(20), priority=1)
    browser = open_browser(rig.session, "q", Selection())
    bookmark = browser.bookmark_at(rig.read_all(browser)[11])
    restart()
    browser = open_browser(rig.session, "q", Selection())
    browser.resume(bookmark)
    rest = rig.read_all(browser)
    assert [(int(each.message.body), each.position) for each in rest] == [
        (number, number) for number in range(11, 40)
    ]
    with refusal(406, "the cursor is not one of queue 'dead'"):
        open_browser(rig.session, "dead", Selection()).resume(bookmark)


def test_ids_outlast_a_restart_and_name_no_later_message(rig, restart):
    rig.declare("q")
    rig.publish("q", range(10))
    rig.publish("q", range(10, 20), delivery_mode=1)
    before = ids_in(rig, "q")
    assert all(parse_id(format_id(each)) == each for each in before.values())
    restart(down_ms=1)
    rig.publish("q", range(20, 30))
    after = ids_in(rig, "q")
    assert after[20].seq == before[10].seq
    assert states(search(rig, "q", ids=before.values())) == [(n, "ready") for n in range(10)]


def test_an_id_follows_a_message_to_the_back_of_its_queue(rig, restart):
    rig.declare("q", QUORUM)
    rig.publish("q", range(30))
    before = ids_in(rig, "q")
    while rig.numbers("q")[0] == 0:
        rig.answer(rig.fetch("q"), RETRY)
    restart()
    assert (rig.numbers("q")[-1], ids_in(rig, "q")) == (0, before)
    assert delete(rig, "q", before[0])
    assert rig.drain("q") == list(range(1, 30))


def test_a_look_up_by_id_reads_one_page(rig):
    rig.declare("q")
    rig.publish("q", range(1000))
    wanted = ids_in(rig, "q")[999]
    rig.spill()
    assert states(search(rig, "q", ids=[wanted])) == [(999, "ready")]
    assert sum(page.is_resident() for page in rig.vhost.queues["q"].lanes[0].pages) == 1


def test_a_removed_message_stays_gone_and_leaves_no_dead_letter(rig, restart):
    rig.declare("q", TO_DEAD)
    rig.publish("q", range(40))
    found = search(rig, "q")
    rig.spill()
    gone = [0, *range(8, 16), 21, 39]
    assert all(remove(rig.session, rig.vhost.queues["q"], found[n]) for n in gone)
    assert not remove(rig.session, rig.vhost.queues["q"], found[21])
    restart()
    assert (rig.drain("q"), rig.drain("dead")) == ([n for n in range(40) if n not in gone], [])


def test_a_removed_retry_never_falls_due(rig):
    queue = rig.declare("q", {"x-retry-delay": 500})
    rig.publish("q", range(3))
    rig.resolve(rig.get("q", 3), RETRY)
    assert delete(rig, "q", ids_in(rig, "q")[1])
    assert queue.retrying_count() == 2
    rig.wait(HOUR_MS)
    assert (rig.drain("q"), queue.retrying_count(), rig.node.memory.delivery_bytes) == (
        [0, 2],
        0,
        0,
    )


def test_removal_frees_a_deduplication_header_and_room(rig):
    limited = {"x-max-length": 1, "x-overflow": "reject-publish"}
    rig.declare("q", limited | {"x-message-deduplication": True})
    rig.publish("q", [1], headers={"x-deduplication-header": "k"})
    assert delete(rig, "q", ids_in(rig, "q")[1])
    rig.publish("q", [2], headers={"x-deduplication-header": "k"})
    assert rig.drain("q") == [2]


def test_a_stream_is_searched_but_loses_nothing(rig):
    rig.declare("s", STREAM)
    rig.publish("s", range(20))
    assert states(search(rig, "s", contains="17")) == [(17, "ready")]
    with refusal(406, "queue 's' in vhost '/' is a stream"):
        delete(rig, "s", ids_in(rig, "s")[17])


def test_delayed_messages_show_in_the_queue_that_they_are_for(rig, restart):
    declare_delays(rig)
    published_ms = rig.scheduler.now_ms
    for number, key in enumerate("qrqq"):
        rig.publish(key, [number], "later", headers={"x-delay": 5000})
    restart()
    found = search(rig, "q", until_ms=published_ms + 1)
    assert states(found) == [(0, "delayed"), (2, "delayed"), (3, "delayed")]
    assert (found[0].enqueued_ms, found[0].due_ms) == (published_ms, published_ms + 5001)
    assert search(rig, "dead") == search(rig, "q", ["ready"]) == []
    assert delete(rig, "q", found[0].id())
    rig.wait(HOUR_MS)
    assert (rig.drain("q"), rig.drain("r")) == ([2, 3], [1])


def test_a_delayed_message_is_removed_only_by_a_reader_of_all_its_queues(rig):
    declare_delays(rig)
    rig.bind("later", "r", "q")
    rig.publish("q", [1], "later", headers={"x-delay": 5000})
    admin.set_permissions(rig.node, "guest", "/", configure="", write="", read="^q$")
    with refusal(403, "read access to queue 'r'"):
        delete(rig, "q", ids_in(rig, "q")[1])
    admin.set_permissions(rig.node, "guest", "/", configure="", write="", read="^[qr]$")
    assert delete(rig, "q", ids_in(rig, "q")[1])
    rig.wait(HOUR_MS)
    assert rig.drain("q") == rig.drain("r") == []


@pytest.mark.parametrize("count", [None, 4])
def test_a_filtered_move_keeps_both_orders(rig, restart, count):
    rig.declare("q")
    rig.publish("q", range(200))
    rig.spill()
    job = move(rig, "q", "dead", Selection(["ready"], MessageFilter(contains="7")), count=count)
    restart()
    chosen = [number for number in range(200) if "7" in str(number)][:count]
    assert (job.moved, job.total, job.skipped) == (len(chosen), len(chosen), 0)
    assert rig.numbers("dead") == chosen
    assert rig.numbers("q") == [number for number in range(200) if number not in chosen]


def test_a_move_by_ids_takes_a_retry_and_counts_what_it_cannot_have(rig):
    rig.declare("q", {"x-retry-delay": 500})
    rig.publish("q", range(100))
    ids = ids_in(rig, "q")
    rig.resolve(rig.get("q", 2)[1:], RETRY)
    delete(rig, "q", ids[50])
    rig.spill()
    named = Ids(rig.store, [ids[number] for number in (99, 0, 1, 50, 20)])
    job = move(rig, "q", "dead", Selection(["ready", "retrying"], ids=named))
    assert (job.moved, job.total, rig.numbers("dead")) == (3, 5, [1, 20, 99])
    assert job.reasons == {"no longer in the queue, or out with a consumer": 2}
    rig.wait(HOUR_MS)
    assert rig.numbers("q") == [number for number in range(2, 99) if number not in (20, 50)]
