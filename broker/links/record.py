"""What links remember through edits, restarts and failovers, as one entry of the catalog.

A record belongs to a shovel, or to what is federated, with all its links. For each link it has:

- The queues that the link has declared for itself. After an edit, that is how a queue in which
  messages still wait is found again.
- What the link holds. Only the message that it is stuck at is stored. That is enough to learn,
  after a start, whether the destination takes messages again, and to take no others until then.
- How far it has come in a stream that it migrates.
"""

from collections.abc import Collection
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from leveret.broker.engine.arguments.queue_types import CLASSIC
from leveret.broker.engine.core.catalog import LINKS, kind_of, make_key
from leveret.broker.engine.vhosts.vhost import VirtualHost
from leveret.broker.links.client import AmqpClient, ReceivedMessage
from leveret.broker.links.holding import HeldMessages
from leveret.broker.links.uris import Uri, parse_uris
from leveret.broker.server.runtime import Runtime
from leveret.protocol.content.tables import Table, decode_table, encode_table


@dataclass(frozen=True)
class SourceQueue:
    """Two are equal if they are one queue, by whichever address it was reached."""

    site: str
    """Its broker's cluster name."""
    vhost: str
    name: str
    exchange: str = field(compare=False)
    """What the link has bound it to, if it is the link's own."""
    routing_key: str = field(compare=False)
    kind: str = field(compare=False)
    """Its type, as far as the link can know."""
    uri_text: str = field(compare=False, repr=False)
    author: str = field(compare=False, default="")
    """The user who gave that URI, with its passwords."""

    @classmethod
    def at(
        cls, source: AmqpClient, name: str, exchange: str = "", key: str = "", kind: str = CLASSIC
    ) -> Self:
        uri = source.uri
        return cls(source.cluster_name, uri.vhost, name, exchange, key, kind, uri.text)

    @property
    def stores_all(self) -> bool:
        """Whether it stores even messages that are not persistent."""
        return self.kind != CLASSIC

    @property
    def uri(self) -> Uri:
        return parse_uris(self.uri_text, self.vhost)[0]


@dataclass
class Hold:
    """Held messages, with where and by whose rights they were taken."""

    queue: SourceQueue
    author: str
    messages: HeldMessages = field(default_factory=HeldMessages)
    stuck: ReceivedMessage | None = None
    offset: int | None = None


class Record:
    """Links are known by their keys."""

    def __init__(self, runtime: Runtime, vhost: VirtualHost, kind: str, name: str) -> None:
        self.vhost = vhost
        self.queues: dict[str, list[SourceQueue]] = {}
        """Oldest first."""
        self.holds: dict[str, Hold] = {}
        self._runtime = runtime
        self._key = make_key(LINKS, vhost.name, kind, name)
        if stored := vhost.store.contents.definitions.get(self._key):
            self._restore(decode_table(stored))

    def is_shared(self, queue: SourceQueue, link: str) -> bool:
        """Whether it is the latest queue of any other link."""
        return any(queues[-1] == queue for key, queues in self.queues.items() if key != link)

    def add_queue(self, link: str, queue: SourceQueue) -> None:
        self.queues[link] = [*(each for each in self.queues.get(link, []) if each != queue), queue]
        self.save()

    def remove_queue(self, link: str, queue: SourceQueue) -> None:
        self.queues[link] = [each for each in self.queues.get(link, []) if each != queue]
        self.save()

    def note_stuck(self, hold: Hold, delivery: ReceivedMessage | None) -> None:
        hold.stuck = delivery
        self._save_hold(hold)

    def note_offset(self, hold: Hold, offset: int) -> None:
        if offset != hold.offset:
            hold.offset = offset
            self._save_hold(hold)

    def pass_on(self, kept: Collection[str], successor: str) -> None:
        """Give one link whatever belongs to links that are not kept."""
        for link in [key for key in self.queues if key not in kept]:
            merged = self.queues.pop(link) + self.queues.get(successor, [])
            self.queues[successor] = list(dict.fromkeys(merged))
        for link in [key for key in self.holds if key not in kept]:
            self.holds.setdefault(successor, self.holds.pop(link))
        self.save()

    def forget(self, link: str) -> list[SourceQueue]:
        """Returns the link's queues."""
        queues = self.queues.pop(link, [])
        self.holds.pop(link, None)
        self.save()
        return queues

    def save(self) -> None:
        self.queues = {link: queues for link, queues in self.queues.items() if queues}
        queues = [
            {"link": link, "queue": asdict(queue)}
            for link, queues in self.queues.items()
            for queue in queues
        ]
        holds = [
            {
                "link": link,
                "queue": asdict(hold.queue),
                "author": hold.author,
                "may_return": hold.messages.may_return,
                "message": hold.stuck and hold.stuck._asdict(),
                "offset": hold.offset,
            }
            for link, hold in self.holds.items()
            if hold.stuck is not None or hold.offset is not None
        ]
        catalog = self.vhost.catalog  # A relay's callbacks come here straight from the loop.
        if queues or holds:
            self._runtime.run(catalog.save, self._key, {"queues": queues, "holds": holds})
        else:
            self._runtime.run(catalog.forget, self._key)

    def _save_hold(self, hold: Hold) -> None:
        if any(hold is each for each in self.holds.values()):
            self.save()

    def _restore(self, stored: Table) -> None:
        entry: dict[str, Any] = stored
        for each in entry["queues"]:
            self.queues.setdefault(each["link"], []).append(SourceQueue(**each["queue"]))
        for each in entry["holds"]:
            hold = Hold(SourceQueue(**each["queue"]), each["author"], offset=each.get("offset"))
            self.holds[each["link"]] = hold
            stuck = each["message"] and ReceivedMessage(**each["message"])
            # If the limit has been raised, one that was too large can be taken whole.
            if stuck and not 0 < stuck.oversize_bytes <= self._runtime.hub.limits.max_message_bytes:
                hold.stuck = stuck
                hold.messages.add(stuck)
                hold.messages.may_return = each["may_return"]


def without_remote_queues(definitions: dict[bytes, bytes]) -> dict[bytes, bytes]:
    """The records among these definitions, as a restored broker must have them.

    Queues at other brokers are the original's. A link finds its own again by its name, but if it
    remembered any, it would empty and delete them once it had been edited or replaced.
    """
    records = {}
    for key, stored in definitions.items():
        if kind_of(key) == LINKS:
            entry: dict[str, Any] = decode_table(stored)
            local = [each for each in entry["queues"] if not SourceQueue(**each["queue"]).uri.host]
            records[key] = encode_table(entry | {"queues": local})
    return records
