"""The engine on a fake clock, with pages small enough to spill, for short scenarios."""

from leveret.broker.engine.operations.session import Session
from leveret.broker.engine.queues.browse import Browser
from leveret.broker.engine.queues.delivery import resolve_all
from leveret.broker.engine.queues.get_consumer import GetConsumer
from leveret.protocol.content.properties import Properties, Summary
from leveret.protocol.content.strings import make_address
from leveret.storage.disks.memory_disk import MemoryDisk
from leveret.storage.formats.message import Message
from leveret.storage.sizes import Sizes
from support.engine import ManualWorker, add_guest, idle_node

SIZES = Sizes(page_slots=8, unsynced_bytes=20_000, unwritten_bytes=30_000, cache_bytes=10_000)
QUORUM = {"x-queue-type": "quorum"}
TO_DEAD = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}


class Rig:
    """Each message's body is a number. Nothing runs but in `turn`, `settle` and `wait`."""

    def __init__(self, disk=None, sizes=SIZES):
        self.disk, self._sizes = disk or MemoryDisk(), sizes
        self._boot(now_ms=1)

    def _boot(self, now_ms):
        self.worker = ManualWorker()
        self.node = idle_node(self.disk, self.worker, self._sizes, now_ms)
        if self.node.is_new:
            add_guest(self.node)
        self.scheduler, self.store = self.node.scheduler, self.node.store
        self.vhost = self.node.vhosts["/"]
        self.session = Session(self.vhost, self.node.users["guest"])

    def crash(self, down_ms=0):
        """Sync what has been done so far, do no more, and start again."""
        self.store.barrier()
        self._write()
        self._boot(self.scheduler.now_ms + down_ms)

    def spill(self):
        """Bring a checkpoint, which puts every stored message out of memory."""
        self.store.maintenance.request_checkpoint(self.store.barrier())
        self._write()
        for _ in range(2):
            self.store.pager.sweep()

    def _write(self):
        self.store.advance(self.scheduler.now_ms)
        self.worker.run()

    def turn(self, times=1, disk=True, step_ms=10):
        for _ in range(times):
            self.scheduler.now_ms += step_ms
            self.scheduler.release_committed()
            self.scheduler.turn()
            self.store.advance(self.scheduler.now_ms)
            if disk:
                self.worker.run()

    def settle(self):
        """Do all that is due, with the clock standing still."""
        for _ in range(10_000):
            self.turn(step_ms=0)
            is_due = self.scheduler.timers.next_ms() <= self.scheduler.now_ms
            if not (is_due or self.scheduler.has_work()):
                return
        raise AssertionError("the engine never comes to rest")

    def wait(self, duration_ms):
        self.settle()
        self.scheduler.now_ms += duration_ms
        self.settle()

    def declare(self, name, arguments=None, durable=True):
        flags = {"durable": durable, "exclusive": False, "auto_delete": False}
        return self.session.declare_queue(name, arguments or {}, **flags).value

    def delete(self, name):
        return self.session.delete_queue(name, if_unused=False, if_empty=False).value

    def set_policy(self, queue, definition):
        if definition is None:
            self.vhost.parameters.delete("policy", queue)
        else:
            policy = {"pattern": f"^{queue}$", "definition": definition}
            self.vhost.parameters.put("policy", queue, policy)

    def publish(self, key, numbers, exchange="", **fields):
        """Persistent, unless `fields` say otherwise."""
        properties, summary = Properties(), Summary()
        for name, value in {"delivery_mode": 2, **fields}.items():
            properties.put(name, value)
        summary.scan(properties.encode())
        for number in numbers:
            address, now_ms = make_address(exchange, key), self.scheduler.now_ms
            message = Message(address, properties.encode(), b"%d" % number, now_ms)
            producer = self.session.producer
            producer.enqueue(message, producer.admit(message, summary), mandatory=False)

    def get(self, name, count=1):
        """Returns the deliveries, for `resolve`."""
        getter = GetConsumer(self.vhost.queues[name])
        for _ in range(count):
            while not getter.queue.get(getter, lambda: None):
                self.turn(step_ms=0)
        assert len(getter.deliveries) == count
        return getter.deliveries

    def resolve(self, deliveries, outcome):
        self.scheduler.start(resolve_all(self.scheduler, deliveries, outcome))

    def browse(self, name, offset=0):
        browser, pages = Browser(self.vhost.queues[name], offset), []
        while not pages or pages[-1]:
            browser.read(pages.append)
            self.worker.run()
        return [each for page in pages for each in page]

    def numbers(self, name):
        return [int(each.message.body) for each in self.browse(name)]

    def headers(self, name):
        return [Properties(each.message.properties).headers() for each in self.browse(name)]
