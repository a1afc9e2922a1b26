"""Shard 0's directory: feeding the other shards' copies, and deciding where virtual hosts go.

A shard takes logins only for a while after it has last heard from here. So once a change has been
acknowledged, or that while has passed, no shard lets in whom the change shuts out.
"""

import asyncio
import logging
import math
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import partial

from msgspec.msgpack import Decoder

from leveret.broker.cluster import wire
from leveret.broker.cluster.wire import PeerConnection
from leveret.broker.engine.core.catalog import NODE, make_key
from leveret.broker.engine.node.clients import Usage
from leveret.broker.engine.node.node import Node
from leveret.broker.engine.node.placements import NOWHERE, Placement
from leveret.broker.engine.operations import admin
from leveret.broker.engine.operations.directory import directory_keys, is_in_directory
from leveret.broker.server.runtime import Runtime
from leveret.broker.server.shard import Director
from leveret.broker.server.tasks import first_of, within
from leveret.broker.shards.messages import Outcome, Report, Subscribe, Update
from leveret.protocol.content.errors import precondition_failed
from leveret.protocol.content.strings import to_bytes, to_text
from leveret.protocol.content.tables import encode_table

log = logging.getLogger("leveret.shards")

BEAT_S = 0.5
LEASE_S = 3.0
_SETTLING_S = 10.0
_REPORTS = Decoder(Report)


async def await_beat(news: asyncio.Event) -> None:
    """Until there is news, or it is time to say that there is none."""
    await within(BEAT_S, news.wait())
    news.clear()


def usage_of(node: Node) -> list[tuple[bytes, Usage]]:
    limited = (user for user in node.clients.users() if user.limits)
    return [(to_bytes(user.name), node.clients.usage(user)) for user in limited]


@dataclass
class _Copy:
    """What is known of another shard's."""

    sent_s: float
    """When it was last given a lease, by this leader or perhaps by the one before."""
    heard_s: float = -math.inf
    report: Report = field(default_factory=lambda: Report(0, -1, [], [], [], []))
    caller: PeerConnection | None = None
    unsent: set[bytes] = field(default_factory=set)
    news: asyncio.Event = field(default_factory=asyncio.Event)

    def has(self, version: int) -> bool:
        return self.report.version >= version

    def is_in_touch(self) -> bool:
        return self.caller is not None and time.monotonic() - self.heard_s < LEASE_S


