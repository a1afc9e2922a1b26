"""Programs that were written for RabbitMQ, which `make test-tools` builds in build/tools."""

import subprocess
from pathlib import Path

import pytest

from support.management import Management


@pytest.fixture(scope="session")
def tools():
    return Path(__file__).parents[2] / "build" / "tools"


@pytest.fixture
def run_tool(tools, tmp_path):
    """Returns what it printed. It has an empty home, and so finds no configuration."""

    def run(name, *arguments, succeeds=True):
        command = [tools / "bin" / name, *map(str, arguments)]
        env = {"HOME": str(tmp_path)}
        done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
        assert (done.returncode == 0) == succeeds, (arguments, done.stdout, done.stderr)
        return done.stdout

    return run


@pytest.fixture
def api(embedded):
    return Management(embedded.management_port)
