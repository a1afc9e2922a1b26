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
