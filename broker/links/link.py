"""What shovels and federation links share: a status, and carrying on until they are stopped.

An attempt lasts as long as one connection to the source. Within it, the destination is dialled
again for as long as messages from that connection are held.
"""

import asyncio
import hashlib
import logging
import math
import random
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, suppress
from enum import Enum
from functools import partial
from typing import Any, NamedTuple

from pamqp.commands import Confirm, Queue

from leveret.broker.links.client import AmqpClient, LinkError, ReceivedMessage
from leveret.broker.links.definitions import AckMode
from leveret.broker.links.dialing import Dialer
from leveret.broker.links.intake import Intake
from leveret.broker.links.own_queues import OwnQueues
from leveret.broker.links.record import Hold, Record, SourceQueue
from leveret.broker.links.relay import Relay, Rewrite
from leveret.broker.links.uris import Uri
from leveret.broker.server.certificates import CertificateFile
from leveret.broker.server.runtime import Runtime
from leveret.broker.server.tasks import cancel, spawn
from leveret.protocol.content.errors import AmqpError
from leveret.protocol.content.properties import Properties
from leveret.protocol.content.strings import MAX_SHORT_BYTES, printable, to_bytes
from leveret.protocol.content.tables import Table

log = logging.getLogger("leveret.links")

PERSISTENT = 2
"""The delivery mode for a message that its source stored. No queue may then leave it unstored."""

_MAX_GROWTH = 32
_MAX_DELAY_S = 30.0
_STEADY_S = 10.0
"""An attempt that lasts this long ends the backoff."""
_WIND_DOWN_S = 2.0
_RENEWAL_S = 1.0


class LinkState(Enum):
    STARTING = "starting"
    RUNNING = "running"
    DOWN = "down"
    PAUSED = "paused"


class LinkConfig(NamedTuple):
    """What the definition of any kind of link comes to."""

    key: str
    """What tells it from the other links of its record."""
    title: str
    author: str
    sources: list[Uri]
    destinations: list[Uri]
    ack_mode: AckMode
    prefetch: int
    delay_s: float
    """Before the first retry, or zero for none."""
    has_own_queue: bool
    cleans_up: bool = True
    may_be_diverted: bool = False
    """Whether an edit can give it another destination."""
    only_queue: str | None = None
    """A queue here that takes each message as it is addressed, and refuses it if it is full."""


