"""What every section is given: the options, the brokers, the clients, and gauges on a process."""

import io
import os
import re
import tempfile
import time
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import psutil
import trustme

from benchmarks.clients import Client
from benchmarks.figures import MB
from support.amqp_client import Connection
from support.certificates import Mount, pair
from support.daemon import Daemon
from support.ports import free_ports
from support.rabbitmq import RabbitMQ

OUTPUT = Path(__file__).parents[2] / "build" / "bench"


@dataclass
class Bench:
    seconds: float
    rounds: int
    program: Path
    interpreted_program: Path | None
    cleanup: ExitStack
    rabbitmq_version: str | None = None
    """Known once the section has used RabbitMQ."""

    def client(self, name):
        return Client(name, self._folder)

    @cached_property
    def load(self):
        return self.client("amqp-load")

    @cached_property
    def chores(self):
        return self.client("amqp-chores")

    @cached_property
    def certificate(self):
        return Mount(self._folder / "tls", **pair(trustme.CA()))

    @cached_property
    def rabbitmq(self):
        """A RabbitMQ that runs until the section ends. It also has a `tls_port`."""
        node = self.cleanup.enter_context(new_rabbitmq())
        node.tls_port, paths = free_ports(1), self.certificate.paths
        node.conf = f"""
            listeners.ssl.1 = 127.0.0.1:{node.tls_port}
            ssl_options.certfile = {paths["cert"]}
            ssl_options.keyfile = {paths["key"]}
        """
        node.start()
        greeter = Connection(f"amqp://127.0.0.1:{node.port}/")
        self.rabbitmq_version = greeter.greet().server_properties["version"]
        greeter.drop()
        return node

    @contextmanager
    def leveret(self, program=None):
        """A new daemon with default settings, not yet started."""
        with scratch() as home:
            daemon = Daemon(home, program=program or self.program, management=True)
            try:
                yield daemon
            finally:
                with redirect_stdout(io.StringIO()):  # It prints its log, for pytest.
                    daemon.__exit__()

    @cached_property
    def _folder(self):
        return self.cleanup.enter_context(scratch())


@contextmanager
def scratch():
    """A folder beside the results, as the usual temporary one may be in memory."""
    OUTPUT.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="scratch-", dir=OUTPUT) as folder:
        yield Path(folder)


@contextmanager
def new_rabbitmq():
    with scratch() as home, RabbitMQ(home, plugins=["rabbitmq_management"]) as node:
        yield node


def seconds_to_serve(broker):
    """Start a broker, and time that up to the end of a client's handshake."""
    started = time.perf_counter()
    Connection(broker.start().url).handshake().close()
    return time.perf_counter() - started


def resident_mb(broker):
    return psutil.Process(broker.pid).memory_info().rss / MB


def peak_resident_mb(broker):
    status = Path(f"/proc/{broker.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) * 1024 / MB


def cpu_seconds(broker):
    times = psutil.Process(broker.pid).cpu_times()
    return times.user + times.system


def forget_cached_files(folder):
    """Make reads come from the disk, as they would for a backlog larger than memory."""
    os.sync()
    for path in filter(Path.is_file, folder.rglob("*")):
        with suppress(FileNotFoundError), path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
