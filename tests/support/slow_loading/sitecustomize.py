"""On a daemon's PYTHONPATH, makes each read of a pack take 0.1 s while its home holds a file named
`slow`, to which each such read adds a byte.
"""

import time
from pathlib import Path

_open = Path.open


def _slow_open(path, *arguments, **options):
    if path.suffix == ".pack" and Path("slow").exists():
        with _open(Path("slow"), "a") as tally:
            tally.write(".")
        time.sleep(0.1)
    return _open(path, *arguments, **options)


Path.open = _slow_open
