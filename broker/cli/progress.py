"""Showing how far a long copy has come, on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click

from leveret.storage.sizes import MIB

_TERMINAL_S = 0.2
_LOG_S = 5.0


def in_mib(size_bytes: float) -> str:
    return f"{size_bytes / MIB:,.1f} MiB"


@contextmanager
def showing_progress(verb: str) -> Iterator[Callable[[int, int], None]]:
    """A terminal gets one line that is kept up to date, and a log gets a line now and then."""
    is_terminal = sys.stderr.isatty()
    interval_s = _TERMINAL_S if is_terminal else _LOG_S
    due_s = time.monotonic() + interval_s

    def show(done_bytes: int, all_bytes: int) -> None:
        nonlocal due_s
        if time.monotonic() >= due_s:
            due_s = time.monotonic() + interval_s
            percent = 100 * done_bytes // max(1, all_bytes)
            line = f"{verb}: {percent}%, {in_mib(done_bytes)} of {in_mib(all_bytes)}"
            click.echo(f"\r{line}\x1b[K" if is_terminal else line, nl=not is_terminal, err=True)

    try:
        yield show
    finally:
        if is_terminal:
            click.echo("\r\x1b[K", nl=False, err=True)
