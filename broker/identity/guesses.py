"""Slowing down whoever guesses at one user's password from one address.

After a few failures, each attempt waits *before* it is checked, so a guesser learns nothing by
hanging up early. Only a few different passwords are then checked in each period, however many
connections bring them. The password that last worked from that address is always checked, so a
guesser cannot shut out a client with which it shares an address.
"""

import asyncio
import hashlib
import secrets
import time
import unicodedata
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple, TypeVar

from leveret.protocol.content.strings import to_bytes

K = TypeVar("K")
V = TypeVar("V")

FREE_FAILURES = 5
AT_ONCE = 4
"""How many different passwords are checked at a time, and after failures in each period."""
_MOST_AT_ONCE = 64
_FORGET_AFTER_S = 300
_MOST_SOURCES = 4096
_LONGEST_GUESS = 100
"""Anything longer is a token. Nobody guesses those, and many clients may bring one name each."""

_KEY = secrets.token_bytes(32)


def fingerprint(secret: str) -> bytes:
    return hashlib.blake2b(to_bytes(secret), key=_KEY, digest_size=16).digest()


def folded(name: str) -> str:
    """The same for all the spellings that a directory takes for one name."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def keep_latest(table: dict[K, V], key: K, value: V, most: int) -> None:
    table.pop(key, None)
    table[key] = value
    if len(table) > most:
        del table[next(iter(table))]


class Guess(NamedTuple):
    source: tuple[str, str]
    """An address and a user's name."""
    fingerprint: bytes


class _Failures:
    def __init__(self) -> None:
        self.count = 0
        self.last_s = 0.0
        self.checked: dict[bytes, float] = {}
        """When each of this period's passwords was first checked."""


class _Line:
    """The attempts of one source that are under way. Each success makes room for one more."""

    def __init__(self) -> None:
        self.members = 0
        self.room = AT_ONCE
        self.checking: Counter[bytes] = Counter()
        self.head = asyncio.Lock()
        self.moved = asyncio.Event()


class Guesses:
    def __init__(self, longest_delay_s: float) -> None:
        self._period_s = longest_delay_s
        self._failures: dict[tuple[str, str], _Failures] = {}
        self._last_good: dict[tuple[str, str], bytes] = {}
        self._lines: dict[tuple[str, str], _Line] = {}

    def of(self, host: str, name: str, password: str | None) -> Guess | None:
        if not self._period_s or password is None or len(password) > _LONGEST_GUESS:
            return None
        return Guess((host, folded(name[:255])), fingerprint(password))

    def delay_s(self, guess: Guess) -> float:
        failures = self._failures.get(guess.source)
        if failures is None or time.monotonic() > failures.last_s + _FORGET_AFTER_S:
            self._failures.pop(guess.source, None)
            return 0
        excess = failures.count - FREE_FAILURES
        return 0 if excess < 0 else self._period_s / (1 << max(0, 3 - excess))

    def note(self, guess: Guess, *, is_right: bool) -> None:
        if line := self._lines.get(guess.source):
            line.room = min(line.room + 1, _MOST_AT_ONCE) if is_right else AT_ONCE
        if is_right:
            self._failures.pop(guess.source, None)
            keep_latest(self._last_good, guess.source, guess.fingerprint, _MOST_SOURCES)
        else:
            failures = self._failures.get(guess.source) or _Failures()
            failures.count, failures.last_s = failures.count + 1, time.monotonic()
            keep_latest(self._failures, guess.source, failures, _MOST_SOURCES)

    @asynccontextmanager
    async def turn(self, guess: Guess) -> AsyncIterator[bool]:
        """Wait, and say whether it may be checked. If so, do that and `note` it in the block."""
        line = self._lines.setdefault(guess.source, _Line())
        line.members += 1
        try:
            is_allowed = await self._wait(line, guess)
            line.checking[guess.fingerprint] += 1
            try:
                yield is_allowed
            finally:
                line.checking -= Counter([guess.fingerprint])
                line.moved.set()
        finally:
            line.members -= 1
            if not line.members:
                del self._lines[guess.source]

    async def _wait(self, line: _Line, guess: Guess) -> bool:
        is_known = self._last_good.get(guess.source) == guess.fingerprint
        if not is_known:
            await self._find_room(line, guess)
        if not (delay_s := self.delay_s(guess)):
            return True
        await asyncio.sleep(delay_s)
        if is_known:
            return True
        await self._find_room(line, guess)  # A success meanwhile has wiped the failures out.
        return not self.delay_s(guess) or self._fits_in_period(guess)

    async def _find_room(self, line: _Line, guess: Guess) -> None:
        """Or a burst would all be checked before the first of its failures was known."""
        async with line.head:
            while not self.delay_s(guess) and (
                len(line.checking) >= line.room and guess.fingerprint not in line.checking
            ):
                line.moved.clear()
                await line.moved.wait()

    def _fits_in_period(self, guess: Guess) -> bool:
        failures, now_s = self._failures[guess.source], time.monotonic()
        checked = {key: at for key, at in failures.checked.items() if now_s < at + self._period_s}
        if len(checked) < AT_ONCE:
            checked.setdefault(guess.fingerprint, now_s)
        failures.checked = checked
        return guess.fingerprint in checked
