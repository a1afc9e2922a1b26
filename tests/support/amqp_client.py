"""A small blocking raw-socket AMQP client for tests. Every wait has a deadline."""

import os
import socket
import struct
import time
import uuid
from collections import defaultdict
from contextlib import contextmanager, suppress
from urllib.parse import unquote, urlsplit

import pytest

from support import amqp_wire as wire

TIMEOUT = float(os.environ.get("AMQP_TIMEOUT", "10"))
START_TIMEOUT = 6 * TIMEOUT
"""For a program to start, which a busy machine slows far more than it does an answer."""

CAPABILITIES = {
    "authentication_failure_close": True,
    "basic.nack": True,
    "consumer_cancel_notify": True,
    "exchange_exchange_bindings": True,
    "publisher_confirms": True,
}
REPLY_NAMES = {
    320: "CONNECTION_FORCED",
    403: "ACCESS_REFUSED",
    404: "NOT_FOUND",
    405: "RESOURCE_LOCKED",
    406: "PRECONDITION_FAILED",
    501: "FRAME_ERROR",
    502: "SYNTAX_ERROR",
    503: "COMMAND_INVALID",
    504: "CHANNEL_ERROR",
    505: "UNEXPECTED_FRAME",
    530: "NOT_ALLOWED",
    540: "NOT_IMPLEMENTED",
    541: "INTERNAL_ERROR",
}
_WITH_CONTENT = ("basic.deliver", "basic.get-ok", "basic.return")


class ClosedError(Exception):
    """The broker sent a close method."""

    def __init__(self, close):
        super().__init__(f"{close.reply_code} {close.reply_text}")
        self.code, self.text = close.reply_code, close.reply_text
        self.caused_by = (close.class_id, close.method_id)

    def check(self, codes, detail=""):
        assert self.code in codes, f"expected reply code in {codes}, got {self}"
        prefix = f"{REPLY_NAMES[self.code]} - {detail}" if detail else REPLY_NAMES[self.code]
        assert self.text.startswith(prefix), f"expected {prefix!r}..., got {self}"


class ChannelClosedError(ClosedError):
    pass


class ConnectionClosedError(ClosedError):
    pass


def unique(label="r"):
    return f"conformance.{label}.{uuid.uuid4().hex[:16]}"


def texts(messages):
    return [message.text for message in messages]


def eventually(probe, what, seconds=TIMEOUT):
    """Poll until probe() is truthy and return that value."""
    deadline = time.monotonic() + seconds
    while not (result := probe()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.01)
    return result


