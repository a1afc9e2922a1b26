"""A shard's own part in moving and deleting virtual hosts. It does what their placements say."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import closing, suppress

from msgspec.msgpack import Decoder

from leveret.broker.cluster import wire
from leveret.broker.cluster.forwarding import Forwarder
from leveret.broker.cluster.wire import PeerConnection, PeerError
from leveret.broker.engine.node.placements import NOWHERE, Placement
from leveret.broker.engine.operations import admin, relocation
from leveret.broker.engine.vhosts.vhost import VirtualHost
from leveret.broker.links.service import Links
from leveret.broker.server.runtime import Runtime
from leveret.broker.server.server import Server
from leveret.broker.server.snapshots import off_the_loop
from leveret.broker.server.tasks import Tasks, first_of, forever
from leveret.broker.shards.messages import Contents, Fetch, Outcome, Sent
from leveret.protocol.content.strings import to_bytes, to_text
from leveret.storage.errors import StorageError
from leveret.storage.image import Image, LaneEnd, PageCopy, put_part
from leveret.storage.sizes import MIB

_CONTENTS: Decoder[Contents | Sent] = Decoder(Contents | Sent)
_PARTS: Decoder[PageCopy | LaneEnd | Sent] = Decoder(PageCopy | LaneEnd | Sent)
_AT_ONCE = 4
_RETRY_S = 0.1
_BATCH_BYTES = MIB // 4


class _Failed(Exception):
    """A move that is not to be tried again, and why."""


class Mover:
    def __init__(self, server: Server, links: Links, ways: list[Forwarder], tasks: Tasks) -> None:
        self.on_outcome: Callable[[str, Outcome], None] = lambda *_: None
        """It is called only with what is committed."""
        self._runtime = server.runtime
        self._node = server.runtime.node
        self._node_name = server.settings.name_of_node()
        self._links = links
        self._ways = ways
        self._tasks = tasks
        self._tended: set[str] = set()
        self._places = asyncio.Semaphore(_AT_ONCE)

    def review(self, name: str) -> None:
        """Follow a virtual host's placement."""
        node, vhost = self._node, self._node.vhosts.get(name)
        if vhost is not None and vhost.is_closed and not node.is_closed(name):
            relocation.reopen(node, vhost)
            self._links.open(vhost)
        elif vhost is not None and node.is_closed(name) and not vhost.is_closed:
            relocation.close(node, vhost)
            self._links.close(vhost)
        if name not in self._tended and self._has_duty(node.placements.of(name)):
            self._tended.add(name)
            self._tasks.spawn(self._runtime, self._tend(name))

    async def send(self, caller: PeerConnection, call: Fetch) -> None:
        """As the source. Raises PeerError or OSError."""
        name, runtime = to_text(call.vhost), self._runtime
        placement, vhost = self._node.placements.of(name), self._node.vhosts.get(name)
        if placement.stamp != call.stamp:  # One of the two has yet to hear of the other's.
            await first_of(runtime, self._await_change(name, placement), asyncio.sleep(1))
        if (placement := self._node.placements.of(name)).stamp == call.stamp:
            caller.send(wire.Taken())
            sending = self._send(caller, vhost) if vhost else _say(caller, Sent("it is missing"))
            await first_of(runtime, sending, self._await_change(name, placement), _hear_end(caller))

    async def _send(self, caller: PeerConnection, vhost: VirtualHost) -> None:
        runtime, has_caught_up = self._runtime, asyncio.Event()
        if not vhost.catch_up(has_caught_up.set):
            await has_caught_up.wait()
        await runtime.until(lambda: relocation.is_at_rest(vhost) and self._links.has_stopped(vhost))
        definitions, lanes = relocation.contents_of(self._node, vhost)
        with closing(Image(runtime.store, lanes)) as image:
            # With the mark committed, no later leader of this shard lets a client in.
            await runtime.commit(runtime.store.barrier())
            lane_ids, is_traced = [lane.id for lane in lanes], vhost.tracer is not None
            caller.send(Contents(*definitions, lane_ids, is_traced))
            try:
                async for batch in off_the_loop(_batches(image)):
                    caller.send_encoded([batch])
                    await caller.drain()
            except StorageError as damage:
                await _say(caller, Sent(str(damage)))
        await _say(caller, Sent())

    def _has_duty(self, placement: Placement) -> bool:
        return self._node.shard in (placement.target, placement.leftover)

    async def _tend(self, name: str) -> None:
        done, runtime = None, self._runtime
        while (placement := self._node.placements.of(name)) != done and self._has_duty(placement):
            done, error = placement, None
            try:
                await (self._let_go if placement.target == NOWHERE else self._fetch)(
                    name, placement
                )
            except _Failed as failure:
                error = str(failure)
            await runtime.commit(runtime.store.barrier())
            if self._node.placements.of(name) == placement:
                self.on_outcome(name, Outcome(placement.stamp, error))
        self._tended.remove(name)

    async def _let_go(self, name: str, placement: Placement) -> None:
        node, vhost = self._node, self._node.vhosts.get(name)
        if vhost is not None and placement.shard == NOWHERE:
            admin.destroy_vhost(node, vhost)
        elif vhost is not None:
            await self._runtime.until(lambda: self._links.has_stopped(vhost))
            node.scheduler.start(relocation.let_go(node, vhost))
        await self._runtime.until(lambda: name not in node.vhosts)

    async def _fetch(self, name: str, placement: Placement) -> None:
        """One that is here already is whole, as its definitions are stored last, and together."""
        node = self._node
        async with self._places:
            while name not in node.vhosts and node.placements.of(name) == placement:
                with suppress(PeerError, OSError):
                    await self._try_to_fetch(name, placement)
                    return
                await asyncio.sleep(_RETRY_S)

    async def _try_to_fetch(self, name: str, placement: Placement) -> None:
        node, store, staged = self._node, self._runtime.store, list[int]()
        try:
            copying = self._copy(Fetch(to_bytes(name), placement.stamp), placement.shard, staged)
            contents = await first_of(self._runtime, copying, self._await_change(name, placement))
            if contents is not None:
                staged.clear()
        finally:
            for lane_id in store.contents.lanes.keys() & staged:
                store.drop(store.contents.lanes[lane_id])
        if contents is not None:
            definitions = relocation.Definitions(contents.stored, contents.transient)
            await self._run_job(relocation.take_in(node, name, definitions))
            with node.events.muted():
                admin.set_tracing(node.vhosts[name], self._node_name, is_on=contents.is_traced)

    async def _copy(self, call: Fetch, source: int, staged: list[int]) -> Contents:
        runtime, store = self._runtime, self._runtime.store
        with closing(await self._ways[source].call(wire.Call.of(call))) as peer:
            contents = await peer.receive_by(_CONTENTS)
            if isinstance(contents, Sent):
                raise _Failed(contents.error)
            if store.contents.lanes.keys() & contents.lanes:
                raise _Failed(f"shard {self._node.shard} has queues of the same ids")
            staged += contents.lanes
            while not isinstance(part := await peer.receive_by(_PARTS), Sent):
                put_part(store, part)
                await asyncio.sleep(0)
                await runtime.until(lambda: self._shortage() or not _is_behind(runtime))
                if shortage := self._shortage():
                    raise _Failed(f"shard {self._node.shard} is short of {shortage}")
        if part.error is not None:
            raise _Failed(part.error)
        return contents

    def _shortage(self) -> str:
        store = self._runtime.store
        if store.space.full or self._runtime.hub.alarms.disk:
            return "disk space"
        return "memory" if store.is_index_full or not self._node.memory.may_define() else ""

    async def _run_job(self, job: Iterator[None]) -> None:
        ended: list[bool] = []

        def steps() -> Iterator[None]:
            yield from job
            ended.append(True)

        self._node.scheduler.start(steps())
        await self._runtime.until(lambda: ended)

    async def _await_change(self, name: str, placement: Placement) -> None:
        await self._runtime.until(lambda: self._node.placements.of(name) != placement)


def _is_behind(runtime: Runtime) -> bool:
    return runtime.store.is_behind() or runtime.store.is_flush_behind()


def _batches(image: Image) -> Iterator[bytes]:
    batch = bytearray()
    for part in image.parts():
        batch += b"".join(wire.encode(part))
        if len(batch) >= _BATCH_BYTES:
            yield bytes(batch)
            batch.clear()
    yield bytes(batch)


async def _say(caller: PeerConnection, last: Sent) -> None:
    """The caller hangs up once it has heard this."""
    caller.send(last)
    await forever()


async def _hear_end(caller: PeerConnection) -> None:
    await caller.receive()
