"""Clients of paho-mqtt, driven from the test's own thread."""

import time

from paho.mqtt import client as paho
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from support.amqp_client import TIMEOUT


def properties(kind, **values):
    made = Properties(getattr(PacketTypes, kind))
    for name, value in values.items():
        setattr(made, name, value)
    return made


class Device:
    """Its session is kept, and it can resume that at another address."""

    def __init__(self, client_id, version=5, transport="tcp"):
        self.messages = []
        self._is_v5 = version == 5
        self.client = paho.Client(
            paho.CallbackAPIVersion.VERSION2,
            client_id,
            clean_session=None if self._is_v5 else False,
            protocol=paho.MQTTProtocolVersion(version),
            transport=transport,
        )
        self.client.username_pw_set("guest", "guest")
        self.client.ws_set_options("/ws")
        self.client.on_message = lambda _client, _data, message: self.messages.append(message)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.disconnect()
        if connection := self.client.socket():
            connection.close()

    def connect(self, address):
        kept = properties("CONNECT", SessionExpiryInterval=3600)
        terms = {"clean_start": False, "properties": kept} if self._is_v5 else {}
        self.client.connect(*address, **terms)
        run(self, until=self.client.is_connected)
        return self

    def subscribe(self, topic_filter, qos):
        granted = []
        self.client.on_subscribe = lambda *parts: granted.extend(parts[3])
        self.client.subscribe(topic_filter, qos)
        run(self, until=lambda: granted)
        assert granted[0].value == qos

    def payloads(self):
        return [each.payload for each in self.messages]


def run(*devices, until):
    deadline = time.monotonic() + TIMEOUT
    while not until():
        assert time.monotonic() < deadline, "the devices waited in vain"
        for device in devices:
            assert device.client.loop(0.001) == paho.MQTT_ERR_SUCCESS


def check_exactly_once(version, find_address, fault, faults):
    """Each `fault` ends the broker amid a stream of QoS 2, and leaves another to be found."""
    sent = []
    with Device("sender", version) as sender, Device("receiver", version) as receiver:

        def send(count):
            for _ in range(count):
                sent.append(b"%d" % len(sent))
                sender.client.publish("meter/1", sent[-1], qos=2)

        receiver.connect(find_address()).subscribe("meter/+", 2)
        sender.connect(find_address())
        for _ in range(faults):
            send(100)
            run(sender, receiver, until=lambda: len(receiver.messages) > len(sent) - 70)
            send(20)  # So some are under way, however far the others have got.
            fault()
            sender.connect(find_address())
            receiver.connect(find_address())
        sender.client.publish("meter/1", b"last", qos=2)
        run(sender, receiver, until=lambda: b"last" in receiver.payloads())
    assert receiver.payloads() == [*sent, b"last"]
