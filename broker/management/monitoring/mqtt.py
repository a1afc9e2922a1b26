"""What MQTT sessions and retained messages hold. Each session's queue has metrics of its own."""

from collections.abc import AsyncIterator
from typing import NamedTuple

from leveret.broker.engine.mqtt.host import MqttHost
from leveret.broker.engine.mqtt.sessions import MqttSession
from leveret.broker.management.monitoring.contents import oldest_age_ms
from leveret.broker.management.monitoring.exposition import Metric, Sample
from leveret.broker.management.pacing import paced

_ABOUT = {
    "sessions": "MQTT sessions, connected or not",
    "offline_sessions": "Those whose clients are away",
    "offline_seconds": "The longest that one has been away",
    "offline_messages": "Messages that wait for them",
    "offline_messages_bytes": "The size of their bodies",
    "offline_oldest_message_age_seconds": "How long the oldest has waited",
    "retained_messages": "Retained messages",
    "retained_messages_bytes": "The size of their bodies",
}


class Waiting(NamedTuple):
    messages: int
    size_bytes: int
    age_ms: int | None


def waiting_for(session: MqttSession) -> Waiting:
    """What no other session could take, whether sent or not."""
    queues = session.host.queues_only_of(session)
    ages_ms = [age_ms for age_ms in map(oldest_age_ms, queues) if age_ms is not None]
    return Waiting(
        sum(each.reported_count() + each.unacked for each in queues),
        sum(each.ready_bytes() + each.unacked_bytes for each in queues),
        max(ages_ms, default=None),
    )


async def mqtt_metrics(hosts: list[MqttHost]) -> AsyncIterator[Metric]:
    figures = {host.vhost.name: await _figures(host) for host in hosts}
    for name, about in _ABOUT.items() if figures else ():
        samples = [Sample(each[name], {"vhost": vhost}) for vhost, each in figures.items()]
        yield Metric(f"mqtt_{name}", about, samples)


async def _figures(host: MqttHost) -> dict[str, float]:
    sessions, retained = list(host.sessions.values()), host.retained
    away = [each for each in sessions if each.take_over is None]
    waiting = [waiting_for(each) async for each in paced(away)]
    return {
        "sessions": len(sessions),
        "offline_sessions": len(away),
        "offline_seconds": max((each.offline_ms() for each in away), default=0) / 1000,
        "offline_messages": sum(each.messages for each in waiting),
        "offline_messages_bytes": sum(each.size_bytes for each in waiting),
        "offline_oldest_message_age_seconds": (
            max((each.age_ms or 0 for each in waiting), default=0) / 1000
        ),
        "retained_messages": host.retained_count(),
        "retained_messages_bytes": 0 if retained is None else int(retained.bodies.ready_bytes),
    }
