"""Slowing down whoever guesses at one user's password from one address.

After a few failures, each attempt waits *before* it is checked, so a guesser learns nothing by
hanging up early. No attempt is refused unchecked: the user may share the guesser's address, and
only the check tells them apart.
"""

import asyncio
import hashlib
import secrets
import time
import unicodedata
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple, TypeVar

from leveret.protocol.content.strings import to_bytes

K = TypeVar("K")
V = TypeVar("V")

FREE_FAILURES = 5
AT_ONCE = 4
"""How many different passwords are checked at a time, until they prove right or are slowed."""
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


class _Failures(NamedTuple):
    number: int
    last_s: float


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
        self._longest_delay_s = longest_delay_s
        self._failures: dict[tuple[str, str], _Failures] = {}
        self._lines: dict[tuple[str, str], _Line] = {}

    def of(self, host: str, name: str, password: str | None) -> Guess | None:
        if not self._longest_delay_s or password is None or len(password) > _LONGEST_GUESS:
            return None
        return Guess((host, folded(name[:255])), fingerprint(password))

    def delay_s(self, guess: Guess) -> float:
        failures = self._failures.get(guess.source)
        if failures is None or time.monotonic() > failures.last_s + _FORGET_AFTER_S:
            self._failures.pop(guess.source, None)
            return 0
        excess = failures.number - FREE_FAILURES
        return 0 if excess < 0 else self._longest_delay_s / (1 << max(0, 3 - excess))

    def note(self, guess: Guess, *, is_right: bool) -> None:
        if line := self._lines.get(guess.source):
            line.room = min(line.room + 1, _MOST_AT_ONCE) if is_right else AT_ONCE
        if is_right:
            self._failures.pop(guess.source, None)
        else:
            earlier = self._failures.get(guess.source)
            failures = _Failures(earlier.number + 1 if earlier else 1, time.monotonic())
            keep_latest(self._failures, guess.source, failures, _MOST_SOURCES)

    @asynccontextmanager
    async def turn(self, guess: Guess) -> AsyncIterator[None]:
        """Wait until it may be checked. Do that, and `note` it, in the block."""
        line = self._lines.setdefault(guess.source, _Line())
        line.members += 1
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._longest_delay_s):
                    await self._find_room(line, guess)
                    if delay_s := self.delay_s(guess):
                        await asyncio.sleep(delay_s)
            line.checking[guess.fingerprint] += 1
            try:
                yield
            finally:
                line.checking[guess.fingerprint] -= 1
                if not line.checking[guess.fingerprint]:
                    del line.checking[guess.fingerprint]
                line.moved.set()
        finally:
            line.members -= 1
            if not line.members:
                del self._lines[guess.source]

    async def _find_room(self, line: _Line, guess: Guess) -> None:
        """Or a burst would all be checked before the first of its failures was known."""
        async with line.head:
            while not self.delay_s(guess) and (
                len(line.checking) >= line.room and guess.fingerprint not in line.checking
            ):
                line.moved.clear()
                await line.moved.wait()
