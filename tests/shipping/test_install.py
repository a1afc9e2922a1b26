"""Leveret as users install it: the last commit, in a new environment outside the checkout.

PYTHONS lists the interpreters to try, and is the one that runs the tests unless it is set.
"""

import os
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support.daemon import READY

ROOT = Path(__file__).parents[2]
PYTHONS = shlex.split(os.environ.get("PYTHONS", "")) or [sys.executable]

pytestmark = [pytest.mark.install, pytest.mark.timeout(1800)]

USERS_TEST = """
import pika

def test_round_trip(amqp_url):
    with pika.BlockingConnection(pika.URLParameters(amqp_url)) as connection:
        channel = connection.channel()
        channel.queue_declare("jobs")
        channel.basic_publish("", "jobs", b"hello")
        assert channel.basic_get("jobs")[2] == b"hello"
"""


@pytest.mark.parametrize("build", ["interpreted", "compiled"])
@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.parametrize("python", PYTHONS, ids=lambda path: Path(path).name)
def test_the_daemon_and_the_fixture_work(python, source, build, tmp_path, make_daemon):
    env = {"MYPYC_OPT_LEVEL": "0", **os.environ}
    if build == "interpreted":
        env["CC"] = str(tmp_path / "no-such-compiler")

    def run(*command):
        return subprocess.check_output(command, cwd=tmp_path, env=env, text=True)

    run(python, "-m", "venv", "venv")
    scripts = tmp_path / "venv/bin"
    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run("git", "clone", "--quiet", ROOT, "clone")
        run(scripts / "pip", "wheel", "--no-deps", "--wheel-dir", "dist", "./clone")
        shutil.rmtree(tmp_path / "clone")
        [requirement] = (tmp_path / "dist").iterdir()
    run(scripts / "pip", "install", requirement, "pika", "pytest")

    assert f"({build}" in run(scripts / "leveret", "--version")
    daemon = make_daemon(program=scripts / "leveret").start()
    channel = daemon.connect().channel(confirm=True)
    assert channel.put(channel.queue(name="kept", durable=True), "hi", delivery_mode=2) == [True]
    assert daemon.restart().connect().channel().drain("kept") == ["hi"]

    (tmp_path / "test_mine.py").write_text(USERS_TEST)
    assert "1 passed" in run(scripts / "pytest", "test_mine.py")


def make_run(clone, **env):
    """Returns what it printed until the broker had started."""
    command = ["make", "run", "ARGS=--in-memory --port 0 --no-management"]
    env = {"MYPYC_OPT_LEVEL": "0", **os.environ, **env}
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, cwd=clone, env=env, start_new_session=True, **output) as make:
        printed = ""
        while READY not in printed and (line := make.stdout.readline()):
            printed += line
        assert READY in printed, printed
        os.killpg(make.pid, signal.SIGTERM)
    return printed


def test_make_run_compiles_what_has_changed_if_it_can(tmp_path):
    def objects():
        return {path: path.stat().st_mtime_ns for path in (tmp_path / "build").glob("temp*/**/*.o")}

    subprocess.run(["git", "clone", "--quiet", ROOT, tmp_path], check=True)
    printed = make_run(tmp_path, CC=str(tmp_path / "no-such-compiler"))
    assert "Warning: running interpreted" in printed
    assert "(interpreted" in printed

    printed = make_run(tmp_path)
    assert "Compiling" in printed
    assert "(compiled)" in printed
    assert "Compiling" not in make_run(tmp_path)

    before = objects()
    [timers] = tmp_path.glob("broker/**/timers.py")
    timers.write_text("# Every line is now one further down.\n" + timers.read_text())
    assert "(compiled)" in make_run(tmp_path)
    [rebuilt] = [path.name for path, time in objects().items() if time != before[path]]
    assert "timers" in rebuilt


def test_an_edit_during_a_build_is_not_taken_for_built(tmp_path, monkeypatch):
    def make(*words):
        return subprocess.run(["make", *words, "build/compiled/.built"], check=False).returncode

    monkeypatch.chdir(tmp_path)
    for name in ("broker/edited.py", "protocol/a.py", "storage/a.py", "pyproject.toml", "setup.py"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).touch()
    shutil.copy(ROOT / "Makefile", tmp_path)
    for python in (Path(".venv/bin/python"), Path("build/compiled/bin/python")):
        python.parent.mkdir(parents=True)
        python.write_text(f"#!{sys.executable}\nopen('broker/edited.py', 'a').write('#')\n")
        python.chmod(0o755)
    assert make() == 0
    assert make("--question") == 1
