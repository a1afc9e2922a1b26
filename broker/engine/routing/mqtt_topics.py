"""Routing a message whose MQTT topic has a dot or a star, whichever protocol has brought it."""

from typing import Final

from leveret.broker.engine.core import costs
from leveret.broker.engine.queues.base import BaseQueue
from leveret.broker.engine.routing.routes import Route, Routes
from leveret.protocol.content import topics
from leveret.protocol.content.properties import Properties
from leveret.storage.formats.message import Message

QUEUE_PREFIX: Final = "mqtt-subscription-"
"""RabbitMQ's, which permissions and policies go by. A shared subscription's queue has it too."""


def follow_exactly(
    routes: Routes, route: Route, message: Message, queues: list[BaseQueue]
) -> list[BaseQueue]:
    """Given those of its routing key. MQTT's own queues go by its topic's exact key instead."""
    address, properties = message.address, message.properties
    route.exchange.vhost.scheduler.budget -= 1 + len(properties) // costs.PARSED_BYTES_PER_UNIT
    topic = topics.topic_of(topics.key_in(address), topics.stated_topic(Properties(properties)))
    if topics.is_plain(topic) or not (route.exchange.is_topic and topics.fits(topic)):
        return queues
    key = topics.exact_key(topic)
    exact_route = routes.find(address[: 1 + address[0]] + bytes([len(key)]) + key)
    own = [each for each in routes.follow(exact_route, properties) if _is_for_mqtt(each)]
    return own + [each for each in queues if not _is_for_mqtt(each)]


def _is_for_mqtt(queue: BaseQueue) -> bool:
    return queue.name.startswith(QUEUE_PREFIX)