class Directory(Director):
    def __init__(self, runtime: Runtime, count: int, review: Callable[[str], None]) -> None:
        """`review` hears of each placement that changes."""
        self._runtime = runtime
        self._node = runtime.node
        self._review = review
        self._copies = {number: _Copy(time.monotonic()) for number in range(1, count)}
        self._version = 0  # The log position after the last change.
        self._steadied: list[str | None] = []
        self._failures: dict[str, str] = {}
        self._node.catalog.on_change = self._note_change

    # What the API asks.

    def absent(self) -> list[int]:
        return [number for number, copy in self._copies.items() if not copy.is_in_touch()]

    def alarms(self) -> set[str]:
        present = (copy for copy in self._copies.values() if copy.is_in_touch())
        return {alarm for copy in present for alarm in copy.report.alarms}

    async def await_others(self) -> None:
        wanted = self._version
        await self._runtime.commit(wanted)
        for copy in self._copies.values():
            while not copy.has(wanted) and (left_s := copy.sent_s + LEASE_S - time.monotonic()) > 0:
                await within(left_s, self._runtime.until(partial(copy.has, wanted)))

    @asynccontextmanager
    async def steady(self, vhost: str | None = None) -> AsyncIterator[None]:
        self._steadied.append(vhost)
        try:
            await within(_SETTLING_S, self._runtime.until(lambda: self._unsettled(vhost) is None))
            if (moving := self._unsettled(vhost)) is not None:
                raise _still_moving(moving)
            await self.await_others()
            yield
        finally:
            self._steadied.remove(vhost)

    def place(self, vhosts: Iterable[str], shard: int | None = None) -> None:
        absent = self.absent()
        self.spread(
            vhosts, [n for n in self._numbers() if n not in absent] if shard is None else [shard]
        )

    def spread(self, vhosts: Iterable[str], shards: list[int]) -> None:
        """Each goes to the one of these that has the fewest."""
        new = dict.fromkeys(vhosts)
        others = (self._node.placements.of(n) for n in self._node.vhost_names() if n not in new)
        counts = Counter(each.shard if each.target == NOWHERE else each.target for each in others)
        for name in new:
            fewest = min(shards, key=counts.__getitem__)
            counts[fewest] += 1
            self._failures.pop(name, None)  # That of an earlier one of its name.
            if fewest and not self._is_stray_on(fewest, name):
                self._put(name, Placement(target=fewest))

    def move(self, vhost: str, shard: int) -> None:
        admin.check_vhost(self._node, vhost)
        now = self._node.placements.of(vhost)
        if shard == (now.shard if now.target == NOWHERE else now.target):
            return
        if shard == now.shard:
            self._put(vhost, Placement(shard, leftover=now.target))
            self._failures[vhost] = "it was called off"
        else:
            self._check_move(vhost, now, shard)
            self._put(vhost, Placement(now.shard, target=shard))
            self._failures.pop(vhost, None)
        fields = {"vhost": vhost, "name": vhost, "from": now.shard, "to": shard}
        self._node.events.audit("vhost.moved", dict(fields))

    def delete(self, vhost: str) -> None:
        now = self._node.placements.of(vhost)
        if not now.is_settled():
            raise _still_moving(vhost)
        admin.revoke_access(self._node, vhost)
        self._put(vhost, Placement(NOWHERE, leftover=now.shard))

    def failure(self, vhost: str) -> str | None:
        return self._failures.get(vhost)

    # What shards say.

    def note_outcome(self, vhost: str, outcome: Outcome) -> None:
        now = self._node.placements.of(vhost)
        if now.stamp != outcome.stamp or now.is_settled():
            return
        if now.target == NOWHERE:
            self._put(vhost, Placement(now.shard))
        elif outcome.error is None:
            log.info("vhost %r is now on shard %d", vhost, now.target)
            self._put(vhost, Placement(now.target, leftover=now.shard))
        else:
            log.warning("vhost %r stays on shard %d: %r", vhost, now.shard, outcome.error)
            self._failures[vhost] = outcome.error
            self._put(vhost, Placement(now.shard, leftover=now.target))

    async def feed(self, caller: PeerConnection, call: Subscribe) -> None:
        """Raises PeerError or OSError once the shard has gone."""
        if (copy := self._copies.get(call.shard)) is None:
            return
        if copy.caller is not None:
            copy.caller.close()
        copy.caller, copy.heard_s = caller, -math.inf
        copy.unsent, copy.news = set(directory_keys(self._node)), asyncio.Event()
        try:
            caller.send(wire.Taken())
            self._note_report(call.shard, await caller.receive_by(_REPORTS, LEASE_S))
            # A leader that has been replaced cannot commit this, and so sends nothing that is old.
            self._node.store.define(make_key(NODE), encode_table({}))
            await self._runtime.commit(self._node.store.barrier())
            await first_of(self._runtime, self._send(caller, copy), self._hear(caller, call.shard))
        finally:
            if copy.caller is caller:
                copy.caller = None

    async def _send(self, caller: PeerConnection, copy: _Copy) -> None:
        stored = self._node.store.contents.definitions
        while copy.caller is caller:
            keys, copy.unsent, version = copy.unsent, set(), self._version
            entries = {key: stored.get(key) for key in keys}
            await self._runtime.commit(version)
            copy.sent_s = time.monotonic()
            caller.send(Update(copy.report.time_s, version, entries, self._usage_besides(copy)))
            await caller.drain()
            await await_beat(copy.news)

    async def _hear(self, caller: PeerConnection, shard: int) -> None:
        while True:
            report = await caller.receive_by(_REPORTS, LEASE_S)
            self._note_report(shard, report)
            self._copies[shard].heard_s = time.monotonic()

    def _note_report(self, shard: int, report: Report) -> None:
        copy = self._copies[shard]
        former, copy.report = copy.report, report
        for name, outcome in report.outcomes:
            self.note_outcome(to_text(name), outcome)
        for stray in map(to_text, report.strays):
            if stray not in self._node.vhosts and stray not in self._node.placements.all:
                log.warning("taking up vhost %r, which only shard %d knew of", stray, shard)
                self._put(stray, Placement(shard))
        if report.usage != former.usage:
            others = self._usage_besides(None)
            self._node.clients.elsewhere = {to_text(name): usage for name, usage in others}
            for each in self._copies.values():
                each.news.set()

    def _usage_besides(self, asking: _Copy | None) -> list[tuple[bytes, Usage]]:
        """None stands for shard 0."""
        others = (each for each in self._copies.values() if each is not asking and each.caller)
        parts = [row for copy in others for row in copy.report.usage]
        totals: dict[bytes, Usage] = {}
        for name, usage in parts + ([] if asking is None else usage_of(self._node)):
            connections, channels = totals.get(name, Usage())
            totals[name] = Usage(connections + usage.connections, channels + usage.channels)
        return list(totals.items())

    def _note_change(self, key: bytes) -> None:
        if is_in_directory(key):
            self._version = self._node.catalog.position
            for copy in self._copies.values():
                if copy.caller is not None:
                    copy.unsent.add(key)
                    copy.news.set()

    def _put(self, vhost: str, placement: Placement) -> None:
        stamp = max(self._node.scheduler.now_ms, self._node.placements.of(vhost).stamp + 1)
        self._node.placements.put(vhost, placement._replace(stamp=stamp))
        self._review(vhost)

    def _check_move(self, vhost: str, now: Placement, shard: int) -> None:
        if not now.is_settled():
            raise _still_moving(vhost)
        if None in self._steadied or vhost in self._steadied:
            raise precondition_failed("it cannot move during a backup, an import or its deletion")
        if absent := {now.shard, shard}.intersection(self.absent()):
            raise precondition_failed(f"shard {min(absent)} is out of touch")
        if self._is_stray_on(shard, vhost):
            raise precondition_failed(f"shard {shard} holds another vhost named '{vhost}'")

    def _is_stray_on(self, shard: int, vhost: str) -> bool:
        if shard == 0:
            return vhost in self._node.vhosts
        return to_bytes(vhost) in self._copies[shard].report.strays

    def _numbers(self) -> list[int]:
        return [0, *self._copies]

    def _unsettled(self, vhost: str | None) -> str | None:
        placements = self._node.placements
        names = placements.all if vhost is None else [vhost]
        return next((name for name in names if not placements.of(name).is_settled()), None)


def _still_moving(vhost: str) -> Exception:
    return precondition_failed(f"vhost '{vhost}' is still on its way between shards")
