"""A broker under attack by its own features, and what a quiet client makes of that.

A stall is the broker's CPU time, or the wall clock's if that is less, between the quiet client's
request and its reply. That client has a process of its own.
"""

import multiprocessing
import time
from contextlib import contextmanager
from pathlib import Path

import psutil

from benchmarks.bench import peak_resident_mb, resident_mb, scratch
from benchmarks.figures import MB, Figure
from benchmarks.heavy_client import HeavyClient
from support.amqp_client import Connection
from support.daemon import Daemon
from support.management import Management

LIMIT_MIB = 200
_STALL_MS = 50
_OVERHEAD_MB = 100
_KILL_MB = 3000


def _watch(url, pid, worst_ms, stop):
    channel, cpu_clock = Connection(url).handshake().channel(), ~pid << 3 | 2
    process = psutil.Process(pid)
    while not stop.wait(0.002):
        began = time.monotonic(), time.clock_gettime(cpu_clock)
        channel.sync()
        spent_s = min(time.monotonic() - began[0], time.clock_gettime(cpu_clock) - began[1])
        worst_ms.value = max(worst_ms.value, spent_s * 1000)
        if process.memory_info().rss > _KILL_MB * MB:
            process.kill()


class Siege:
    def __init__(self, daemon, seconds):
        self.daemon = daemon
        self.api = Management(daemon.management_port)
        self.api.put("vhosts/siege")
        self.clients = []
        self.stalls_ms = {}
        self._seconds = seconds
        self._deadline = 0
        self._idle_mb = resident_mb(daemon)
        self._worst_ms, self._stop = multiprocessing.Value("d"), multiprocessing.Event()
        arguments = daemon.url, daemon.pid, self._worst_ms, self._stop
        self._watcher = multiprocessing.Process(target=_watch, args=arguments, daemon=True)
        self._watcher.start()

    @contextmanager
    def phase(self, name):
        """Its clients give up after the time allowed. It ends once the broker is idle."""
        self._deadline = time.monotonic() + self._seconds
        for client in self.clients:
            client.deadline = self._deadline
        self._worst_ms.value = 0
        yield
        self.await_idle()
        self.stalls_ms[name] = self._worst_ms.value

    def await_idle(self):
        process = psutil.Process(self.daemon.pid)
        while process.cpu_percent(0.2) > 15 and time.monotonic() < self._deadline:
            pass

    def client(self, habit="hoard"):
        self.clients.append(HeavyClient(self.daemon.url_for(vhost="siege"), self._deadline, habit))
        return self.clients[-1]

    def declare(self, names, arguments=None, exchange=None, binding=lambda number: {}):
        """Durable queues, each bound to the exchange if there is one."""
        client, fields = self.client(), {"nowait": True, "durable": True, "arguments": arguments}
        client.send_all("queue.declare", (fields | {"queue": name} for name in names))
        if exchange is not None:
            fields = {"nowait": True, "exchange": exchange}
            each = (fields | {"queue": name} | binding(n) for n, name in enumerate(names))
            client.send_all("queue.bind", each)
        client.sync()

    def disk_mb(self):
        files = [path for path in self.daemon.data_dir.iterdir() if path.name != "reserve"]
        return sum(path.stat().st_size for path in files) / MB

    def io_bytes(self, field):
        """`rchar` or `wchar`: what it has read or written, the page cache included."""
        lines = Path(f"/proc/{self.daemon.pid}/io").read_text().splitlines()
        return int(dict(line.split(": ") for line in lines)[field])

    def counted_share(self):
        """`mem_used`, as a part of how much the process has grown."""
        counted_mb = self.api.get("nodes")[0]["mem_used"] / MB
        return counted_mb / (resident_mb(self.daemon) - self._idle_mb)

    def figures(self, name):
        assert self._watcher.is_alive(), "the quiet client was cut off"
        phase = max(self.stalls_ms, key=self.stalls_ms.get)
        yield Figure(f"{name}: stall, to {phase}", self.stalls_ms[phase], "ms", at_most=_STALL_MS)
        most_mb = LIMIT_MIB * 2**20 / MB + _OVERHEAD_MB
        yield Figure(f"{name}: peak", peak_resident_mb(self.daemon), "MB", at_most=most_mb)

    def end(self):
        self._stop.set()
        self._watcher.join(5)
        for client in self.clients:
            client.drop()


@contextmanager
def besieged(bench, seconds=30):
    with scratch() as home:
        options = "--memory-limit", f"{LIMIT_MIB}MiB"
        daemon = Daemon(home, *options, program=bench.program, management=True).start()
        siege = Siege(daemon, seconds)
        try:
            yield siege
        finally:
            siege.end()
            daemon.kill()
            assert "Traceback" not in daemon.log, daemon.log[-4000:]
