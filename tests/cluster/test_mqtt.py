"""MQTT's sessions, wills and retained messages across a failover."""

import pytest

from support.devices import check_exactly_once
from support.mqtt import Codec, SocketClient

pytestmark = pytest.mark.cluster

MQTT = Codec()


def test_qos_2_a_will_and_a_retained_message_hold_on_the_next_leader(make_cluster):
    cluster = make_cluster("--mqtt-port", "0").start()

    def address():
        return "127.0.0.1", cluster.leader().port_of("MQTT")

    with SocketClient(address()) as device:
        will = {"topic": "state/b", "payload": b"gone", "retain": True}
        device.ask(MQTT.connect("device", will=will))
        assert device.ask(MQTT.publish("state/a", b"on", qos=1, retain=True)).kind == "PUBACK"
        check_exactly_once(5, address, lambda: cluster.leader().kill(), faults=1)
    with SocketClient(address()) as watcher:
        watcher.ask(MQTT.connect())
        watcher.ask(MQTT.subscribe(["state/+"]))
        assert {watcher.next().payload for _ in range(2)} == {b"on", b"gone"}
