"""Credit, windows and outcomes, on the links that a client receives by."""

import uuid

import pytest
from proton import int32, symbol

from support.amqp10 import SocklessClient, composite, frame, message, symbolic

DEAD = {"dead_letter_exchange": "", "dead_letter_routing_key": "dead"}


def fill(client, count, name="q", **arguments):
    address = client.declare(name, **arguments)
    client.put(address, *[message(b"%d" % number) for number in range(count)])
    return address


def bodies(messages):
    return [int(each.body) for each in messages]


def test_credit_counts_what_is_under_way(broker, client):
    handle = client.receiver(fill(client, 9), 3)
    assert broker.ready("q") == 6
    client.flow(handle, 4, delivery_count=0)
    assert broker.ready("q") == 5
    client.flow(handle, 2, delivery_count=0, echo=True)
    answer = client.next("flow", handle=handle)
    assert (answer.delivery_count, answer.credit, answer.available) == (4, 0, 5)


def test_a_drain_is_answered_after_all_that_there_is_even_from_the_disk(broker, client):
    handle = client.receiver(fill(client, 3), 0)
    broker.spill()
    client.frames.clear()
    client.flow(handle, 10, drain=True)
    assert client.kinds() == ["transfer"] * 3 + ["flow"]
    answer = client.next("flow")
    assert (answer.delivery_count, answer.credit, answer.drain) == (10, 0, True)
    client.put("/queues/q", message())
    assert broker.ready("q") == 1


def test_a_large_message_keeps_to_the_frame_size_and_the_window(broker):
    client, body = SocklessClient(broker).open(frame_max=512), bytes(range(256)) * 20
    client.put(client.declare("q"), message(body), message(b"next"))
    client.window = 4
    handle = client.receiver("/queues/q", 0)
    client.frames.clear()
    client.flow(handle, 1, drain=True)
    assert client.kinds() == ["transfer"] * 4
    client.flow()
    assert client.kinds() == ["transfer"] * 8
    client.flow()
    assert client.kinds() == ["transfer"] * 11 + ["flow"]
    found = client.delivery()
    assert (found.body, max(each.size for each in found.pieces)) == (body, 512)


def test_a_client_that_does_not_read_is_sent_a_large_message_bit_by_bit(broker, client):
    client.put(client.declare("q"), message(bytes(3_000_000)))
    client.socket.is_stalled = True
    client.receiver("/queues/q")
    assert len(client.unread) + client.socket.connection.outbox.buffer.size() < 1_000_000
    assert broker.node.memory.output_bytes > 3_000_000
    client.socket.is_stalled = False
    client.socket.connection.resume_writing()
    broker.settle()
    assert client.delivery().body == bytes(3_000_000)


def test_a_link_that_detaches_amid_a_message_frees_its_session(broker):
    client = SocklessClient(broker).open(frame_max=512)
    client.put(client.declare("q"), message(bytes(5000)))
    client.window = 2
    client.detach(client.receiver("/queues/q"))
    client.window, client.frames = 100, []
    assert [each.body for each in client.take_all("/queues/q")] == [bytes(5000)]


def test_a_disposition_may_cover_a_range_of_any_size(client, queues):
    client.receiver(fill(client, 5))
    found = [client.delivery() for _ in range(5)]
    client.settle(found[1], last=found[2])
    assert queues["q"].unacked == 3
    client.send("disposition", role=True, first=found[4].id, state=composite("accepted"))
    assert client.next("disposition", role=False, settled=True).state.kind == "accepted"
    client.send("disposition", role=True, first=2**31 + 99, last=50, settled=True)
    assert (queues["q"].unacked, [int(client.delivery().body) for _ in "ab"]) == (2, [0, 3])


def test_a_settled_link_takes_messages_for_good(broker, client, queues):
    for limit in (None, 1000):
        handle = client.receiver(fill(client, 2), settle_mode=1, max_message_size=limit)
        assert [each.settled for each in client.drain(handle)] == [True, True]
        client.detach(handle)
        assert (queues["q"].unacked, broker.ready("q")) == (0, 0)


@pytest.mark.parametrize("settle_mode", [0, 1])
def test_a_message_too_large_for_a_link_stays_in_its_queue(broker, client, settle_mode):
    client.put(client.declare("q"), message(bytes(990)))
    client.receiver("/queues/q", settle_mode=settle_mode, max_message_size=1000)
    assert client.error() == ("detach", "amqp:link:message-size-exceeded")
    assert len(client.take_all("/queues/q")) == 1


def test_a_detach_gives_back_only_what_its_own_link_holds(broker, client):
    first, _ = client.receiver(fill(client, 2, "a")), client.receiver(fill(client, 2, "b"))
    client.detach(first)
    assert (broker.ready("a"), broker.ready("b")) == (2, 0)
    client.send("end")
    assert broker.ready("b") == 2


def test_only_a_failure_counts_in_the_header_but_all_count_towards_the_limit(broker, client):
    client.declare("dead")
    client.receiver(fill(client, 1, queue_type="quorum", delivery_limit=3, **DEAD))
    headers = []
    for outcome, fields in [("released", {}), ("modified", {"failed": True})] * 2:
        headers.append((found := client.delivery()).header)
        client.settle(found, outcome, **fields)
    assert [each.delivery_count for each in headers] == [0, 0, 1, 1]
    assert [each.first_acquirer for each in headers] == [True, False, False, False]
    [letter] = client.take_all("/queues/dead")
    [death] = letter.annotations["x-opt-deaths"]
    assert (death["reason"], death["queue"], death["count"]) == ("delivery_limit", "q", 1)


