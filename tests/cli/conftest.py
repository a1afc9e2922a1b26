import io
import json
import math
import os
import sys
from typing import NamedTuple

import pytest

from leveret.broker.cli import main, progress


class Outcome(NamedTuple):
    code: int
    out: str
    err: str


class Shell:
    """Runs `leveret` in this process, which spares each command an interpreter's start."""

    def __init__(self, monkeypatch, capsys, program="leveret"):
        self._monkeypatch, self._capsys, self._program = monkeypatch, capsys, program

    def run(self, *words, stdin=b""):
        self._capsys.readouterr()
        self._monkeypatch.setattr(sys, "argv", [self._program, *map(str, words)])
        self._monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        with pytest.raises(SystemExit) as ending:
            main()
        return Outcome(ending.value.code or 0, *self._capsys.readouterr())

    def __call__(self, *words, **options):
        code, out, err = self.run(*words, **options)
        assert (code, err) == (0, "")
        return out

    def json(self, *words):
        return json.loads(self(*words, "--json"))

    def refusal(self, *words, **options):
        code, _, err = self.run(*words, **options)
        assert code != 0
        assert err.startswith("leveret: ")
        assert err.count("\n") == 1
        return err


@pytest.fixture
def shell(monkeypatch, capsys):
    for name in [name for name in os.environ if name.startswith("LEVERET_")]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(progress, "_LOG_S", math.inf)  # Or a slow run would have more to say.
    return Shell(monkeypatch, capsys)


@pytest.fixture
def daemon(make_daemon):
    return make_daemon(management=True).start()


@pytest.fixture
def leveret(request, shell, monkeypatch):
    """The command, aimed at the test's `daemon`, or at `embedded` if it needs none."""
    broker = request.getfixturevalue("daemon" if "daemon" in request.fixturenames else "embedded")
    monkeypatch.setenv("LEVERET_URL", broker.management_url)
    return shell


@pytest.fixture
def rabbitmqctl(request, shell, monkeypatch, capsys):
    """Aimed at the test's `daemon` if it has one, and otherwise at an empty folder."""
    has_daemon = "daemon" in request.fixturenames
    aim = request.getfixturevalue("daemon" if has_daemon else "tmp_path")
    monkeypatch.setenv("LEVERET_DATA_DIR", str(aim.data_dir if has_daemon else aim))
    return Shell(monkeypatch, capsys, "rabbitmqctl")
