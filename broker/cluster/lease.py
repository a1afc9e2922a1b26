"""The lease under which etcd lists the leader."""

import asyncio
import time
from contextlib import suppress

from leveret.broker.cluster.etcd import EtcdError
from leveret.broker.cluster.registry import Registry, Term
from leveret.broker.server.collector import FullCollections

RENEW_S = 0.4


class Lease:
    def __init__(self, registry: Registry, term: Term) -> None:
        self._registry = registry
        self._state = term.state
        self._id = term.lease
        self._may_be_long = False
        self._asked_s = self._renewed_s = time.monotonic()

    def is_overdue(self) -> bool:
        return time.monotonic() - self._renewed_s > self._registry.lease_s

    async def renew(self) -> bool:
        """Says whether it still stands. Raises EtcdError."""
        self._asked_s = time.monotonic()
        if self._may_be_long:
            stands = await self._replace(self._registry.lease_s)
            self._may_be_long = False
        else:
            stands = await self._registry.etcd.renew(self._id)
        self._renewed_s = self._asked_s
        return stands

    async def await_renewal(self) -> None:
        """If one etcd server has hung, the next must be asked while the lease still stands."""
        await asyncio.sleep(max(0, self._asked_s + RENEW_S - time.monotonic()))

    async def keep(self) -> None:
        """While the engine loads. If it is lost even so, the next `renew` says that."""
        while True:
            with suppress(EtcdError):
                await self.renew()
            await self.await_renewal()

    async def outlast(self, collections: FullCollections) -> None:
        """Make a full collection, which can take longer than a lease, under a longer one."""
        self._may_be_long = True
        with suppress(EtcdError):
            await self._replace(self._registry.lease_s + collections.longest_s())
        collections.collect()

    async def give_up(self) -> None:
        with suppress(EtcdError):  # It then runs out by itself.
            await self._registry.etcd.revoke(self._id)

    async def _replace(self, ttl_s: int) -> bool:
        lease = await self._registry.lease_leader_anew(self._state, ttl_s)
        self._id = lease or self._id
        return lease is not None
