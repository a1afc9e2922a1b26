"""What a test can see of a broker: its messages, and a report for people to read."""

from dataclasses import dataclass
from typing import Any

from leveret.broker.engine.queues.queue import Queue
from leveret.broker.server.browsing import browse
from leveret.broker.server.runtime import Runtime
from leveret.protocol.content.properties import Properties
from leveret.protocol.content.strings import printable, split_address

_QUEUES_SHOWN = 50


@dataclass(frozen=True, slots=True)
class QueuedMessage:
    body: bytes
    exchange: str
    routing_key: str
    redelivered: bool
    properties: dict[str, Any]
    """Those that are set, by their AMQP names, such as `content_type`."""

    @property
    def headers(self) -> dict[str, Any]:
        return dict(self.properties.get("headers", {}))


async def messages(runtime: Runtime, queue: Queue, limit: int | None) -> list[QueuedMessage]:
    return [
        QueuedMessage(
            each.message.body,
            *split_address(each.message.address),
            each.redelivered,
            Properties(each.message.properties).decode(),
        )
        async for each in browse(runtime, queue, limit)
    ]


def out_count(queue: Queue) -> int:
    """Messages that are with a consumer, or waiting for a retry."""
    return sum(page.live - page.ready for lane in queue.lanes for page in lane.pages)


def describe_queue(queue: Queue) -> str:
    retrying = queue.retrying_count()
    return (
        f"{queue.name!r} in vhost {queue.vhost.name!r}: {queue.ready_count()} ready, "
        f"{out_count(queue) - retrying} unacknowledged, {len(queue.consumers.all)} consuming"
    ) + (f", {retrying} waiting for a retry" if retrying else "")


def _describe_delays(runtime: Runtime) -> list[str]:
    return [
        f"exchange {exchange.name!r} in vhost {vhost.name!r}: {held.ready_count()} delayed"
        for vhost in runtime.node.vhosts.values()
        for exchange in vhost.exchanges.values()
        if (held := exchange.delay_queue) is not None
    ]


def unroutable(runtime: Runtime) -> list[str]:
    lines = []
    for vhost in runtime.node.vhosts.values():
        for each in vhost.routes.unrouted:
            exchange, key = split_address(each.address)
            lines.append(
                f"exchange {exchange!r}, routing key {key!r} in vhost {vhost.name!r}: "
                f"{each.body_bytes} bytes, {'returned' if each.returned else 'dropped'}"
            )
    return lines


def protocol_errors(runtime: Runtime) -> list[str]:
    return [
        f"{each.peer}{f', channel {each.channel}' if each.channel else ''}: {printable(each.text)}"
        for each in runtime.hub.errors
    ]


def report(runtime: Runtime, earlier_unroutable: list[str], earlier_errors: list[str]) -> str:
    """The deepest queues come first. What is earlier happened before a restart."""
    queues = [queue for vhost in runtime.node.vhosts.values() for queue in vhost.queues.values()]
    queues.sort(key=Queue.ready_count, reverse=True)
    depths = [describe_queue(queue) for queue in queues[:_QUEUES_SHOWN]]
    if len(queues) > _QUEUES_SHOWN:
        depths.append(f"and {len(queues) - _QUEUES_SHOWN} more")
    depths += _describe_delays(runtime)
    sections = [
        section("Queues", depths),
        section("Unroutable messages", earlier_unroutable + unroutable(runtime)),
        section("Protocol errors", earlier_errors + protocol_errors(runtime)),
    ]
    if runtime.hub.alarms.reason:
        sections.append(f"Publishers are blocked: {runtime.hub.alarms.reason}")
    if runtime.failure is not None:
        sections.append(f"The broker has failed: {runtime.failure!r}")
    return "\n".join(sections)


def section(title: str, lines: list[str]) -> str:
    return "\n  ".join([f"{title}:", *lines]) if lines else f"{title}: none"
