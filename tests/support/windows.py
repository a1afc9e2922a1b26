"""Marks for the tests of the embedded broker that `make test-windows` leaves out."""

import os
import sys

import pytest

not_on_windows = pytest.mark.skipif(
    sys.platform == "win32", reason="it needs a data folder, or what only POSIX has"
)
not_on_wine = pytest.mark.skipif(
    sys.platform == "win32" and "WINEPREFIX" in os.environ,
    reason="Wine ends every connection in order, even if told to reset it",
)
