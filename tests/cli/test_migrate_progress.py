"""Judging a migration from what RabbitMQ 4.2 lists for a queue of a cluster."""

import pytest

from leveret.broker.cli.migrate.progress import Progress, Stage, is_counted_late, judge
from leveret.broker.cli.migrate.source import QueueId

QUEUE = {"name": "q", "type": "classic", "durable": True, "auto_delete": False, "arguments": {}}
IDLE = {"forwarded": 7, "src_ready": 0, "src_consumers": 0, "pending": 0, "hindrance": ""}


@pytest.mark.parametrize(
    "shovel", [None, IDLE | {"state": "starting"}, IDLE | {"state": "running"}]
)
def test_a_queue_whose_node_is_down_is_named_and_holds_the_migration_up(shovel):
    there = QUEUE | {"state": "down", "node": "rabbit@c"}
    row = judge(QueueId("/", "q"), there, QUEUE, shovel, "")
    assert row.problem == "it is down on RabbitMQ; start node rabbit@c"
    assert Progress([row], [], 0, None).stage() is Stage.STUCK


def test_a_stream_with_no_replica_on_the_node_is_not_taken_for_a_wrong_address():
    reason = (
        "amqp://a:5672/%2F: PRECONDITION_FAILED - stream queue 'q' in vhost '/' "
        "does not have a running replica on the local node"
    )
    stream, shovel = QUEUE | {"type": "stream"}, IDLE | {"state": "terminated", "reason": reason}
    row = judge(QueueId("/", "q"), stream, stream, shovel, "")
    assert "rabbitmq-streams add_replica" in row.problem
    assert "--amqp-uri" not in Progress([row], [], 0, None).advice(Stage.STUCK)


@pytest.mark.parametrize(
    ("kind", "strategy", "has_shovel", "is_late"),
    [
        ("classic", None, False, False),
        ("quorum", None, False, True),
        ("quorum", None, True, False),
        ("quorum", "at-least-once", True, True),
    ],
)
def test_which_counts_are_waited_for(kind, strategy, has_shovel, is_late):
    there = QUEUE | {"type": kind, "arguments": {"x-dead-letter-strategy": strategy}}
    assert is_counted_late(there, has_shovel=has_shovel) == is_late
