"""Publishers and consumers on every node of a cluster, and a check of all that they saw.

Each node has clients of its own, which never give up on it. So a leader that has been replaced
still has publishers, and any confirm that it sends them counts as a promise.
"""

import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass, field
from itertools import count, islice, product, zip_longest

from support.amqp_client import Connection, ConnectionClosedError
from support.cluster import patiently

EXCHANGE = "entries"
LEDGER, WORK, STREAM = "ledger", "work", "stream"
"""All get every persistent message. Only WORK is consumed before the end."""
_WINDOW = 100
_TRANSIENT = b"transient"


def body_of(number):
    """A body that names itself, and is now and then large enough to span frames."""
    size = 150_000 if number % 499 == 0 else number % 700
    return b"%d:" % number + random.Random(number).randbytes(size)


@dataclass
class History:
    sent: set = field(default_factory=set)
    confirmed: set = field(default_factory=set)
    received: dict = field(default_factory=lambda: {LEDGER: [], WORK: [], STREAM: []})
    garbled: list = field(default_factory=list)

    def receive(self, queue, body):
        name = body.partition(b":")[0]
        if name.isdigit() and body == body_of(int(name)):
            self.received[queue].append(int(name))
        elif body != _TRANSIENT:
            self.garbled.append(body[:40])

    def violations(self):
        """By kind, some of the messages that break a promise."""
        ledger, stream = self.received[LEDGER], self.received[STREAM]
        found = {
            "garbled": self.garbled,
            "repeated": [number for number, times in Counter(ledger).items() if times > 1],
            "not alike in a fan-out": [a or b for a, b in zip_longest(ledger, stream) if a != b],
        }
        for queue, numbers in self.received.items():
            found[f"lost from {queue}"] = self.confirmed - set(numbers)
            found[f"invented in {queue}"] = set(numbers) - self.sent
        return {kind: sorted(culprits)[:10] for kind, culprits in found.items() if culprits}


class Traffic:
    """Runs for the length of a `with` block, any number of times."""

    def __init__(self, cluster, vhost="/", burst=10, pause_s=0.02):
        """Each publisher sends `burst` messages at once. Clients share the GIL with any relays."""
        self.history = History()
        self.last_confirmed = dict.fromkeys(cluster.nodes, -1)
        self._cluster, self._vhost, self._burst, self._pause_s = cluster, vhost, burst, pause_s
        self._numbers = count(1)
        self._is_running = False
        patiently(self._declare, "the queues")

    def __enter__(self):
        self._is_running = True
        jobs = list(product((self._publish, self._consume), self._cluster.nodes))
        self._threads = ThreadPoolExecutor(len(jobs))
        self._clients = [self._threads.submit(self._persist, *job) for job in jobs]
        return self

    def __exit__(self, *_):
        self._is_running = False
        self._threads.shutdown()
        for client in self._clients:
            client.result()

    def await_confirms(self, more=50, besides=None):
        """Wait until a node has confirmed messages that are yet to be sent, and return it."""
        target = next(self._numbers) + more
        nodes = self._cluster.others(besides)
        return patiently(
            lambda: next((node for node in nodes if self.last_confirmed[node] >= target), None),
            "confirms",
        )

    def audit(self):
        """Once the traffic has stopped: empty the queues, and return the history's violations."""
        connection = self._cluster.leader().connect(vhost=self._vhost)
        for queue in (LEDGER, WORK, STREAM):
            channel = connection.channel(confirm=True)
            channel.put(queue, "end", delivery_mode=2)
            channel.qos(1000)
            channel.consume(queue, {"x-stream-offset": "first"} if queue == STREAM else None)
            while (message := channel.delivery()).body != b"end":
                self.history.receive(queue, message.body)
                if message.delivery_tag % 500 == 0:
                    channel.ack(message, multiple=True)
        return self.history.violations()

    def _declare(self):
        """A handover may interrupt it, as the nodes of a new cluster spread their shards."""
        with (
            suppress(EOFError, ConnectionClosedError),
            closing(self._cluster.leader().connect(vhost=self._vhost)) as connection,
        ):
            channel = connection.channel()
            channel.exchange("fanout", name=EXCHANGE, durable=True)
            for queue, kind in {LEDGER: "classic", WORK: "classic", STREAM: "stream"}.items():
                channel.bind(channel.queue({"x-queue-type": kind}, queue, durable=True), EXCHANGE)
            return True
        return False

    def _persist(self, work, node):
        while self._is_running:
            with suppress(OSError, EOFError, ConnectionClosedError):
                connection = Connection(node.url_for(vhost=self._vhost))
                with connection.socket:
                    work(connection.handshake().channel(), node)
                    connection.close()
            time.sleep(0.1 + self._pause_s)

    def _publish(self, channel, node):
        channel.call("confirm.select")
        tags, in_flight = count(1), {}
        while self._is_running:
            if len(in_flight) < _WINDOW:
                for number in islice(self._numbers, self._burst):
                    self.history.sent.add(number)
                    in_flight[next(tags)] = number
                    channel.publish(EXCHANGE, "", body_of(number), delivery_mode=2)
                next(tags)
                channel.put(LEDGER if number % 3 else WORK, _TRANSIENT)
            for confirm in _arrivals(channel, self._pause_s):
                assert confirm.name == "basic.ack"
                last = confirm.delivery_tag
                for tag in [t for t in in_flight if t == last or (confirm.multiple and t < last)]:
                    self.last_confirmed[node] = in_flight.pop(tag)
                    self.history.confirmed.add(self.last_confirmed[node])

    def _consume(self, channel, _node):
        channel.qos(_WINDOW)
        channel.consume(WORK)
        while self._is_running:
            for message in _arrivals(channel, self._pause_s):
                self.history.receive(WORK, message.body)
                channel.ack(message)


def _arrivals(channel, seconds):
    """What comes on a channel in the next moment."""
    deadline = time.monotonic() + seconds
    with suppress(TimeoutError):
        while True:
            while channel.inbox:
                yield channel.inbox.pop(0)
            channel.connection.pump(deadline)
