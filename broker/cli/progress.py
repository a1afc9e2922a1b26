"""Showing how far long work has come, on standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from shutil import get_terminal_size
from time import monotonic

import click

from leveret.protocol.content.strings import printable
from leveret.storage.sizes import MIB

_TERMINAL_S = 0.2
_LOG_S = 5.0


def in_mib(size_bytes: float) -> str:
    return f"{size_bytes / MIB:,.1f} MiB"


class ProgressLine:
    """A terminal gets one line that is kept up to date, and a log gets a line now and then."""

    def __init__(self, verb: str, spell: Callable[[int], str]) -> None:
        self._verb = verb
        self._spell = spell
        self._is_terminal = sys.stderr.isatty()
        self._interval_s = _TERMINAL_S if self._is_terminal else _LOG_S
        self._due_s = monotonic() + self._interval_s

    def show(self, done: int, total: int, note: str = "") -> None:
        """`total` may be an estimate, or 0 if there is none."""
        if monotonic() < self._due_s:
            return
        self._due_s = monotonic() + self._interval_s
        amount = self._spell(done)
        if total and done <= total:
            amount = f"{100 * done // total}%, {amount} of {self._spell(total)}"
        line = printable(f"{self._verb}: {amount}{note and '; ' + note}")
        if self._is_terminal:  # A line that wrapped could not be written over.
            self._write_over(line[: get_terminal_size().columns - 1])
        else:
            click.echo(line, err=True)

    def clear(self) -> None:
        if self._is_terminal:
            self._write_over("")

    def _write_over(self, line: str) -> None:
        click.echo(f"\r{line}\x1b[K", nl=False, err=True)


@contextmanager
def showing_progress(
    verb: str, spell: Callable[[int], str] = "{:,}".format
) -> Iterator[ProgressLine]:
    progress = ProgressLine(verb, spell)
    try:
        yield progress
    finally:
        progress.clear()
