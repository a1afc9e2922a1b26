"""A throwaway RabbitMQ 4.2, to compare Leveret with. `make rabbitmq` installs it."""

import os
import subprocess
import sys
import time
from pathlib import Path

import psutil

from support.daemon import READY
from support.ports import free_ports

PREFIX = Path.home() / ".cache/rabbitmq-4.2"
SBIN = PREFIX / "lib/rabbitmq/sbin"
PLUGINS = (
    "rabbitmq_management",
    "rabbitmq_shovel",
    "rabbitmq_shovel_management",
    "rabbitmq_federation",
    "rabbitmq_federation_management",
    "rabbitmq_consistent_hash_exchange",
)
START_TIMEOUT = 120


def rabbitmqadmin():
    """The command for the first `rabbitmqadmin`, a script that comes with the management plugin."""
    (script,) = PREFIX.glob("lib/rabbitmq/plugins/*/priv/www/cli/rabbitmqadmin")
    return [sys.executable, script]


class RabbitMQ:
    """One node over any number of runs, with everything it writes kept under `home`.

    `conf` is more lines for rabbitmq.conf. Any listener that they or `plugins` add must be given a
    free port on loopback. `plugins` and `conf` may change between runs.
    """

    def __init__(self, home, plugins=PLUGINS, conf=""):
        self.home = home
        self.plugins = plugins
        self.conf = conf
        self.port = free_ports(3)
        self.management_port = self.port + 1
        self.name = f"ref{self.port}@localhost"
        self.url = f"amqp://guest:guest@127.0.0.1:{self.port}/%2F"
        self.management_url = f"http://127.0.0.1:{self.management_port}"
        self._log_file = home / "rabbitmq.log"
        self._script = None
        self._env = os.environ | {
            "PATH": f"{PREFIX / 'bin'}:{os.environ['PATH']}",
            "HOME": str(home),
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "RABBITMQ_NODENAME": self.name,
            "RABBITMQ_DIST_PORT": str(self.port + 2),
            "RABBITMQ_CONF_ENV_FILE": os.devnull,
            "RABBITMQ_CONFIG_FILE": str(home / "rabbitmq.conf"),
            "RABBITMQ_ADVANCED_CONFIG_FILE": str(home / "advanced.config"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(home / "plugins"),
            "RABBITMQ_MNESIA_BASE": str(home / "data"),
            "RABBITMQ_LOG_BASE": str(home / "log"),
            "RABBITMQ_LOGS": "-",
        }

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._script is not None and self._script.poll() is None:
            self.stop()

    @property
    def pid(self):
        """The Erlang machine's, which the script runs as a child."""
        children = psutil.Process(self._script.pid).children(recursive=True)
        return next(child.pid for child in children if child.name() == "beam.smp")

    @property
    def log(self):
        """What every run so far has printed."""
        return self._log_file.read_text("utf-8", "replace")

    def start(self):
        """Return once all of the node's listeners accept clients, and rabbitmqctl works."""
        assert SBIN.exists(), "RabbitMQ is not installed: run `make rabbitmq`"
        self._configure()
        with self._log_file.open("ab") as log:
            earlier = self.log.count(READY)
            self._script = subprocess.Popen(
                [SBIN / "rabbitmq-server"],
                env=self._env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        deadline = time.monotonic() + START_TIMEOUT
        while self.log.count(READY) == earlier:
            if self._script.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"RabbitMQ did not start:\n{self.log}")
            time.sleep(0.02)
        return self

    def stop(self):
        self._script.terminate()
        self._script.wait(START_TIMEOUT)

    def ctl(self, *arguments):
        """Run rabbitmqctl on this node, and return what it printed."""
        return subprocess.check_output([SBIN / "rabbitmqctl", *arguments], env=self._env, text=True)

    def _configure(self):
        lines = [
            f"listeners.tcp.1 = 127.0.0.1:{self.port}",
            "distribution.listener.interface = 127.0.0.1",
            "management.tcp.ip = 127.0.0.1",
            f"management.tcp.port = {self.management_port}",
            self.conf,
        ]
        (self.home / "rabbitmq.conf").write_text("\n".join(lines) + "\n")
        (self.home / "plugins").write_text(f"[{','.join(self.plugins)}].\n")
