"""A client that sends methods by the thousand, and answers deliveries as its habit says."""

import socket
import struct
import threading
import time
from collections import Counter
from contextlib import suppress

from support import amqp_wire as wire
from support import sockless
from support.amqp_client import Connection

_FRAME = struct.Struct(">BHI")
_SETTLE = struct.Struct(">BHIHHQBB")
_DELIVER, _CHANNEL_CLOSE, _CONNECTION_CLOSE, _QOS_OK = (60, 60), (20, 40), (10, 50), (60, 11)
# habit: the method and the flag that it answers a delivery with
_ANSWERS = {"ack": (80, 0), "reject": (90, 0), "requeue": (90, 1)}
HABITS = (*_ANSWERS, "no-ack", "hoard", "deaf")


def publish_frames(exchange, key, body, **properties):
    return sockless.publish_frames(1, key, body, exchange=exchange, **properties)


class HeavyClient:
    """It gives up quietly at its deadline, or when the broker closes it, which `refusal` tells."""

    def __init__(self, url, deadline, habit="hoard"):
        self.seen = Counter()
        self.refusal = ""
        self.is_reading = threading.Event()
        self._answer = _ANSWERS.get(habit)
        self.deadline = deadline
        self._syncs = 0
        self._writing = threading.Lock()
        connection = Connection(url).handshake()
        connection.channel()
        self._socket = connection.socket
        self._socket.settimeout(0.5)
        self.is_reading.set()
        threading.Thread(target=self._read, daemon=True).start()

    @property
    def deliveries(self):
        return self.seen[_DELIVER]

    def write(self, data):
        view = memoryview(data)
        with self._writing:
            while view and self._goes_on():
                try:
                    view = view[self._socket.send(view) :]
                except TimeoutError:
                    pass
                except OSError as error:
                    self.refusal = self.refusal or str(error)

    def send(self, name, **fields):
        self.write(wire.method_frame(1, name, **fields))

    def send_all(self, name, each):
        self.write(b"".join(wire.method_frame(1, name, **fields) for fields in each))

    def sync(self, prefetch=0):
        """Wait until the broker has handled all that was sent."""
        self._syncs += 1
        self.send("basic.qos", prefetch_count=prefetch)
        return self.wait(lambda: self.seen[_QOS_OK] >= self._syncs)

    def wait(self, condition):
        while not condition() and self._goes_on():
            time.sleep(0.01)
        return condition()

    def drop(self):
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()

    def _goes_on(self):
        return not self.refusal and time.monotonic() < self.deadline

    def _read(self):
        data = b""
        while self.is_reading.wait():
            try:
                chunk = self._socket.recv(1 << 20)
            except TimeoutError:
                continue
            except OSError:
                chunk = b""
            if not chunk:
                self.refusal = self.refusal or "disconnected"
                return
            data, answers = self._take_frames(data + chunk)
            self.write(answers)

    def _take_frames(self, data):
        offset, answers = 0, []
        while len(data) - offset >= _FRAME.size:
            kind, channel, size = _FRAME.unpack_from(data, offset)
            start = offset + _FRAME.size
            if start + size >= len(data):
                break
            offset = start + size + 1
            if kind != wire.METHOD:
                continue
            method = struct.unpack_from(">HH", data, start)
            self.seen[method] += 1
            if method in (_CHANNEL_CLOSE, _CONNECTION_CLOSE):
                self.refusal = wire.decode_method(data[start : start + size]).reply_text
            elif method == _DELIVER and self._answer:
                (tag,) = struct.unpack_from(">Q", data, start + 5 + data[start + 4])
                number, flag = self._answer
                answers.append(_SETTLE.pack(1, channel, 13, 60, number, tag, flag, 0xCE))
        return data[offset:], b"".join(answers)
