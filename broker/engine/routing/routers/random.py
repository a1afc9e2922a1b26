"""Exchanges that give each message to one of their bindings, chosen by chance."""

from random import randrange
from typing import ClassVar, final

from leveret.broker.engine.messages.lazy_properties import LazyProperties
from leveret.broker.engine.queues.queue import Queue
from leveret.broker.engine.routing.binding import Binding
from leveret.broker.engine.routing.routers.base import Router
from leveret.protocol.content.errors import precondition_failed


class RandomRouter(Router):
    """Keys mean nothing."""

    chooses_one: ClassVar[bool] = True

    def __init__(self) -> None:
        self._bindings: list[Binding] = []
        self._indexes: dict[Binding, int] = {}

    def add(self, binding: Binding) -> None:
        self._indexes[binding] = len(self._bindings)
        self._bindings.append(binding)

    def remove(self, binding: Binding) -> None:
        index, last = self._indexes.pop(binding), self._bindings.pop()
        if last is not binding:
            self._bindings[index], self._indexes[last] = last, index

    def match(self, key: str, lazy: LazyProperties, found: list[Binding]) -> int:
        if self._bindings and not found:
            lazy.is_cacheable = False
            found.append(self._bindings[randrange(len(self._bindings))])
        return 0


@final
class LocalRandomRouter(RandomRouter):
    """Every queue is on this node, so it differs only in refusing what RabbitMQ does."""

    def add(self, binding: Binding) -> None:
        queue = binding.destination
        if binding.key:
            raise precondition_failed(f"binding key '{binding.key}' must be empty")
        if not isinstance(queue, Queue) or not queue.type.allows_local_random:
            raise precondition_failed(f"cannot bind {queue.describe()}: it is no classic queue")
        super().add(binding)
