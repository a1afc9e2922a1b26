"""Who purged, deleted, moved or changed what.

An entry is a message in a lane that no queue owns. So it is written in the same batch as its
change, is mirrored to followers, and leaves memory like any other. Each category has a lane and a
share of the room to itself, so that no amount of churn in one pushes out another's entries.
"""

import struct
from typing import Final, NamedTuple, final

from leveret.broker.auth.principal import INTERNAL
from leveret.broker.engine.core import costs
from leveret.broker.engine.core.events import Actor
from leveret.broker.engine.core.scope import NodeScope
from leveret.broker.engine.queues.base import LANES_PER_QUEUE
from leveret.protocol.content.properties import NO_PROPERTIES
from leveret.protocol.content.strings import make_address, to_text
from leveret.protocol.content.tables import Table, decode_table, encode_table, encode_value
from leveret.storage.formats.message import Message
from leveret.storage.lanes.lane import Lane

AUDIT_ID: Final = 0
"""It owns its lanes as a queue would. No queue has this id."""

ADMINISTRATION: Final = "administration"
POLICIES: Final = "policies"
MESSAGES: Final = "messages"
TOPOLOGY: Final = "topology"
CONNECTIONS: Final = "connections"
CATEGORIES: Final = (ADMINISTRATION, POLICIES, MESSAGES, TOPOLOGY, CONNECTIONS)
"""A category's place here is its lane's number, which is stored."""

_BY_SUBJECT: Final = {
    "policy": POLICIES,
    "parameter": POLICIES,
    "link": POLICIES,
    "messages": MESSAGES,
    "job": MESSAGES,
    "queue": TOPOLOGY,
    "exchange": TOPOLOGY,
    "binding": TOPOLOGY,
    "connection": CONNECTIONS,
    "mqtt_session": CONNECTIONS,
    "logins": CONNECTIONS,
}
"""By an action's first word. Any other must be one that only an administrator can cause."""

_ID: Final = struct.Struct("<Q")
_NO_ADDRESS: Final = make_address("", "")
_ENTRY_BYTES: Final = 240
"""What an entry takes beside its body, in memory. On disk it takes less."""
_MAX_DETAIL_BYTES: Final = 1024
_MAX_DEPTH: Final = 4
_LEFT_OUT: Final = "(too large)"


class Coverage(NamedTuple):
    """How much of a category is left."""

    category: str
    kept: int
    dropped: int
    since_ms: int | None
    """The time of its oldest entry, if any before that were dropped."""


def is_audit_lane(lane_id: int) -> bool:
    return lane_id // LANES_PER_QUEUE == AUDIT_ID


def entry_id(message: Message) -> int:
    return int(_ID.unpack_from(message.body)[0])


def read_entry(message: Message) -> Table:
    head: Table = {"id": entry_id(message), "time": message.time_ms}
    return head | decode_table(message.body[_ID.size :])


@final
class AuditLog:
    def __init__(self, node: NodeScope) -> None:
        self._node = node
        self._share_bytes = 0
        self._last_id = 0

    def start(self, limit_bytes: int) -> None:
        """Call it once the node is restored, which is no change."""
        self._share_bytes = limit_bytes // len(CATEGORIES)
        for category in CATEGORIES:
            lane = self.lane(category)
            if lane is not None:
                self._last_id += lane.next_seq
        self._node.events.auditor = self._record

    def lane(self, category: str) -> Lane | None:
        """None until it has had an entry."""
        return self._node.store.contents.lanes.get(_lane_id(category))

    def coverage(self, category: str) -> Coverage:
        lane = self.lane(category)
        if lane is None:
            return Coverage(category, 0, 0, None)
        dropped = lane.next_seq - lane.ready
        # Only a repair leaves it with no entry at all.
        since_ms = lane.pages[0].first_ms if lane.pages else self._node.scheduler.now_ms
        return Coverage(category, lane.ready, dropped, since_ms if dropped else None)

    def _record(self, actor: Actor, action: str, fields: Table) -> None:
        store, scheduler = self._node.store, self._node.scheduler
        details = {key: _detail(value) for key, value in fields.items()}
        entry: Table = {
            "user": actor.user,
            "backend": None if actor.backend == INTERNAL else actor.backend,
            "via": actor.via,
            "address": _without_login(actor.address) or None,
            "action": action,
            "vhost": details.pop("vhost", None),
            "object": details.pop("name", None),
            "details": details,
        }
        self._last_id += 1
        body = _ID.pack(self._last_id) + encode_table(entry)
        # With no address and no properties, a repair does not take it for a queue's message.
        message = Message(_NO_ADDRESS, NO_PROPERTIES, body, scheduler.now_ms)
        lane = store.lane(_lane_id(_category_of(action, fields)), durable=True)
        lane.append(message, durable=True)
        store.note_lingering(message)
        scheduler.budget -= costs.EVENT
        while len(lane.pages) > 1 and _size_bytes(lane) > self._share_bytes:
            lane.settle_run(lane.pages[0].first_seq, lane.pages[0].slots())


def _lane_id(category: str) -> int:
    return AUDIT_ID * LANES_PER_QUEUE + CATEGORIES.index(category)


def _size_bytes(lane: Lane) -> int:
    return lane.ready_bytes + lane.ready * _ENTRY_BYTES


def _category_of(action: str, fields: Table) -> str:
    category = _BY_SUBJECT.get(action.partition(".")[0], ADMINISTRATION)
    return MESSAGES if category == TOPOLOGY and fields.get("messages") else category


def _detail(value: object) -> object:
    value = _without_secrets(value, _MAX_DEPTH)
    return value if len(encode_value(value)) <= _MAX_DETAIL_BYTES else _LEFT_OUT


def _without_secrets(value: object, depth: int) -> object:
    """No password is passed here, but a client can put a URI in any name or argument."""
    if isinstance(value, str):
        return _without_login(value)
    if isinstance(value, bytes):
        return _without_login(to_text(value))
    if isinstance(value, dict) and depth:
        return {_without_login(key): _without_secrets(v, depth - 1) for key, v in value.items()}
    if isinstance(value, list) and depth:
        return [_without_secrets(item, depth - 1) for item in value]
    return _LEFT_OUT if isinstance(value, (dict, list)) else value


def _without_login(text: str) -> str:
    """A URI's secrets are before an @ or after a ?. If those come in the wrong order, all goes."""
    scheme, mark, rest = text.partition("://")
    if not mark:
        return text
    return scheme + mark + rest.partition("?")[0][rest.rfind("@") + 1 :]
