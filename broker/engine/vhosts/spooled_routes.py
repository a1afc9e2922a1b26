"""The queues that a commit's spooled messages are bound for, as fields of its catalog entry.

They cannot be routed afresh after a restart, as their exchange or its bindings may be gone by then.
Each distinct route is stored once, and so is each run of messages that take the same one.
"""

import struct
from bisect import bisect_right
from collections.abc import Callable
from typing import Final, final

from librt.strings import BytesWriter, write_u32_le, write_u64_le

from leveret.broker.engine.core.catalog import Entry
from leveret.broker.engine.queues.base import BaseQueue
from leveret.protocol.content.tables import Table

_ID: Final = struct.Struct("<Q")
_RUN: Final = struct.Struct("<II")  # the first message's sequence number, the route's index


@final
class RouteWriter:
    def __init__(self, update: Callable[[list[BaseQueue]], list[BaseQueue]]) -> None:
        """`update` brings a route up to date."""
        self._update = update
        self._routes: list[bytes] = []
        self._indexes: dict[int, int] = {}  # By a list's id, as equal routes share their list.
        self._runs = BytesWriter()
        self._last: list[BaseQueue] | None = None

    def add(self, seq: int, queues: list[BaseQueue]) -> None:
        """For each message in turn."""
        if queues is self._last:
            return
        self._last = queues
        if id(queues) not in self._indexes:
            self._indexes[id(queues)] = len(self._routes)
            ids = BytesWriter()
            for queue in self._update(queues):
                write_u64_le(ids, queue.id)
            self._routes.append(ids.getvalue())
        write_u32_le(self._runs, seq)
        write_u32_le(self._runs, self._indexes[id(queues)])

    def fields(self) -> Table:
        return {"routes": self._routes, "runs": self._runs.getvalue()}


@final
class RouteReader:
    def __init__(self, entry: Entry, queues: dict[int, BaseQueue]) -> None:
        """`queues` are those that are left, by id."""
        routes = [
            [queues[number] for (number,) in _ID.iter_unpack(ids) if number in queues]
            for ids in entry["routes"]
        ]
        runs: list[tuple[int, int]] = list(_RUN.iter_unpack(entry["runs"]))
        self._starts = [seq for seq, _ in runs]
        self._routes = [routes[index] for _, index in runs]

    def find(self, seq: int) -> list[BaseQueue]:
        return self._routes[bisect_right(self._starts, seq) - 1]