class Connection:
    """Starts as a bare socket; handshake() or its individual steps open it."""

    def __init__(self, url, declared=None):
        parts = urlsplit(url)
        self.user = unquote(parts.username or "guest")
        self.password = unquote(parts.password or "guest")
        self.vhost = unquote(parts.path[1:]) or "/"
        self.declared = set() if declared is None else declared
        self.socket = socket.create_connection((parts.hostname, parts.port or 5672), TIMEOUT)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.frame_max = 131072
        self.is_open = False
        self.inbox = defaultdict(list)
        self.control = Channel(self, 0)
        self._buffer = bytearray()
        self._partial = {}
        self._last_channel = 0

    def greet(self):
        self.write(wire.PROTOCOL_HEADER)
        return self.control.expect("connection.start")

    def login(self, mechanism="PLAIN", response=None, capabilities=CAPABILITIES, name=None):
        properties = {"product": "conformance", "capabilities": capabilities}
        self.control.send(
            "connection.start-ok",
            client_properties=properties | ({} if name is None else {"connection_name": name}),
            mechanism=mechanism,
            response=response or f"\0{self.user}\0{self.password}",
            locale="en_US",
        )
        return self.control.expect("connection.tune")

    def open(self, vhost=None, frame_max=131072, channel_max=2047, heartbeat=0):
        self.frame_max = frame_max
        tuning = {"channel_max": channel_max, "frame_max": frame_max, "heartbeat": heartbeat}
        self.control.send("connection.tune-ok", **tuning)
        reply = self.control.call(
            "connection.open", virtual_host=self.vhost if vhost is None else vhost
        )
        self.is_open = True
        return reply

    def handshake(self, capabilities=CAPABILITIES, name=None, **options):
        self.greet()
        self.login(capabilities=capabilities, name=name)
        self.open(**options)
        return self

    def close(self):
        try:
            if self.is_open:
                self.control.call("connection.close", reply_code=200)
        finally:
            self.drop()

    def drop(self):
        """Close the socket without saying goodbye."""
        self.is_open = False
        self.socket.close()

    def channel(self, number=None, confirm=False):
        """Open a channel. With confirm=True each publish waits for its confirm."""
        self._last_channel += 1
        channel = Channel(self, number or self._last_channel)
        channel.call("channel.open")
        if confirm:
            channel.call("confirm.select")
            channel.waits_for_confirms = True
        return channel

    def exists(self, kind, name):
        """Whether a 'queue' or 'exchange' exists. Note that asking counts as using a queue."""
        channel = self.channel()
        try:
            channel.call(f"{kind}.declare", passive=True, **{kind: name})
        except ChannelClosedError as error:
            error.check((404, 405))
            return error.code == 405
        channel.close()
        return True

    def assert_goes_away(self, kind, name):
        eventually(lambda: not self.exists(kind, name), f"{kind} {name} to be deleted")

    def write(self, data):
        self.socket.settimeout(TIMEOUT)
        self.socket.sendall(data)

    def _fill(self, size, deadline):
        while len(self._buffer) < size:
            remaining = deadline - time.monotonic()
            if remaining <= 0:
                raise TimeoutError("the broker did not answer in time")
            self.socket.settimeout(remaining)
            chunk = b""
            with suppress(ConnectionResetError):
                chunk = self.socket.recv(65536)
            if not chunk:
                self.is_open = False
                raise EOFError("the broker closed the socket")
            self._buffer += chunk

    def read_until_eof(self):
        """Everything still to come; fails unless the broker closes the socket in time."""
        with suppress(EOFError):
            self._fill(float("inf"), time.monotonic() + TIMEOUT)
        return bytes(self._buffer)

    def read_frame(self, deadline=None):
        deadline = deadline or time.monotonic() + TIMEOUT
        self._fill(7, deadline)
        kind, channel, size = struct.unpack_from(">BHI", self._buffer)
        total = size + wire.FRAME_OVERHEAD
        assert total <= self.frame_max, f"{total}-byte frame, but frame_max is {self.frame_max}"
        self._fill(total, deadline)
        data = bytes(self._buffer[:total])
        del self._buffer[:total]
        assert data.endswith(wire.FRAME_END), "frame without a frame-end octet"
        return kind, channel, data[7:-1]

    def pump(self, deadline):
        """Read one frame and file any method it completes in that channel's inbox."""
        kind, channel, payload = self.read_frame(deadline)
        if kind == wire.HEARTBEAT:
            return
        method = self._partial.pop(channel, None)
        if method is None:
            assert kind == wire.METHOD, f"frame of type {kind} outside content"
            method = wire.decode_method(payload)
            complete = method.name not in _WITH_CONTENT
        elif not hasattr(method, "body"):
            assert kind == wire.HEADER, f"{method.name} not followed by a content header"
            method.body_size = struct.unpack_from(">Q", payload, 4)[0]
            method.raw_properties, method.body = payload[12:], bytearray()
            method.properties = wire.decode_properties(payload[12:])
            complete = method.body_size == 0
        else:
            assert kind == wire.BODY, f"{method.name} interrupted by a frame of type {kind}"
            method.body += payload
            complete = len(method.body) >= method.body_size
        if not complete:
            self._partial[channel] = method
            return
        if method.name in _WITH_CONTENT:
            method.body = bytes(method.body)
        if method.name == "connection.close":
            self.is_open = False
            with suppress(OSError):
                self.control.send("connection.close-ok")
            raise ConnectionClosedError(method)
        self.inbox[channel].append(method)

    @contextmanager
    def fails(self, *codes, or_disconnect=False):
        """The block makes the broker close the connection with one of these reply codes."""
        allowed = (ConnectionClosedError,) + (EOFError, ConnectionError) * or_disconnect
        with pytest.raises(allowed) as caught:  # noqa: PT012
            yield caught
            self.control.expect("connection.close")
        if isinstance(caught.value, ClosedError):
            caught.value.check(codes)


class Channel:
    def __init__(self, connection, number):
        self.connection, self.number = connection, number
        self.inbox = connection.inbox[number]
        self.waits_for_confirms = False

    def send(self, name, **fields):
        kind, method = name.split(".")
        if method == "declare" and not fields.get("passive"):
            self.connection.declared.add((kind, fields.get(kind, "")))
        self.connection.write(wire.method_frame(self.number, name, **fields))

    def expect(self, *names):
        """Remove and return the oldest method with one of these names (any, if none given)."""
        deadline, index = time.monotonic() + TIMEOUT, 0
        while True:
            while index == len(self.inbox):
                self.connection.pump(deadline)
            method = self.inbox[index]
            if method.name == "channel.close" and method.name not in names:
                del self.inbox[index]
                self.send("channel.close-ok")
                raise ChannelClosedError(method)
            if not names or method.name in names:
                return self.inbox.pop(index)
            index += 1

    def call(self, name, **fields):
        self.send(name, **fields)
        reply = self.expect(f"{name}-ok")
        if reply.name == "queue.declare-ok" and not fields.get("passive"):
            self.connection.declared.add(("queue", reply.queue))
        return reply

    def sync(self):
        """A round trip that changes nothing: earlier methods on this channel have been read."""
        self.call("exchange.declare", exchange="amq.direct", passive=True)

    def close(self):
        self.call("channel.close", reply_code=200)

    @contextmanager
    def fails(self, code, detail=""):
        """The block makes the broker close this channel, and only it, with this reply code."""
        with pytest.raises(ChannelClosedError) as caught:  # noqa: PT012
            yield caught
            self.sync()
        caught.value.check((code,), detail)

    def assert_quiet(self, *queues):
        """Nothing unread has arrived after round trips through the queues and the channel."""
        for queue in queues:
            self.count(queue)
        self.sync()
        assert not self.inbox, f"unexpected methods: {self.inbox}"

    def queue(self, arguments=None, name=None, **flags):
        name = unique("q") if name is None else name
        return self.call("queue.declare", queue=name, arguments=arguments, **flags).queue

    def exchange(self, kind="direct", arguments=None, name=None, **flags):
        name = unique("x") if name is None else name
        fields = {"exchange": name, "exchange_type": kind, "arguments": arguments}
        self.call("exchange.declare", **fields, **flags)
        return name

    def bind(self, queue, exchange, key="", arguments=None):
        fields = {"queue": queue, "exchange": exchange, "routing_key": key}
        self.call("queue.bind", arguments=arguments, **fields)
        return queue

    def unbind(self, queue, exchange, key="", arguments=None):
        fields = {"queue": queue, "exchange": exchange, "routing_key": key}
        self.call("queue.unbind", arguments=arguments, **fields)

    def link(self, source, destination, key="", arguments=None):
        fields = {"source": source, "destination": destination, "routing_key": key}
        self.call("exchange.bind", arguments=arguments, **fields)

    def bound_queue(self, exchange, key="", arguments=None):
        return self.bind(self.queue(), exchange, key, arguments)

    def queue_with_dlq(self, arguments=None, **flags):
        """A queue that dead-letters to a new fanout exchange, and a queue bound to that."""
        exchange = self.exchange("fanout")
        queue = self.queue({"x-dead-letter-exchange": exchange, **(arguments or {})}, **flags)
        return queue, self.bound_queue(exchange)

    def status(self, queue):
        """RabbitMQ answers with zeros for a quorum queue that takes 250 ms to count."""
        for _ in range(20):
            started = time.monotonic()
            reply = self.call("queue.declare", queue=queue, passive=True)
            if reply.message_count or reply.consumer_count or time.monotonic() - started < 0.25:
                break
        return reply

    def count(self, queue):
        return self.status(queue).message_count

    def assert_count(self, queue, expected):
        eventually(lambda: self.count(queue) == expected, f"{expected} ready in {queue}")

    def frames(self, exchange, key, body="", mandatory=False, **properties):
        """The frames of one publish, as a list."""
        body, room = wire.to_bytes(body), self.connection.frame_max - wire.FRAME_OVERHEAD
        fields = {"exchange": exchange, "routing_key": key, "mandatory": mandatory}
        chunks = [body[start : start + room] for start in range(0, len(body), room)]
        return [
            wire.method_frame(self.number, "basic.publish", **fields),
            wire.header_frame(self.number, len(body), **properties),
            *(wire.frame(wire.BODY, self.number, chunk) for chunk in chunks),
        ]

    def publish(self, exchange, key, body="", **options):
        """If the channel waits for confirms, return True for an ack and False for a nack."""
        self.connection.write(b"".join(self.frames(exchange, key, body, **options)))
        if self.waits_for_confirms:
            return self.expect("basic.ack", "basic.nack").name == "basic.ack"
        return None

    def put(self, queue, *bodies, **options):
        return [self.publish("", queue, body, **options) for body in bodies]

    def confirms(self, count):
        """Map the next `count` sequence numbers, from 1, to True (ack) or False (nack)."""
        outcome = {}
        while len(outcome) < count:
            confirm = self.expect("basic.ack", "basic.nack")
            tag = confirm.delivery_tag
            assert tag not in outcome, f"sequence number {tag} was confirmed twice"
            for covered in range(1 if confirm.multiple else tag, tag + 1):
                outcome.setdefault(covered, confirm.name == "basic.ack")
        return outcome

    def get(self, queue, no_ack=False):
        self.send("basic.get", queue=queue, no_ack=no_ack)
        reply = self.expect("basic.get-ok", "basic.get-empty")
        return reply if reply.name == "basic.get-ok" else None

    def fetch(self, queue, no_ack=False):
        """Like get, but waits for a message."""
        return eventually(lambda: self.get(queue, no_ack), f"a message in {queue}")

    def take(self, queue, count):
        """Wait for and remove exactly `count` messages; the queue must then be empty."""
        messages = [self.fetch(queue, no_ack=True) for _ in range(count)]
        extra = self.get(queue, no_ack=True)
        assert extra is None, f"after {texts(messages)}, one message too many: {extra}"
        return messages

    def drain(self, queue, limit=1000):
        """The bodies, as text, of everything the queue holds right now."""
        bodies = []
        while message := self.get(queue, no_ack=True):
            bodies.append(message.text)
            assert len(bodies) <= limit, f"{queue} never runs empty"
        return bodies

    def consume(self, queue, arguments=None, **flags):
        return self.call("basic.consume", queue=queue, arguments=arguments, **flags).consumer_tag

    def cancel(self, tag):
        return self.call("basic.cancel", consumer_tag=tag)

    def delivery(self):
        return self.expect("basic.deliver")

    def deliveries(self, count):
        return [self.delivery() for _ in range(count)]

    def qos(self, count, shared=False):
        self.call("basic.qos", prefetch_count=count, global_=shared)

    def ack(self, message, multiple=False):
        self.send("basic.ack", delivery_tag=message.delivery_tag, multiple=multiple)

    def nack(self, message, requeue, multiple=False):
        tag = message.delivery_tag
        self.send("basic.nack", delivery_tag=tag, requeue=requeue, multiple=multiple)

    def reject(self, message, requeue):
        self.send("basic.reject", delivery_tag=message.delivery_tag, requeue=requeue)
