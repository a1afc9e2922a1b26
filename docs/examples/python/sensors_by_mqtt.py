"""Sensors: a device publishes over MQTT, and both a dashboard and an AMQP worker hear it."""

import os

import pika
from paho.mqtt import publish, subscribe

AMQP_URL = os.environ.get("AMQP_URL", "amqp://guest:guest@localhost:5672/%2F")
HOST, PORT = os.environ.get("MQTT_ADDRESS", "localhost:1883").split(":")
BROKER = {"hostname": HOST, "port": int(PORT), "auth": {"username": "guest", "password": "guest"}}

with pika.BlockingConnection(pika.URLParameters(AMQP_URL)) as connection:
    channel = connection.channel()
    channel.queue_declare("readings", durable=True)
    channel.queue_bind("readings", "amq.topic", "sensors.#")

    # This returns once the reading is on disk.
    publish.single("sensors/kitchen", "21.5", qos=1, retain=True, **BROKER)

    method, _, body = channel.basic_get("readings", auto_ack=True)
    print("worker:", method.routing_key, body.decode())

# A dashboard that comes later still gets each sensor's last reading.
message = subscribe.simple("sensors/+", qos=1, **BROKER)
print("dashboard:", message.topic, message.payload.decode())
