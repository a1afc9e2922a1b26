"""Transfers from a client, and their outcomes."""

from itertools import count

import pytest

from support.amqp10 import SocklessClient, bare, composite, frame, message, section
from support.sockless import SocklessBroker


def test_accepted_waits_for_the_disk_and_covers_a_run(broker, client):
    handle = client.sender(client.declare("q"))
    client.frames.clear()
    broker.stall_disk()
    ids = [client.transfer(handle, message(b"%d" % n)) for n in range(3)]
    assert client.kinds() == []
    broker.crash()
    assert SocklessClient(broker).open().take_all("/queues/q") == []

    client = SocklessClient(broker).open()
    handle = client.sender("/queues/q")
    client.write(b"".join(frame("transfer", message(), handle=handle, id=n) for n in ids))
    answer = client.next("disposition")
    assert (answer.first, answer.last, answer.state.kind) == (ids[0], ids[-1], "accepted")
    broker.crash()
    assert broker.ready("q") == 3


def test_each_of_a_mixed_run_gets_its_own_outcome(client):
    full = client.sender(client.declare("q", max_length=2, overflow="reject-publish"))
    nowhere = client.sender("/exchanges/amq.direct/nowhere")
    links = [(full, False), (nowhere, False), (full, True), (nowhere, True), (full, False)]
    client.write(
        b"".join(
            frame("transfer", message(), handle=handle, id=number, settled=settled)
            for number, (handle, settled) in enumerate(links)
        )
    )
    client.gather()
    answers = [each for each in client.frames if each.kind == "disposition"]
    outcomes = {(each.first, each.last): each.state.kind for each in answers}
    assert outcomes == {(0, 0): "accepted", (1, 1): "released", (4, 4): "rejected"}


def test_ids_and_counts_wrap_around(broker):
    client = SocklessClient(broker).open(first_id=2**32 - 3)
    handle = client.sender(client.declare("q"), initial_delivery_count=2**32 - 1)
    assert [client.publish(handle, message()).kind for _ in range(4)] == ["accepted"] * 4
    client.send("flow", handle=handle, incoming_window=9, echo=True)
    answer = client.next("flow", handle=handle)
    assert (answer.delivery_count, answer.next_incoming_id) == (3, 2)


def test_credit_and_the_window_are_renewed_before_they_run_out(broker, client):
    handle = client.attach(False, composite("target", address=client.declare("q")))
    given = client.next("flow", handle=handle)
    client.frames.clear()
    total = given.incoming_window + given.credit
    client.write(frame("transfer", bare(), handle=handle, id=0, settled=True) * total)
    assert set(client.kinds()) == {"flow"}
    last = [each for each in client.frames if each.handle == handle][-1]
    assert last.delivery_count + last.credit > total == broker.ready("q")


def test_the_window_closes_while_too_many_outcomes_wait_for_the_disk(broker, client):
    handle = client.sender(client.declare("q"))
    client.receiver("/queues/q", 0)  # Or its backlog would pause the publisher first.
    broker.stall_disk()
    client.transfer(handle, message())
    client.write(frame("transfer", bare(), handle=handle, id=1) * 25_000)
    assert client.error() == ("end", "amqp:session:window-violation")


@pytest.mark.parametrize("piece", [1, 7, 100_000])
def test_a_message_may_be_split_anywhere(client, piece):
    body = section(0x75, b"ab" * 3 * piece) + section(0x75, b"cd") + section(0x78, {})
    handle = client.sender(client.declare("q"))
    assert client.publish(handle, body, piece=piece).kind == "accepted"
    assert [each.bare for each in client.take_all("/queues/q")] == [body]


def test_messages_of_two_links_may_be_interleaved_and_aborted(client):
    first, second = (client.sender(client.declare(name)) for name in "ab")
    raw = message(b"whole")
    client.send("transfer", raw[:9], handle=first, id=0, more=True)
    client.send("transfer", raw[:9], handle=second, id=1, more=True)
    client.send("transfer", raw[9:], handle=first, aborted=True)
    client.send("transfer", raw[9:], handle=second)
    client.send("transfer", raw, handle=first, id=2, aborted=True)
    client.send("transfer", message(b"next"), handle=first, id=3)
    assert [client.next("disposition").first for _ in range(2)] == [1, 3]
    assert [[e.body for e in client.take_all(f"/queues/{q}")] for q in "ab"] == [
        [b"next"],
        [b"whole"],
    ]