class Link(ABC):
    plan: object
    """All that defines it. A link is replaced only by one whose plan differs."""

    def __init__(self, runtime: Runtime, record: Record, config: LinkConfig) -> None:
        self.vhost = record.vhost
        self.config = config
        self.state = LinkState.STARTING
        self.since_s = time.time()
        self.last_error = ""
        self.failed_s: float | None = None
        self.failures = 0
        self.relay = Relay(self._note_stuck)
        self._runtime = runtime
        self._record = record
        self._dialer = Dialer(runtime, config.title, config.author)
        self.own_queues = OwnQueues(
            record,
            config.key,
            self._dialer,
            self._unbind,
            cleans_up=config.cleans_up,
            may_be_diverted=config.may_be_diverted,
        )
        self._hold: Hold | None = None
        self._waits_for_former_queues = backoff(config.delay_s or 1)
        self._task: asyncio.Task[None] | None = None
        self._is_stopped = False

    @property
    def pending(self) -> int:
        return len(self.relay.held)

    @property
    def is_paused(self) -> bool:
        return self.state is LinkState.PAUSED

    def certificates(self) -> list[CertificateFile]:
        """As they were at its latest connections."""
        return [each for context in self._dialer.contexts.values() for each in context.in_use()]

    def spares_its_source(self) -> bool:
        """A paused link is a restored copy, whose queues at another broker are the original's."""
        return self.is_paused and any(uri.host for uri in self.config.sources)

    @abstractmethod
    def labels(self) -> dict[str, str]:
        """What tells it from every other link, for metrics."""

    async def run(self) -> None:
        """Return once it is stopped, or has nothing left to do."""
        if self._is_stopped:
            return
        hold = self._record.holds.get(self.config.key)
        if hold is not None and hold.author == self.config.author:
            self._keep(hold)
        self._task = spawn(self._runtime, self._keep_trying(self._attempt, lambda: True))
        await asyncio.gather(self._task, return_exceptions=True)

    def pause(self) -> None:
        """In place of `run`. To resume it, replace it."""
        self.state = LinkState.PAUSED

    def stop(self) -> None:
        if self._task is not None and not self._is_stopped:
            self._task.cancel()
        self._is_stopped = True

    async def retire(self, queues: list[SourceQueue]) -> None:
        """Delete these queues of its own, after it has stopped for good."""
        if self.is_paused:
            queues = [queue for queue in queues if not queue.uri.host]
        if self.config.has_own_queue and self.config.cleans_up and not self.spares_its_source():
            try:
                async with self._dialer.connect(self.config.sources) as source:
                    self.own_queues.current = SourceQueue.at(source, self._own_queue(source))
                    queues = list(dict.fromkeys([self.own_queues.current, *queues]))
            except LinkError as error:
                self._log(logging.WARNING, f"its queue at the source is left behind: {error}")
        for queue in queues:
            try:
                await self.own_queues.delete(queue)
            except LinkError as error:
                self._log(logging.WARNING, f"its queue '{queue.name}' is left behind: {error}")

    @abstractmethod
    async def _attempt(self) -> bool:
        """Connect to the source and carry messages. Says whether its work is done for good."""

    @abstractmethod
    async def _prepare_destination(self, destination: AmqpClient) -> None: ...

    @abstractmethod
    def _rewriter(
        self, source: AmqpClient, queue: SourceQueue, destination: AmqpClient
    ) -> Rewrite: ...

    def _own_queue(self, source: AmqpClient) -> str:
        """This and `_unbind` are for a kind of link that keeps a queue at its source."""
        raise NotImplementedError

    async def _unbind(self, source: AmqpClient, queue: SourceQueue) -> None:
        """Have no more messages come to a queue of its own."""
        raise NotImplementedError

    def _quota(self) -> float:
        return math.inf

    async def _keep_trying(
        self, attempt: Callable[[], Awaitable[bool]], may_retry: Callable[[], bool]
    ) -> None:
        """Until an attempt is done. Raises its LinkError if it may not retry."""
        delays = backoff(self.config.delay_s)
        while True:
            started_s = time.monotonic()
            try:
                if await attempt():
                    return
                continue
            except (LinkError, AmqpError) as error:
                if not may_retry():
                    raise
                self._note_failure(str(error))
            except Exception as bug:
                self._runtime.fail_if_fatal(bug)
                log.exception("%s: internal error", printable(self.config.title))
                self._note_failure("internal error; see the broker's log")
            if not self.config.delay_s:
                await asyncio.Future()  # What it holds stays held, until it is restarted.
            if time.monotonic() - started_s > _STEADY_S:
                delays = backoff(self.config.delay_s)
            await asyncio.sleep(next(delays) * random.uniform(1, 1.2))

    def _choose(self, queue: SourceQueue) -> None:
        """Take from this queue from now on, and let go of copies from any that it has left."""
        self.own_queues.choose(queue, is_own=self.config.has_own_queue)
        if self._hold is None or self._hold.queue not in (queue, *self.own_queues.former):
            self._keep(Hold(queue, self.config.author))

    def _keep(self, hold: Hold) -> None:
        self._hold = self._record.holds[self.config.key] = hold
        self._record.save()
        self.relay.hold(hold.messages)

    async def _empty_former_queues(self) -> None:
        for queue in await self.own_queues.unbind_former():
            consume = partial(Intake.consume, queue=queue.name)
            while self._quota():
                async with self.own_queues.connect(queue) as source:
                    acked = self.relay.acked
                    await self._carry(source, queue, consume, until_length=True)
                    if self.relay.acked == acked and await self.own_queues.delete_if_empty(queue):
                        break

    async def _await_former_queue(self) -> None:
        """Return once one that was out of reach can be emptied."""
        while True:
            await asyncio.sleep(next(self._waits_for_former_queues))
            if await self.own_queues.unbind_former():
                return

    async def _carry(
        self,
        source: AmqpClient,
        queue: SourceQueue,
        consume: Callable[[Intake], Awaitable[None]],
        *,
        until_length: bool = False,
    ) -> bool:
        """Deliver what is held and then `consume`, which marks the link running if it goes on.

        Returns True once the quota is used up, and False to make way for a former queue.
        """
        relay, is_former = self.relay, queue != self.own_queues.current

        async def take() -> None:
            await self._await_held(source, queue)
            quota = self._quota()
            if until_length:
                status = await source.status(queue.name)
                quota = min(quota, status.message_count)
            if not quota:
                return
            ack_mode = "on-confirm" if is_former else self.config.ack_mode
            intake = Intake(source, ack_mode, self.config.prefetch, quota)
            if is_former:  # Some of its messages may have expired since they were counted.
                intake.on_idle = intake.cancel
            if self._hold is not None:
                self._hold.queue = queue
            attached.enter_context(relay.taking_from(intake))
            await consume(intake)
            self._note_running()
            await relay.until(lambda: intake.is_cancelled and intake.has_ended and not relay.held)

        send = partial(self._send, source, queue)
        sending = spawn(self._runtime, self._keep_trying(send, self._holds_from_source))
        others = [taking := spawn(self._runtime, take())]
        if self.own_queues.former and not is_former:
            others.append(spawn(self._runtime, self._await_former_queue()))
        with ExitStack() as attached:
            try:
                endings: list[asyncio.Future[Any]] = [sending, *others, source.failure]
                done, _ = await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
                for ending in done:
                    if isinstance(error := ending.result(), LinkError):
                        raise error
                return taking in done
            finally:
                try:
                    await cancel(*others)
                    await self._wind_down()
                finally:
                    await cancel(sending)

    def _holds_from_source(self) -> bool:
        return self.relay.intake is not None and bool(self.relay.held)

    async def _send(self, source: AmqpClient, queue: SourceQueue) -> bool:
        """For as long as one connection to the destination lasts. Raises LinkError."""
        relay, config = self.relay, self.config
        async with self._dialer.connect(config.destinations, config.only_queue) as destination:
            await self._prepare_destination(destination)
            await destination.call(Confirm.Select)
            forwarded, has_failed = relay.forwarded, destination.failure.done
            with relay.sending_to(destination, self._rewriter(source, queue, destination)):
                if relay.held:  # It was refused before, so a connection alone proves nothing.
                    await relay.until(lambda: relay.forwarded > forwarded or relay.is_stalled)
                    if not has_failed():
                        self._note_running()
                raise await asyncio.shield(destination.failure)

    async def _await_held(self, source: AmqpClient, queue: SourceQueue) -> None:
        """Wait for a destination that has taken all that is held."""
        relay = self.relay
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_RENEWAL_S):
                    return await relay.until(lambda: not relay.is_stalled and not relay.held)
            # With no consumer, a queue with `x-expires` needs this to stay.
            await source.exists(Queue.Declare, queue=queue.name)

    async def _wind_down(self) -> None:
        """Wait for the last deliveries and confirms, so that none goes back or arrives twice."""
        relay, intake = self.relay, self.relay.intake

        def is_over() -> bool:
            has_all = intake is None or intake.has_ended
            if relay.is_stalled:
                return has_all or (intake is not None and intake.source.is_paused)
            return has_all and not relay.held

        if intake is not None:
            intake.cancel()
            relay.flush()
        with suppress(TimeoutError):
            async with asyncio.timeout(_WIND_DOWN_S):
                await relay.until(is_over)

    def _note_stuck(self, delivery: ReceivedMessage | None) -> None:
        if self._hold is not None:
            self._record.note_stuck(self._hold, delivery)

    def _site_name(self) -> str:
        """This broker's cluster name, fixed from now on: its queues elsewhere are named by it."""
        name, parameters = self._runtime.hub.cluster_name(), self._runtime.node.global_parameters
        if parameters.values.get("cluster_name") != name:
            parameters.put("cluster_name", name)
        return name

    def _note_running(self) -> None:
        if self.state is not LinkState.RUNNING:
            self.state, self.since_s = LinkState.RUNNING, time.time()
            self._log(logging.INFO, "running")

    def _note_failure(self, problem: str) -> None:
        is_news = self.state is not LinkState.DOWN or problem != self.last_error
        if is_news and not self._runtime.node.stopping:
            self._log(logging.WARNING, problem)
            self.since_s = time.time()
        self.state, self.last_error = LinkState.DOWN, problem
        self.failed_s = time.time()
        self.failures += 1

    def _log(self, level: int, text: str) -> None:
        log.log(level, "%s", printable(f"{self.config.title} in vhost '{self.vhost.name}': {text}"))


def backoff(first_s: float) -> Iterator[float]:
    delay_s, last_s = first_s, max(first_s, min(first_s * _MAX_GROWTH, _MAX_DELAY_S))
    while True:
        yield delay_s
        delay_s = min(2 * delay_s, last_s)


def disarm_copies(properties: Properties) -> None:
    """For a message that is given a new route, which its old extra keys are no part of."""
    if keys := properties.header_items("CC"):
        properties.put_header_items("x-original-cc", keys)
    properties.remove_header("CC")
    properties.remove_header("BCC")


async def ensure_queue(client: AmqpClient, name: str, arguments: Table) -> None:
    """One that exists is taken as it is, whatever its arguments."""
    if not await client.exists(Queue.Declare, queue=name):
        await client.call(Queue.Declare, queue=name, durable=True, arguments=arguments)


def fitted(name: str) -> str:
    """A name made of others, shortened if need be so that it and a suffix fit a short string."""
    raw = to_bytes(name)
    if len(raw) <= MAX_SHORT_BYTES - 2:
        return name
    return f"{raw[:200].decode(errors='ignore')} {hashlib.sha256(raw).hexdigest()[:16]}"
