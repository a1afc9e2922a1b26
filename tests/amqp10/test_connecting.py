"""Connections and sessions, and what ends them."""

from itertools import count

import pytest

from support.amqp10 import (
    AMQP_HEADER,
    SASL_HEADER,
    SocklessClient,
    begin_frame,
    composite,
    frame,
    message,
    opening,
    symbolic,
)
from support.sockless import SocklessBroker


def test_all_of_an_opening_may_come_at_once_or_byte_by_byte(broker):
    for pieces in ([opening()], [bytes([each]) for each in opening()]):
        client = SocklessClient(broker)
        for piece in pieces:
            client.write(piece)
        assert client.kinds() == [SASL_HEADER, "mechanisms", "outcome", AMQP_HEADER, "open"]
        assert list(client.next("mechanisms").offered) == ["PLAIN", "AMQPLAIN"]


@pytest.mark.parametrize("login", [{"password": "wrong"}, {"mechanism": "ANONYMOUS"}])
def test_a_bad_login_gets_its_outcome_and_no_more(broker, login):
    client = SocklessClient(broker)
    client.write(opening(**login))
    assert client.kinds() == [SASL_HEADER, "mechanisms", "outcome"]
    assert (client.next("outcome").code, broker.hub.connections) == (1, {})


def test_a_client_without_sasl_is_told_to_use_it(broker):
    client = SocklessClient(broker)
    client.write(AMQP_HEADER + frame("open", container_id="c"))
    assert (client.kinds(), broker.hub.connections) == ([SASL_HEADER], {})


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"hostname": "vhost:missing"}, "vhost missing not found"),
        ({"frame_max": 511}, "max-frame-size 511"),
        ({"idle_ms": 999}, "idle-time-out 999"),
    ],
)
def test_an_open_that_is_refused_gets_no_answer_and_is_noted(broker, fields, cause):
    client = SocklessClient(broker)
    client.write(opening(**fields))
    assert (client.kinds()[-1], broker.hub.connections) == (AMQP_HEADER, {})
    assert cause in broker.hub.errors[-1].text


def test_only_a_host_name_with_the_prefix_names_a_virtual_host(broker):
    for hostname in ("broker.example", "vhost:/"):
        assert SocklessClient(broker).open(hostname=hostname).socket.connection.session


def test_each_side_keeps_the_others_idle_time_out():
    broker = SocklessBroker(heartbeat_s=4)
    client = SocklessClient(broker).open(idle_ms=2000)
    assert client.greeting.idle_ms == 2000
    for _ in range(8):
        broker.wait(2000)
        assert set(client.kinds()) == {"heartbeat"}
        client.frames.clear()
        client.write(b"\0\0\0\x08\2\0\0\0")
    broker.wait(9000)
    assert client.error() == ("close", "amqp:resource-limit-exceeded")


@pytest.mark.parametrize(
    ("bad", "ended", "condition"),
    [
        (frame("flow", handle=9, incoming_window=1), "end", "amqp:session:unattached-handle"),
        (frame("transfer", handle=9), "end", "amqp:session:unattached-handle"),
        (frame("detach", handle=9), "end", "amqp:session:unattached-handle"),
        (frame("attach", handle=0, role=False), "end", "amqp:session:handle-in-use"),
        (frame("attach", handle=2**16), "end", "amqp:connection:framing-error"),
        (frame("attach", handle="0"), "end", "amqp:decode-error"),
        (
            frame("flow", next_incoming_id=5, incoming_window=1),
            "end",
            "amqp:session:window-violation",
        ),
        (
            frame("disposition", role=True, first=0, state=composite("transactional")),
            "end",
            "amqp:invalid-field",
        ),
        (begin_frame(), "end", "amqp:illegal-state"),
        (frame("open"), "end", "amqp:illegal-state"),
        (frame("flow", channel=5), "close", "amqp:illegal-state"),
        (begin_frame(channel=2047), "close", "amqp:connection:framing-error"),
        (frame("init"), "close", "amqp:connection:framing-error"),
        (b"\0\2\0\1\2\0\0\0", "close", "amqp:connection:framing-error"),
        (b"\0\0\0\x09\2\0\0\0\xff", "close", "amqp:decode-error"),
    ],
    ids=count(),
)
def test_a_bad_frame_ends_its_session_or_its_connection(client, bad, ended, condition):
    client.sender(None)
    client.write(bad)
    assert client.error() == (ended, condition)


