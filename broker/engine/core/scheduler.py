"""Sharing the event loop: the engine's work is put off, batched, and done in bounded turns.

Publishing and acking only mark a queue as having work. It then runs once for all that a turn's
reads brought. Work is paid for from `budget`, by the prices in `costs`, and whoever finds it spent
stops and carries on next turn.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Final, TypeVar, final

from mypy_extensions import i64

from leveret.broker.engine.core import costs
from leveret.broker.engine.core.timers import Timer, Timers
from leveret.storage.store import Store

T = TypeVar("T")

_FIRST_SLICE: Final = 64
_ROOM_POLL_MS: Final = 1000


class Task:
    """Something that is woken when it may have work, and then run."""

    def __init__(self, scheduler: Scheduler) -> None:
        self.scheduler = scheduler
        self.awake = False
        self._timer: Timer | None = None

    def describe(self) -> str:
        """For the log, should it fail."""
        raise NotImplementedError

    def run(self) -> None:
        """Work until the budget is spent. A task that leaves it spent is run again."""
        raise NotImplementedError

    def wake(self) -> None:
        if not self.awake:
            self.awake = True
            self.scheduler.woken.append(self)

    def wake_by(self, due_ms: int) -> None:
        """At this time, unless it is already to be woken earlier."""
        if self._timer is None:
            self._timer = Timer(self.scheduler.timers, self.wake)
        self._timer.fire_by(due_ms)

    def cancel_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None  # The two would be a cycle, which only the garbage collector frees.

    def run_now(self) -> None:
        try:
            self.run()
        except Exception as error:
            error.add_note(f"This was in the turn of {self.describe()}.")
            raise

    def run_on_credit(self) -> None:
        """Run now, and take at least one step even if the budget is spent."""
        debt = max(0, 1 - self.scheduler.budget)
        self.scheduler.budget += debt
        self.run_now()
        self.scheduler.budget -= debt


@final
class Scheduler:
    def __init__(self, store: Store, now_ms: int) -> None:
        self.now_ms = now_ms
        """The wall clock, which stands still during a turn."""
        self.budget: i64 = costs.TURN_BUDGET
        self.enqueued: i64 = 0
        """Messages that reads have brought, which tasks may deliver beyond their budget."""
        self.woken: list[Task] = []
        self.tasks_run = 0
        """While this stands still, no queue has gained a ready message or lost one."""
        self.timers = Timers()
        self._store = store
        self._spare = costs.TURN_BUDGET  # What tasks may yet spend before the next turn.
        self._stalled: dict[Task, None] = {}
        self._jobs: deque[Iterator[None]] = deque()
        self._commit_waiters: deque[tuple[int, Callable[[], None]]] = deque()

    def due_after(self, delay_ms: int) -> int:
        """A time that is sure to be a whole delay away, though `now_ms` is rounded down."""
        return self.now_ms + delay_ms + 1

    def start(self, job: Iterator[None]) -> bool:
        """Run a generator that yields until the next turn. Says whether it is done already."""
        for _ in job:
            self._jobs.append(job)
            return False
        return True

    def should_yield(self, done: int) -> bool:
        """For a job that has done this many items. An ordinary one is done as it starts."""
        return self.budget <= 0 and (done >= _FIRST_SLICE or self.is_overdrawn())

    def is_overdrawn(self) -> bool:
        return self.budget < -costs.TURN_BUDGET

    def each(self, items: Iterable[T], cost: int) -> Iterator[T | None]:
        """For a job: the items, each charged for, with a None wherever it should yield."""
        for done, item in enumerate(items):
            if self.should_yield(done):
                yield None
            self.budget -= cost
            yield item

    def must_wait_for_disk(self, task: Task) -> bool:
        """Back-pressure on the broker's own publishing. If so, it is woken when that has passed."""
        if self._store.is_behind():
            self._stalled[task] = None
            return True
        return False

    def must_wait_for_room(self, task: Task) -> bool:
        """For publishing that no client awaits: it also waits for its queues to be drained."""
        if self._store.is_index_full:
            task.wake_by(self.now_ms + _ROOM_POLL_MS)
            return True
        return self.must_wait_for_disk(task)

    def after_commit(self, position: int, action: Callable[[], None]) -> None:
        """Call `action` in a turn after the log is committed up to `position`."""
        self._commit_waiters.append((position, action))

    def release_committed(self) -> None:
        waiters = self._commit_waiters
        while waiters and waiters[0][0] <= self._store.committed():
            waiters.popleft()[1]()
        if self._stalled and not self._store.is_behind():
            stalled, self._stalled = self._stalled, {}
            for task in stalled:
                task.wake()

    def catch_up(self) -> None:
        """Amid a connection's input, run the woken tasks, at no cost to its allowance."""
        allowance, self.budget = self.budget, self._spare
        self._run_tasks()
        self._spare, self.budget = self.budget, allowance

    def turn(self) -> None:
        """Give timers, jobs and tasks a budget each, and leave one for the reads that follow."""
        enqueued = self.enqueued
        self.budget = costs.TURN_BUDGET
        while self.budget > 0 and self.timers.fire_next(self.now_ms):
            self.budget -= costs.TIMER
        self.budget = costs.TURN_BUDGET
        waiting = len(self._jobs)  # Each runs once, as it may be waiting for a task.
        while self.budget > 0 and waiting:
            waiting -= 1
            self.start(self._jobs.popleft())
        self.budget, self.enqueued = costs.TURN_BUDGET, enqueued
        self._run_tasks()
        self.budget = self._spare = costs.TURN_BUDGET

    def has_work(self) -> bool:
        may_resume = bool(self._stalled) and not self._store.is_behind()
        return bool(self.woken) or bool(self._jobs) or may_resume

    def awaits_disk(self) -> bool:
        """Whether a task will go on once the disk has caught up, which a full one may never."""
        return bool(self._stalled) and not self._store.space.full

    def _run_tasks(self) -> None:
        """While the budget lasts. A task that it cuts short goes to the back."""
        self.budget += self.enqueued
        done = 0
        while done < len(self.woken) and self.budget > 0:
            task = self.woken[done]
            done += 1
            task.awake = False
            task.run_now()
            if self.budget <= 0:
                task.wake()
            self.budget -= costs.TASK
        if done:
            self.tasks_run += done
            self.woken = self.woken[done:]
        self.enqueued = 0  # What tasks enqueue earns nothing, or the budget would feed itself.
