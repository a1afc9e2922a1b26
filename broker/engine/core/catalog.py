"""Durable definitions, as entries in the store.

A key is the kind of thing and the names that identify it, as short strings. A value is a field
table that says everything about it, names included. `vhosts/records.py` has each kind's.
"""

from collections.abc import Callable, Iterator
from typing import Any, Final, TypeAlias, final

from leveret.protocol.content.strings import short_string, to_text
from leveret.protocol.content.tables import Table, decode_table, encode_table
from leveret.storage.store import Store

Entry: TypeAlias = dict[str, Any]

NODE: Final = "node"
IDS: Final = "ids"
VHOST: Final = "vhost"
USER: Final = "user"
PLACEMENT: Final = "placement"
PARAMETER: Final = "parameter"
GLOBAL_PARAMETER: Final = "global_parameter"
EXCHANGE: Final = "exchange"
QUEUE: Final = "queue"
DELETED_QUEUE: Final = "deleted_queue"
BINDING: Final = "binding"
VOID_BINDINGS: Final = "void_bindings"
COMMIT: Final = "commit"
FANOUT: Final = "fanout"
FANOUT_PROGRESS: Final = "fanout_progress"
JOB: Final = "job"
HISTORY: Final = "message_history"
"""A cluster has the kind "history", for its epochs."""
HISTORY_GAPS: Final = "history_gaps"
MQTT_SESSION: Final = "mqtt_session"
PACKET_ID: Final = "packet_id"
RETAINED: Final = "retained_messages"
RETAINED_REPLAY: Final = "retained_replay"
LINKS: Final = "links"
PAUSED_LINK: Final = "paused_link"


def make_key(*names: str) -> bytes:
    return b"".join([short_string(name) for name in names])


def kind_of(key: bytes) -> str:
    return to_text(key[1 : 1 + key[0]])


@final
class Catalog:
    def __init__(self, store: Store) -> None:
        self.position = 0
        """The log position after the last change."""
        self.unsaved = 0
        """How many changes are being made in slices, and will be saved when they are done."""
        self.is_restoring = False
        """While set, what is saved is what was just read, and so is not written again."""
        self.on_change: Callable[[bytes], None] | None = None
        """Hears the key of each entry that is saved or forgotten."""
        self._store = store

    def read(self, kind: str) -> list[Entry]:
        """Oldest first."""
        stored = self._store.contents.definitions
        return [decode_table(value) for key, value in stored.items() if kind_of(key) == kind]

    def saving(self, job: Iterator[None]) -> Iterator[None]:
        """A job that is counted as `unsaved` until it ends."""
        self.unsaved += 1
        yield from job
        self.unsaved -= 1

    def save(self, key: bytes, entry: Table) -> None:
        if not self.is_restoring:
            value = encode_table(entry)
            if self._store.contents.definitions.get(key) != value:
                self._store.define(key, value)
                self._note_change(key)

    def forget(self, key: bytes) -> None:
        if key in self._store.contents.definitions:
            self._store.undefine(key)
            self._note_change(key)

    def _note_change(self, key: bytes) -> None:
        self.position = self._store.barrier()
        if self.on_change is not None:
            self.on_change(key)
