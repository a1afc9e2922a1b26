"""Which process has opened a connection to a relay."""

import re
import subprocess
import threading
import time


class Callers:
    """One run of `ss` answers all the threads that wait.

    Reading /proc from each of them takes seconds, as every system call gives up the GIL, and
    nodes take such a delay for a cut link.
    """

    def __init__(self, host):
        self._command = ["ss", "-Htnp", "dst", host]
        self._lock = threading.Lock()
        self._pids = {}
        self._listed_at = -1

    def pid_of(self, port, relay_port):
        """None if the connection has ended."""
        asked_at = time.monotonic()
        with self._lock:
            if self._listed_at < asked_at:
                self._listed_at = time.monotonic()
                listing = subprocess.check_output(self._command, text=True)
                rows = re.findall(r":(\d+) +\S+:(\d+) +users:.*?pid=(\d+)", listing)
                self._pids = {(int(near), int(far)): int(pid) for near, far, pid in rows}
            return self._pids.get((port, relay_port))