@pytest.mark.parametrize(
    ("raw", "fields", "condition"),
    [
        (b"\xff", {}, "decode-error"),
        (bare() + message(), {}, "decode-error"),
        (section(0x77, 1) * 2, {}, "decode-error"),
        (section(0x75, "text"), {}, "decode-error"),
        (section(0x75, b"") * 5000, {}, "decode-error"),
        (b"\0\x53\x73\xc0\x0d\x0c" + b"\x40" * 11 + b"\xff" + bare(), {}, "decode-error"),
        (message(message_id=[1]), {}, "decode-error"),
        (message(annotations={"x-cc": "key"}), {}, "invalid-field"),
        (message(user_id=b"someone"), {}, "unauthorized-access"),
        (message(application={"k": "v" * 70_000}), {}, "link:message-size-exceeded"),
        (message(), {"format": 1}, "not-implemented"),
        (message(), {"resume": True}, "not-implemented"),
        (message(), {"state": composite("transactional")}, "not-implemented"),
        (message(), {"id": None}, "invalid-field"),
        (message(), {"settled": True}, "invalid-field"),
    ],
    ids=count(),
)
def test_a_bad_message_detaches_only_its_link(broker, client, raw, fields, condition):
    handle = client.sender(client.declare("q"), settle_mode=0)
    client.transfer(handle, raw, **fields)
    assert client.error() == ("detach", f"amqp:{condition}")
    client.transfer(handle, message())
    client.put("/queues/q", message())
    assert broker.ready("q") == 1


@pytest.mark.parametrize("raw", [bare(bytes(2000)), section(0x75, bytes(90)) * 20], ids=count())
def test_a_message_is_refused_as_soon_as_it_is_known_to_be_too_large(raw):
    client = SocklessClient(SocklessBroker(max_message_bytes=1000)).open()
    handle = client.sender(client.declare("q"))
    assert client.next("attach", handle=handle).max_message_size == 1000
    client.transfer(handle, raw[: 1100 if len(raw) < 2000 else 100], piece=100, more=True)
    assert client.error() == ("detach", "amqp:link:message-size-exceeded")


def test_a_half_sent_message_times_out(broker, client):
    client.transfer(client.sender(None), message(bytes(500_000))[:100], more=True)
    broker.wait(61_000, step_ms=1000)
    assert client.error() == ("detach", "amqp:precondition-failed")


def test_the_anonymous_relay_rejects_what_it_cannot_send(broker, client):
    address, relay = client.declare("a%2Fb"), client.sender(None)
    targets = [address, "/queues/none", "/exchanges/none/k", "a/b", None, address]
    states = [client.publish(relay, message(to=to)) for to in targets]
    assert [each.error.condition if each.kind == "rejected" else each.kind for each in states] == [
        *("accepted", "released", "amqp:not-found", "amqp:invalid-field"),
        *("amqp:precondition-failed", "accepted"),
    ]
    assert broker.ready("a/b") == 2


@pytest.mark.parametrize(
    ("kind", "condition"), [("queues", "amqp:resource-deleted"), ("exchanges", "amqp:not-found")]
)
def test_a_link_whose_target_is_deleted_releases_and_detaches(client, kind, condition):
    client.request("PUT", f"/{kind}/gone", {})
    handle = client.sender(f"/{kind}/gone")
    client.request("DELETE", f"/{kind}/gone")
    assert client.publish(handle, message()).kind == "released"
    assert client.error() == ("detach", condition)


def test_the_older_addresses_still_work(client, queues):
    topic = client.receiver("/topic/a.*")
    client.put("bare", message(b"1"))
    client.put("/queue", message(b"2", subject="bare"))
    client.put("/amq/queue/bare", message(b"3"))
    client.put("/exchange/amq.topic", message(b"4", subject="a.b"))
    client.put("/exchange/amq.topic/a.c", message(b"5"))
    assert [each.body for each in client.take_all("/queue/bare")] == [b"1", b"2", b"3"]
    assert [each.body for each in client.drain(topic)] == [b"4", b"5"]
    client.detach(topic)
    assert [(queue.name, queue.durable) for queue in queues.values()] == [("bare", True)]


def test_only_the_annotation_sends_copies(broker, client):
    for name in "abc":
        client.declare(name)
    client.put(
        "/queues/a", message(annotations={"x-cc": ["b"]}, application={"CC": ["c"], "BCC": "c"})
    )
    assert [broker.ready(name) for name in "abc"] == [1, 1, 0]


def test_an_alarm_holds_transfers_but_not_consumers_or_other_sessions(broker, client):
    client.put(client.declare("q"), message(b"1"), message(b"2"))
    sender, receiver = client.sender("/queues/q"), client.receiver("/queues/q", 1)
    broker.raise_alarm()
    held = client.transfer(sender, message(b"3"))
    client.settle(client.delivery())
    client.flow(receiver, 1)
    assert client.delivery().body == b"2"
    assert SocklessClient(broker).open().request("DELETE", "/queues/q/messages")[0] == 200
    assert ("disposition" in client.kinds(), broker.ready("q")) == (False, 0)
    broker.clear_alarm()
    assert client.next("disposition", first=held).state.kind == "accepted"


