"""The programs that docs/patterns.md points to."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).parents[2] / "docs" / "examples" / "python"
OUTPUT = {
    "delays": ["tea after 100 ms", "eggs after 500 ms", "rice after 900 ms"],
    "retries": [
        "flaky failed",
        "easy done at attempt 1",
        "flaky failed",
        "flaky done at attempt 3",
    ],
    "deduplication": ["pay-1: new", "pay-2: new", "pay-1: a repeat"],
    # This also pins the hash: a release that changed it would move keys between queues.
    "sharding": [
        "events.0: c3 joined, c3 paid",
        "events.1: c1 joined, c2 joined, c1 paid, c2 paid",
    ],
    "streams": [
        "from first: Monday, Tuesday, Wednesday",
        "from 1: Tuesday, Wednesday",
        "from last: Wednesday",
    ],
    "orders": [
        "teapot: shipped",
        *["piano: no courier"] * 3,
        "piano: set aside, delivery_limit",
        "check of teapot: fine",
        "check of piano: not shipped",
    ],
}


@pytest.mark.parametrize("program", OUTPUT)
def test_it_prints_what_it_should(daemon, program):
    command = [sys.executable, PROGRAMS / f"{program}.py"]
    env = {**os.environ, "AMQP_URL": daemon.url}
    output = subprocess.check_output(command, env=env, text=True, timeout=60)
    assert output.splitlines() == OUTPUT[program]
