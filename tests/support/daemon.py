"""The real `leveret serve`, run as a subprocess."""

import os
import re
import signal
import subprocess
import sysconfig
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import psutil

from support.amqp_client import START_TIMEOUT, TIMEOUT, Connection, eventually

LEVERET = Path(sysconfig.get_path("scripts"), "leveret")
READY = "Server startup complete"
LISTENER = re.compile(r"started TCP listener on \S+:(\d+)")
HTTP_LISTENER = re.compile(r"started (management|management TLS|metrics) listener on \S+:(\d+)")


class Daemon:
    """One broker over any number of runs, with everything it writes kept under `home`.

    It gets a free port and the folder `data_dir`, unless `bare` leaves both to `options`, `env`
    or the defaults. `wrapper` is a command that executes the broker, such as `prlimit`, and
    `program` another build's `leveret`. `options`, `env` and `program` may change between runs.
    The HTTP API is off, unless `management` asks for it on a free port, or is None for the default.
    """

    def __init__(
        self, home, *options, env=None, bare=False, wrapper=(), program=LEVERET, management=False
    ):
        self.home = home
        self.data_dir = home / "data"
        self.options = list(options)
        self.env = env or {}
        self.program = program
        self.port = 0
        self.management_port = self.management_tls_port = self.metrics_port = 0
        self.process = None
        self.may_log_bugs = False
        self._management = management
        self._bare = bare
        self._wrapper = wrapper
        self._log_file = home / "daemon.log"
        self._connections = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for connection in self._connections:
            connection.drop()
        if self.is_running:
            self.kill()
        # pytest shows this beside a failure.
        print(self.log)  # noqa: T201
        assert self.may_log_bugs or "Traceback" not in self.log, "the daemon logged a bug"

    @property
    def pid(self):
        return self.process.pid

    @property
    def is_running(self):
        return self.process is not None and self.process.poll() is None

    def port_of(self, title):
        """That of the listener which the log calls so, in the last run."""
        return int(re.findall(rf"started {title} listener on \S+:(\d+)", self.log)[-1])

    @property
    def log(self):
        """What every run so far wrote to stderr."""
        return self._log_file.read_text("utf-8", "replace") if self._log_file.exists() else ""

    @property
    def url(self):
        return self.url_for()

    @property
    def management_url(self):
        return f"http://127.0.0.1:{self.management_port}"

    def url_for(self, user="guest", password="guest", vhost="/", host="127.0.0.1"):
        user, password, vhost = (quote(part, safe="") for part in (user, password, vhost))
        return f"amqp://{user}:{password}@{host}:{self.port}/{vhost}"

    def dial(self, **login):
        """A bare socket to the broker. The arguments are those of `url_for`."""
        self._connections.append(Connection(self.url_for(**login)))
        return self._connections[-1]

    def connect(self, **login):
        return self.dial(**login).handshake()

    def start(self):
        """Return once the broker accepts clients. Later runs keep the first one's port."""
        earlier = len(self.log)
        self._spawn()
        eventually(
            lambda: READY in self.log[earlier:] or not self.is_running, "the daemon", START_TIMEOUT
        )
        assert self.is_running, f"exited with {self.process.returncode}:\n{self.log[earlier:]}"
        self.port = int(LISTENER.search(self.log, earlier)[1])
        for kind, port in HTTP_LISTENER.findall(self.log, earlier):
            setattr(self, f"{kind.lower().replace(' ', '_')}_port", int(port))
        return self

    def run(self):
        """Run a broker that is expected to exit by itself, and return its exit code."""
        self._spawn()
        return self.process.wait(START_TIMEOUT)

    def stop(self, signal_number=signal.SIGTERM):
        """Signal the broker and return its exit code."""
        self.process.send_signal(signal_number)
        return self.process.wait(TIMEOUT)

    def kill(self):
        shards = self.shards()
        self.stop(signal.SIGKILL)
        eventually(lambda: not any(map(_holds_files, shards)), "the shards to end")

    def shards(self):
        """Their processes, if it has several."""
        with suppress(psutil.NoSuchProcess):
            return psutil.Process(self.pid).children()
        return []

    def restart(self):
        """Stop cleanly, if still running, and start again."""
        if self.is_running:
            assert self.stop() == 0
        return self.start()

    def upgrade(self):
        """Restart as the build under test, from whichever `program` ran before."""
        self.program = LEVERET
        return self.restart()

    def _spawn(self):
        assert not self.is_running
        command = [*self._wrapper, self.program, "serve"]
        if self._management:
            command += ["--management-port", self.management_port]
            command += ["--management-tls-port", self.management_tls_port]
        elif self._management is not None:
            command += ["--no-management"]
        if not self._bare:
            command += ["--port", self.port]
            if "--in-memory" not in self.options:
                command += ["--data-dir", self.data_dir]
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("LEVERET_", "XDG_"))
        }
        # No test trusts a public authority, and loading them all takes a third of aiohttp's import.
        env = {**inherited, "HOME": self.home, "SSL_CERT_FILE": os.devnull, **self.env}
        with self._log_file.open("ab") as log:
            self.process = subprocess.Popen(
                [str(word) for word in command + self.options],
                env={name: str(value) for name, value in env.items()},
                cwd=self.home,
                stdin=subprocess.DEVNULL,
                stderr=log,
            )


def _holds_files(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    return False
