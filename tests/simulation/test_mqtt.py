"""Power and the network fail while MQTT clients go through QoS 1 and 2, and retain messages.

The clients keep their sessions as the specification asks, and nothing else.
"""

import os
from collections import Counter, deque
from contextlib import suppress
from itertools import count
from random import Random

import pytest

from leveret.broker.auth.login import Peer
from leveret.broker.engine.core.catalog import PACKET_ID, RETAINED_REPLAY, kind_of
from leveret.broker.mqtt.connection import Connection
from leveret.broker.mqtt.options import Options
from simulation import audit
from simulation.disk import Crash
from simulation.machine import Machine, tiny_sizes
from support.mqtt import Codec

FIRST, END = map(int, os.environ.get("SEEDS", "0:200").split(":"))
SEEDS = range(FIRST, END, 5)
BLOCK = 10


class Device:
    """It is also its connection's transport. What is in transit is lost with the connection."""

    def __init__(self, machine, name, version, topic_filter=None):
        self.machine, self.name, self.codec = machine, name, Codec(version)
        self.topic_filter, self.is_subscribed = topic_filter, topic_filter is None
        self.connection, self.has_connected = None, False
        self.unanswered = {}  # By packet id: the fields of its PUBLISH, or None once received.
        self.unreleased, self.received, self.safe = set(), Counter(), []

    def connect(self):
        self.is_online = self.is_dropped = False
        self.unread, self.unsent = bytearray(), deque()
        options = Options(prefetch=self.machine.random.choice([1, 3, 50]))
        self.connection = Connection(options, self.machine.hub, self, Peer(self.name, True))
        self.unsent.append(self.codec.connect(self.name, clean=False, session_expiry=10**6))

    def drop(self):
        self.connection.lost()
        self.connect()

    def publish(self, **fields):
        packet_id = next(each for each in count(1) if each not in self.unanswered)
        self.unanswered[packet_id] = fields
        if self.is_online:
            self.unsent.append(self.codec.publish(packet_id=packet_id, **fields))

    def exchange(self):
        if self.is_dropped:
            self.drop()
        while self.unsent:
            self.connection.receive(self.unsent.popleft())
        self.machine.wake()
        for packet in self.codec.take_packets(self.unread):
            assert packet.code in (0, 0x10) or packet.kind == "PUBCOMP", packet
            getattr(self, f"_on_{packet.kind.lower()}")(packet)

    def _on_connack(self, packet):
        assert packet.is_present or not self.has_connected
        self.is_online = self.has_connected = True
        if not self.is_subscribed:
            self.unsent.append(self.codec.subscribe([self.topic_filter], 2 | self._handling()))
        for packet_id, fields in self.unanswered.items():
            if fields is None:
                self._answer("PUBREL", packet_id)
            else:
                self.unsent.append(self.codec.publish(packet_id=packet_id, dup=True, **fields))

    def _handling(self):
        return 0x20 if self.codec.version == 5 else 0

    def _on_suback(self, packet):
        self.is_subscribed = packet.codes == [2]

    def _on_puback(self, packet):
        self.safe.append(self.unanswered.pop(packet.packet_id))

    def _on_pubrec(self, packet):
        self.safe.append(self.unanswered[packet.packet_id])
        self.unanswered[packet.packet_id] = None
        self._answer("PUBREL", packet.packet_id)

    def _on_pubcomp(self, packet):
        assert self.unanswered.pop(packet.packet_id) is None

    def _on_publish(self, packet):
        if packet.qos == 1 or packet.packet_id not in self.unreleased:
            self.received[packet.payload] += 1
        if packet.qos == 2:
            self.unreleased.add(packet.packet_id)
        self._answer("PUBACK" if packet.qos == 1 else "PUBREC", packet.packet_id)

    def _on_pubrel(self, packet):
        self.unreleased.discard(packet.packet_id)
        self._answer("PUBCOMP", packet.packet_id)

    def _answer(self, kind, packet_id):
        self.unsent.append(self.codec.answer(kind, packet_id))

    def writelines(self, chunks):
        self.unread += b"".join(chunks)

    def abort(self):
        """It has been too slow with its CONNECT."""
        self.is_dropped = True

    def is_closing(self):
        return self.is_dropped

    def pause_reading(self):
        """The connection keeps what it is given meanwhile."""

    resume_reading = pause_reading


