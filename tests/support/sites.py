"""Brokers as the sites at the ends of links, and a cable between them that can be cut."""

import os
import signal
import socket
import threading
from collections import Counter
from contextlib import suppress
from urllib.parse import quote

import pytest

from support.amqp_client import Connection, eventually, unique
from support.daemon import Daemon
from support.management import Management

BODY_BYTES = 100
_BATCH = 5000


class Site:
    """A virtual host of its own in a running Leveret daemon or RabbitMQ."""

    def __init__(self, broker, vhost=None):
        self.broker = broker
        self.vhost = vhost or unique("site")
        self.path = quote(self.vhost, safe="")
        self.api = Management(broker.management_port)
        self.here = f"amqp:///{self.path}"
        self._connections = []
        self.api.put(f"vhosts/{self.path}")
        rights = dict.fromkeys(("configure", "write", "read"), ".*")
        self.api.put(f"permissions/{self.path}/guest", rights)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.disconnect()
        self.api.request("DELETE", f"vhosts/{self.path}")

    def disconnect(self):
        while self._connections:
            self._connections.pop().drop()

    def uri(self, port=None, login="guest:guest"):
        return f"amqp://{login}@127.0.0.1:{port or self.broker.port}/{self.path}"

    def channel(self, confirm=True, login="guest:guest"):
        self._connections.append(Connection(self.uri(login=login)))
        return self._connections[-1].handshake().channel(confirm=confirm)

    def kill(self):
        os.kill(self.broker.pid, signal.SIGKILL)

    def revive(self):
        if isinstance(self.broker, Daemon):
            self.broker.process.wait()
        else:
            self.broker.stop()
        self.broker.start()
        eventually(self._answers_http, "the management API")

    def define(self, component, name, api=None, **keys):
        """Keys are spelled with underscores."""
        value = {"reconnect-delay": 0.02 if isinstance(self.broker, Daemon) else 1}
        value |= {key.replace("_", "-"): each for key, each in keys.items() if each is not None}
        (api or self.api).put(f"parameters/{component}/{self.path}/{name}", {"value": value})

    def shovel(self, name="s", **keys):
        self.define("shovel", name, **{"src_uri": self.here, "dest_uri": self.here} | keys)

    def federate(self, uri, name="up", pattern="^events$", **keys):
        """Pull the exchanges that match from all upstreams, and wait until this one's link runs."""
        self.define("federation-upstream", name, uri=uri, **keys)
        self.policy(pattern, {"federation-upstream-set": "all"})
        self.await_link(upstream=name, status="running")

    def policy(self, pattern, definition):
        self.api.put(f"policies/{self.path}/p", {"pattern": pattern, "definition": definition})

    def links(self):
        return self.api.get(f"shovels/{self.path}") + self.api.get(f"federation-links/{self.path}")

    def await_link(self, saying="", **fields):
        def find():
            fitting = (link for link in self.links() if fields.items() <= link.items())
            return next((link for link in fitting if saying in link.get("last_error", "")), None)

        return eventually(find, f"a link with {fields} that says {saying!r}")

    def await_keys(self, *keys, exchange="events"):
        """Wait until links have bound just these keys to an exchange."""

        def bound():
            bindings = self.api.get(f"exchanges/{self.path}/{exchange}/bindings/source")
            return sorted(b["routing_key"] for b in bindings if b["destination_type"] == "exchange")

        eventually(lambda: bound() == sorted(keys), f"links to bind {keys}")

    def is_bound(self, exchange, key):
        bindings = self.api.get(f"exchanges/{self.path}/{exchange}/bindings/source")
        return any(binding["routing_key"] == key for binding in bindings)

    def queues(self):
        return [queue["name"] for queue in self.api.get(f"queues/{self.path}")]

    def fill(self, exchange, key, count):
        """Publish numbered persistent messages, and see each confirmed."""
        for first in range(0, count, _BATCH):
            channel, numbers = self.channel(), range(first, min(count, first + _BATCH))
            bodies = [str(number).zfill(BODY_BYTES) for number in numbers]
            frames = [channel.frames(exchange, key, body, delivery_mode=2) for body in bodies]
            channel.connection.write(b"".join(map(b"".join, frames)))
            assert all(channel.confirms(len(numbers)).values())
            channel.connection.close()

    def collect(self, queue, count):
        """Consume until each of `fill`'s numbers has come, and count the times that each did."""
        channel, seen = self.channel(), Counter()
        channel.consume(queue, no_ack=True)
        while len(seen) < count:
            seen[int(channel.delivery().body)] += 1
        channel.connection.drop()
        assert seen.keys() == set(range(count))
        return seen

    def _answers_http(self):
        with suppress(OSError):
            return self.api.request("GET", f"shovels/{self.path}").status == 200


class Cable:
    """A TCP relay to a port on loopback."""

    def __init__(self, target):
        self.is_cut = False
        self.is_silent = False
        """While set, it drops what it is sent, and tells neither end."""
        self.tripped = threading.Event()
        self._target = target
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._sockets = []
        self._bytes_left = float("inf")
        self._action = None
        self._most_bytes = float("inf")
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.cut()
        self._listener.shutdown(socket.SHUT_RDWR)
        for each in [self._listener, *self._sockets]:
            each.close()

    def after(self, size, action):
        """Call `action` in full flow, once this many more bytes have been read."""
        self._bytes_left, self._action = size, action

    def withhold_past(self, size):
        """Drop what either end of a connection sends after this many bytes."""
        self._most_bytes = size

    def cut(self):
        self.is_cut = True
        _sever(*self._sockets)

    def mend(self):
        self.is_cut = self.is_silent = False

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                far = socket.socket()
                self._sockets += [near, far]
                if self.is_cut or far.connect_ex(("127.0.0.1", self._target)):
                    _sever(near)
                    continue
                for ends in ((near, far), (far, near)):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._carry, args=ends, daemon=True).start()

    def _carry(self, source, destination):
        carried = 0
        with suppress(OSError):
            while data := source.recv(16384):
                carried += len(data)
                self._bytes_left -= len(data)
                if self._bytes_left <= 0:
                    self._bytes_left = float("inf")
                    self._action()
                    self.tripped.set()
                if not self.is_silent and carried <= self._most_bytes:
                    destination.sendall(data)
        _sever(source, destination)


def _sever(*sockets):
    for each in sockets:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)


def pairs(*, rabbitmq_near):
    """Run a test between Leverets, and under the marker with RabbitMQ far, and perhaps near."""
    mixed = [("near", "rabbitmq"), *([("rabbitmq", "far")] if rabbitmq_near else [])]
    cases = [("near", "far"), *(pytest.param(*each, marks=pytest.mark.rabbitmq) for each in mixed)]
    return pytest.mark.parametrize(("near", "far"), cases, indirect=True)
