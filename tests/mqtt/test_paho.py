"""The client paho-mqtt, in each version and on each transport."""

import os
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from support.devices import Device, check_exactly_once, properties, run

EXAMPLE = Path(__file__).parents[2] / "docs/examples/python/sensors_by_mqtt.py"


def test_the_example_runs(amqp_broker, mqtt_address):
    env = os.environ | {"MQTT_ADDRESS": "{}:{}".format(*mqtt_address), "AMQP_URL": amqp_broker.url}
    printed = subprocess.check_output([sys.executable, EXAMPLE], env=env, text=True, timeout=60)
    assert printed == "worker: sensors.kitchen 21.5\ndashboard: sensors/kitchen 21.5\n"


@pytest.mark.parametrize("version", [3, 4, 5])
@pytest.mark.parametrize("transport", ["tcp", "websockets"])
def test_each_quality_of_service(mqtt_address, web_mqtt_url, version, transport):
    web, bodies = urlsplit(web_mqtt_url), [b"", b"\xff", b"x" * 300_000]
    with Device("device", version, transport) as device:
        device.connect(mqtt_address if transport == "tcp" else (web.hostname, web.port))
        device.subscribe("a.b/#", 2)
        for qos, body in enumerate(bodies):
            device.client.publish("a.b/*", body, qos)
        run(device, until=lambda: len(device.messages) == 3)
    received = [(each.topic, each.qos, each.payload) for each in device.messages]
    assert received == [("a.b/*", qos, body) for qos, body in enumerate(bodies)]


def test_a_request_finds_its_response(mqtt_address):
    with Device("asker") as asker, Device("server") as server:
        asker.connect(mqtt_address).subscribe("answers", 1)
        server.connect(mqtt_address).subscribe("$share/servers/questions", 1)
        terms = properties("PUBLISH", ResponseTopic="answers", CorrelationData=b"\0\xff")
        asker.client.publish("questions", b"?", 1, properties=terms)
        run(asker, server, until=lambda: server.messages)
        asked = server.messages[0].properties
        terms = properties("PUBLISH", CorrelationData=asked.CorrelationData)
        server.client.publish(asked.ResponseTopic, b"!", 1, properties=terms)
        run(asker, server, until=lambda: asker.messages)
    assert asker.messages[0].properties.CorrelationData == b"\0\xff"


@pytest.mark.parametrize("version", [4, 5])
def test_qos_2_is_exactly_once_across_kills(make_daemon, version):
    daemon = make_daemon("--mqtt-port", "0").start()

    def kill():
        daemon.kill()
        daemon.start()

    check_exactly_once(version, lambda: ("127.0.0.1", daemon.port_of("MQTT")), kill, faults=2)
