"""On a daemon's PYTHONPATH, makes a full garbage collection due when its home holds a file named
`collect`. That one then takes 3 s, and removes the file.
"""

import gc
import sys
import time
from pathlib import Path

_get_count = gc.get_count
_get_blocks = sys.getallocatedblocks
_MANY = 10_000_000


def _dawdle(phase, details):
    if phase == "start" and details["generation"] == 2 and Path("collect").exists():
        time.sleep(3)
        Path("collect").unlink()


gc.callbacks.append(_dawdle)
gc.get_count = lambda: (0, 0, _MANY) if Path("collect").exists() else _get_count()
sys.getallocatedblocks = lambda: _MANY if Path("collect").exists() else _get_blocks()
