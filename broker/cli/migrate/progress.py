"""Where a migration stands, judged from one look at both brokers. Nothing here does any I/O."""

import re
from enum import Enum
from typing import Any, NamedTuple

from leveret.broker.cli.migrate.source import QueueId, is_temporary, setting
from leveret.broker.links.relay import REFUSING
from leveret.broker.management.wording import counted, named

_UNAVAILABLE = {
    "down": "it is down on RabbitMQ; start node {node}",
    "minority": "most of its replicas are down on RabbitMQ; start their nodes",
    "crashed": "it has crashed on RabbitMQ; restart node {node}",
    "stopped": "it is stopped on RabbitMQ; restart its virtual host on node {node}",
}
"""By the state of a queue that cannot be read, and whose messages are not counted."""
_NO_REPLICA = "does not have a running replica on the local node"
_ADD_REPLICA = (
    "it has no replica on the node of RabbitMQ that Leveret connects to; "
    "add one with `rabbitmq-streams add_replica`"
)


class State(Enum):
    """Of one queue."""

    CONNECTING = "connecting"
    STUCK = "stuck"
    FULL = "is full on Leveret, and waits for a consumer there"
    CONSUMED = "has consumers on RabbitMQ"
    MOVING = "moving"
    DELAYING = "delays messages, so it moves last"
    UNMOVED = "must be emptied or deleted on RabbitMQ"
    UNCONFIRMED = "caught up, though RabbitMQ still counts messages"
    CAUGHT_UP = "caught up"


class Stage(Enum):
    """Of the whole migration. A later one may give way to an earlier one."""

    CONNECTING = "connecting"
    STUCK = "stuck"
    SWITCH_CONSUMERS = "switch-consumers"
    MOVING = "moving"
    SWITCH_PUBLISHERS = "switch-publishers"
    EMPTYING = "emptying"
    QUIET = "quiet"
    DONE = "done"


class Row(NamedTuple):
    vhost: str
    queue: str
    state: State
    moved: int
    left: int
    problem: str = ""


def can_move(there: Any, here: Any) -> bool:
    """Whether the queue here will keep its messages as well as the one there does."""
    if here is None or is_temporary(there) or is_temporary(here):
        return False
    return bool(here["durable"] or not there["durable"])


def only_delays(there: Any, here: Any) -> bool:
    """Moving its messages would start their delay again, and take them from the old consumers."""
    keys = ("message-ttl", "dead-letter-exchange")
    is_read = there.get("consumers") or here.get("consumers")
    return not is_read and all(setting(there, key) is not None for key in keys)


def is_counted_late(there: Any, *, has_shovel: bool) -> bool:
    """Whether it may hold messages that only RabbitMQ's next count of it will show."""
    holds_dead_letters = setting(there, "dead-letter-strategy") == "at-least-once"
    return there["type"] == "quorum" and (holds_dead_letters or not has_shovel)


def judge(key: QueueId, there: Any, here: Any, shovel: Any, risk: str) -> Row:
    """`risk` says why it is not safe to move the queue, if it is not.

    RabbitMQ's counts are seconds old, or missing. A shovel's are fresh, but not the whole.
    """
    left = max(there.get("messages") or 0, there.get("messages_dlx") or 0)
    left += there.get("messages_retrying") or 0
    if there.get("state") in _UNAVAILABLE:
        problem = _UNAVAILABLE[there["state"]].format(node=there.get("node"))
        return Row(*key, State.STUCK, shovel["forwarded"] if shovel else 0, left, problem)
    if shovel is None:
        if risk and (left or "messages" not in there):
            return Row(*key, State.STUCK, 0, left, risk)
        if there.get("consumers") or there.get("exclusive"):
            state = State.CONSUMED
        elif can_move(there, here) and not risk:
            state = State.DELAYING
        else:
            state = State.UNMOVED if left or "messages" not in there else State.CAUGHT_UP
        return Row(*key, state, 0, left)
    moved, ready, is_stream = shovel["forwarded"], shovel["src_ready"], there["type"] == "stream"
    fresh, counted_there = (ready or 0) + shovel["pending"], 0 if is_stream else left
    left = max(fresh, counted_there)
    problem = shovel.get("reason") or shovel["hindrance"]
    if problem == REFUSING:
        return Row(*key, State.FULL, moved, fresh)
    if problem:
        problem = _ADD_REPLICA if _NO_REPLICA in problem else problem
        return Row(*key, State.STUCK, moved, left, problem)
    if shovel["state"] != "running":
        return Row(*key, State.CONNECTING, moved, left)
    if shovel["src_consumers"] or (is_stream and (there.get("consumers") or 0) > 1):
        return Row(*key, State.CONSUMED, moved, left)
    if ready:
        return Row(*key, State.MOVING, moved, fresh)
    return Row(*key, State.UNCONFIRMED if counted_there else State.CAUGHT_UP, moved, fresh)


class Progress(NamedTuple):
    rows: list[Row]
    clients: list[Any]
    """RabbitMQ's connections."""
    delayed: int
    """The messages that its delayed exchanges hold."""
    vhost: str | None
    """The only one that all this is about."""
    may_lag: bool = False
    """Whether a queue that seems empty may not be."""

    def moved(self) -> int:
        return sum(row.moved for row in self.rows)

    def left(self) -> int:
        return self.delayed + sum(row.left for row in self.rows)

    def stage(self) -> Stage:
        states = {row.state for row in self.rows}
        for state, stage in (
            (State.STUCK, Stage.STUCK),
            (State.CONNECTING, Stage.CONNECTING),
            (State.CONSUMED, Stage.SWITCH_CONSUMERS),
            (State.FULL, Stage.MOVING),
            (State.MOVING, Stage.MOVING),
        ):
            if state in states:
                return stage
        if self.clients:
            return Stage.SWITCH_PUBLISHERS
        return Stage.EMPTYING if self.left() or states - {State.CAUGHT_UP} else Stage.QUIET

    def advice(self, stage: Stage) -> str:
        consumed = [row.queue for row in self.rows if row.state is State.CONSUMED]
        users = sorted({str(client.get("user")) for client in self.clients})
        match stage:
            case Stage.CONNECTING:
                return "Connecting to RabbitMQ."
            case Stage.STUCK:
                is_remote = any(re.match("amqps?://[^/]", row.problem) for row in self.rows)
                hint = " If Leveret has the wrong address for it, give --amqp-uri." * is_remote
                return f"Some messages cannot move, and stay on RabbitMQ until they can.{hint}"
            case Stage.SWITCH_CONSUMERS:
                return (
                    "It is safe to switch the consumers to Leveret. "
                    f"RabbitMQ still has those of {named('queue', consumed)}."
                )
            case Stage.MOVING:
                return "Moving the backlog. Consumers can use Leveret; publishers should wait."
            case Stage.SWITCH_PUBLISHERS:
                return (
                    "It is safe to switch the publishers to Leveret. RabbitMQ still has "
                    f"{counted(len(self.clients), 'connection')}, of {named('user', users)}."
                )
            case Stage.EMPTYING:
                held = f" Its exchanges delay {counted(self.delayed, 'message')}." * bool(
                    self.delayed
                )
                return f"RabbitMQ has no clients, and does not yet report that it is empty.{held}"
            case Stage.QUIET:
                return "RabbitMQ is empty and has no clients. Checking that it stays so."
            case Stage.DONE:
                ending = f"delete vhost '{self.vhost}' there" if self.vhost else "stop RabbitMQ"
                return f"Done: Leveret has all the messages, and it is safe to {ending}."
