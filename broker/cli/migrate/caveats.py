"""What a migration changes or leaves behind, as far as this source is concerned."""

from collections.abc import Callable, Iterator
from typing import Any

from leveret.broker.cli.migrate.copying import Document
from leveret.broker.cli.migrate.delivery_limits import DeliveryLimits, has_fixed_limit
from leveret.broker.cli.migrate.source import Queues, Source, is_temporary, setting
from leveret.broker.links.components import COMPONENTS as LINKS
from leveret.broker.management.wording import joined, named

_OPTIONAL_PROTOCOLS = {
    "mqtt": (
        " Retained messages and wills do not carry over, so have their clients publish again."
        " No client will read a queue whose name ends in qos0."
    ),
    "stomp": "",
}
_PROTOCOLS = ("AMQP 0-9-1", "AMQP 0-9", "AMQP 0-8", "Direct 0-9-1")
_LISTENERS = ("amqp", "clustering", "http")

_OF_QUEUES: dict[str, Callable[[Any], object]] = {
    "Temporary {}: not copied or emptied. Consumers must finish there, and declare them here.": (
        is_temporary
    ),
    "Quorum {}: delivery counts start again.": lambda queue: queue["type"] == "quorum",
    "Stream {}: the copies get new offsets and times, so saved offsets do not apply.": (
        lambda queue: queue["type"] == "stream"
    ),
    "Limited {}: what does not fit here waits on RabbitMQ, and may then come out of order.": (
        lambda queue: setting(queue, "max-length") or setting(queue, "max-length-bytes")
    ),
}
_OF_EXCHANGES = {
    "x-delayed-message": "Delayed {}: messages move only once they are due, so wait for them.",
    "x-recent-history": "The history in {} starts empty.",
    "x-message-deduplication": "The cache of {} starts empty.",
}


def caveats(old: Source, export: Document, queues: Queues, *, with_links: bool) -> Iterator[str]:
    yield "Settings in rabbitmq.conf, and users that only LDAP or OAuth knows, are not copied."
    yield "The time to live of a message starts again when it is moved."
    for sentence, applies in _OF_QUEUES.items():
        if names := sorted({queue["name"] for queue in queues.values() if applies(queue)}):
            yield sentence.format(named("queue", names))
    for kind, sentence in _OF_EXCHANGES.items():
        if names := sorted({each["name"] for each in export["exchanges"] if each["type"] == kind}):
            yield sentence.format(named("exchange", names))
    yield from _of_delivery_limits(DeliveryLimits(old).at_risk(queues))
    yield from _of_parameters(export, with_links=with_links)
    yield from _of_protocols(old)


def _of_delivery_limits(at_risk: Queues) -> Iterator[str]:
    if lifted := sorted({q["name"] for q in at_risk.values() if not has_fixed_limit(q)}):
        yield (
            f"A policy on RabbitMQ lifts the delivery limit of {named('queue', lifted)} until the "
            "migration ends, so that a broken link drops nothing."
        )
    if fixed := sorted({q["name"] for q in at_risk.values() if has_fixed_limit(q)}):
        yield (
            f"Not moved, as x-delivery-limit could drop a message: {named('queue', fixed)}. Keep "
            "the consumers on RabbitMQ until they have finished, or add a dead-letter queue there."
        )


def _of_parameters(export: Document, *, with_links: bool) -> Iterator[str]:
    links = [each["name"] for each in export["parameters"] if each["component"] in LINKS]
    if links and with_links:
        yield f"Once {named('link', links)} can be seen to run here, delete the originals."
    elif links:
        yield (
            f"Not copied, so as not to run twice: {named('link', links)}. "
            "Add --links when you switch the consumers, and then delete the originals."
        )
    if any(each["name"] == "cluster_name" for each in export["global_parameters"]):
        yield "The cluster name is not copied, as two sites must not share one."
    limited = [
        each["vhost"]
        for each in export["parameters"]
        if each["component"] == "vhost-limits" and "max-connections" in dict(each["value"])
    ]
    if limited:
        yield (
            f"Raise max-connections in {named('virtual host', limited)} for now: "
            "the migration takes one connection for each queue, at both brokers."
        )


def _of_protocols(old: Source) -> Iterator[str]:
    listeners = {each["protocol"] for each in old.overview.get("listeners", [])}
    others = {name for name in listeners if not name.startswith(_LISTENERS) or "web-" in name}
    others |= {
        each["protocol"]
        for each in old.get("connections", columns="vhost,protocol")
        if old.chosen_vhost in (None, each.get("vhost"))
        and each.get("protocol") not in (None, *_PROTOCOLS)
    }
    for protocol, advice in _OPTIONAL_PROTOCOLS.items():
        if spoken := {name for name in others if protocol in name.lower()}:
            others -= spoken
            ports = f"{protocol}_port, or web_{protocol}_port for WebSocket"
            yield f"For clients of {protocol.upper()}, give Leveret {ports}.{advice}"
    if "AMQP 1-0" in others:
        others.remove("AMQP 1-0")
        yield (
            "Messages of AMQP 1.0 are moved as RabbitMQ converts them to 0-9-1, so they lose "
            "their subject, their address and their footer."
        )
    if others:
        yield (
            f"Clients of {joined(sorted(others))} cannot switch, as Leveret does not speak that. "
            "Their messages are moved as RabbitMQ converts them."
        )
