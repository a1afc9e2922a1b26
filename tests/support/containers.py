"""Building and running the Docker image, with podman or else docker.

CONTAINER_ENGINE names the command, BASE a base image, and IMAGE a finished image to test. Without
BASE, a Debian one is made from this machine's apt sources, so that no registry is needed.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from support.amqp_client import START_TIMEOUT, eventually

ROOT = Path(__file__).parents[2]
LOCAL_BASE = "localhost/leveret-base"

_DEFAULT_ENGINE = "podman --runtime runc" if shutil.which("podman") else "docker"
ENGINE = shlex.split(os.environ.get("CONTAINER_ENGINE") or _DEFAULT_ENGINE)
# podman's defaults are more than a nested container may have.
_LIMITS = ["nofile=16384:16384", "nproc=4096:4096"]


def engine(*words, check=True):
    """Run the engine's command, and return it with both of its streams in `stdout`."""
    finished = subprocess.run(
        [*ENGINE, *map(str, words)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    assert finished.returncode == 0 or not check, finished.stdout
    return finished


def build_image(scratch):
    options = ["--build-arg", f"BASE={base_image(scratch)}"]
    options += ["--build-arg", f"MYPYC_OPT_LEVEL={os.environ.get('MYPYC_OPT_LEVEL', '3')}"]
    if "podman" in ENGINE[0]:
        options += ["--format", "docker"]  # The OCI format has no HEALTHCHECK.
    if index := _pip_setting("index-url"):
        (scratch / "pip.conf").write_text(f"[global]\nindex-url = {index}\n")
        options += ["--secret", f"id=pip-conf,src={scratch / 'pip.conf'}"]
    if bundle := _pip_setting("cert"):
        options += ["--secret", f"id=ca-bundle,src={bundle}"]
    tag = "localhost/leveret-test"
    dockerfile = ROOT / "docker/Dockerfile"
    engine("build", "--network", "host", *options, "--file", dockerfile, "--tag", tag, ROOT)
    return tag


def base_image(scratch):
    if base := os.environ.get("BASE"):
        return base
    if engine("image", "inspect", LOCAL_BASE, check=False).returncode != 0:
        archive, apt = scratch / "base.tar", Path("/etc/apt")
        sources = next(apt.glob("sources.list.d/debian.sources"), apt / "sources.list")
        contents = ["--variant=apt", "--include=python3,python3-venv,ca-certificates"]
        subprocess.run(["mmdebstrap", *contents, "", archive, sources], check=True)
        engine("import", archive, LOCAL_BASE)
    return LOCAL_BASE


@contextmanager
def docker_socket(home):
    """Gives the DOCKER_HOST of the engine. podman serves one only for the length of the block."""
    if "podman" not in ENGINE[0]:
        yield engine("context", "inspect", "--format={{.Endpoints.docker.Host}}").stdout.strip()
        return
    path, conf = home / "podman.sock", home / "containers.conf"
    conf.write_text(f"[containers]\ndefault_ulimits = {json.dumps(_LIMITS)}\n")
    command = [*ENGINE, "system", "service", "--time=0", f"unix://{path}"]
    with subprocess.Popen(command, env=os.environ | {"CONTAINERS_CONF": str(conf)}) as service:
        try:
            eventually(path.exists, "podman's socket", START_TIMEOUT)
            yield f"unix://{path}"
        finally:
            service.terminate()


def _pip_setting(name):
    command = [sys.executable, "-m", "pip", "config", "get", f"global.{name}"]
    configured = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    return os.environ.get(f"PIP_{name.upper().replace('-', '_')}") or configured.strip()


class Container:
    def __init__(self, image, *options, command=()):
        limits = [f"--ulimit={limit}" for limit in _LIMITS]
        self.id = engine("create", *limits, *options, image, *command).stdout.split()[-1]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        print(self.log)  # noqa: T201
        engine("rm", "--force", "--volumes", self.id)

    @property
    def log(self):
        return engine("logs", self.id).stdout

    def inspect(self):
        return json.loads(engine("inspect", self.id).stdout)[0]

    def exec(self, *command):
        return engine("exec", self.id, *command, check=False)

    def start(self):
        engine("start", self.id)
        started = self.exec("rabbitmqctl", "await_startup", "--timeout", 60)
        assert started.returncode == 0, started.stdout
        return self

    def stop(self):
        """Send SIGTERM, and return the exit code."""
        engine("stop", self.id)
        return self.inspect()["State"]["ExitCode"]
