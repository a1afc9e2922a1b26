"""A throwaway etcd of one member or three, on loopback. It needs Debian's etcd-server and
etcd-client.
"""

import json
import os
import signal
import subprocess
from contextlib import ExitStack, contextmanager

from support.amqp_client import START_TIMEOUT, eventually
from support.ports import free_ports


class Etcd:
    """One server over any number of runs, with everything it writes kept under `home`.

    `options` go to etcd, and `ctl_options` to every etcdctl.
    """

    def __init__(self, home, *options, scheme="http", ctl_options=()):
        self.home = home
        self.port = free_ports(2)
        self.scheme = scheme
        self.url = f"{scheme}://127.0.0.1:{self.port}"
        self.peer_url = f"http://127.0.0.1:{self.port + 1}"
        self.members = [self]
        self.ctl_options = list(ctl_options)
        self.process = None
        self._options = options

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process is not None:
            self.kill()

    def start(self):
        """Return once it answers."""
        self.spawn()
        return self.await_health()

    def spawn(self):
        members = ",".join(f"{each.port}={each.peer_url}" for each in self.members)
        command = [
            "etcd",
            f"--name={self.port}",
            f"--data-dir={self.home / 'etcd-data'}",
            f"--listen-client-urls={self.url}",
            f"--advertise-client-urls={self.url}",
            f"--listen-peer-urls={self.peer_url}",
            f"--initial-advertise-peer-urls={self.peer_url}",
            f"--initial-cluster={members}",
            *self._options,
        ]
        # Debian's etcd 3.4 starts on Arm only when told that it may.
        env = {"ETCD_UNSUPPORTED_ARCH": "arm64"} | os.environ
        with (self.home / "etcd.log").open("ab") as log:
            self.process = subprocess.Popen(command, env=env, stdout=log, stderr=log)

    def await_health(self):
        eventually(lambda: self._run("endpoint", "health").returncode == 0, "etcd", START_TIMEOUT)
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def is_leader(self):
        [answer] = json.loads(self.ctl("endpoint", "status", "--write-out=json"))
        return answer["Status"]["leader"] == answer["Status"]["header"]["member_id"]

    def require_login(self, user, password, prefix):
        """Let this user reach only the keys under `prefix`, and nobody in without a login."""
        for command in (
            "user add root:root",
            "user grant-role root root",
            f"user add {user}:{password}",
            f"role add {user}",
            f"role grant-permission {user} --prefix readwrite {prefix}/",
            f"user grant-role {user} {user}",
            "auth enable",
        ):
            self.ctl(*command.split())
        for member in self.members:
            member.ctl_options.append("--user=root:root")

    def ctl(self, *arguments):
        """Run etcdctl, and return what it printed."""
        result = self._run(*arguments)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def get(self, key):
        """The JSON at `key`, or None."""
        return json.loads(self.ctl("get", "--print-value-only", key) or "null")

    def _run(self, *arguments):
        command = ["etcdctl", f"--endpoints={self.url}", *self.ctl_options, *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=False)


@contextmanager
def three_members(home, *options, **settings):
    """The running members of one etcd. Takes `Etcd`'s arguments."""
    with ExitStack() as stack:
        members = [stack.enter_context(Etcd(home / name, *options, **settings)) for name in "xyz"]
        for member in members:
            member.home.mkdir()
            member.members = members
            member.spawn()
        yield [member.await_health() for member in members]
