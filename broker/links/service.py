"""Keeping the links that run in step with parameters, policies, exchanges and queues.

The code that runs a link is imported only once one is defined.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from leveret.broker.engine.core.resource import Resource
from leveret.broker.engine.queues.queue import Queue
from leveret.broker.engine.routing.exchange import Exchange
from leveret.broker.engine.vhosts.vhost import VirtualHost, host_of
from leveret.broker.links.components import COMPONENTS, SHOVEL, UPSTREAM
from leveret.broker.links.pauses import LinkName, Pauses
from leveret.broker.server.runtime import Runtime
from leveret.broker.server.tasks import cancel, spawn
from leveret.protocol.content.errors import precondition_failed

if TYPE_CHECKING:
    from leveret.broker.links.federation import Choice
    from leveret.broker.links.link import Link
    from leveret.broker.links.record import Record

_STOP_S = 5


class _Owner(NamedTuple):
    """A shovel's parameter, with one link, or an exchange or a queue, with one per upstream."""

    vhost: VirtualHost
    kind: str
    name: str


class Links:
    def __init__(self, runtime: Runtime) -> None:
        self.pauses = Pauses(runtime.node)
        self._runtime = runtime
        self._links: dict[_Owner, dict[str, Link]] = {}
        self._records: dict[_Owner, Record] = {}
        self._tasks: dict[tuple[_Owner, str], asyncio.Task[None]] = {}
        """Each waits for the one before it in its place, so a link never overlaps its successor."""

    def __iter__(self) -> Iterator[Link]:
        owners = sorted(self._links, key=lambda owner: (owner.vhost.name, owner.kind, owner.name))
        return (link for owner in owners for link in self._links[owner].values())

    def start(self) -> None:
        node = self._runtime.node
        self._runtime.run(self.pauses.load)
        for name, component in COMPONENTS.items():
            node.components[name] = component._replace(changed=partial(self._review, name))
        node.resource_watchers.append(self._review_resource)
        for vhost in node.vhosts.values():
            self._start_in(vhost)

    def open(self, vhost: VirtualHost) -> None:
        """It has come from another shard, or is to stay after all."""
        self.pauses.load()
        self._start_in(vhost)

    def close(self, vhost: VirtualHost) -> None:
        """It is about to move. What its links keep at their sources stays there."""
        for owner in [each for each in self._links if each.vhost is vhost]:
            for link in self._links.pop(owner).values():
                link.stop()
            self._records.pop(owner, None)

    def has_stopped(self, vhost: VirtualHost) -> bool:
        return all(owner.vhost is not vhost for owner, _ in self._tasks)

    async def stop(self) -> None:
        """What the links keep at their sources stays there, for the next start."""
        self._runtime.node.stopping = True  # So what they give back here counts as no failure.
        self._runtime.node.components.update(COMPONENTS)
        self._runtime.node.resource_watchers.remove(self._review_resource)
        for link in self:
            link.stop()
        self._links.clear()
        if tasks := list(self._tasks.values()):
            await asyncio.wait(tasks, timeout=_STOP_S)
            await cancel(*tasks)

    def restart(self, link: Link) -> None:
        if link.is_paused:
            raise precondition_failed(f"{link.config.title} is paused since a restore; resume it")
        link.plan = None
        for owner, links in list(self._links.items()):
            if link in links.values():
                if owner.kind == SHOVEL:
                    self._review_shovel(link.vhost, owner.name)
                elif owner.kind == "queue":
                    self._review_resource(link.vhost.queues[owner.name])
                else:
                    self._review_resource(link.vhost.exchanges[owner.name])

    def resume(self, links: Iterable[LinkName]) -> None:
        for link in links:
            self._runtime.node.events.audit("link.resumed", {**link._asdict()})
            self.pauses.lift(link)
            self._review(link.component, self._runtime.node.vhosts[link.vhost], link.name)

    def _start_in(self, vhost: VirtualHost) -> None:
        for name in vhost.parameters.of(SHOVEL):
            self._review(SHOVEL, vhost, name)
        if vhost.parameters.of(UPSTREAM):
            self._review_resources(vhost)

    def _review(self, component: str, vhost: VirtualHost, name: str) -> None:
        if vhost.is_closed:
            return
        if name not in vhost.parameters.of(component):
            self.pauses.lift(LinkName(vhost.name, component, name))
        if component == SHOVEL:
            self._review_shovel(vhost, name)
        else:
            self._review_resources(vhost)

    def _review_shovel(self, vhost: VirtualHost, name: str) -> None:
        from leveret.broker.links.definitions import read_shovel
        from leveret.broker.links.migration import Migration
        from leveret.broker.links.shovel import Shovel

        owner, wanted = _Owner(vhost, SHOVEL, name), []
        if (value := vhost.parameters.of(SHOVEL).get(name)) is not None:
            kind = Migration if read_shovel(value).migrate else Shovel
            wanted = [
                self._noting_pause(kind(self._runtime, self._record(owner), name), SHOVEL, name)
            ]
        self._reconcile(owner, wanted)

    def _review_resources(self, vhost: VirtualHost) -> None:
        for resource in [*vhost.exchanges.values(), *vhost.queues.values()]:
            self._review_resource(resource)

    def _review_resource(self, resource: Resource) -> None:
        vhost = host_of(resource)
        owner = _Owner(vhost, resource.kind, resource.name)
        if (vhost.parameters.of(UPSTREAM) or owner in self._links) and not vhost.is_closed:
            from leveret.broker.links.federation import upstreams_of

            self._reconcile(owner, [self._link(owner, resource, c) for c in upstreams_of(resource)])

    def _link(self, owner: _Owner, resource: Resource, choice: Choice) -> Link:
        from leveret.broker.links.exchange_federation import ExchangeLink
        from leveret.broker.links.queue_federation import QueueLink

        if isinstance(resource, Queue):
            link: Link = QueueLink(self._runtime, self._record(owner), resource, choice)
        else:
            assert isinstance(resource, Exchange)
            link = ExchangeLink(self._runtime, self._record(owner), resource, choice)
        return self._noting_pause(link, UPSTREAM, choice.name)

    def _noting_pause(self, link: Link, component: str, name: str) -> Link:
        if LinkName(link.vhost.name, component, name) in self.pauses:
            link.pause()
        return link

    def _record(self, owner: _Owner) -> Record:
        from leveret.broker.links.record import Record

        if owner not in self._records:
            self._records[owner] = Record(self._runtime, *owner)
        return self._records[owner]

    def _reconcile(self, owner: _Owner, links: Sequence[Link]) -> None:
        """A link that comes as another goes is an edit of it, and takes over its queues."""
        running, wanted = self._links.pop(owner, {}), {link.config.key: link for link in links}
        gone = [key for key in running if key not in wanted]
        successor = next((key for key in wanted if key not in running), None)
        for key in gone:
            running[key].stop()
            if successor is None:
                queues = self._record(owner).forget(key)
                self._follow(owner, key, partial(running[key].retire, queues))
        if successor is not None:
            self._record(owner).pass_on(wanted, successor)
        for key, new in wanted.items():
            old = running.get(key)
            if old is not None and (old.plan, old.is_paused) == (new.plan, new.is_paused):
                wanted[key] = old
                continue
            if old is not None:
                old.stop()
            if not new.is_paused:
                self._follow(owner, key, new.run, also=gone if key == successor else [])
        if wanted:
            self._links[owner] = wanted
        else:
            self._records.pop(owner, None)

    def _follow(
        self, owner: _Owner, key: str, work: Callable[[], Awaitable[None]], also: Sequence[str] = ()
    ) -> None:
        """Do some work once the tasks of this link, and `also` of those, have ended."""
        earlier = [task for each in (key, *also) if (task := self._tasks.get((owner, each)))]

        async def follow() -> None:
            try:
                await asyncio.gather(*earlier)
                await work()
            finally:
                if self._tasks.get((owner, key)) is asyncio.current_task():
                    del self._tasks[owner, key]

        self._tasks[owner, key] = spawn(self._runtime, follow())
