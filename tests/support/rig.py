"""The engine on a fake clock, with pages small enough to spill, for short scenarios."""

from contextlib import contextmanager
from typing import NamedTuple

import pytest

from leveret.broker.engine.history.search import Query
from leveret.broker.engine.messages.filters import MessageFilter
from leveret.broker.engine.operations.looking_back import LookUp
from leveret.broker.engine.operations.rewind import Rewind
from leveret.broker.engine.operations.session import Session
from leveret.broker.engine.queues.base import REFUSED
from leveret.broker.engine.queues.browse import Browser
from leveret.broker.engine.queues.delivery import ACK, Delivery, resolve_all
from leveret.broker.engine.queues.get_consumer import GetConsumer
from leveret.broker.engine.vhosts.commit import CommitListener
from leveret.protocol.content.errors import AmqpError
from leveret.protocol.content.properties import Properties, Summary
from leveret.protocol.content.strings import make_address, split_address
from leveret.storage.disks.memory_disk import MemoryDisk
from leveret.storage.formats.message import Message
from leveret.storage.sizes import Sizes
from support.amqp_wire import encode_properties
from support.engine import ManualWorker, add_guest, idle_node

SIZES = Sizes(page_slots=8, unsynced_bytes=20_000, unwritten_bytes=30_000, cache_bytes=10_000)
QUORUM = {"x-queue-type": "quorum"}
STREAM = {"x-queue-type": "stream"}
TO_DEAD = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}
MINUTE_MS = 60_000
HOUR_MS = 60 * MINUTE_MS

_MAX_TURNS = 10_000


@contextmanager
def refusal(code, reason=""):
    """The block is refused with this reply code, for a reason that starts with these words."""
    with pytest.raises(AmqpError) as caught:
        yield caught
    assert (caught.value.reply, caught.value.reason[: len(reason)]) == (code, reason)


def dead_letters_to(queue):
    return {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue}


def numbers(received):
    return [each.number for each in received]


class Received(NamedTuple):
    number: int
    headers: dict
    redelivered: bool
    exchange: str
    key: str
    delivery: Delivery


class Subscriber:
    """A client's consumer. Compiled classes take no interpreted subclass, so it holds one."""

    def __init__(self, rig, consumer):
        self._rig, self._consumer = rig, consumer

    def take(self):
        """Let the engine come to rest, and return what has arrived since the last call."""
        self._rig.settle()
        return _collect(self._consumer)

    def numbers(self):
        return numbers(self.take())

    def cancel(self):
        """What it holds stays unacknowledged."""
        self._consumer.queue.unsubscribe(self._consumer)


