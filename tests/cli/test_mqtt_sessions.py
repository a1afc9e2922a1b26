"""`leveret mqtt-sessions`, and what a backup keeps of MQTT."""

import pytest

from support.amqp_client import eventually
from support.mqtt import Codec, SocketClient

MQTT = Codec()
RESUME = MQTT.connect("till", clean=False, session_expiry=3600)


def dial(daemon):
    return SocketClient(("127.0.0.1", daemon.port_of("MQTT")))


@pytest.fixture
def daemon(make_daemon):
    """It has a session with one message, which is also retained."""
    daemon = make_daemon("--mqtt-port", "0", management=True).start()
    with dial(daemon) as client:
        client.ask(RESUME)
        client.ask(MQTT.subscribe(["t"], options=1))
        client.ask(MQTT.publish("t", b"kept", qos=1, retain=True))
        client.next()
    return daemon


def test_a_session_is_listed_and_ended(daemon, leveret):
    eventually(lambda: "offline" in leveret("mqtt-sessions"), "its leaving")
    assert leveret("mqtt-sessions").splitlines()[1].split()[:5] == [
        "/",
        "till",
        "offline",
        "1",
        "4",
    ]
    assert "1 message" in leveret("mqtt-sessions", "end", "till", "--yes")
    assert leveret("mqtt-sessions") == "No MQTT sessions.\n"


def test_a_backup_has_sessions_and_retained_messages(daemon, leveret, make_daemon, tmp_path):
    restored = make_daemon("--mqtt-port", "0")
    assert leveret.run("backup", tmp_path / "copy").code == 0
    assert (
        leveret.run("data", "restore", tmp_path / "copy", "--data-dir", restored.data_dir).code == 0
    )
    with dial(restored.start()) as client:
        assert client.ask(RESUME).is_present
        assert client.next().payload == b"kept"
        client.ask(MQTT.subscribe(["+"]))
        assert client.next().retain