@pytest.mark.parametrize("fields", [{}, {"annotations": symbolic({"x-why": "busy"})}])
def test_a_retry_waits(broker, client, fields):
    client.receiver(fill(client, 1, retry_delay=500))
    client.settle(client.delivery(), "modified", failed=True, **fields)
    broker.wait(400)
    assert "transfer" not in client.kinds()
    broker.wait(200)
    assert client.delivery().annotations.get("x-why") == ("busy" if fields else None)


@pytest.mark.parametrize("is_spilled", [False, True])
def test_annotations_of_modified_outlast_a_restart_and_reach_dead_letters(
    broker, client, is_spilled
):
    sent = message(b"0", {"x-kept": int32(1), "x-tries": 0}, subject="s", application={"k": 1})
    client.declare("dead")
    client.put(client.declare("q", queue_type="quorum", **DEAD), sent)
    client.receiver("/queues/q", 1)
    first, given = (
        client.delivery(),
        {"x-tries": 1, "x-by": uuid.UUID(int=7), "x-cc": ["q"], "y": 1},
    )
    if is_spilled:
        broker.spill()
    client.settle(first, "modified", failed=True, annotations=symbolic(given))
    broker.crash()

    client = SocklessClient(broker).open()
    client.receiver("/queues/q", 1)
    again = client.delivery()
    own = {key: again.annotations.get(key) for key in ("x-kept", *given)}
    assert own == {"x-kept": 1, "x-tries": 1, "x-by": uuid.UUID(int=7), "x-cc": None, "y": None}
    client.settle(again, "modified", undeliverable=True, annotations={symbol("x-tries"): 2})
    [letter] = client.take_all("/queues/dead")
    assert (letter.annotations["x-tries"], letter.annotations["x-last-death-reason"]) == (
        2,
        "rejected",
    )
    assert (letter.bare, again.header.delivery_count, broker.ready("q")) == (first.bare, 1, 0)


def test_annotations_cannot_make_a_message_too_large(broker, client):
    client.receiver(fill(client, 1))
    client.settle(client.delivery(), "modified", annotations=symbolic({"x-a": "a" * 70_000}))
    assert (client.error(), broker.ready("q")) == (("end", "amqp:link:message-size-exceeded"), 1)


def test_a_deleted_queue_detaches_its_consumers(client):
    handle = client.receiver(fill(client, 2), 1)
    client.flow(handle, 0, drain=True)
    client.request("DELETE", "/queues/q")
    assert client.error() == ("detach", "amqp:resource-deleted")
    assert not client.socket.connection.has_unacknowledged()


def test_a_higher_priority_comes_first_while_it_has_credit(client):
    address = client.declare("q")
    low = client.receiver(address)
    high = client.receiver(address, 2, properties=symbolic({"rabbitmq:priority": int32(5)}))
    fill(client, 3)
    assert (bodies(client.drain(high, 0)), bodies(client.drain(low))) == ([0, 1], [2])


def test_a_standby_drains_nothing_and_then_takes_over(client):
    address = fill(client, 3, single_active_consumer=True)
    active, standby = client.receiver(address, 1), client.receiver(address, 0)
    assert client.drain(standby) == []
    client.detach(active)
    assert bodies(client.drain(standby)) == [0, 1, 2]


@pytest.mark.parametrize("role", [True, False])
def test_a_dynamic_queue_goes_with_its_link(broker, client, queues, role):
    terminus = composite("source" if role else "target", dynamic=True)
    handle = client.attach(role, terminus)
    answer = client.next("attach", handle=handle)
    address = (answer.source if role else answer.target).address
    assert address.startswith("/queues/amq.dyn-")
    other = SocklessClient(broker).open()
    other.put(address, message())
    other.attach(True, composite("source", address=address))
    assert other.error() == ("detach", "amqp:resource-locked")
    client.detach(handle)
    assert not queues


def test_direct_replies_need_no_queue_and_reach_any_number_of_links(broker, client, queues):
    source = composite("source", dynamic=True, capabilities="rabbitmq:volatile-queue")
    responder = SocklessClient(broker).open()
    for handle in [client.attach(True, source, settle_mode=1) for _ in range(2)]:
        address = client.next("attach", handle=handle).source.address
        assert responder.request("GET", address)[1]["consumer_count"] == 1
        responder.put(address, message(b"7"))
        assert (bodies(client.drain(handle)), queues) == ([7], {})
        client.detach(handle)
        assert responder.request("GET", address)[0] == 404


def test_a_session_with_many_links_ends_in_slices(broker, client, queues):
    source = composite("source", dynamic=True)
    client.write(b"".join(frame("attach", handle=n, role=True, source=source) for n in range(600)))
    client.socket.connection.receive(frame("end"))
    assert 0 < len(queues) <= 600
    broker.settle()
    assert not queues


@pytest.mark.parametrize("drain", [False, True])
def test_many_links_rest_until_the_window_opens(broker, client, drain):
    source, links = composite("source", address=fill(client, 1)), range(100, 5100)
    session = {"incoming_window": 0, "next_incoming_id": client.received, "drain": drain}
    client.write(b"".join(frame("attach", handle=n, role=True, source=source) for n in links))
    client.write(b"".join(frame("flow", handle=n, credit=1, **session) for n in links))
    assert broker.ready("q") == 1
    client.unread.clear()
    client.flow()
    assert broker.ready("q") == 0


def test_passing_over_settled_deliveries_is_paid_for(broker, client):
    handle = client.sender(client.declare("q"))
    client.write(frame("transfer", message(), handle=handle, id=0, settled=True) * 4000)
    client.receiver("/queues/q", 4000)
    done = frame(
        "disposition", role=True, first=0, last=2000, settled=True, state=composite("accepted")
    )
    client.write(done)
    turns = []
    client.socket.unsent.append(done * 100)
    broker.settle(lambda: turns.append(None))
    assert len(turns) > 10
