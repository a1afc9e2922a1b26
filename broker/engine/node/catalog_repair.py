"""Making what is left of a damaged catalog fit together again, so that it can be restored.

Messages that have lost their queue get a new one. Nothing says who was allowed to read them, so it
is in a virtual host of its own, open to administrators only.
"""

from typing import Any, Final, final

from leveret.broker.auth.users import User, full_permissions
from leveret.broker.engine.arguments.options import QueueOptions
from leveret.broker.engine.core import catalog
from leveret.broker.engine.core.catalog import kind_of, make_key
from leveret.broker.engine.core.resource import describe
from leveret.broker.engine.history.bodies import BODY_LANES
from leveret.broker.engine.history.history import HISTORY_LANES
from leveret.broker.engine.node.audit_log import is_audit_lane
from leveret.broker.engine.node.user_records import user_entry, user_key
from leveret.broker.engine.queues.base import LANES_PER_QUEUE
from leveret.broker.engine.queues.deduplication import KEY_LANES, is_token
from leveret.broker.engine.vhosts.records import is_void
from leveret.broker.engine.vhosts.vhost import STANDARD_EXCHANGES
from leveret.protocol.content.tables import Table, decode_table, encode_table
from leveret.storage.formats.message import NO_TTL, Message
from leveret.storage.lanes.contents import Contents

RECOVERED_VHOST: Final = "recovered"


def counted(messages: int) -> str:
    return "1 message" if messages == 1 else f"{messages} messages"


def holds_messages(lane_id: int) -> bool:
    """The other lanes hold the audit log, a queue's history, or its keys for repeats."""
    number = lane_id % LANES_PER_QUEUE
    return not (number in KEY_LANES or number in HISTORY_LANES or is_audit_lane(lane_id))


