"""What a cluster keeps in etcd: its state, which lasts, and under leases, its leader, the
members that cannot reach that leader, and the claims of those that would replace it.
"""

import time
from typing import NamedTuple

import msgspec

from leveret.broker.cluster.etcd import Etcd, Put
from leveret.broker.server.setting_types import SettingsError
from leveret.storage.formats.member import ORIGIN, Point

STRANDED_S = 5
"""How long a member's word stands that it cannot reach the leader."""
SHARDS_IN_USE = "shards-in-use"
"""The key by which a node with too few is refused as it starts, and not at its first election."""
LOST_STATE = "etcd has lost this cluster's state; see docs/clustering.md to found it anew"
_RENEW_CLAIM_S = 0.5


class ClusterState(msgspec.Struct, frozen=True):
    cluster: str
    epoch: int
    leader: str
    """The member that was elected for this epoch, whether or not it still leads."""
    in_sync: frozenset[str]
    names: dict[str, str]
    """Of the members in sync, and of those that were until the last change."""
    committed: Point = ORIGIN
    """The log is committed at least this far."""


class Claim(msgspec.Struct, frozen=True):
    """What a node without a leader says of its log, for as long as it runs."""

    member: str
    name: str
    end: Point
    committed: Point
    is_up_to_date: bool
    """Whether it has had all that was committed at some time since it started."""


class Leader(msgspec.Struct, frozen=True):
    member: str
    name: str
    epoch: int
    host: str
    port: int
    management_url: str | None


class View(NamedTuple):
    state: ClusterState | None
    revision: int
    """That of the state, or 0."""
    leader: Leader | None


class Term(NamedTuple):
    """An election that was won."""

    state: ClusterState
    revision: int
    lease: int


class Registry:
    def __init__(self, etcd: Etcd, prefix: str, lease_s: int) -> None:
        self.etcd = etcd
        self.lease_s = lease_s
        self._state_key = f"{prefix.rstrip('/')}/state"
        self._leader_key = f"{prefix.rstrip('/')}/leader"
        self._stranded_key = f"{prefix.rstrip('/')}/stranded"
        self._claims_key = f"{prefix.rstrip('/')}/claims"
        self._shards_key = f"{prefix.rstrip('/')}/{SHARDS_IN_USE}"
        self._claimed: tuple[int, Claim] | None = None
        self._claim_lease = 0
        self._claim_renewed_s = 0.0

    async def view(self) -> View:
        state, leader = await self.etcd.read(self._state_key, self._leader_key)
        try:
            return View(
                msgspec.json.decode(state.value, type=ClusterState) if state else None,
                state.revision if state else 0,
                msgspec.json.decode(leader.value, type=Leader) if leader else None,
            )
        except msgspec.DecodeError:
            problem = f"{self._state_key} in etcd is not Leveret's; choose another etcd_prefix"
            raise SettingsError(problem) from None

    async def shards_in_use(self) -> int:
        [found] = await self.etcd.read(self._shards_key)
        return int(found.value) if found else 1

    async def elect(self, revision: int, state: ClusterState, leader: Leader) -> Term | None:
        """Become leader, if there is none and the state is still at this revision."""
        lease = await self.etcd.grant(self.lease_s)
        won = await self.etcd.swap(
            {self._state_key: revision, self._leader_key: 0},
            Put(self._state_key, msgspec.json.encode(state)),
            Put(self._leader_key, msgspec.json.encode(leader), lease),
        )
        return None if won is None else Term(state, won, lease)

    async def lease_leader_anew(self, state: ClusterState, ttl_s: int) -> int | None:
        """Put the leader's key under a new lease. None if this state's leader is not listed."""
        lease = await self.etcd.grant(ttl_s)
        while True:  # A swap fails if one of ours, that had no answer, has landed after all.
            [found] = await self.etcd.read(self._leader_key)
            if found is None:
                return None
            leader = msgspec.json.decode(found.value, type=Leader)
            if (leader.member, leader.epoch) != (state.leader, state.epoch):
                return None
            put = Put(self._leader_key, found.value, lease)
            if await self.etcd.swap({self._leader_key: found.revision}, put):
                return lease

    async def amend(self, revision: int, state: ClusterState) -> int | None:
        put = Put(self._state_key, msgspec.json.encode(state))
        return await self.etcd.swap({self._state_key: revision}, put)

    async def claim(self, epoch: int, claim: Claim) -> None:
        """Publish a claim to follow this epoch. It lapses unless this is called again and again."""
        now_s = time.monotonic()
        if self._claimed == (epoch, claim):
            if now_s - self._claim_renewed_s < _RENEW_CLAIM_S:
                return
            if await self.etcd.renew(self._claim_lease):
                self._claim_renewed_s = now_s
                return
        lease = await self.etcd.grant(self.lease_s)
        key = f"{self._claims_key}/{epoch}/{claim.member}"
        await self.etcd.swap({}, Put(key, msgspec.json.encode(claim), lease))
        self._claimed, self._claim_lease, self._claim_renewed_s = (epoch, claim), lease, now_s

    async def claims(self, epoch: int) -> list[Claim]:
        found = await self.etcd.read_folder(f"{self._claims_key}/{epoch}")
        return [msgspec.json.decode(claim.value, type=Claim) for claim in found.values()]

    async def report_stranded(self, member: str, epoch: int) -> None:
        lease = await self.etcd.grant(STRANDED_S)
        key = f"{self._stranded_key}/{epoch}/{member}"
        await self.etcd.swap({}, Put(key, member.encode(), lease))

    async def stranded(self, epoch: int) -> set[str]:
        members = await self.etcd.read_folder(f"{self._stranded_key}/{epoch}")
        return set(members)
