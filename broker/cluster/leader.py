"""One term as leader: shipping the log, deciding what is committed, and keeping the in-sync set."""

import asyncio
import logging
import time
from contextlib import suppress

import msgspec

from leveret.broker.cluster import wire
from leveret.broker.cluster.budget import WriteBudget
from leveret.broker.cluster.etcd import EtcdError
from leveret.broker.cluster.feed import STALL_S, Feed, time_to_sync_s
from leveret.broker.cluster.folder import Folder
from leveret.broker.cluster.history import begin_epoch
from leveret.broker.cluster.lease import RENEW_S, Lease
from leveret.broker.cluster.registry import Registry, Term
from leveret.broker.cluster.wire import PeerConnection, PeerError
from leveret.broker.server.collector import FullCollections
from leveret.broker.server.runtime import Runtime
from leveret.broker.server.server import Member
from leveret.broker.server.tasks import first_of
from leveret.protocol.content.strings import printable
from leveret.storage.errors import StorageError
from leveret.storage.formats.member import Point
from leveret.storage.sizes import NEVER

log = logging.getLogger("leveret.cluster")

_REVIEW_S = 0.05
_HANDOVER_S = 0.5


class Leadership:
    def __init__(
        self,
        runtime: Runtime,
        registry: Registry,
        term: Term,
        lease: Lease,
        folder: Folder,
        min_in_sync: int,
        management_url: str | None,
    ) -> None:
        """Make it before the runtime starts."""
        self.runtime = runtime
        self._committer = runtime.store.committer
        self._registry = registry
        self._folder = folder
        self._me = folder.identity.member
        self._min_in_sync = min_in_sync
        self._state, self._revision = term.state, term.revision
        self._lease = lease
        self._proposed: set[str] = set()  # Waited for, since etcd may list them at any moment.
        self._is_unsure = False  # Of whether our last write to etcd took effect.
        self._feeds: dict[str, Feed] = {}
        self._synced: dict[str, int] = {}
        self._began_s = time.monotonic()
        self._has_arrived: set[str] = set()
        self._is_over = False
        self._etcd_troubles: set[str] = set()
        self._etcd_error: str | None = None  # Set once the lease is overdue, until it is renewed.
        self._management_urls = {self._me: management_url}
        self._budget = WriteBudget()

        self._span = begin_epoch(runtime.store, runtime.node.catalog, self._state.epoch)
        self._committer.lead(self._state.epoch, self._ship)
        self._note_progress()

    async def run(self) -> str:
        """Lead until that is no longer possible, and say why."""
        self._began_s = time.monotonic()  # Followers are not late for the time that loading took.
        return await first_of(
            self.runtime,
            self._keep_lease(),
            self._keep_in_sync_set(),
            self._watch_disk(),
            self._watch_stranded(),
        )

    async def let_followers_finish(self) -> None:
        """At a planned stop, so that none has a tail to drop or an ack to miss, and so that they
        and etcd know exactly what was committed.
        """
        end, feeds = self.runtime.store.barrier(), self._feeds.values()
        with suppress(TimeoutError, StorageError):
            async with asyncio.timeout(_HANDOVER_S):
                await self.runtime.until(
                    lambda: all(feed.synced >= end for feed in feeds if feed.is_caught_up())
                )
        for feed in feeds:
            feed.ping()
        for _ in range(2):  # The first may only find that an interrupted write took effect.
            if self._note_committed() > self._state.committed:
                await self._amend(self._state.in_sync)

    def end(self) -> None:
        self._note_committed()
        self._is_over = True
        for feed in self._feeds.values():
            feed.end()

    def members(self) -> list[Member]:
        names = self._state.names | {member: feed.name for member, feed in self._feeds.items()}
        synced = self._synced | {self._me: self._committer.synced}
        return [
            Member(
                name,
                is_leader=member == self._me,
                is_connected=member == self._me or member in self._feeds,
                is_in_sync=member in self._state.in_sync,
                lag_bytes=self._committer.end - synced.get(member, 0),
                management_url=self._management_urls.get(member),
                etcd_error=self._etcd_error if member == self._me else None,
                stats=self._feeds[member].stats if member in self._feeds else None,
            )
            for member, name in names.items()
        ]

    async def serve(self, peer: PeerConnection, hello: wire.Hello) -> None:
        """Feed a follower until its connection ends, which raises PeerError or OSError."""
        state = self._state
        if self._is_over or (hello.cluster, hello.epoch) != (state.cluster, state.epoch):
            raise PeerError("it is looking for another leader")
        if hello.member == self._me:
            raise PeerError("its data folder is a copy of ours; empty it")
        hello.name = printable(hello.name)
        feed = Feed(peer, hello, self.runtime, self._folder, self._note_progress)
        if earlier := self._feeds.get(feed.member):
            earlier.end()
        self._feeds[feed.member] = feed
        self._management_urls[feed.member] = hello.management_url
        # Its folder may have been put back to before what it has acknowledged.
        self._synced[feed.member] = min(self._synced.get(feed.member, 0), hello.position)
        self._note_progress()
        try:
            await feed.run()
        finally:
            if self._feeds.get(feed.member) is feed:
                del self._feeds[feed.member]
            self._note_progress()

    def _ship(self, position: int, records: list[bytes]) -> None:
        if self._feeds:
            encoded = wire.encode_records(position, records)
            for feed in self._feeds.values():
                feed.ship(encoded)

    def _note_progress(self) -> None:
        committer, feeds = self._committer, self._feeds
        for member, feed in feeds.items():
            self._synced[member] = max(feed.synced, self._synced.get(member, 0))
        committer.keep_log_from(
            min((feed.needs_log_from for feed in feeds.values()), default=NEVER)
        )
        if len(self._state.in_sync) >= self._min_in_sync and not self._is_over:
            awaited = (self._state.in_sync | self._proposed) - {self._me}
            replicated = min((self._synced.get(member, 0) for member in awaited), default=NEVER)
            committer.note_replicated(replicated)

    def _note_committed(self) -> Point:
        """The latest point that is known to be committed, which the folder is told of too."""
        position = self.runtime.store.committed()
        if position <= self._span.start:
            return self._state.committed
        point = Point(self._state.epoch, position)
        self._folder.note_committed(point)
        return point

    def _should_record_committed(self, healthy: set[str]) -> bool:
        if self._note_committed() == self._state.committed:
            return False
        # A member that is away may return with an older folder, so that cannot wait.
        return not self._state.in_sync <= healthy or self._budget.take(time.monotonic())

    def _healthy(self) -> set[str]:
        return {self._me} | {member for member, feed in self._feeds.items() if feed.is_caught_up()}

    async def _keep_lease(self) -> str:
        """While etcd is away, lead on as long as all who could take over still follow."""
        with (collections := FullCollections(self.runtime.node)).taken_over():
            while True:
                if collections.is_due():
                    await self._lease.outlast(collections)
                try:
                    if not await self._lease.renew():
                        return "its lease has run out"
                    self._etcd_error = None
                except EtcdError as error:
                    self._warn_of_etcd(error)
                    self._etcd_error = str(error) if self._lease.is_overdue() else None
                    if self._lease.is_overdue() and not self._state.in_sync <= self._healthy():
                        return f"it has lost both a follower and etcd ({error})"
                await self._lease.await_renewal()

    def _warn_of_etcd(self, error: EtcdError) -> None:
        """Of each trouble once, until a write succeeds."""
        if str(error) not in self._etcd_troubles:
            self._etcd_troubles.add(str(error))
            log.warning("leading on without etcd at %s", printable(str(error)))

    async def _watch_disk(self) -> str:
        batches, waited_s = self._committer.batches, 0.0
        while True:
            await asyncio.sleep(RENEW_S / 2)
            waited_s += RENEW_S / 2  # By the clock, a pause of ours would look like the disk's.
            if self._committer.batches != batches or not self._committer.writing:
                batches, waited_s = self._committer.batches, 0.0
            # Connected is enough, as none can catch up from a disk that is stuck.
            has_successor = not self._state.in_sync.isdisjoint(self._feeds)
            timeout_s = STALL_S + RENEW_S + time_to_sync_s(self._committer.unsynced_bytes())
            if has_successor and waited_s > timeout_s:
                return "its disk does not answer"

    async def _watch_stranded(self) -> str:
        """Give way if we are too few to confirm, and those who cannot reach us would be enough."""
        while True:
            await asyncio.sleep(RENEW_S)
            if self.runtime.hub.alarms.cluster:
                with suppress(EtcdError):
                    others = await self._registry.stranded(self._state.epoch) - set(self._feeds)
                    if len(others) >= self._min_in_sync and others & self._state.in_sync:
                        return "it is cut off from the other nodes"

    async def _keep_in_sync_set(self) -> str:
        while True:
            healthy = self._healthy()
            self._has_arrived |= healthy
            is_short = len(self._state.in_sync & healthy) < self._min_in_sync
            self._raise_alarm(is_short and time.monotonic() - self._began_s > STALL_S / 2)
            wanted = self._wanted_set(healthy)
            is_due = self._should_record_committed(healthy) or self._is_unsure
            if (is_due or wanted != self._state.in_sync) and not await self._amend(wanted):
                return "another node has been elected"
            await asyncio.sleep(_REVIEW_S)

    def _raise_alarm(self, is_short: bool) -> None:
        hub = self.runtime.hub
        if is_short != hub.alarms.cluster:
            hub.alarms.note_cluster(is_short=is_short)
            if is_short:
                hub.block_awaiting_publishers()

    def _wanted_set(self, healthy: set[str]) -> frozenset[str]:
        joining = healthy - self._state.in_sync
        if not joining <= self._proposed:
            self._proposed |= joining
            self._note_progress()
        # Nothing is committed past a proposed member, so one that has caught up stays so.
        committed = self.runtime.store.committed()
        wanted = set(self._state.in_sync) | {m for m in joining if self._synced[m] >= committed}
        is_early = time.monotonic() - self._began_s < STALL_S / 2
        for member in sorted(wanted - healthy):
            may_be_coming = is_early and member not in self._has_arrived
            if len(wanted) > self._min_in_sync and not may_be_coming:
                wanted.remove(member)
        self._is_unsure |= not self._proposed <= healthy  # A write will let us stop waiting.
        return frozenset(wanted)

    async def _amend(self, in_sync: frozenset[str]) -> bool:
        """Write the set and the committed point to etcd. False if we no longer lead there."""
        state = msgspec.structs.replace(self._state, committed=self._note_committed())
        if in_sync != state.in_sync:
            state = msgspec.structs.replace(state, in_sync=in_sync, names=self._names(in_sync))
        self._is_unsure = True
        try:
            revision = await self._registry.amend(self._revision, state)
            if revision is None:  # Deposed, unless an earlier write of ours has landed after all.
                found, revision, _ = await self._registry.view()
                if found is None or (found.cluster, found.epoch) != (state.cluster, state.epoch):
                    return False
                state = found
        except EtcdError as error:
            self._warn_of_etcd(error)
            return True
        self._etcd_troubles.clear()
        if state.in_sync != self._state.in_sync:
            log.info("in sync: %s", ", ".join(sorted(state.names[m] for m in state.in_sync)))
        # With the revision moved on, no write of ours that is still on its way can take effect.
        self._state, self._revision, self._is_unsure = state, revision, False
        self._proposed = (self._proposed - state.in_sync) & self._healthy()
        self._note_progress()
        return True

    def _names(self, in_sync: frozenset[str]) -> dict[str, str]:
        """Of the members of the next set, and of those that it drops."""
        names = self._state.names | {member: feed.name for member, feed in self._feeds.items()}
        taken = {names[member] for member in in_sync}  # A wiped node comes back under its old name.
        dropped = {m: names[m] for m in self._state.in_sync if names[m] not in taken}
        return dropped | {member: names[member] for member in in_sync}
