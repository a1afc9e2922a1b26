"""Bindings whose queue or exchange has been deleted. They route nothing, and go in slices.

If the deletion's own operation cannot remove them all, it stores a mark that makes a restart drop
the rest. The mark goes by name, so a successor of that name gets no binding until they have gone.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, final

from leveret.broker.engine.core import costs
from leveret.broker.engine.core.resource import Resource
from leveret.broker.engine.core.scheduler import Task
from leveret.broker.engine.routing.binding import Binding
from leveret.broker.engine.vhosts import records

if TYPE_CHECKING:
    from leveret.broker.engine.vhosts.vhost import VirtualHost


@final
class _Remains:
    def __init__(self, deleted: Resource, bindings: list[Binding]) -> None:
        self.deleted = deleted
        self.bindings = bindings
        self.waiters: list[Callable[[], None]] = []


@final
class VoidBindings(Task):
    def __init__(self, vhost: VirtualHost) -> None:
        super().__init__(vhost.scheduler)
        self.remains: dict[tuple[str, str], _Remains] = {}
        """By the kind and name of what was deleted."""
        self._vhost = vhost
        self._unmarked: list[_Remains] = []

    def describe(self) -> str:
        return f"the bindings of what was deleted in vhost '{self._vhost.name}'"

    def add(self, deleted: Resource, bindings: list[Binding]) -> None:
        """Call `run` before the operation ends."""
        if bindings:
            remains = self.remains[_name(deleted)] = _Remains(deleted, bindings)
            self._unmarked.append(remains)

    def make_way(self, binding: Binding, retry: Callable[[], None] | None) -> bool:
        """For a new binding. Given `retry`, it may say False and call that later."""
        for end in (binding.source, binding.destination):
            remains = self.remains.get(_name(end))
            if remains is not None and retry is not None:
                remains.waiters.append(retry)
                return False
            while remains is not None and remains.bindings:
                self._remove_next(remains)
        return True

    def run(self) -> None:
        count = self._vhost.shared.commit_budget // costs.DEFINITION + 1
        while self.remains and count > 0:
            self._remove_next(self.remains[next(reversed(self.remains))])
            count -= 1
        self._mark()
        self._vhost.routes.has_void_bindings = bool(self.remains)
        if self.remains:
            self.wake()

    def _remove_next(self, remains: _Remains) -> None:
        self._vhost.remove_binding(remains.bindings.pop())
        if not remains.bindings:
            del self.remains[_name(remains.deleted)]
            records.forget_void_mark(remains.deleted)
            for retry in remains.waiters:
                retry()

    def _mark(self) -> None:
        while self._unmarked:
            remains = self._unmarked.pop()
            if remains.bindings:
                records.save_void_mark(remains.deleted)
            for binding in remains.bindings:
                if _would_show(binding):
                    self._vhost.remove_binding(binding)


def _would_show(binding: Binding) -> bool:
    """It could be chosen for a message, or keep its exchange from being deleted."""
    source = binding.source
    return not source.deleted and (source.auto_delete or source.router.chooses_one)


def _name(resource: Resource) -> tuple[str, str]:
    return resource.kind, resource.name
