"""The threads that compute slow password hashes. Fast ones are computed on the spot."""

import asyncio
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar
from weakref import WeakValueDictionary

from leveret.broker.auth import passwords, slow_hashes
from leveret.broker.auth.passwords import Given, Password
from leveret.broker.definitions.reading import Definition, DefinitionsError
from leveret.broker.definitions.schema import UserEntry
from leveret.broker.engine.node.node import Node
from leveret.protocol.content.errors import ChannelError

T = TypeVar("T")

_MAX_THREADS = 4


class Hasher:
    """Hosts take turns, so one that sends many passwords keeps no other waiting for long."""

    def __init__(self, node: Node) -> None:
        self._node = node
        spare_cores = (os.cpu_count() or 1) - 1
        that_fit = node.memory.quarter_bytes // slow_hashes.MAX_MEMORY_BYTES
        self.width = max(1, min(_MAX_THREADS, spare_cores, that_fit))
        """How many hashes may be under way at once."""
        self.computed = 0
        self._threads = ThreadPoolExecutor(self.width, "leveret-hasher")
        self._room = asyncio.Semaphore(self.width)
        self._hosts: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    async def from_text(self, password: str) -> Password:
        usual = self._node.hashing_algorithm
        return await self._run(usual, partial(passwords.from_text, password, usual))

    async def matches(self, password: str, stored: Password, host: str = "") -> bool:
        check = partial(passwords.matches, password, stored.hash, stored.algorithm)
        return await self._run(stored.algorithm, check, host, stored.hash)

    async def upgraded(self, stored: Password, password: str, host: str) -> Password:
        upgrade = partial(passwords.upgraded, stored, password)
        return await self._run(slow_hashes.ARGON2ID, upgrade, host)

    async def choose(self, given: Given, current: Password | None) -> Password | None:
        """As `passwords.choose`."""
        usual = self._node.hashing_algorithm
        choice = partial(passwords.choose, given, usual, current)
        checked = given.hash or (current.hash if current else "")
        return await self._run(passwords.algorithm_for(given, usual), choice, "", checked)

    async def prepare(self, definitions: list[Definition]) -> None:
        """Give each user that needs a slow hash its `password`, so an import needs none."""
        for index, definition in enumerate(definitions):
            if not isinstance(entry := definition.entry, UserEntry):
                continue
            given, user = entry.given(), self._node.users.get(entry.name)
            if passwords.is_slow(passwords.algorithm_for(given, self._node.hashing_algorithm)):
                try:
                    password = await self.choose(given, user.password if user else None)
                except ChannelError as error:
                    raise DefinitionsError(definition.place, error.reason) from None
                definitions[index] = definition._replace(password=password)

    def close(self) -> None:
        self._threads.shutdown(wait=False)

    async def _run(
        self, algorithm: str, work: Callable[[], T], host: str = "", checked: str = ""
    ) -> T:
        """`checked` is any hash that the work tries a password against."""
        if not passwords.is_slow(algorithm):
            return work()
        size_bytes = slow_hashes.memory_bytes(checked)
        async with self._hosts.setdefault(host, asyncio.Semaphore(self.width)):
            await self._room.acquire()
            self._node.memory.hash_bytes += size_bytes
            running = asyncio.get_running_loop().run_in_executor(self._threads, work)
            running.add_done_callback(lambda _: self._release(size_bytes))
            return await asyncio.shield(running)  # Its caller may leave, but a thread goes on.

    def _release(self, size_bytes: int) -> None:
        self.computed += 1
        self._node.memory.hash_bytes -= size_bytes
        self._room.release()