class Story:
    def __init__(self, seed):
        self.random = random = Random(seed)
        self.machine = machine = Machine(random, tiny_sizes(random))
        self.sender = Device(machine, "sender", random.choice([4, 5]))
        self.reader = Device(machine, "reader", 5, "t/#")
        self.workers = [Device(machine, f"worker {n}", 4 + n, "$share/g/t/+") for n in range(2)]
        self.devices = [self.sender, self.reader, *self.workers]
        self.latecomer = Device(machine, "latecomer", 4, "early/#")
        self.sent = []

    def boot(self):
        self.machine.fuse = None
        self.machine.disk.lose_power()
        self.machine.boot()
        for device in self.devices:
            device.connect()

    def publish(self):
        random, number = self.random, len(self.sent)
        payload = (b"%d" % number).zfill(random.choice([0, 300]))
        topic, qos = f"t/v1.{random.randrange(3)}", random.choice([1, 2, 2])
        self.sent.append({"topic": topic, "payload": payload, "qos": qos, "retain": number % 2})
        self.sender.publish(**self.sent[-1])

    def work(self):
        random = self.random
        self.machine.fuse = random.choice([None, random.randrange(80)])
        for _ in range(60):
            device = random.choice(self.devices)
            random.choices([self.publish, device.exchange, device.drop], [4, 15, 1])[0]()
            for _ in range(random.choice([0, 2, 8])):
                self.machine.step()

    def run_until(self, condition):
        def exchange_and_check():
            for device in self.devices:
                if device.unsent or device.unread:
                    device.exchange()
            return condition()

        self.machine.run_until(exchange_and_check)

    def is_over(self):
        vhost = self.machine.node.vhosts["/"]
        owes = {PACKET_ID, RETAINED_REPLAY} & {
            *map(kind_of, self.machine.store.contents.definitions)
        }
        is_busy = any(queue.held_count() for queue in vhost.queues.values()) or vhost.fanouts.line
        return not (is_busy or owes or self.sender.unanswered) and self.latecomer.is_subscribed

    def check_retained(self):
        """Each topic has a message no older than the last that was safe."""
        retained = self.machine.node.mqtt.of(self.machine.node.vhosts["/"]).retained
        bodies = audit.bodies_in(self.machine, retained.bodies) if retained else {}
        for fields in self.sender.safe:
            if fields["retain"] and fields["qos"] == 2:
                found = self.sent[int(bodies[retained.index.get(fields["topic"].encode())])]
                assert found["topic"] == fields["topic"]
                assert int(found["payload"]) >= int(fields["payload"]) or found["qos"] == 1
            elif fields["retain"]:
                assert retained.index.get(fields["topic"].encode()) in bodies

    def tell(self):
        self.boot()
        self.run_until(lambda: all(each.is_subscribed and each.is_online for each in self.devices))
        early = {b"%d" % number for number in range(12)}
        for payload in sorted(early):
            self.sender.publish(topic=b"early/" + payload, payload=payload, qos=1, retain=True)
        self.run_until(lambda: not self.sender.unanswered)
        self.sender.safe.clear()
        self.devices.append(self.latecomer)
        self.boot()
        for _ in range(4):
            with suppress(Crash):
                self.work()
            self.boot()
            self.check_retained()
        self.run_until(self.is_over)
        assert self.latecomer.received.keys() == early
        for received in (self.reader.received, self.workers[0].received + self.workers[1].received):
            for fields in self.sent:
                times = received[fields["payload"]]
                assert times == 1 or (times > 1 and fields["qos"] == 1), (fields, times)


@pytest.mark.parametrize("first", range(0, len(SEEDS), BLOCK))
def test_no_crash_loses_a_message_or_repeats_one_of_qos_2(first):
    for seed in SEEDS[first : first + BLOCK]:
        try:
            Story(seed).tell()
        except AssertionError as error:
            error.add_note(f"Repeat it with SEEDS={seed}:{seed + 1}")
            raise
