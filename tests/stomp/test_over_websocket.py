"""What differs when a WebSocket carries the frames."""

from functools import partial

import pytest
from wsproto.events import BytesMessage, CloseConnection, Message, TextMessage

from leveret.broker.stomp.connection import Connection
from leveret.broker.stomp.options import Options
from leveret.broker.websocket.adapter import WebSocket
from leveret.broker.websocket.upgrade import Endpoint
from support.stomp import connect_frame, frame, take_frames
from support.websocket import events_in, frames, upgrade_request


@pytest.fixture
def web(broker):
    kind = partial(Connection, Options())
    web = broker.dial(partial(WebSocket, Endpoint("/ws", (), prefers_text=True), kind))
    web.write(upgrade_request() + frames(BytesMessage(connect_frame())))
    web.unread.clear()
    return web


def messages(web):
    """The type of each, and the bodies of the frames in it."""
    found, data = [], bytearray()
    for event in events_in(web.unread):
        assert isinstance(event, Message)
        data += event.data.encode() if isinstance(event, TextMessage) else event.data
        if event.message_finished:
            found.append((type(event), [each.body for each in take_frames(data)]))
            assert data == b""
    return found


def test_each_frame_is_one_message_and_text_if_it_can_be(client, web):
    large = "€".encode() * 900_000
    bodies = [b"a", b"\xff", b"b" * 200, large, large + b"\xff", b"c" * 70_000, "é".encode()]
    for body in bodies:
        client.send("SEND", body, destination="q")
    web.write(frames(BytesMessage(frame("SUBSCRIBE", destination="q"))))
    kinds = [BytesMessage if body.endswith(b"\xff") else TextMessage for body in bodies]
    assert messages(web) == [(kind, [body]) for kind, body in zip(kinds, bodies, strict=True)]


def test_nothing_is_delivered_after_a_close(broker, client, web):
    web.write(frames(BytesMessage(frame("SUBSCRIBE", destination="q"))))
    web.connection.receive(frames(CloseConnection(1000)))
    client.socket.connection.receive(frame("SEND", destination="q"))
    broker.turn()
    assert broker.ready("q") == 1


def test_frames_that_wait_are_handled_before_a_close(broker, web):
    broker.stall_disk()
    waiting = frame("SUBSCRIBE", destination="a", receipt=1) + frame("SEND", destination="q")
    web.write(frames(BytesMessage(waiting), CloseConnection(1000)))
    broker.free_disk()
    broker.wait(100)
    assert (broker.ready("q"), web.is_gone) == (1, True)