def test_a_fan_out_of_many_turns_keeps_outcomes_in_step(client, queues):
    session = client.socket.connection.session
    for name in map(str, range(5000)):
        session.declare_queue(name, {}, durable=True, exclusive=False, auto_delete=False)
        session.bind("amq.fanout", "queue", name, "", {})
    handle = client.sender("/exchanges/amq.fanout")
    client.write(
        b"".join(
            frame("transfer", message(), handle=handle, id=n, settled=n == 1) for n in range(3)
        )
    )
    answers = [client.next("disposition") for _ in range(2)]
    assert [(each.first, each.last) for each in answers] == [(0, 0), (2, 2)]
    assert {queue.ready_count() for queue in queues.values()} == {3}


def test_consumers_come_and_go_during_an_alarm_while_a_publishers_frames_keep_their_order(
    broker, client
):
    client.put(client.declare("q"), message(b"1"))
    sender = client.sender("/queues/q")
    broker.raise_alarm()
    held = client.transfer(sender, message(b"2"))
    client.send("detach", handle=sender, closed=True)
    client.send("attach", handle=sender, role=True, source=composite("source", address="q"))
    client.flow(sender, 5)
    assert [each.body for each in client.take_all("/queues/q")] == [b"1"]
    client.frames.clear()
    broker.clear_alarm()
    assert client.kinds() == ["disposition", "detach", "attach", "transfer"]
    assert (client.next("disposition").first, client.delivery().body) == (held, b"2")


def test_no_outcome_overtakes_a_transfer_that_a_close_would_drop(broker, client):
    client.put(client.declare("work"), *[message(b"job")] * 3)
    client.declare("q")
    client.receiver("/queues/work", 3)
    jobs, sender = [client.delivery() for _ in range(3)], client.sender("/queues/q")
    broker.raise_alarm()
    for job in jobs:
        client.transfer(sender, message(b"result"), settled=True)
        client.settle(job)
        client.send("detach", handle=sender, closed=True)
        sender = client.attach(False, composite("target", address="/queues/q"))
    client.socket.abort()
    broker.settle()
    assert (broker.ready("q"), broker.ready("work")) == (1, 2)


def test_a_sender_that_leaves_takes_nothing_past_an_alarm(broker, client):
    sender = client.sender(client.declare("q"))
    broker.raise_alarm()
    client.transfer(sender, message(), settled=True)
    client.send("detach", handle=sender, closed=True)
    client.socket.abort()
    broker.settle()
    assert broker.ready("q") == 0


def test_a_flow_that_has_waited_leaves_a_later_window_as_it_is(broker, client):
    sender = client.sender(client.declare("q"))
    broker.raise_alarm()
    client.transfer(sender, message())
    client.window = 0
    client.flow(client.attach(False, composite("target", address="/queues/q")), None)
    client.window = 100
    client.flow()
    broker.clear_alarm()
    [session] = client.socket.connection.list_channels()
    assert session.describe_session()["remote_incoming_window"] == 100


def test_a_transfer_that_was_overtaken_outlasts_a_consumer_timeout(broker, client):
    client.put(client.declare("work", consumer_timeout=1000), *[message(b"job")] * 2)
    sender = client.sender(client.declare("q"))
    client.receiver("/queues/work", 2)
    broker.raise_alarm()
    client.transfer(sender, message(b"result"), settled=True)
    client.settle(client.delivery())
    broker.wait(2000)
    assert (client.kinds()[-1], broker.ready("q"), broker.ready("work")) == ("end", 1, 1)


def test_a_close_does_not_wait_for_a_request_among_overtaken_transfers(broker, client):
    client.put(client.declare("work"), message(b"job"))
    client.request("PUT", "/exchanges/recent", {"type": "x-recent-history"})
    client.publish(client.sender("/exchanges/recent"), message())
    client.declare("late")
    broker.spill()  # So that a binding waits for the history to be read.
    sender = client.sender(client.declare("q"))
    client.receiver("/queues/work", 1)
    broker.raise_alarm()
    client.transfer(sender, message(b"result"), settled=True)
    client.send_request("POST", "/bindings", {"source": "recent", "destination_queue": "late"})
    client.transfer(sender, message(b"result"), settled=True)
    client.settle(client.delivery())
    client.socket.abort()
    broker.settle()
    assert (broker.ready("q"), broker.ready("work")) == (2, 0)
