"""Which modules setup.py compiles. Nothing is compiled here."""

import runpy
from pathlib import Path

import pytest

setuptools = pytest.importorskip("setuptools", "77", reason="the compiled build has no build tools")

ROOT = Path(__file__).parents[2]


@pytest.fixture
def script(monkeypatch):
    """The names that setup.py defines, from the root of the checkout."""
    monkeypatch.chdir(ROOT)
    monkeypatch.setattr(setuptools, "setup", lambda **_: None)
    return runpy.run_path("setup.py")


@pytest.fixture
def checkout(script, monkeypatch, tmp_path):
    """One with only the paths that are listed as interpreted."""
    for name in script["INTERPRETED"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_the_engine_is_compiled_and_what_waits_is_not(script):
    compiled = set(map(str, script["message_path"]()))
    assert {"broker/engine/queues/queue.py", "storage/formats/journal.py"} <= compiled
    assert not {"broker/cli/main.py", "storage/formats/log.py"} & compiled


def test_a_new_package_is_compiled_until_it_is_listed(script, checkout):
    (checkout / "broker/novel").mkdir()
    (checkout / "broker/novel/connection.py").touch()
    assert script["message_path"]() == [Path("broker/novel/connection.py")]


def test_it_fails_if_a_path_that_it_lists_has_gone(script, checkout):
    (checkout / "storage/formats/log.py").rename(checkout / "storage/log.py")
    with pytest.raises(SystemExit, match=r"lists storage/formats/log\.py as interpreted"):
        script["message_path"]()