@final
class CatalogRepair:
    def __init__(self, contents: Contents) -> None:
        self.notes: list[str] = []
        """What was changed, in an operator's words."""
        self._contents = contents

    def run(self, orphans: dict[str, list[Message]], first_user: User) -> None:
        """`orphans` are messages, by the file they were in. `first_user` replaces lost users."""
        for kind in (catalog.COMMIT, catalog.FANOUT, catalog.FANOUT_PROGRESS):
            for key in self._entries(kind):  # Its messages are then orphans.
                self._contents.undefine(key)
        self._drop_stale_queues()
        self._mend_histories()
        self._drop_dangling()
        self._adopt_orphans_of_packs(orphans)
        self._adopt_orphan_lanes()
        if not self._entries(catalog.USER):
            self._save(user_key(first_user.name), user_entry(first_user))
            self.notes.append(f"no user was left, so '{first_user.name}' is made as on first start")
        self._add_missing_vhosts()

    def queue_names(self) -> dict[int, str]:
        """Descriptions of the queues, and of all else that holds messages, by id."""
        return {
            entry["id"]: describe(kind.replace("_", " "), entry["name"], entry["vhost"])
            for kind in (catalog.EXCHANGE, catalog.QUEUE, catalog.DELETED_QUEUE, catalog.RETAINED)
            for entry in self._entries(kind).values()
            if "id" in entry
        }

    def _drop_stale_queues(self) -> None:
        """Drop those whose deletion was lost, as shown by another queue's use of their id."""
        queues, tops = self._entries(catalog.QUEUE), self._top_priorities()
        latest = {entry["id"]: key for key, entry in queues.items()}
        for key, entry in queues.items():
            max_priority = QueueOptions(decode_table(entry["arguments"])).max_priority
            if latest[entry["id"]] != key or tops.get(entry["id"], 0) > max_priority:
                self._contents.undefine(key)
                name = describe("queue", entry["name"], entry["vhost"])
                self.notes.append(f"{name} had been deleted, and stays so")

    def _mend_histories(self) -> None:
        """A history's lanes are of no use without its entry, and any of them may have lost some."""
        queues = {entry["id"] * LANES_PER_QUEUE for entry in self._entries(catalog.QUEUE).values()}
        kept = set()
        for key, entry in self._entries(catalog.HISTORY).items():
            if entry["ended"] != (entry["lane"] in queues):
                kept.add(entry["lane"])
            else:
                self._contents.undefine(key)
        for lane in list(self._contents.lanes.values()):
            number = lane.id % LANES_PER_QUEUE
            if number in HISTORY_LANES and lane.id - number not in kept:
                self._contents.drop(lane.id)
            elif number in BODY_LANES and lane.id - number in queues:
                own = self._contents.lane(lane.id - BODY_LANES.start)
                own.skip_to(max(own.next_seq, lane.next_seq))  # No number may be used twice.
                own.logged_seq = own.next_seq
        if kept:
            self._save(make_key(catalog.HISTORY_GAPS), {"repaired": True})

    def _drop_dangling(self) -> None:
        ids = {entry["id"] for entry in self._entries(catalog.QUEUE).values()}
        for key, entry in self._entries(catalog.DELETED_QUEUE).items():
            if entry["id"] in ids:
                self._contents.undefine(key)
        for key, entry in self._entries(catalog.BINDING).items():
            vhost, source = entry["vhost"], entry["source"]
            kind, name = entry["destination_type"], entry["destination"]
            if is_void(entry, self._contents.definitions):
                self._contents.undefine(key)
            elif not (
                self._exists(catalog.EXCHANGE, vhost, source) and self._exists(kind, vhost, name)
            ):
                self._contents.undefine(key)
                self.notes.append(
                    f"dropped the binding '{entry['routing_key']}' from exchange '{source}' to "
                    f"{describe(kind, name, vhost)}, as one of the two is lost"
                )

    def _adopt_orphans_of_packs(self, orphans: dict[str, list[Message]]) -> None:
        for file_name, found in orphans.items():
            messages = [message for message in found if not is_token(message)]
            if messages:
                lane_ids = [lane // LANES_PER_QUEUE for lane in self._contents.lanes]
                number = max([0, *lane_ids, *self.queue_names()]) + 1
                for seq, message in enumerate(messages):
                    message.ttl_ms = NO_TTL  # They wait for an operator, however long that takes.
                    self._contents.append(number * LANES_PER_QUEUE, seq, message)
                name = self._add_queue(number, 0)
                self.notes.append(
                    f"put {counted(len(messages))} of unknown queues, from {file_name}, in "
                    f"{name}; some may have been acknowledged"
                )

    def _adopt_orphan_lanes(self) -> None:
        known = self.queue_names()
        for number, top_priority in self._top_priorities().items():
            if number not in known:
                lanes = [lane for lane in self._contents.lanes.values() if holds_messages(lane.id)]
                count = sum(lane.ready for lane in lanes if lane.id // LANES_PER_QUEUE == number)
                name = self._add_queue(number, top_priority)
                self.notes.append(f"put {counted(count)} whose queue is lost in {name}")

    def _add_queue(self, number: int, max_priority: int) -> str:
        name = f"recovered-{number}"
        while self._exists(catalog.QUEUE, RECOVERED_VHOST, name):
            name += "+"
        arguments: Table = {"x-max-priority": max_priority} if max_priority else {}
        entry: Table = {
            "vhost": RECOVERED_VHOST,
            "name": name,
            "auto_delete": False,
            "arguments": encode_table(arguments),
            "id": number,
        }
        self._save(make_key(catalog.QUEUE, RECOVERED_VHOST, name), entry)
        return describe("queue", name, RECOVERED_VHOST)

    def _add_missing_vhosts(self) -> None:
        kinds = (catalog.QUEUE, catalog.DELETED_QUEUE, catalog.EXCHANGE, catalog.BINDING)
        names = {entry["vhost"] for kind in kinds for entry in self._entries(kind).values()}
        for key, user in self._entries(catalog.USER).items():
            if RECOVERED_VHOST in names and "administrator" in user["tags"]:
                user["permissions"][RECOVERED_VHOST] = full_permissions().patterns
                self._save(key, user)
            names.update(user["permissions"])
        for name in sorted(names):
            if make_key(catalog.VHOST, name) not in self._contents.definitions:
                self._save(make_key(catalog.VHOST, name), {"name": name})

    def _top_priorities(self) -> dict[int, int]:
        """By queue id, the highest priority that has messages."""
        lanes = sorted(lane.id for lane in self._contents.lanes.values() if lane.ready)
        return dict(divmod(lane, LANES_PER_QUEUE) for lane in lanes if holds_messages(lane))

    def _exists(self, kind: str, vhost: str, name: str) -> bool:
        is_standard = kind == catalog.EXCHANGE and name in STANDARD_EXCHANGES
        return is_standard or make_key(kind, vhost, name) in self._contents.definitions

    def _entries(self, kind: str) -> dict[bytes, dict[str, Any]]:
        definitions = self._contents.definitions.items()
        return {key: decode_table(value) for key, value in definitions if kind_of(key) == kind}

    def _save(self, key: bytes, entry: Table) -> None:
        self._contents.define(key, encode_table(entry))
