"""Takes an image, and prints what Testcontainers' module for RabbitMQ gave with it."""

import sys

import pika
from testcontainers.community.rabbitmq import RabbitMqContainer

for options in {}, {"port": 5999, "username": "ann", "password": "secret", "vhost": "shop"}:
    with RabbitMqContainer(sys.argv[1], **options) as broker:
        with pika.BlockingConnection(broker.get_connection_params()) as connection:
            channel = connection.channel()
            channel.confirm_delivery()
            channel.queue_declare("q", durable=True)
            channel.basic_publish("", "q", "hello")
            sys.stdout.buffer.write(channel.basic_get("q")[2] + b"\n")
        listed = broker.exec(["rabbitmqctl", "-s", "list_queues", "-p", broker.vhost])
        sys.stdout.buffer.write(listed.output)
