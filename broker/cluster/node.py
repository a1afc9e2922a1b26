"""A cluster node's life: follow until elected, lead until deposed, and again."""

import asyncio
import gc
import logging
import math
import secrets
import time
from contextlib import AsyncExitStack, closing
from functools import partial

import msgspec

from leveret.broker import __version__
from leveret.broker.cluster import wire
from leveret.broker.cluster.built_in_password import refuse_built_in_password
from leveret.broker.cluster.election import Wait, next_state
from leveret.broker.cluster.etcd import Etcd, EtcdError
from leveret.broker.cluster.folder import Folder
from leveret.broker.cluster.follower import Follower
from leveret.broker.cluster.follower_ports import FollowerPorts
from leveret.broker.cluster.follower_site import FollowerSite
from leveret.broker.cluster.history import end_of_log, read_history
from leveret.broker.cluster.leader import Leadership
from leveret.broker.cluster.lease import Lease
from leveret.broker.cluster.peer_port import PeerPort
from leveret.broker.cluster.registry import (
    LOST_STATE,
    STRANDED_S,
    Claim,
    ClusterState,
    Leader,
    Registry,
    Term,
    View,
)
from leveret.broker.cluster.replica import Replica
from leveret.broker.cluster.wire import PeerConnection, PeerError
from leveret.broker.identity.members import make_backends
from leveret.broker.management.monitoring.node import follower_stats
from leveret.broker.server.certificates import Certificates
from leveret.broker.server.collector import uncollected
from leveret.broker.server.control import accepting, listening
from leveret.broker.server.listeners import (
    PROMETHEUS,
    BoundListener,
    announce,
    bind_listeners,
    management_address,
    with_ports,
)
from leveret.broker.server.machine import limits_for
from leveret.broker.server.node_stats import NodeStats
from leveret.broker.server.runtime import Runtime
from leveret.broker.server.server import BUILD, Member, Members, naming_the_folder
from leveret.broker.server.setting_types import SettingsError
from leveret.broker.server.settings import Settings
from leveret.broker.server.tasks import Waking, cancel, first_of, forever, spawn
from leveret.broker.serving import Promotion, ShardProcess, serve
from leveret.protocol.content.strings import printable
from leveret.storage.disks.local_disk import LocalDisk

log = logging.getLogger("leveret.cluster")

_POLL_S = 0.1
_WATCH_S = 0.25
_FOUNDING_DELAY_S = 1.5
"""An empty node waits this long to found a cluster, so that one with data goes first."""
_COMPARING_DELAY_S = 3.0
"""A node that has just started waits this long for all in sync, before it makes do with fewer."""
_REELECTION_DELAY_S = 1.0
"""A leader that has stepped down lets others campaign first, for this long."""
_YIELDING_S = 0.6
"""The same for any node, if another is preferred for its shard."""
_SETTLING_S = 2.0
"""A leader hands over once another has been preferred for this long."""


async def run_node(
    settings: Settings,
    certificates: Certificates,
    stop: asyncio.Event,
    peer_port: PeerPort,
    shard: ShardProcess | None = None,
) -> None:
    """Run until `stop` is set. Raises SettingsError or StorageError."""
    assert settings.data_dir is not None
    make_backends(settings, certificates)  # So that a fault shows now, and not at a failover.
    async with AsyncExitStack() as stack:
        etcd = Etcd(settings, certificates)
        stack.push_async_callback(etcd.close)
        await stack.enter_async_context(peer_port.open())
        with naming_the_folder(settings):
            disk = stack.enter_context(closing(LocalDisk(settings.data_dir)))
            folder = Folder(settings.data_dir, disk, settings.node_name)
            control = stack.enter_context(listening(settings.control_socket))
            registry = Registry(etcd, settings.etcd_prefix, settings.etcd_lease)
            listeners = bind_listeners(
                stack, settings, certificates, shard.addresses if shard else None
            )
            node = _ClusterNode(
                settings, certificates, registry, peer_port, folder, listeners, shard
            )
            stack.push_async_callback(node.ports.close)
            await stack.enter_async_context(accepting(control, node.ports.accept_owner))
            async with folder.saving_committed(stop):
                await node.run(stop)


