"""Just enough of Kubernetes to run a rendered release as processes.

Each pod has a loopback address in place of its network and its DNS name, and a folder in place of
its file system.
"""

import re
import signal
import socket
import subprocess
import threading
from base64 import b64decode
from contextlib import ExitStack, closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from itertools import count

from kubernetes.chart import NAMESPACE, ROOT
from support.cluster import patiently
from support.daemon import Daemon

ADDRESSES = ["127.0.0.11", "127.0.0.12", "127.0.0.13"]
IMAGE_ENV = dict(re.findall(r"(?m)^ENV (\w+)=(.*)", (ROOT / "docker/Dockerfile").read_text()))


class Pod(Daemon):
    """`secrets` are those that the user has made, as {name: {key: bytes}}."""

    def __init__(self, home, ordinal, secrets):
        super().__init__(home / str(ordinal), bare=True, management=None)
        self.home.mkdir()
        self.name, self.address = f"mq-leveret-{ordinal}", ADDRESSES[ordinal]
        self.is_ready = False
        self._secrets = secrets
        self._deleted = threading.Event()

    def __exit__(self, *failure):
        self._deleted.set()
        super().__exit__(*failure)

    def create(self, release):
        self.release = release
        container = release.container
        program, verb, *self.options = container["command"] + container.get("args", [])
        assert (program, verb) == ("leveret", "serve")
        for mount in container["volumeMounts"]:
            self._mount(mount)
        self.env = {name: self._localise(value) for name, value in self._environment().items()}
        self.env |= {"LEVERET_BIND": self.address, "LEVERET_CLUSTER_BIND": self.address}
        self._spawn()
        self._deleted = threading.Event()
        self._prober = _in_background(self._keep_probing, self._deleted)

    def delete(self):
        """Leave the Service, run the preStop hook, and stop. Returns the exit status."""
        self._deleted.set()
        self._prober.join()
        self.is_ready = False
        subprocess.run(
            self.release.container["lifecycle"]["preStop"]["exec"]["command"], check=True
        )
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(self.release.pod["terminationGracePeriodSeconds"])

    def await_ready(self):
        patiently(lambda: self.is_ready or not self.is_running, f"{self.name} to be ready")
        assert self.is_running, self.log

    def passes(self, probe):
        return self.answers(**self.release.container[probe]["httpGet"])

    def answers(self, port, path):
        http = HTTPConnection(self.address, self.release.ports[port], timeout=5)
        with closing(http), suppress(OSError, HTTPException):
            http.request("GET", path)
            return 200 <= http.getresponse().status < 400
        return False

    def _keep_probing(self, deleted):
        timing = self.release.container["readinessProbe"]
        has_started, failures = False, 0
        while not deleted.wait(timing["periodSeconds"] if has_started else 0.1):
            if has_started := has_started or self.passes("startupProbe"):
                failures = 0 if self.passes("readinessProbe") else failures + 1
                is_forgiven = self.is_ready and failures < timing["failureThreshold"]
                self.is_ready = not failures or is_forgiven

    def _mount(self, mount):
        folder = self.home / mount["mountPath"].lstrip("/")
        folder.mkdir(parents=True, exist_ok=True)
        claims = self.release.stateful_set["volumeClaimTemplates"]
        if mount["name"] in (claim["metadata"]["name"] for claim in claims):
            return
        for left in folder.iterdir():
            left.unlink()
        [volume] = (each for each in self.release.pod["volumes"] if each["name"] == mount["name"])
        if "secret" in volume:
            for key, content in self._secret(volume["secret"]["secretName"]).items():
                (folder / key).write_bytes(content)

    def _secret(self, name):
        if name in self._secrets:
            return self._secrets[name]
        encoded = self.release.find("Secret", name)["data"]
        return {key: b64decode(value) for key, value in encoded.items()}

    def _environment(self):
        env = dict(IMAGE_ENV)
        for source in self.release.container["envFrom"]:
            env |= self.release.find("ConfigMap", source["configMapRef"]["name"])["data"]
        for each in self.release.container["env"]:
            if "value" in each:
                env[each["name"]] = re.sub(r"\$\((\w+)\)", lambda at: env[at[1]], each["value"])
            else:
                assert each["valueFrom"] == {"fieldRef": {"fieldPath": "metadata.name"}}
                env[each["name"]] = self.name
        return env

    def _localise(self, value):
        if value == f"{self.name}.{self.release.stateful_set['serviceName']}.{NAMESPACE}.svc":
            return self.address
        assert not value.endswith(".svc"), f"no pod has the name {value}"
        return f"{self.home}{value}" if value.startswith(("/etc/", "/run/", "/var/")) else value


@contextmanager
def installed(home, release, secrets):
    """The release's pods, all started at once, when they are ready."""
    with ExitStack() as stack:
        ordinals = range(release.stateful_set["replicas"])
        pods = [stack.enter_context(Pod(home, ordinal, secrets)) for ordinal in ordinals]
        for pod in pods:
            pod.create(release)
        for pod in pods:
            pod.await_ready()
        yield pods


class Service:
    """Gives each connection to the next pod that is ready. It knows nothing of leaders."""

    def __init__(self, pods, target_port):
        self._pods, self._target_port = pods, target_port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        _in_background(self._accept)

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            for turn in count():
                client, _ = self._listener.accept()
                if ready := [pod for pod in self._pods if pod.is_ready]:
                    _in_background(self._carry, client, ready[turn % len(ready)])
                else:
                    client.close()

    def _carry(self, client, pod):
        target = pod.address, self._target_port
        with client, suppress(OSError), socket.create_connection(target) as server:
            replies = _in_background(_copy, server, client)
            _copy(client, server)
            replies.join()


def _copy(source, sink):
    with suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


def _in_background(work, *arguments):
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread
