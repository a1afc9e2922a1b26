"""A client on a real `Connection`, which tells the model of every frame that reaches it.

It waits for each request's answer, and for no confirm. So the broker takes its work in the order
that it was sent, while the log may be any distance behind.
"""

import struct
from collections import deque
from typing import NamedTuple

from leveret.broker.amqp.connection import Connection
from leveret.broker.auth.login import Peer
from simulation.model import GRAVE, Copy, Found
from support import amqp_wire as wire

MAIN, TRANSACTED, READER = 1, 2, 3
_FRAME = struct.Struct(">BHI")


class Held(NamedTuple):
    """A delivery that the client has yet to answer."""

    tag: int
    place: str
    copy: Copy


def origin(place, headers):
    return headers["x-first-death-queue"] if place == GRAVE else place.partition(".")[0]


class Client:
    """It is also the connection's transport."""

    def __init__(self, machine, model):
        self.machine = machine
        self.model = model
        self.random = machine.random
        self.held = {MAIN: [], TRANSACTED: []}
        self.consumers = {}
        """Whether each queue that is being consumed is so with no_ack."""
        self.unsynced = []
        """What to tell the model once the broker confirms anything that it logged later."""
        self._unconfirmed = deque()
        self._tags = 0
        self._getting = None
        self._answer = None
        self._output = bytearray()
        self._content = None
        self._connection = Connection(machine.hub, self, Peer("simulated", is_loopback=True))

    def open(self):
        self._await(wire.PROTOCOL_HEADER, "connection.start")
        login = {"mechanism": "PLAIN", "response": "\0guest\0guest", "locale": "en_US"}
        self._await(wire.method_frame(0, "connection.start-ok", **login), "connection.tune")
        self.send(0, "connection.tune-ok", channel_max=8, frame_max=131072)
        self.call("connection.open", 0, virtual_host="/")
        for channel, mode in ((MAIN, "confirm.select"), (TRANSACTED, "tx.select")):
            self.call("channel.open", channel)
            self.call(mode, channel)
        self.call("channel.open", READER)
        self.catch_up()

    def send(self, channel, name, **fields):
        self._write(wire.method_frame(channel, name, **fields))

    def call(self, name, channel=MAIN, **fields):
        return self._await(wire.method_frame(channel, name, **fields), f"{name}-")

    def spool(self, channel):
        """As a large transaction is, or any under a memory alarm."""
        self.call("basic.qos", channel)
        self._connection.channels[channel].transaction.spool()

    def catch_up(self):
        """Wait until the broker has taken all that was sent on the main channel."""
        self.call("basic.qos", prefetch_count=4)

    def define(self, definitions, name, **fields):
        """Make a request that leaves the broker with these definitions."""
        self.model.proposed = definitions
        answer = self.call(name, **fields)
        self.model.definitions = definitions
        return answer

    def publish(self, channel, exchange, key, **properties):
        size = self.random.choice([0, 10, 40, 150, 700])
        body, copies = self.model.publish(
            self.model.route(exchange, key),
            self.random.randbytes(size),
            persistent=properties["delivery_mode"] == 2,
            priority=properties["priority"],
        )
        for copy in copies:
            copy.has_expiration = "expiration" in properties
        self.send_message(channel, exchange, key, body, copies, properties)
        return copies

    def send_message(self, channel, exchange, key, body, copies, properties):
        """`copies` are what its confirm vouches for."""
        if channel == MAIN:
            self._tags += 1
            covered = []
            if any(copy.is_logged for copy in copies):
                covered, self.unsynced = self.unsynced, []
            self._unconfirmed.append((self._tags, copies, covered))
        self._write(
            wire.method_frame(channel, "basic.publish", exchange=exchange, routing_key=key)
            + wire.header_frame(channel, len(body), **properties)
            + wire.frame(wire.BODY, channel, body)
        )

    def get(self, channel, queue, *, no_ack):
        self._getting = queue, no_ack
        self.call("basic.get", channel, queue=queue, no_ack=no_ack)

    def consume(self, queue, *, no_ack):
        self.consumers[queue] = no_ack
        self.call("basic.consume", queue=queue, consumer_tag=queue, no_ack=no_ack)

    def cancel(self, queue):
        self.call("basic.cancel", consumer_tag=queue)
        del self.consumers[queue]

    def consumed(self, copy):
        copy.released = copy.consumed = True
        self.unsynced.append(copy.places.clear)

    def writelines(self, chunks):
        output = self._output
        output += b"".join(chunks)
        while output:
            kind, channel, size = _FRAME.unpack_from(output)
            payload = bytes(output[_FRAME.size : _FRAME.size + size])
            del output[: size + wire.FRAME_OVERHEAD]
            self._on_frame(kind, channel, payload)

    def pause_reading(self):
        """The connection keeps what it is given meanwhile."""

    resume_reading = pause_reading

    def is_closing(self):
        return False

    def close(self):
        raise AssertionError("the broker hung up")

    abort = close

    def _write(self, data):
        self._connection.receive(data)
        self.machine.wake()

    def _await(self, request, prefix):
        self._answer = None
        self._write(request)
        self.machine.run_until(lambda: self._answer is not None)
        assert self._answer.name.startswith(prefix), self._answer
        return self._answer

    def _on_frame(self, kind, channel, payload):
        if kind == wire.HEADER:
            self._content.properties = wire.decode_properties(payload[12:])
        elif kind == wire.BODY and channel == READER:
            self.model.stream.deliver(self._content.headers["x-stream-offset"], payload)
        elif kind == wire.BODY:
            self._on_message(channel, self._content, payload)
        elif (method := wire.decode_method(payload)).name in ("basic.deliver", "basic.get-ok"):
            self._content = method
        elif method.name == "basic.ack":
            self._on_confirm(method)
        else:
            assert not method.name.endswith((".close", ".nack")), method
            self._answer = method

    def _on_confirm(self, method):
        assert method.multiple or method.delivery_tag == self._unconfirmed[0][0]
        while self._unconfirmed and self._unconfirmed[0][0] <= method.delivery_tag:
            _, copies, covered = self._unconfirmed.popleft()
            for copy in copies:
                copy.confirmed = True
            for action in covered:
                action()

    def _on_message(self, channel, method, body):
        if method.name == "basic.deliver":
            place, no_ack = method.consumer_tag, self.consumers[method.consumer_tag]
        else:
            (place, no_ack), self._answer = self._getting, method
        failures = method.headers.get("x-delivery-count", 0)
        found = Found(place, origin(place, method.headers), body, failures)
        copy = self.model.deliver(found, self.machine.now_ms, redelivered=method.redelivered)
        if no_ack:
            self.consumed(copy)
        else:
            self.held[channel].append(Held(method.delivery_tag, place, copy))
