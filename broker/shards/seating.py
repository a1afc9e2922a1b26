"""Where each shard's leader is, and which shards this node runs: alone, or as etcd has it."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import closing, suppress
from typing import TypeVar

import msgspec

from leveret.broker.cluster.etcd import Etcd, EtcdError, KeyValue, Put
from leveret.broker.cluster.registry import LOST_STATE, SHARDS_IN_USE, ClusterState, Leader
from leveret.broker.server.setting_types import SettingsError
from leveret.broker.server.settings import Settings
from leveret.broker.server.tasks import within
from leveret.broker.shards.messages import Seat
from leveret.broker.shards.planning import ShardView, next_holders, preferred_leaders
from leveret.broker.shards.processes import Supervised, prefix_of
from leveret.protocol.content.strings import printable
from leveret.storage.disks import files
from leveret.storage.disks.local_disk import LocalDisk
from leveret.storage.disks.shard_folders import discard_store
from leveret.storage.errors import StorageError
from leveret.storage.formats.member import read_identity

log = logging.getLogger("leveret.shards")

T = TypeVar("T")

_WATCH_S = 0.2
_REPLACE_S = 60
"""A node that stays away for this long has its shards copied to others."""
_HOLDERS = "holders"
_NODES = "nodes/"


class Seating:
    """That of a node that is alone."""

    def __init__(
        self, settings: Settings, shards: list[Supervised], tell: Callable[[list[Seat]], None]
    ) -> None:
        self.news = asyncio.Event()
        """Set it when a shard's status changes."""
        self.etcd_error: str | None = None
        self.is_known = False
        """Whether it has told the shards which of them are wanted."""
        self._settings = settings
        self._name = settings.name_of_node()
        self._shards = shards
        self._tell = tell

    async def run(self) -> None:
        for shard in self._shards:
            shard.want(is_wanted=True)
        self.is_known = True
        while True:
            self.news.clear()
            self._tell([Seat(self._as_leader(shard), (self._name,)) for shard in self._shards])
            await self.news.wait()

    async def leave(self) -> None:
        """The node is about to stop."""

    def _as_leader(self, shard: Supervised) -> Leader | None:
        if shard.status is None:
            return None
        return Leader("", self._name, shard.pid, "127.0.0.1", shard.status.port, None)


