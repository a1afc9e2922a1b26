"""Acknowledgements, transactions, receipts and alarms."""

import pytest

from support.stomp import StompClient, frame


def delivered(client, queue, count, mode, **headers):
    """The values that acknowledge them."""
    client.socket.write(b"".join(frame("SEND", b"%d" % n, destination=queue) for n in range(count)))
    client.send("SUBSCRIBE", destination=queue, id=queue, ack=mode, **headers)
    return [each.headers["message-id"] for each in client.read()]


@pytest.mark.parametrize(("mode", "left"), [("client", 1), ("client-individual", 2)])
def test_an_ack_covers_only_its_own_subscription(broker, client, mode, left):
    delivered(client, "other", 1, mode)
    client.send("ACK", id=delivered(client, "q", 3, mode)[1])
    client.send("DISCONNECT")
    assert (broker.ready("other"), broker.ready("q")) == (1, left)


def test_older_versions_acknowledge_by_message_id_within_the_prefetch(broker):
    client = StompClient(broker).connect("1.1")
    [first] = delivered(client, "q", 3, "client-individual", prefetch_count=1)
    client.send("ACK", message_id=first)
    assert client.bodies() == [b"1"]


def test_a_prefetch_count_holds_for_later_subscriptions(client):
    delivered(client, "first", 0, "client", prefetch_count=2)
    assert len(delivered(client, "q", 3, "client")) == 2


def test_a_nack_requeues_unless_it_says_not_to(broker, client):
    client.send("SUBSCRIBE", destination="dead", id="dead")
    dead_letters = {"x_dead_letter_exchange": "", "x_dead_letter_routing_key": "dead"}
    client.send("SUBSCRIBE", destination="q", id="q", ack="client", **dead_letters)
    client.send("SEND", destination="q")
    client.send("NACK", id=client.read()[0].headers["ack"])
    [again] = client.read()
    client.send("NACK", id=again.headers["ack"], requeue="false")
    [dead] = client.read()
    assert (again.headers["redelivered"], dead.headers["subscription"]) == ("true", "dead")


def test_an_ack_of_very_many_has_its_receipt_once_all_are_settled(broker, client):
    last = delivered(client, "q", 5000, "client")[-1]
    client.socket.connection.receive(frame("ACK", id=last, receipt="r"))
    [channel] = client.socket.connection.list_channels()
    assert (channel.is_waiting(), client.read()) == (True, [])
    broker.settle()
    assert (client.commands(), channel.deliveries.unacked) == (["RECEIPT"], {})


def test_transactions_are_open_side_by_side(broker, client):
    ids = delivered(client, "in", 2, "client")
    for name in "ab":
        client.send("BEGIN", transaction=name)
        client.send("SEND", name.encode(), destination="out", transaction=name)
    client.send("ACK", id=ids[0], transaction="a")
    client.send("ABORT", transaction="a")
    client.send("ACK", id=ids[1], transaction="b")
    assert broker.ready("out") == 0
    client.send("COMMIT", transaction="b")
    client.send("SUBSCRIBE", destination="out")
    assert client.bodies() == [b"b"]
    client.send("DISCONNECT")
    assert broker.ready("in") == 0


def test_the_end_of_a_connection_aborts_them(broker, client):
    [only] = delivered(client, "q", 1, "client")
    client.send("BEGIN", transaction="t")
    client.send("ACK", id=only, transaction="t")
    client.send("SEND", destination="q", transaction="t")
    client.socket.abort()
    broker.settle()
    assert (broker.ready("q"), broker.node.memory.input_bytes) == (1, 0)


SEND = {"destination": "q", "persistent": "true"}


@pytest.mark.parametrize(
    "data",
    [
        frame("SEND", receipt="r", **SEND),
        frame("SEND", **SEND) + frame("DISCONNECT", receipt="r"),
        frame("BEGIN", transaction="t")
        + frame("SEND", transaction="t", **SEND)
        + frame("COMMIT", transaction="t", receipt="r"),
        frame("BEGIN", transaction="t")
        + frame("SEND", transaction="t", receipt="r", **SEND)
        + frame("COMMIT", transaction="t"),
        frame("SUBSCRIBE", destination="/topic/t", id=1, durable="true", receipt="r"),
    ],
    ids=["send", "disconnect", "commit", "committed send", "subscribe"],
)
def test_a_receipt_waits_for_the_disk(broker, client, data):
    client.send("SEND", **SEND)
    broker.wait(2000)
    broker.stall_disk()
    client.socket.write(data)
    assert client.read() == []
    broker.free_disk()
    assert [each.headers for each in client.read()] == [{"receipt-id": "r"}]