class Rig:
    """Each message's body is a number.

    The clock moves only in `turn` and `wait`. Queues run only in those, in `settle`, and in what
    takes messages: `fetch`, `drain` and `Subscriber.take`. It acts as the user of `session`.
    """

    def __init__(self, disk=None, sizes=SIZES):
        self.disk, self._sizes = disk or MemoryDisk(), sizes
        self._boot(now_ms=1)

    # The broker's life.

    def crash(self, down_ms=0):
        """Sync what has been done so far, do no more, and start again."""
        self.store.barrier()
        self._write()
        self._boot(self.scheduler.now_ms + down_ms)

    def restart(self, down_ms=0):
        """Stop as the daemon does on SIGTERM, and start again."""
        self.node.stopping = True
        self.node.histories.note_stop()
        self._run_until(self.store.wind_down)
        self.store.close()
        self._boot(self.scheduler.now_ms + down_ms)

    def spill(self):
        """Bring a checkpoint, which puts every stored message out of memory."""
        self.store.maintenance.request_checkpoint(self.store.barrier())
        self._write()
        for _ in range(2):
            self.store.pager.sweep()

    # Time.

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
        self._run_until(self._is_at_rest)

    def wait(self, duration_ms):
        """Jump ahead, as if the broker had been too busy for its timers meanwhile."""
        self.settle()
        self.scheduler.now_ms += duration_ms
        self.settle()

    # Topology.

    def open_session(self, user="guest", vhost="/"):
        return Session(self.node.vhosts[vhost], self.node.users[user])

    def declare(self, name, arguments=None, durable=True, exclusive=False, auto_delete=False):
        flags = {"durable": durable, "exclusive": exclusive, "auto_delete": auto_delete}
        return self.session.declare_queue(name, arguments or {}, **flags).value

    def delete(self, name, if_unused=False, if_empty=False):
        return self.session.delete_queue(name, if_unused=if_unused, if_empty=if_empty).value

    def purge(self, name):
        self.settle()
        return self.session.purge_queue(name).value

    def declare_exchange(self, name, kind="direct", arguments=None, **flags):
        flags = {"durable": True, "auto_delete": False, "internal": False} | flags
        return self.session.declare_exchange(name, kind, arguments or {}, **flags).value

    def delete_exchange(self, name, if_unused=False):
        self.session.delete_exchange(name, if_unused=if_unused)

    def bind(self, source, destination, key="", arguments=None, kind="queue"):
        self.session.bind(source, kind, destination, key, arguments or {})

    def unbind(self, source, destination, key="", arguments=None, kind="queue"):
        self.session.unbind(source, kind, destination, key, arguments or {})

    def set_policy(self, name, definition):
        """For the queue or exchange of this name alone. None deletes the policy."""
        if definition is None:
            self.vhost.parameters.delete("policy", name)
        else:
            policy = {"pattern": f"^{name}$", "definition": definition}
            self.vhost.parameters.put("policy", name, policy)

    # Messages in.

    def publish(self, key, numbers, exchange="", size=0, within=None, **fields):
        """Returns what each confirm would say, unless they are `within` a transaction.

        They are persistent, unless `fields` say otherwise. Zeros pad each body to `size`.
        """
        properties, summary = encode_properties(**{"delivery_mode": 2} | fields), Summary()
        summary.scan(properties)
        producer, confirms = self.session.producer, []
        for number in numbers:
            body = (b"%d" % number).zfill(size)
            message = Message(make_address(exchange, key), properties, body, self.scheduler.now_ms)
            queues = producer.admit(message, summary)
            if within is None:
                confirms.append(not producer.enqueue(message, queues, mandatory=False) & REFUSED)
            else:
                within.add_message(message, queues, mandatory=False)
        return confirms

    # Messages out.

    def subscribe(self, name, arguments=None, prefetch=0, prefetch_bytes=0, exclusive=False):
        consumer = GetConsumer(self.session.queue_to_read(name))
        consumer.polls, consumer.exclusive = False, exclusive
        consumer.arguments = arguments or {}
        consumer.priority = consumer.arguments.get("x-priority", 0)
        consumer.prefetch_count, consumer.prefetch_bytes = prefetch, prefetch_bytes
        consumer.queue.subscribe(consumer)
        return Subscriber(self, consumer)

    def get(self, name, count=1):
        """Returns the deliveries, for `resolve`."""
        taken = [self._poll(name) for _ in range(count)]
        assert None not in taken
        return [each.delivery for each in taken]

    def fetch(self, name):
        """The next message, unacknowledged, or None."""
        self.settle()
        return self._poll(name)

    def drain(self, name):
        """Take and acknowledge all that is ready, and return the numbers."""
        found = []
        while received := self.fetch(name):
            found.append(received.number)
            self.answer(received, ACK)
        return found

    def answer(self, received, outcome):
        self.resolve([received.delivery], outcome)

    def resolve(self, deliveries, outcome):
        resolve_all(self.vhost, deliveries, outcome, lambda: None)

    def commit(self, transaction):
        commit = transaction.commit(CommitListener())
        if not commit.is_done:
            self._run_until(lambda: commit.is_done)
        return commit

    # Looking, without taking.

    def browse(self, name, offset=0):
        return self.read_all(Browser(self.vhost.queues[name], offset))

    def read_all(self, browser):
        pages = []
        while not browser.is_done():
            browser.read(pages.append)
            self.worker.run()
        return [each for page in pages for each in page]

    def numbers(self, name):
        return [int(each.message.body) for each in self.browse(name)]

    def headers(self, name):
        return [Properties(each.message.properties).headers() for each in self.browse(name)]

    def look_up(self, may_read=lambda queue: True, **query):
        found = LookUp(self.vhost, Query(**query), may_read)
        self._run_until(lambda: found.search.is_done)
        return found

    def rewind(self, name, destination=None, alarm=lambda: "", **conditions):
        """Returns the job, ended."""
        job = Rewind(self.session, name, destination, alarm, MessageFilter(**conditions))
        self._run_until(lambda: job.state != "running")
        return job

    def _boot(self, now_ms):
        self.worker = ManualWorker()
        self.node = idle_node(self.disk, self.worker, self._sizes, now_ms)
        if self.node.is_new:
            add_guest(self.node)
        self.scheduler, self.store = self.node.scheduler, self.node.store
        self.vhost = self.node.vhosts["/"]
        self.session = self.open_session()

    def _write(self):
        self.store.advance(self.scheduler.now_ms)
        self.worker.run()

    def _run_until(self, condition):
        for _ in range(_MAX_TURNS):
            self.turn(step_ms=0)
            if condition():
                return
        raise AssertionError("the engine never comes to rest")

    def _is_at_rest(self):
        self.scheduler.release_committed()
        is_due = self.scheduler.timers.next_ms() <= self.scheduler.now_ms
        return not (is_due or self.scheduler.has_work())

    def _poll(self, name):
        getter = GetConsumer(self.session.queue_to_read(name))
        while not getter.queue.get(getter, lambda: None):
            self.turn(step_ms=0)
        return next(iter(_collect(getter)), None)


def _collect(consumer):
    arrived = zip(consumer.messages, consumer.deliveries, strict=True)
    consumer.messages, consumer.deliveries = [], []
    return [
        Received(
            int(message.body),
            Properties(message.properties).headers(),
            redelivered,
            *split_address(message.address),
            delivery,
        )
        for (message, redelivered, _), delivery in arrived
    ]
