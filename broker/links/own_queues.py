"""The queues that a link has declared for itself at its sources.

Such a queue is named for what it is bound to, so an edit gives the link a new one. The others are
its former queues: each is unbound, emptied into the destination, and only then deleted.
"""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import replace

from pamqp.commands import Queue

from leveret.broker.engine.arguments.queue_types import STREAM
from leveret.broker.links.client import AmqpClient, LinkError
from leveret.broker.links.dialing import Dialer
from leveret.broker.links.record import Record, SourceQueue


class OwnQueues:
    def __init__(
        self,
        record: Record,
        link: str,
        dialer: Dialer,
        unbind: Callable[[AmqpClient, SourceQueue], Awaitable[None]],
        *,
        cleans_up: bool,
        may_be_diverted: bool,
    ) -> None:
        self.current: SourceQueue | None = None
        """The queue that the link's definition names, whether its own or not."""
        self._record = record
        self._link = link
        self._dialer = dialer
        self._unbind = unbind
        self._cleans_up = cleans_up
        self._may_be_diverted = may_be_diverted
        self._errors: dict[SourceQueue, str] = {}

    @property
    def former(self) -> list[SourceQueue]:
        """Oldest first. None is known until the link has reached its source."""
        queues = self._record.queues.get(self._link, []) if self.current else []
        return [queue for queue in queues if queue != self.current]

    def error_of(self, queue: SourceQueue) -> str:
        return self._errors.get(queue, "")

    def choose(self, queue: SourceQueue, *, is_own: bool) -> None:
        self.current = queue
        if is_own:
            self._record.add_queue(self._link, replace(queue, author=self._dialer.author))
        else:
            self._record.remove_queue(self._link, queue)

    def connect(self, queue: SourceQueue) -> AbstractAsyncContextManager[AmqpClient]:
        """The present address and password of a broker are better than those it once had."""
        return self._dialer.connect([(self._current_beside(queue) or queue).uri])

    async def unbind_former(self) -> list[SourceQueue]:
        """Returns those that can be emptied now. Any that is out of reach is kept for later."""
        unbound, errors = [], {}
        for queue in self.former:
            try:
                async with self.connect(queue) as source:
                    if await self._is_abandoned(source, queue):
                        await self._unbind(source, queue)
                        if queue.kind != STREAM:  # That is never empty, and is left as it is.
                            self._check_may_empty(queue)
                            await self._count(source, queue)
                            unbound.append(queue)
                            continue
                self._record.remove_queue(self._link, queue)
            except LinkError as error:
                errors[queue] = self._errors[queue] = str(error)
        self._errors = errors  # Only now, so that a lasting error does not blink at each try.
        return unbound

    async def delete_if_empty(self, queue: SourceQueue) -> bool:
        """Says whether the link is rid of a former queue, which must be unbound."""
        async with self.connect(queue) as source:
            if await self._is_abandoned(source, queue):
                if await self._count(source, queue):
                    return False
                if self._cleans_up:
                    await source.call(Queue.Delete, queue=queue.name)
        self._record.remove_queue(self._link, queue)
        return True

    async def delete(self, queue: SourceQueue) -> None:
        """With whatever is in it, unless another link uses it."""
        if self._cleans_up:
            async with self.connect(queue) as source:
                if not self._record.is_shared(SourceQueue.at(source, queue.name), self._link):
                    await source.call(Queue.Delete, queue=queue.name)

    def _current_beside(self, queue: SourceQueue) -> SourceQueue | None:
        current = self.current
        is_beside = current and (current.site, current.vhost) == (queue.site, queue.vhost)
        return current if is_beside else None

    def _check_may_empty(self, queue: SourceQueue) -> None:
        """Whoever replaces a shovel chooses its destination, so inherits no other user's login."""
        needs_old_login = queue.uri.host and not self._current_beside(queue)
        if needs_old_login and self._may_be_diverted and not self._dialer.may_use(queue.author):
            raise LinkError(
                "it is reached with another user's login, so it is emptied only once that user or "
                "an administrator sets this shovel"
            )

    async def _is_abandoned(self, source: AmqpClient, queue: SourceQueue) -> bool:
        """Whether it exists and no link uses it. Its broker may have been renamed."""
        found = SourceQueue.at(source, queue.name)
        if found == self.current or self._record.is_shared(found, self._link):
            return False
        return await source.exists(Queue.Declare, queue=queue.name)

    async def _count(self, source: AmqpClient, queue: SourceQueue) -> int:
        """A consumer, such as one whose lost connection is yet to time out, may hold more."""
        status = await source.status(queue.name)
        if status.consumer_count:
            raise LinkError(f"{source.uri.shown}: queue '{queue.name}' has another consumer")
        return int(status.message_count)