def test_an_aborted_send_has_no_receipt_and_those_that_wait_are_bounded(broker, client):
    send = frame("SEND", transaction="t", receipt="r" * 60_000, **SEND)
    client.socket.write(frame("BEGIN", transaction="t") + send)
    assert broker.node.memory.input_bytes > 60_000
    client.send("ABORT", transaction="t")
    assert (client.read(), broker.node.memory.input_bytes) == ([], 0)
    client.socket.write(frame("BEGIN", transaction="t") + send * 500)
    assert "await a COMMIT" in client.error()


def test_so_does_that_of_an_ack(broker, client):
    client.send("SEND", **SEND)
    client.send("SUBSCRIBE", destination="q", ack="client")
    broker.wait(2000)
    broker.stall_disk()
    client.send("ACK", id=client.read()[0].headers["ack"], receipt="r")
    assert client.read() == []
    broker.free_disk()
    assert client.commands() == ["RECEIPT"]


def test_receipts_keep_their_order_up_to_the_last(broker, client):
    sends = [frame("SEND", **SEND, **({"receipt": n} if n % 2 else {})) for n in range(6)]
    client.socket.write(b"".join(sends) + frame("DISCONNECT", receipt="bye"))
    assert [each.headers["receipt-id"] for each in client.read()] == ["1", "3", "5", "bye"]


def test_a_refused_message_gets_an_error_and_nothing_later_a_receipt(broker, client):
    client.send("SEND", destination="q", x_max_length=1, x_overflow="reject-publish")
    client.socket.write(frame("SEND", receipt="r", **SEND) + frame("DISCONNECT", receipt="bye"))
    [error] = client.read()
    assert (error.command, error.headers["receipt-id"]) == ("ERROR", "r")
    assert (client.socket.is_gone, broker.node.memory.input_bytes) == (True, 0)


def test_a_wide_fan_out_has_its_receipt_when_it_is_done(broker, client):
    broker.node.fanout_width = 1
    for number in range(3):
        client.send("SUBSCRIBE", destination="/topic/t", id=number)
    client.socket.write(frame("SEND", destination="/topic/t", receipt="r") * 2)
    assert sorted(client.commands()) == ["MESSAGE"] * 6 + ["RECEIPT"] * 2


def test_an_alarm_holds_sends_back_and_lets_acks_pass(broker, client):
    [only] = delivered(client, "q", 1, "client")
    broker.raise_alarm()
    client.send("SEND", destination="out", receipt="sent")
    client.send("ACK", id=only, receipt="acked")
    assert [each.headers["receipt-id"] for each in client.read()] == ["acked"]
    broker.clear_alarm()
    assert [each.headers["receipt-id"] for each in client.read()] == ["sent"]


def test_a_send_that_an_ack_has_passed_outlasts_the_connection(broker, client):
    [only] = delivered(client, "q", 1, "client")
    broker.raise_alarm()
    client.send("SEND", destination="out")
    client.send("ACK", id=only)
    client.socket.abort()
    broker.settle()
    assert (broker.ready("q"), broker.ready("out")) == (0, 1)


def transaction(**headers):
    begin, commit = (frame(command, transaction="t") for command in ("BEGIN", "COMMIT"))
    return begin + frame("SEND", transaction="t", **headers) + commit


@pytest.mark.parametrize(
    "work",
    [transaction(destination="out"), frame("SUBSCRIBE", destination="a") + frame("SEND", **SEND)],
    ids=["transaction", "subscription"],
)
def test_an_ack_passes_no_work_that_would_be_lost(broker, client, work):
    [only] = delivered(client, "in", 1, "client")
    broker.raise_alarm()
    client.socket.write(frame("SEND", destination="out") + work + frame("ACK", id=only))
    client.socket.abort()
    broker.settle()
    assert broker.ready("in") == 1


def test_transactions_that_acknowledge_nothing_do_not_go_on_through_an_alarm(broker, client):
    delivered(client, "in", 1, "client")
    client.send("SEND", destination="out")
    broker.raise_alarm()
    client.socket.write(transaction(destination="out") * 5)
    assert broker.ready("out") == 2


def test_a_client_that_disconnects_in_an_alarm_is_read_no_further(broker, client):
    broker.raise_alarm()
    client.socket.write(frame("SEND", destination="q") + frame("DISCONNECT"))
    client.socket.write(b"\n")  # A socket's end would wait in the same way.
    assert len(client.socket.unsent) == 1
    broker.clear_alarm()
    assert broker.ready("q") == 1