class _ClusterNode:
    def __init__(
        self,
        settings: Settings,
        certificates: Certificates,
        registry: Registry,
        peer_port: PeerPort,
        folder: Folder,
        listeners: list[BoundListener],
        shard: ShardProcess | None,
    ) -> None:
        self._shard = shard
        self._settings = settings = with_ports(settings, listeners)
        self._certificates = certificates
        self._name = settings.name_of_node()
        self._registry = registry
        self._peer_port = peer_port
        self._folder = folder
        self._me = folder.identity.member
        self._forwarder = forwarder = peer_port.forwarder
        self._is_in_sync = False
        self._etcd_error: str | None = None
        self._follower: Follower | None = None
        self._limits = limits_for(settings)
        self._replica: Replica | None = None
        site = FollowerSite(
            settings, certificates, lambda: forwarder.leader, self._status, self._cluster_name
        )
        self.ports = FollowerPorts(settings, listeners, forwarder, site)
        self._started_s = time.monotonic()
        self._stepped_down_s = self._stranded_s = -math.inf
        self._logged: set[str] = set()
        self._has_led = self._has_announced = False
        self._has_counted_shards = shard is not None  # Its front does that.
        self._leader_seen_s = -math.inf
        if shard is not None:
            shard.join_cluster(self._may_take_over, partial(self.ports.answer, PROMETHEUS.name))

    async def run(self, stop: asyncio.Event) -> None:
        while not stop.is_set():
            gc.collect()  # The last term's engine, or it would stay through the next.
            await self._follow_and_lead(stop)

    async def _follow_and_lead(self, stop: asyncio.Event) -> None:
        replica = self._replica = Replica(self._folder.disk, self._limits.memory_bytes)
        try:
            is_first = self._shard is None or self._shard.number == 0
            if is_first and not (self._peer_port.is_local or self._has_led):
                await refuse_built_in_password(self._settings, replica.store, self._peer_port.host)
            async with self.ports.open():
                self._announce()
                term = await first_of(replica, self._follow_until_elected(replica), _stopped(stop))
            if term is not None:
                await self._lead(replica, term, stop)
        finally:
            self._replica = None
            await replica.close()

    def _announce(self) -> None:
        if self._shard is None and not self._has_announced:
            self._has_announced = True
            log.info("Leveret %s (%s), as node %s", __version__, BUILD, printable(self._name))
            announce(self.ports.listeners)

    def _may_take_over(self) -> bool:
        return self._is_in_sync and self._folder.is_up_to_date

    def _log_once(self, news: str) -> None:
        """Troubles that go on, even by turns, are each logged once."""
        if news not in self._logged:
            self._logged.add(news)
            log.info("%s", printable(news))

    def _status(self) -> Member:
        return Member(
            self._name,
            is_leader=False,
            is_connected=self._follower is not None,
            is_in_sync=self._may_take_over(),
            lag_bytes=self._follower.lag_bytes() if self._follower else 0,
            etcd_error=self._etcd_error,
            stats=self._stats(),
        )

    def _stats(self) -> NodeStats | None:
        replica = self._replica
        return follower_stats(replica.store, self._limits, self._started_s) if replica else None

    def _cluster_name(self) -> str:
        return self._replica.cluster_name() if self._replica else ""

    def _management_url(self) -> str | None:
        address = management_address(self._settings, self._peer_port.host)
        return address and f"{address}/"

    async def _read_view(self) -> View:
        try:
            if not self._has_counted_shards:
                self._settings.check_enough_shards(await self._registry.shards_in_use())
                self._has_counted_shards = True
            view = await self._registry.view()
        except EtcdError as error:
            self._etcd_error = str(error)
            raise
        self._etcd_error = None
        if view.leader or self._forwarder.leader:
            self._leader_seen_s = time.monotonic()
        self._forwarder.follow(view.leader)
        self._is_in_sync = view.state is not None and self._me in view.state.in_sync
        return view

    async def _follow_until_elected(self, replica: Replica) -> Term | None:
        while True:
            self._is_in_sync &= replica.store.committer.is_idle()
            # So a node whose disk is stuck neither follows nor leads, but still forwards.
            await first_of(replica, replica.synced(), self._keep_watching())
            try:
                view = await self._read_view()
                self._check_cluster(view.state, replica)
                if view.state and view.leader and view.leader.member != self._me:
                    await self._follow(view.state, view.leader, replica)
                elif view.leader is None and (term := await self._campaign(view, replica)):
                    return term
            except EtcdError as error:
                self._log_once(f"waiting for etcd at {error}")
            await asyncio.sleep(_POLL_S / 2)

    def _check_cluster(self, state: ClusterState | None, replica: Replica) -> None:
        """Join the cluster, unless that would cost this folder's data."""
        ours = self._folder.identity.cluster
        if state is None or ours == state.cluster:
            return
        if ours is not None:
            problem = "belongs to another cluster"
        elif replica.position() > 0 and self._me not in state.in_sync:
            problem = "has data of its own, and the cluster already exists"
        else:
            self._folder.join(state.cluster)
            return
        raise SettingsError(
            f"data folder {self._folder.path} {problem}; join with an empty folder, or use "
            "another etcd_prefix"
        )

    async def _follow(self, state: ClusterState, leader: Leader, replica: Replica) -> None:
        hello = wire.Hello(
            state.cluster,
            leader.epoch,
            self._me,
            self._name,
            read_history(replica.store.contents.definitions),
            replica.position(),
            replica.store.maintenance.checkpoint.earliest_cut(),
            self._management_url(),
        )
        try:
            await first_of(
                replica, self._replicate(leader, hello, replica), self._await_change(leader)
            )
        except (PeerError, OSError) as error:
            self._log_once(f"not following {leader.name}: {str(error) or 'no answer in time'}")

    async def _replicate(self, leader: Leader, hello: wire.Hello, replica: Replica) -> None:
        with closing(await self._dial(leader, replica)) as peer:
            peer.send(hello)
            self._log_once(f"following {leader.name} in epoch {leader.epoch}")
            self._follower = Follower(peer, leader.epoch, self._folder, replica, self._stats)
            try:
                await self._follower.run()
            finally:
                if self._follower.committed:  # It worked, so earlier troubles were over.
                    self._logged.clear()
                self._follower = None

    async def _dial(self, leader: Leader, replica: Replica) -> PeerConnection:
        try:
            return await self._peer_port.dial(leader.host, leader.port)
        except OSError:
            if time.monotonic() - self._stranded_s > STRANDED_S / 3:
                self._stranded_s = time.monotonic()
                await self._registry.report_stranded(self._me, leader.epoch)
            # If the leader has died, the claims are then all there by the time its lease ends.
            await self._registry.claim(leader.epoch, self._claim(replica))
            raise

    async def _await_change(self, leader: Leader) -> None:
        while self._forwarder.leader == leader:
            await self._look_again()

    async def _keep_watching(self) -> None:
        while True:
            await self._look_again()
            self._is_in_sync = False

    async def _look_again(self) -> None:
        await asyncio.sleep(_WATCH_S)
        try:
            await self._read_view()
        except EtcdError as error:
            self._log_once(f"following on without etcd at {error}")

    async def _campaign(self, view: View, replica: Replica) -> Term | None:
        if time.monotonic() - self._stepped_down_s < _REELECTION_DELAY_S:
            return None
        is_early = time.monotonic() - self._leader_seen_s < _YIELDING_S
        if is_early and self._shard is not None and self._shard.should_yield():
            return None
        if view.state is None:
            state = self._founding_state(is_empty=replica.position() == 0)
        else:
            state = await self._next_state(view.state, replica)
        if state is None:
            return None
        host, url = self._peer_port.host, self._management_url()
        leader = Leader(self._me, self._name, state.epoch, host, self._peer_port.port, url)
        term = await self._registry.elect(view.revision, state, leader)
        if term is not None:
            self._check_cluster(state, replica)
            if view.state is not None and state.committed < view.state.committed:
                log.warning("no data folder has all that was committed; this one has the most")
        return term

    def _founding_state(self, *, is_empty: bool) -> ClusterState | None:
        if self._folder.identity.cluster is not None:
            self._log_once(LOST_STATE)
        elif not is_empty or time.monotonic() - self._started_s > _FOUNDING_DELAY_S:
            me = self._me
            return ClusterState(secrets.token_hex(8), 1, me, frozenset({me}), {me: self._name})
        return None

    async def _next_state(self, state: ClusterState, replica: Replica) -> ClusterState | None:
        """The state with this node elected, or None if it may not be."""
        mine, others = self._claim(replica), await self._registry.claims(state.epoch)
        has_waited = time.monotonic() - self._started_s > _COMPARING_DELAY_S
        outcome = next_state(state, mine, others, self._settings.min_in_sync, has_waited=has_waited)
        if isinstance(outcome, Wait):
            self._log_once(f"there is no leader, and {outcome.reason}")
            await self._registry.claim(state.epoch, mine)
            return None
        return outcome

    def _claim(self, replica: Replica) -> Claim:
        folder, end = self._folder, end_of_log(replica.store)
        return Claim(self._me, self._name, end, folder.identity.committed, folder.is_up_to_date)

    async def _lead(self, replica: Replica, term: Term, stop: asyncio.Event) -> None:
        log.info("elected leader for epoch %d", term.state.epoch)
        self._logged.clear()
        settings, lease = self._settings, Lease(self._registry, term)
        if self._has_led:  # Definitions are loaded once a start, as on a single node.
            settings = msgspec.structs.replace(settings, definitions=None)
        self._has_led = True

        def become_leader(runtime: Runtime) -> Members:
            url = self._management_url()
            leadership = Leadership(
                runtime, self._registry, term, lease, self._folder, settings.min_in_sync, url
            )
            self._peer_port.leadership = leadership
            return leadership.members

        promotion = Promotion(replica.release, become_leader, self._started_s, self.ports.listeners)
        serving = serve(
            settings, promotion=promotion, certificates=self._certificates, shard=self._shard
        )
        renewing = spawn(None, lease.keep())
        try:
            async with uncollected(serving) as server:
                await cancel(renewing)
                runtime, leadership = server.runtime, self._peer_port.leadership
                assert leadership is not None
                self._forwarder.follow(None, server.doors)
                reason = await first_of(
                    runtime,
                    leadership.run(),
                    _stopped(stop),
                    _stopped(runtime.failed),
                    self._await_successor(),
                )
                self._forwarder.follow(None)
                runtime.stop_serving()
                await server.acceptor.stop()
                if reason is None and runtime.failure is None:
                    await Waking(runtime, leadership.let_followers_finish())
                else:
                    log.warning("stepping down: %s", reason or "the store has failed")
                self._stepped_down_s = time.monotonic()
                # Before the store is closed, which may be slow or never happen.
                await self._resign(lease)
        finally:
            await cancel(renewing)
            await self._resign(lease)

    async def _await_successor(self) -> None:
        """Until leaders would be spread more evenly if this one handed over."""
        if self._shard is None:
            await forever()
        waited_s = 0.0
        while waited_s < _SETTLING_S:
            await asyncio.sleep(_WATCH_S)
            waited_s = waited_s + _WATCH_S if self._shard.should_yield() else 0
        log.info("handing over, so that leaders are spread evenly")

    async def _resign(self, lease: Lease) -> None:
        self._forwarder.follow(None)
        leadership, self._peer_port.leadership = self._peer_port.leadership, None
        if leadership is not None:
            await lease.give_up()
            leadership.end()


async def _stopped(event: asyncio.Event) -> None:
    await event.wait()