def test_a_session_that_failed_can_begin_again_and_the_others_carry_on(client):
    client.write(begin_frame(channel=1))
    client.next("begin")
    client.send("detach", handle=9)
    client.error()
    client.write(frame("transfer", handle=9) + frame("end"))
    assert client.begin().request("GET", "/queues/q")[0] == 404
    client.send("end", channel=1)
    assert client.next("end").error is None


def test_an_end_and_a_close_follow_the_outcomes_before_them(broker, client):
    handle = client.sender(client.declare("q"))
    client.frames.clear()
    broker.stall_disk()
    client.transfer(handle, message())
    client.write(frame("end") + begin_frame() + frame("end") + frame("close"))
    assert client.kinds() == []
    broker.free_disk()
    assert client.kinds() == ["disposition", "end", "begin", "end", "close"]


@pytest.mark.parametrize(
    ("role", "terminus", "fields", "condition"),
    [
        (False, composite("coordinator"), {}, "not-implemented"),
        (False, composite("target"), {"unsettled": {b"tag": None}}, "not-implemented"),
        (False, composite("target"), {"receiver_mode": 1}, "not-implemented"),
        (False, None, {}, "invalid-field"),
        (False, composite("target", address="/queues/missing"), {}, "not-found"),
        (False, composite("target", address="/exchanges/missing"), {}, "not-found"),
        (
            False,
            composite("target", address="/exchanges/amq.rabbitmq.trace"),
            {},
            "unauthorized-access",
        ),
        (False, composite("target", address="/exchanges/a/b/c"), {}, "invalid-field"),
        (
            False,
            composite("target", address="/exchanges/amq.topic/" + "k" * 256),
            {},
            "precondition-failed",
        ),
        (False, composite("target", address="\n"), {}, "invalid-field"),
        (False, composite("target", address="/management"), {}, "invalid-field"),
        (True, composite("source", address="/queues/missing"), {}, "not-found"),
        (True, composite("source", address="/exchanges/amq.topic/k"), {}, "invalid-field"),
        (True, composite("source", address="/topic/" + "k" * 256), {}, "precondition-failed"),
        (True, composite("source"), {}, "invalid-field"),
        (True, composite("source", address="/queues/q", mode="copy"), {}, "not-implemented"),
        (True, composite("source", dynamic=True, mode="copy"), {}, "not-implemented"),
        (True, composite("source", address="/queues/q", outcomes="other"), {}, "not-implemented"),
        (
            True,
            composite(
                "source", address="/queues/q", filters=symbolic({"rabbitmq:stream-filter": "a"})
            ),
            {},
            "not-implemented",
        ),
    ],
    ids=count(),
)
def test_a_link_that_is_refused_ends_alone(client, queues, role, terminus, fields, condition):
    address = client.declare("q")
    handle = client.attach(role, terminus, **fields)
    answer = client.next("attach", handle=handle)
    assert (answer.source if role else answer.target) is None
    assert client.error() == ("detach", f"amqp:{condition}")
    client.flow(handle, 1)
    client.send("detach", handle=handle, closed=True)
    client.put(address, message())
    assert list(queues) == ["q"]


def test_no_answer_exceeds_the_clients_frame_size(broker):
    client = SocklessClient(broker).open(frame_max=512)
    client.attach(True, composite("source", address="q" * 200), name="n" * 200)
    assert client.error() == ("end", "amqp:frame-size-too-small")


def test_a_clients_properties_count_as_its_memory(broker):
    SocklessClient(broker).open(properties=symbolic({"k": [None] * 10_000}))
    assert broker.node.memory.client_bytes > 80_000
