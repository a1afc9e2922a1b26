"""Naming the user behind a request in the events and the audit log."""

from collections.abc import Callable
from typing import Any

from leveret.broker.engine.core.events import BROKER, Actor
from leveret.broker.server.runtime import Runtime
from leveret.broker.server.tasks import T, Waking, Work


class Acting(Waking[T]):
    """Await it to do some work as a user. Others have their turns between its steps."""

    def __init__(self, runtime: Runtime, actor: Actor, work: Work[T]) -> None:
        super().__init__(runtime, work)
        self._events = runtime.node.events
        self._actor = actor

    def _step(self, resume: Callable[..., Any], *arguments: object) -> Any:
        self._events.actor = self._actor
        try:
            return resume(*arguments)
        finally:
            self._events.actor = BROKER
