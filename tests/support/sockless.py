"""A whole broker without sockets or threads, on a clock that the test moves."""

import struct
from collections import deque

from leveret.broker.amqp.connection import Connection
from leveret.broker.auth.login import Peer
from leveret.broker.hub.hub import Hub
from leveret.broker.hub.limits import Limits
from support import amqp_wire as wire
from support.engine import ManualWorker, add_guest, idle_node

_HIGH_WATER_BYTES = 65536
_MAX_TURNS = 10_000


def publish_frames(channel, key, body=b"", mandatory=False, exchange="", **properties):
    pieces = (body[start : start + 131_000] for start in range(0, len(body), 131_000))
    return b"".join(
        [
            wire.method_frame(
                channel, "basic.publish", exchange=exchange, routing_key=key, mandatory=mandatory
            ),
            wire.header_frame(channel, len(body), **properties),
            *(wire.frame(wire.BODY, channel, piece) for piece in pieces),
        ]
    )


class SocklessBroker:
    """Its keyword arguments are those of `Limits`."""

    def __init__(self, disk=None, **limits):
        self.clients = []
        self._worker = ManualWorker()
        self._is_disk_stalled = False
        self.node = idle_node(disk, self._worker, now_ms=1)
        add_guest(self.node)
        self.hub = Hub(self.node, Limits(**limits), {}, 1)

    def crash(self, down_ms=0):
        """Start again from what the disk has been given. The clients are left as they are."""
        self.clients, self._worker, self._is_disk_stalled = [], ManualWorker(), False
        now_ms = self.hub.now_ms + down_ms
        self.node = idle_node(self.node.store.disk, self._worker, now_ms=now_ms)
        self.hub = Hub(self.node, self.hub.limits, {}, now_ms)
        self.settle()

    def spill(self):
        """Put every stored message out of memory."""
        store = self.node.store
        store.maintenance.request_checkpoint(store.barrier())
        self.settle()
        for _ in range(2):
            store.pager.sweep()

    def dial(self, connection_type=Connection):
        self.clients.append(Client(self, connection_type))
        return self.clients[-1]

    def connect(self, channels=1, heartbeat=0):
        client = self.dial()
        client.write(wire.PROTOCOL_HEADER)
        client.send(0, "connection.start-ok", mechanism="PLAIN", response="\0guest\0guest")
        tuning = {"channel_max": 2047, "frame_max": 131072, "heartbeat": heartbeat}
        client.send(0, "connection.tune-ok", **tuning)
        client.send(0, "connection.open", virtual_host="/")
        client.write(b"".join(wire.method_frame(n + 1, "channel.open") for n in range(channels)))
        assert client.names()[2:] == ["connection.open-ok"] + ["channel.open-ok"] * channels
        return client

    def settle(self, after_turn=lambda: None):
        """Run until only time or a client can bring more work."""
        for _ in range(_MAX_TURNS):
            progress = [client.poll() for client in list(self.clients)]
            is_due = self.hub.turn() == 0
            after_turn()
            has_jobs = self._worker.jobs and not self._is_disk_stalled
            is_idle = not (is_due or any(progress) or has_jobs)
            if is_idle and not any(client.has_news() for client in self.clients):
                return
            if has_jobs:
                self._worker.run()
        raise AssertionError("the broker never comes to rest")

    def turn(self):
        """Just one, with the disk work that it starts."""
        self.hub.turn()
        self._worker.run()

    def wait(self, duration_ms, step_ms=100):
        for _ in range(duration_ms // step_ms):
            self.hub.set_clocks(self.hub.now_ms + step_ms, self.hub.now_ms + step_ms)
            self.settle()

    def stall_disk(self):
        self._is_disk_stalled = True

    def free_disk(self, settle=True):
        self._is_disk_stalled = False
        self._worker.run()
        if settle:
            self.settle()

    def raise_alarm(self):
        self.node.memory.index_bytes += self.hub.limits.memory_bytes + 1
        self.wait(100)

    def clear_alarm(self):
        self.node.memory.index_bytes -= self.hub.limits.memory_bytes + 1
        self.wait(100)

    def ready(self, queue):
        return self.node.vhosts["/"].queues[queue].ready_count()


class Client:
    """The far end of a connection, and the transport that the broker sees it through."""

    def __init__(self, broker, connection_type=Connection):
        self.unsent = deque()
        self.unread = bytearray()
        self.is_stalled = False
        self.is_gone = False
        self._is_heard = True
        self._broker = broker
        self.connection = connection_type(broker.hub, self, Peer("sockless", True))

    def write(self, data):
        self.unsent.append(data)
        self._broker.settle()

    def send(self, channel, name, **fields):
        self.write(wire.method_frame(channel, name, **fields))

    def methods(self):
        """Read all that has come, and return the methods in it."""
        self.is_stalled = False
        self.connection.resume_writing()
        self._broker.settle()
        data, offset, methods = bytes(self.unread), 0, []
        self.unread.clear()
        while offset < len(data):
            kind, channel, size = struct.unpack_from(">BHI", data, offset)
            payload = data[offset + 7 : offset + 7 + size]
            if kind == wire.METHOD:
                methods.append(wire.decode_method(payload))
                methods[-1].channel, methods[-1].body = channel, b""
            elif kind == wire.HEADER:
                methods[-1].properties = wire.decode_properties(payload[12:])
            elif kind == wire.BODY:
                methods[-1].body += payload
            offset += size + wire.FRAME_OVERHEAD
        return methods

    def names(self):
        return [method.name for method in self.methods()]

    def has_news(self):
        return self.is_gone or (self._is_heard and bool(self.unsent))

    def poll(self):
        """Give the broker one event, if there is one."""
        if not self.has_news():
            return False
        if self.is_gone:
            self._broker.clients.remove(self)
            self.connection.lost()
        else:
            self.connection.receive(self.unsent.popleft())
        return True

    # The transport.

    def writelines(self, chunks):
        self.last_write = chunks
        self.unread += b"".join(chunks)
        if self.is_stalled and len(self.unread) > _HIGH_WATER_BYTES:
            self.connection.pause_writing()

    def pause_reading(self):
        self._is_heard = False

    def resume_reading(self):
        self._is_heard = True

    def is_closing(self):
        return self.is_gone

    def close(self):
        self.is_gone = True

    abort = close