class ClusterSeating(Seating):
    def __init__(
        self,
        settings: Settings,
        shards: list[Supervised],
        tell: Callable[[list[Seat]], None],
        etcd: Etcd,
    ) -> None:
        super().__init__(settings, shards, tell)
        self._etcd = etcd
        self._prefix = prefix_of(settings, 0)
        self._lease = 0
        self._renewed_s = 0.0
        self._is_leaving = self._has_counted = False
        self._seen_s: dict[str, float] = {}
        self._has_joined = settings.replicas is not None and any(map(_is_member, shards))
        self._has_warned = False

    async def run(self) -> None:
        for shard in self._shards:
            shard.want(is_wanted=self._settings.replicas is None)
        self.is_known = self._settings.replicas is None
        while True:
            self.news.clear()
            try:
                keys = await self._etcd.read_folder(self._prefix)
                await self._count_shards(keys.get(SHARDS_IN_USE, KeyValue(b"1", 0)))
                await self._review(keys)
                await self._stay_listed()
                self.etcd_error = None
            except EtcdError as error:
                if self.etcd_error is None:
                    log.warning("waiting for etcd at %s", printable(str(error)))
                self.etcd_error, self.is_known = str(error), True
            except msgspec.DecodeError:
                problem = f"{self._prefix} in etcd is not Leveret's; choose another etcd_prefix"
                raise SettingsError(problem) from None
            await within(_WATCH_S, self.news.wait())

    async def leave(self) -> None:
        """So that no shard waits for this node to take it over."""
        self._is_leaving = True
        with suppress(EtcdError):
            await self._etcd.revoke(self._lease)

    async def _stay_listed(self) -> None:
        if self._is_leaving or time.monotonic() - self._renewed_s < self._settings.etcd_lease / 4:
            return
        if not (self._lease and await self._etcd.renew(self._lease)):
            lease = await self._etcd.grant(self._settings.etcd_lease)
            await self._etcd.swap({}, Put(f"{self._prefix}/{_NODES}{self._name}", b"1", lease))
            self._lease = lease
        self._renewed_s = time.monotonic()

    async def _count_shards(self, listed: KeyValue) -> None:
        in_use, first = msgspec.json.decode(listed.value, type=int), self._shards[0].status
        if not self._has_counted:
            self._settings.check_enough_shards(in_use)
            self._has_counted = True
        if first is not None and first.shards_in_use not in (0, in_use):
            key = f"{self._prefix}/{SHARDS_IN_USE}"
            await self._etcd.swap({key: listed.revision}, Put(key, b"%d" % first.shards_in_use))

    async def _review(self, keys: dict[str, KeyValue]) -> None:
        live = {key.removeprefix(_NODES) for key in keys if key.startswith(_NODES)}
        states = [self._read(keys, n, "state", ClusterState) for n in range(len(self._shards))]
        leaders = [self._read(keys, n, "leader", Leader) for n in range(len(self._shards))]
        listed = keys.get(_HOLDERS, KeyValue(b"[]", 0))
        stored = msgspec.json.decode(listed.value, type=list[frozenset[str]])
        views = []
        for number, (state, leader) in enumerate(zip(states, leaders, strict=True)):
            in_sync = (
                frozenset(state.names[each] for each in state.in_sync) if state else frozenset()
            )
            holders = in_sync | live if self._settings.replicas is None else in_sync or {self._name}
            if self._settings.replicas is not None and number < len(stored):
                holders = stored[number]
            views.append(ShardView(frozenset(holders), in_sync, leader.name if leader else None))
        preferred = preferred_leaders(views, live)
        rows = zip(leaders, views, preferred, strict=True)
        self._tell([Seat(leader, tuple(sorted(view.holders)), name) for leader, view, name in rows])
        if self._settings.replicas is None:
            return
        if self._has_joined and not (stored or any(states)):
            self._await_founding()
            return
        self._has_joined |= any(states)
        if len(stored) >= len(views):
            self._run_held(views, states)
        if len(stored) < len(views) or self._name == min(live, default=None):
            plan = next_holders(views, live, self._gone(views, live), self._settings.replicas)
            if plan != stored:
                value = msgspec.json.encode([sorted(each) for each in plan + stored[len(plan) :]])
                key = f"{self._prefix}/{_HOLDERS}"
                await self._etcd.swap({key: listed.revision}, Put(key, value))

    def _await_founding(self) -> None:
        """Under a new plan, a node would found afresh each shard of which it has no copy."""
        if not self._has_warned:
            log.warning("%s", LOST_STATE)
        self._has_warned = self.is_known = True

    def _run_held(self, views: list[ShardView], states: list[ClusterState | None]) -> None:
        for shard, view, state in zip(self._shards, views, states, strict=True):
            is_held = view.holders <= view.in_sync
            # Until then, the holders may have nobody else to copy it from.
            needed = view.holders if is_held else view.holders | view.in_sync
            shard.want(is_wanted=self._name in needed)
            is_safe = is_held and self._name not in view.in_sync
            if state is not None and is_safe and not shard.is_running():
                _discard(shard, state)
        self.is_known = True

    def _gone(self, views: list[ShardView], live: set[str]) -> set[str]:
        now_s, holders = time.monotonic(), {name for view in views for name in view.holders}
        self._seen_s = {n: now_s if n in live else self._seen_s.get(n, now_s) for n in holders}
        return {name for name, seen_s in self._seen_s.items() if now_s - seen_s > _REPLACE_S}

    def _read(self, keys: dict[str, KeyValue], shard: int, name: str, kind: type[T]) -> T | None:
        key = f"{prefix_of(self._settings, shard)}/{name}".removeprefix(f"{self._prefix}/")
        return msgspec.json.decode(keys[key].value, type=kind) if key in keys else None


def _is_member(shard: Supervised) -> bool:
    """Of a cluster. A folder that cannot be read is its shard's to report."""
    if (shard.folder / files.MEMBER).exists():
        with suppress(OSError, StorageError), closing(LocalDisk(shard.folder)) as disk:
            identity = read_identity(disk)
            return identity is not None and identity.cluster is not None
    return False


def _discard(shard: Supervised, state: ClusterState) -> None:
    """A copy that its holders have no more need of. Any other data is left alone."""
    if not (shard.folder / files.CHECKPOINT).exists():
        return
    with suppress(OSError, StorageError), closing(LocalDisk(shard.folder)) as disk:
        identity = read_identity(disk)
        if identity is None or identity.cluster != state.cluster:
            return
        if identity.committed <= state.committed:
            discard_store(shard.folder)
            log.info("deleted the copy of shard %d, which other nodes now hold", shard.number)
