"""Release 0.1.0, for tests of upgrading from it.

daemon = make_daemon(program=released_leveret()).start()  # Or make_cluster(program=...).
daemon.upgrade()

The first use takes the release from git's history and gives it an environment of its own under
`build/`, since it needs libraries that today's broker does not. It runs interpreted.
A shallow clone lacks it, so mark such tests `upgrade`.
"""

import fcntl
import shutil
import subprocess
import sys
from pathlib import Path

COMMIT = "8a612e4"

_ROOT = Path(__file__).parents[2]
_HOME = _ROOT / "build" / f"release-{COMMIT}"


def released_leveret():
    """The release's `leveret` command. Any number of test processes may ask at once."""
    _HOME.parent.mkdir(exist_ok=True)
    with _HOME.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (_HOME / ".installed").exists():
            _install()
            (_HOME / ".installed").touch()
    return _HOME / "venv/bin/leveret"


def _install():
    shutil.rmtree(_HOME, ignore_errors=True)  # What an interrupted attempt left.
    source, archive, venv = _HOME / "source", _HOME / "source.tar", _HOME / "venv"
    source.mkdir(parents=True)
    _run("git", "-C", _ROOT, "archive", "--output", archive, COMMIT)
    _run("tar", "-xf", archive, "-C", source)
    _run(sys.executable, "-m", "venv", venv)
    _run(venv / "bin/python", "-m", "pip", "install", "--no-compile", "--editable", source)


def _run(*command):
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, f"cannot install release {COMMIT}:\n{result.stderr}"
