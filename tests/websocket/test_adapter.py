"""The adapter, with AMQP inside it: it knows no protocol."""

from functools import partial

import pytest
from wsproto.events import BytesMessage, CloseConnection, Ping, Pong, TextMessage

from leveret.broker.amqp.connection import Connection
from leveret.broker.auth.login import Peer
from leveret.broker.websocket.adapter import WebSocket
from leveret.broker.websocket.upgrade import Endpoint, accept
from support import amqp_wire as wire
from support.sockless import SocklessBroker, publish_frames
from support.websocket import events_in, frames, upgrade_request

ENDPOINT = Endpoint("/ws", ("new", "old"))
OPENING = b"".join(
    [
        wire.PROTOCOL_HEADER,
        wire.method_frame(0, "connection.start-ok", mechanism="PLAIN", response="\0guest\0guest"),
        wire.method_frame(0, "connection.tune-ok", channel_max=1, frame_max=131072, heartbeat=0),
        wire.method_frame(0, "connection.open", virtual_host="/"),
        wire.method_frame(1, "channel.open"),
        wire.method_frame(1, "queue.declare", queue="q"),
    ]
)


@pytest.fixture
def broker():
    return SocklessBroker()


def dial(broker):
    return broker.dial(partial(WebSocket, ENDPOINT, Connection))


def opened(broker):
    client = dial(broker)
    client.write(upgrade_request() + frames(BytesMessage(OPENING)))
    assert client.unread.startswith(b"HTTP/1.1 101 ")
    client.unread.clear()
    return client


@pytest.mark.parametrize("step", [1, 7, 100_000])
def test_a_session_may_be_split_anywhere(broker, step):
    stream = OPENING + publish_frames(1, "q", b"x" * 300)
    parts = BytesMessage(stream[:5], message_finished=False), Ping(b"?"), BytesMessage(stream[5:])
    data, client = upgrade_request() + frames(*parts), dial(broker)
    for start in range(0, len(data), step):
        client.write(data[start : start + step])
    assert broker.ready("q") == 1
    assert Pong(b"?") in events_in(client.unread.partition(b"\r\n\r\n")[2])


@pytest.mark.parametrize(
    ("request_", "status"),
    [
        (upgrade_request("/other"), 404),
        (upgrade_request(Sec_WebSocket_Protocol="chat"), 400),
        (upgrade_request(Sec_WebSocket_Protocol="é"), 400),
        (upgrade_request(Sec_WebSocket_Version="8"), 400),
        (upgrade_request(Origin="http://["), 400),
        (upgrade_request(Cookie="x" * 40_000), 431),
        (b"GET /ws HTTP/1.1\r\nHost: localhost\r\n\r\n", 400),
        (b"\x10\x0c\x00\x04MQTT", 400),
    ],
    ids=range(8),
)
def test_other_requests_are_refused(broker, request_, status):
    client = dial(broker)
    client.write(request_)
    assert client.unread.startswith(b"HTTP/1.1 %d " % status)
    assert client.is_gone


def test_the_best_subprotocol_is_chosen():
    request = upgrade_request("/ws/?token=1", Sec_WebSocket_Protocol="chat, old, new")
    assert b"Sec-WebSocket-Protocol: new\r\n" in accept(ENDPOINT, request, Peer("", True))[0]


@pytest.mark.parametrize(
    ("origin", "is_local", "keeps_certificate"),
    [
        (None, True, True),
        ("http://localhost:3000", True, True),
        ("http://app.localhost", True, True),
        ("https://[::1]", True, True),
        ("https://mq.example", False, True),
        ("https://localhost.example", False, False),
        ("null", False, False),
    ],
)
def test_a_page_from_elsewhere_is_not_local(origin, is_local, keeps_certificate):
    request = upgrade_request(host="mq.example:15673", **({"Origin": origin} if origin else {}))
    _, peer = accept(ENDPOINT, request, Peer("", True, "CN=me"))
    assert (peer.is_loopback, peer.certificate_name is not None) == (is_local, keeps_certificate)


def test_the_handshakes_deadline_covers_the_upgrade(broker):
    client = dial(broker)
    client.write(b"GET /ws HT")
    broker.wait(broker.hub.limits.handshake_timeout_ms, step_ms=1000)
    assert client.is_gone


def test_many_frames_take_many_turns_and_all_come_before_the_close(broker):
    client = opened(broker)
    messages = [BytesMessage(publish_frames(1, "q"))] * 1000
    client.write(frames(*messages, CloseConnection(1000)))
    assert 0 < broker.ready("q") < 200
    broker.wait(100, step_ms=1)
    assert broker.ready("q") == 1000
    assert events_in(client.unread) == [CloseConnection(1000, "")]
    assert client.is_gone


def test_answers_that_are_due_come_before_that_to_a_close(broker):
    client = dial(broker)
    client.write(upgrade_request() + frames(BytesMessage(OPENING[:8]), CloseConnection(1000)))
    events = events_in(client.unread.partition(b"\r\n\r\n")[2])
    assert [type(each) for each in events] == [BytesMessage, CloseConnection]


def test_pongs_do_not_gather_for_a_client_that_does_not_read(broker):
    client = opened(broker)
    client.connection.pause_writing()
    for number in range(10):
        client.write(frames(Ping(b"%d" % number)))
    client.connection.resume_writing()
    assert events_in(client.unread) == [Pong(b"9")]


@pytest.mark.parametrize(
    ("data", "code"),
    [(b"\x82\x01x", 1002), (b"\x83\x80\0\0\0\0", 1002), (b"\x81\x81\0\0\0\0\xff", 1007)],
)
def test_a_bad_frame_ends_it_with_the_right_code(broker, data, code):
    client = opened(broker)
    client.write(frames(TextMessage("")) + data)
    assert [event.code for event in events_in(client.unread)] == [code]
    assert client.is_gone


def test_an_enormous_frame_takes_no_memory_and_an_ended_client_leaves_none(broker):
    memory = broker.node.memory
    client = opened(broker)
    client.write(b"\x82\xff\x7f" + b"\xff" * 7 + bytes(4) + publish_frames(1, "q"))
    assert (broker.ready("q"), memory.input_bytes) == (1, 0)
    client.abort()
    broker.settle()
    assert memory.client_bytes == 0
