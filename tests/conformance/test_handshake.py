import socket
import time

import pytest

from support import amqp_wire as wire
from support.amqp_client import unique


def test_wrong_protocol_header_is_answered_with_the_right_one_then_closed(dial):
    for greeting in (b"AMQP\x00\x00\x09\x07", b"GET / HT"):
        conn = dial()
        conn.write(greeting)
        # RabbitMQ 4 offers AMQP 1.0.
        assert conn.read_until_eof() in (wire.PROTOCOL_HEADER, b"AMQP\x03\x01\x00\x00")


def test_start_advertises_version_mechanisms_and_capabilities(dial):
    start = dial().greet()
    assert (start.version_major, start.version_minor) == (0, 9)
    assert {"PLAIN", "AMQPLAIN"} <= set(start.mechanisms.split())
    assert "en_US" in start.locales.split()
    assert {"product", "version"} <= start.server_properties.keys()
    offered = {name for name, on in start.server_properties["capabilities"].items() if on is True}
    assert offered >= {
        "authentication_failure_close",
        "basic.nack",
        "connection.blocked",
        "consumer_cancel_notify",
        "consumer_priorities",
        "direct_reply_to",
        "exchange_exchange_bindings",
        "per_consumer_qos",
        "publisher_confirms",
    }


def test_plain_login_is_answered_with_the_default_limits(dial):
    conn = dial()
    conn.greet()
    tune = conn.login()
    assert (tune.channel_max, tune.frame_max, tune.heartbeat) == (2047, 131072, 60)


def test_amqplain_response_is_a_table_without_its_length_prefix(dial):
    conn = dial()
    conn.greet()
    credentials = {"LOGIN": conn.user, "PASSWORD": conn.password}
    conn.login("AMQPLAIN", wire.encode("table", credentials)[4:])
    assert conn.open().name == "connection.open-ok"


def test_bad_password_gets_403_when_the_client_asks_for_failure_close(dial):
    conn = dial()
    conn.greet()
    with conn.fails(403):
        conn.login(response=f"\0{conn.user}\0not-{conn.password}")


def test_bad_password_gets_a_silent_disconnect_otherwise(dial):
    conn = dial()
    conn.greet()
    with pytest.raises(EOFError):
        conn.login(response=f"\0{conn.user}\0not-{conn.password}", capabilities={})


def test_unknown_vhost_is_refused_with_530(dial):
    conn = dial()
    with conn.fails(530) as error:
        conn.handshake(vhost=unique("vhost"))
    assert error.value.caused_by == (10, 40)


def test_tuning_outside_the_offered_limits_is_refused(dial):
    # All are sent before any is awaited, because a broker may delay each refusal.
    connections = []
    for channel_max, frame_max in [(2047, 1024), (2047, 131073), (2048, 131072)]:
        conn = dial()
        conn.greet()
        conn.login()
        conn.write(
            wire.method_frame(0, "connection.tune-ok", channel_max=channel_max, frame_max=frame_max)
            + wire.method_frame(0, "connection.open", virtual_host=conn.vhost)
        )
        connections.append(conn)
    for conn in connections:
        with conn.fails(530, or_disconnect=True):
            conn.control.expect("connection.close")


def test_opening_more_channels_than_negotiated_is_530(connect):
    conn = connect(channel_max=5)
    for number in range(1, 6):
        conn.channel(number)
    with conn.fails(530):
        conn.channel(6)


def test_silent_client_is_sent_heartbeats_and_then_disconnected(connect):
    started = time.monotonic()
    conn = connect(heartbeat=1)
    assert conn.read_frame() == (wire.HEARTBEAT, 0, b"")
    conn.read_until_eof()
    assert time.monotonic() - started > 1


def test_close_is_answered_with_close_ok_and_the_socket_is_closed(conn):
    conn.control.call("connection.close", reply_code=200, reply_text="done")
    conn.socket.shutdown(socket.SHUT_WR)
    assert conn.read_until_eof() == b""


def test_a_client_that_is_still_writing_after_close_ok_is_not_reset(conn, plain):
    conn.control.call("connection.close", reply_code=200)
    conn.is_open = False
    for _ in range(200):
        plain.put("nowhere", "x" * 10_000)
    conn.socket.shutdown(socket.SHUT_WR)
    assert conn.read_until_eof() == b""
