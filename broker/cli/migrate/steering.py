"""Keeping a shovel on each of RabbitMQ's queues as they come and go, until it is finished with."""

import time
from collections.abc import Iterator

from leveret.broker.cli.api import Api
from leveret.broker.cli.migrate.copying import Copier
from leveret.broker.cli.migrate.delivery_limits import DeliveryLimits
from leveret.broker.cli.migrate.progress import (
    Progress,
    Row,
    Stage,
    State,
    can_move,
    is_counted_late,
    judge,
    only_delays,
)
from leveret.broker.cli.migrate.shovels import Shovels
from leveret.broker.cli.migrate.source import QueueId, Source, is_temporary, list_queues, recount
from leveret.broker.cli.output import warn

_POLL_S = 2.0
_LAG_S = 15.0
"""RabbitMQ counts a quorum queue every five seconds, and gathers those counts as often."""


class Steering:
    def __init__(self, old: Source, new: Api, copier: Copier, shovels: Shovels) -> None:
        self.losses: list[str] = []
        """Among the definitions that RabbitMQ has gained since the start."""
        self._old = old
        self._new = new
        self._copier = copier
        self._shovels = shovels
        self._limits = DeliveryLimits(old)
        self._known = {QueueId(each["vhost"], each["name"]) for each in copier.export["queues"]}
        self._started: set[QueueId] = set()

    def follow(self, quiet_s: float) -> Iterator[tuple[Stage, Progress]]:
        """It ends with DONE, once all that the migration made is removed."""
        moved, busy_s = -1, time.monotonic()
        while True:
            looked_s, progress = time.monotonic(), self._look()
            stage = progress.stage()
            if stage is not Stage.QUIET or progress.moved() != moved:
                moved, busy_s = progress.moved(), time.monotonic()
            elif looked_s - busy_s >= max(quiet_s, _LAG_S * progress.may_lag):
                break
            yield stage, progress
            time.sleep(min(_POLL_S, quiet_s / 4))
        self._copy_news()
        stop(self._old, self._shovels)
        yield Stage.DONE, progress

    def _look(self) -> Progress:
        clients, there = self._shovels.other_connections(), list_queues(self._old)
        if any(key not in self._known and not is_temporary(there[key]) for key in there):
            self._known.update(there)
            self._copy_news()
        here, statuses = list_queues(self._new), self._shovels.statuses()
        wanted = {
            key: queue
            for key, queue in there.items()
            if can_move(queue, here.get(key))
            and (key in statuses or not (clients and only_delays(queue, here[key])))
        }
        risks = self._limits.lift(there, wanted)
        wanted = {key: queue for key, queue in wanted.items() if key not in risks}
        # Those of an earlier run are set again too, in case it had another --amqp-uri.
        if due := {k: q for k, q in wanted.items() if k not in statuses or k not in self._started}:
            self._shovels.start(due, here)
            self._started.update(due)
            statuses = self._shovels.statuses()
        if idle := {k: s for k, s in statuses.items() if k not in wanted and not s["pending"]}:
            self._shovels.stop(idle, there)
            statuses = {key: status for key, status in statuses.items() if key not in idle}

        if not clients and there.keys() - statuses.keys():
            there = recount(self._old, there)
        rows = [
            judge(key, queue, here.get(key), statuses.get(key), risks.get(key, ""))
            for key, queue in sorted(there.items())
        ]
        rows += [  # Their queues are gone, so they hold the only copies.
            Row(*key, State.MOVING, status["forwarded"], status["pending"])
            for key, status in statuses.items()
            if key not in there
        ]
        may_lag = any(is_counted_late(q, has_shovel=key in statuses) for key, q in there.items())
        return Progress(rows, clients, self._delayed(), self._old.chosen_vhost, may_lag)

    def _delayed(self) -> int:
        if not any(
            each["type"] == "x-delayed-message" for each in self._copier.export["exchanges"]
        ):
            return 0
        return sum(each.get("messages_delayed", 0) for each in self._old.filtered("exchanges"))

    def _copy_news(self) -> None:
        plan = self._copier.plan()
        self._copier.apply(plan)
        self.losses += plan.losses
        for loss in plan.losses:
            warn(f"This will not carry over. {loss}")


def stop(old: Source, shovels: Shovels) -> None:
    shovels.stop(shovels.statuses(), list_queues(old))
    shovels.disconnect()
    DeliveryLimits(old).restore()
