"""Reading the audit log, newest first."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated

from msgspec import Meta, Struct

from leveret.broker.definitions.exporting import Json, to_json
from leveret.broker.engine.node.audit_log import CATEGORIES, entry_id, read_entry
from leveret.broker.management.http.call import Call
from leveret.broker.management.http.filters import Time, parse_time
from leveret.broker.management.http.replies import bad_request
from leveret.broker.management.http.routes import ApiRoutes, Level
from leveret.broker.management.pacing import paced
from leveret.broker.server.runtime import Runtime
from leveret.storage.formats.message import Message
from leveret.storage.lanes.lane import Lane
from leveret.storage.lanes.page import Page
from leveret.storage.sizes import NEVER

routes = ApiRoutes()

_SCANNED = 20_000
"""A request that has looked at this many entries answers with what it has, and a cursor."""
_CURSOR = rf"^\d{{1,19}}(\.\d{{1,19}}){{{len(CATEGORIES) - 1}}}$"


class _Query(Struct, forbid_unknown_fields=True):
    """A misspelt filter would otherwise match everything."""

    user: str | None = None
    vhost: str | None = None
    object: str | None = None
    action: str = ""
    category: str | None = None
    contains: Annotated[str, Meta(max_length=1024)] = ""
    since: Time = 0
    until: Time | None = None
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100
    cursor: Annotated[str, Meta(pattern=_CURSOR)] | None = None

    def matches(self, entry: Json) -> bool:
        exact = {"user": self.user, "vhost": self.vhost, "object": self.object}
        return (
            all(wanted in (None, entry[key]) for key, wanted in exact.items())
            and (not self.action or f"{entry['action']}.".startswith(f"{self.action}."))
            and _contains(entry, self.contains.casefold())
        )


@dataclass
class _Reader:
    """Goes back through one category. `seq` is just after the next entry."""

    category: str
    lane: Lane | None
    seq: int
    ahead: list[tuple[int, Message]] = field(default_factory=list)
    """What is left of the page in hand, oldest first, with sequence numbers."""

    async def fill(self, runtime: Runtime, since_ms: int) -> None:
        while not self.ahead and self.lane is not None and self.lane.pages:
            page = self.lane.pages[self.lane.find(self.seq - 1)]
            if page.first_seq >= self.seq:
                return
            messages = await _messages_of(runtime, page)
            slots = enumerate(messages[: self.seq - page.first_seq], page.first_seq)
            self.ahead = [(seq, message) for seq, message in slots if message is not None]
            if not self.ahead:
                self.seq = page.first_seq
            if page.first_ms < since_ms:
                self.lane = None

    def next_id(self) -> int:
        return entry_id(self.ahead[-1][1]) if self.ahead else 0

    def pop(self) -> Message:
        self.seq, message = self.ahead.pop()
        return message


@routes.get("/api/audit", Level.ADMINISTRATOR)
async def list_entries(call: Call) -> object:
    query, audit_log = call.query(_Query), call.node.audit_log
    if query.category not in (None, *CATEGORIES):
        raise bad_request(f"category must be one of {', '.join(CATEGORIES)}")
    lanes = [audit_log.lane(category) for category in CATEGORIES]
    ends = [0 if lane is None else lane.next_seq for lane in lanes]
    places = map(int, query.cursor.split(".")) if query.cursor else ends
    readers = [_Reader(*each) for each in zip(CATEGORIES, lanes, places, strict=True)]
    chosen = [each for each in readers if query.category in (None, each.category)]

    def cursor() -> str:
        return ".".join(str(each.seq) for each in readers)

    # Shard 0 takes only some of each shard's entries, and so needs the cursor after each.
    marks = [cursor()]
    entries, has_more = await _scan(call.runtime, chosen, query, lambda: marks.append(cursor()))
    coverage = [audit_log.coverage(each.category) for each in chosen]
    return {
        "entries": entries,
        "cursor": cursor() if has_more else None,
        **({"marks": marks} if call.is_part else {}),
        "categories": [
            {"name": name, "kept": kept, "dropped": dropped, "complete_since": since_ms}
            for name, kept, dropped, since_ms in coverage
        ],
    }


async def _scan(
    runtime: Runtime, readers: list[_Reader], query: _Query, on_entry: Callable[[], None]
) -> tuple[list[Json], bool]:
    """Also says whether there are more to look at."""
    entries: list[Json] = []
    now_ms = runtime.node.scheduler.now_ms
    since_ms = parse_time(query.since, now_ms)
    until_ms = NEVER if query.until is None else parse_time(query.until, now_ms)
    async for _ in paced(range(_SCANNED)):
        for reader in readers:
            if not reader.ahead:
                await reader.fill(runtime, since_ms)
        newest = max(readers, key=_Reader.next_id)
        if not newest.ahead:
            return entries, False
        if len(entries) == query.limit:
            break
        message = newest.pop()
        if since_ms <= message.time_ms <= until_ms:
            entry = to_json(read_entry(message)) | {"category": newest.category}
            if query.matches(entry):
                entries.append(entry)
                on_entry()
    return entries, True


async def _messages_of(runtime: Runtime, page: Page) -> list[Message | None]:
    """They are taken as soon as they are read, since the page may leave memory in that turn."""
    if page.is_resident():
        return page.messages
    found: list[list[Message | None]] = []
    runtime.run(runtime.store.pager.load, page, lambda: found.append(page.messages))
    await runtime.until(lambda: found)
    return found[0]


def _contains(value: object, text: str) -> bool:
    if isinstance(value, dict):
        return any(_contains(each, text) for each in value.values())
    if isinstance(value, list):
        return any(_contains(each, text) for each in value)
    return isinstance(value, str) and text in value.casefold()
