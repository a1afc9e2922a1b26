"""What `leveret.broker.server` is to a real broker: a clock, workers, and a loop of turns."""

from collections import Counter, deque
from functools import partial

from leveret.broker.engine.node.node import Node
from leveret.broker.hub.hub import Hub
from leveret.broker.hub.limits import Limits
from leveret.storage.disks.disk import Workers
from leveret.storage.sizes import Sizes
from leveret.storage.store import Store
from simulation.disk import ROOMY, Crash, SimulatedDisk
from support.engine import add_guest

_EPOCH_MS = 1_700_000_000_000
_PATIENCE_STEPS = 20_000
_AUDIT_BYTES = 10_000


def tiny_sizes(random):
    """Small enough that a few messages spill a page, roll a segment and bring a checkpoint."""
    return Sizes(
        page_slots=random.choice([1, 3, 8]),
        page_bytes=random.choice([300, 1000]),
        discard_pages=1,
        part_slots=300,
        compaction_pages=32,
        segment_bytes=random.choice([200, 1500]),
        checkpoint_bytes=random.choice([400, 3000]),
        unsynced_bytes=random.choice([500, 5000]),
        unwritten_bytes=random.choice([800, 3000, 60_000]),
        cache_bytes=random.choice([500, 20_000]),
        garbage_bytes=random.choice([100, 1000]),
        reserve_bytes=random.choice([100, 2000]),
    )


class Timeline:
    """Actions that happen in order, each after a seeded delay."""

    def __init__(self, machine):
        self.paused = False
        self._machine = machine
        self._slowest_ms = machine.random.choice([1, 5, 50, 400])
        self._actions = deque()

    def add(self, action):
        delay_ms = self._machine.random.choice([0, 0, 1, self._slowest_ms])
        self._actions.append((self._machine.now_ms + delay_ms, action))

    def due_ms(self):
        return self._actions[0][0] if self._actions and not self.paused else float("inf")

    def run_next(self):
        self.paused = True
        self._actions.popleft()[1]()
        self.paused = False


class SimulatedWorker:
    def __init__(self, machine):
        self.thread = Timeline(machine)
        self.completions = Timeline(machine)

    def submit(self, work, done):
        self.thread.add(lambda: self.completions.add(partial(done, work())))


class Machine:
    def __init__(self, random, sizes):
        self.random = random
        self.sizes = sizes
        self.now_ms = 0
        self.disk = SimulatedDisk(random)
        self.disk.step = self._in_disk_operation
        self.fuse = None
        """How many more disk operations pass before one crashes."""
        self.may_crash = True
        """Whether a step may end this life."""
        self.full_until_ms = 0
        self.seen = Counter()
        """What has happened, so that a test can tell that the rare paths were taken."""
        self.backups = []
        """A full one, and those that add to it."""
        self.workers = ()
        self._turn_ms = 0

    def boot(self):
        """Recover, and run no turn yet."""
        self.workers = Workers(*(SimulatedWorker(self) for _ in Workers._fields))
        self.store = Store(self.disk, self.workers, self.sizes)
        self.node = Node(self.store, _EPOCH_MS + self.now_ms)
        self.node.commit_budget = self.random.choice([0, 0, 2, 5, self.node.commit_budget])
        self.node.fanout_width = self.random.choice([1, 2, self.node.fanout_width])
        self.node.audit_log.start(_AUDIT_BYTES)
        if self.node.is_new:
            add_guest(self.node)
        self.hub = Hub(self.node, Limits(disk_free_bytes=0), {}, self.now_ms)
        self.wake()

    def wake(self):
        self._turn_ms = self.now_ms

    def step(self):
        """Move the clock to the next thing that happens, and let it."""
        timelines = [line for each in self.workers for line in (each.thread, each.completions)]
        self.now_ms = max(self.now_ms, min(self._turn_ms, *(each.due_ms() for each in timelines)))
        if self.now_ms >= self.full_until_ms:
            self.disk.capacity = ROOMY
        self.hub.set_clocks(self.now_ms, _EPOCH_MS + self.now_ms)
        due = [each for each in timelines if each.due_ms() <= self.now_ms]
        chosen = self.random.choice([*due, None] if self._turn_ms <= self.now_ms else due)
        if chosen is None:
            self._turn_ms = self.now_ms + self.hub.turn()
        else:
            chosen.run_next()
            self.wake()

    def run_until(self, condition):
        for _ in range(_PATIENCE_STEPS):
            if condition():
                return
            self.step()
        raise AssertionError("the broker makes no progress")

    def run_for(self, duration_ms):
        end_ms = self.now_ms + duration_ms
        self.run_until(lambda: self.now_ms >= end_ms)

    def checkpoint(self):
        position = self.store.barrier()
        self.store.maintenance.request_checkpoint(position)
        self.wake()
        self.run_until(lambda: self.store.maintenance.checkpoint.position >= position)

    def run_until_idle(self):
        """Until only time, or the disk, can bring the engine more work."""
        scheduler, pager = self.node.scheduler, self.store.pager
        self.run_until(
            lambda: self._turn_ms > self.now_ms and not (scheduler.has_work() or pager.is_loading())
        )

    def _in_disk_operation(self, operation):
        if self.fuse == 0:
            self.fuse = None
            self.seen[f"crash in {operation}"] += 1
            raise Crash
        if self.fuse is not None:
            self.fuse -= 1
        # Workers are threads, so one's work can fall in the middle of another's.
        if any(worker.thread.paused for worker in self.workers):
            thread = self.random.choice(self.workers).thread
            if thread.due_ms() <= self.now_ms:
                thread.run_next()
