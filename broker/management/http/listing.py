"""Lists with RabbitMQ's filters, sorting, paging and `columns`, described and sent in slices."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from dataclasses import dataclass
from operator import attrgetter, itemgetter
from typing import Annotated, Any, Generic, TypeVar

from aiohttp import web
from msgspec import Meta, Struct

from leveret.broker.auth.patterns import Pattern
from leveret.broker.definitions.exporting import Json
from leveret.broker.engine.core.scope import Scope
from leveret.broker.management.http.call import Call
from leveret.broker.management.http.replies import JSON_TYPE, Refusal, bad_request, encode
from leveret.broker.management.pacing import paced

T = TypeVar("T")

_CHUNK_BYTES = 64 * 1024
# The processor time that a filter may take for each name, and on top of that for a whole list.
_SEARCH_S = 0.0002
_SPARE_SEARCH_S = 0.25
_Text = Annotated[str, Meta(max_length=1024)]


ROWS_HEADER = "Leveret-Rows"
"""With it, shard 0 asks for a list in a form that can be merged."""


class ListQuery(Struct):
    name: _Text = ""
    search: _Text = ""
    use_regex: bool = False
    sort: _Text = ""
    sort_reverse: bool = False
    page: Annotated[int, Meta(ge=1)] | None = None
    page_size: Annotated[int, Meta(ge=1, le=500)] = 100
    columns: _Text = ""
    brief: bool = False

    def first_index(self) -> int:
        return ((self.page or 1) - 1) * self.page_size


@dataclass(frozen=True)
class Costly(Generic[T]):
    """Figures that may take many slices, and are read only if a request shows or sorts them."""

    fields: frozenset[str]
    read: Callable[[T], Awaitable[Json]]

    def is_shown(self, call: Call) -> bool:
        query = call.query(ListQuery)
        paths = _paths(query.columns)
        is_chosen = not paths or any(path[0] in self.fields for path in paths)
        return is_chosen and not (query.brief or call.wanted_stats.disable_stats)


async def listing(
    call: Call,
    items: Iterable[T],
    describe: Callable[[T], Json],
    name: Callable[[T], str] = attrgetter("name"),
    costly: Costly[T] | None = None,
    other_names: Callable[[T], Iterable[object]] = lambda _: (),
    past: Callable[[T, Json], None] | None = None,
) -> object:
    """Unless they must be sorted by a figure, only the items that are sent are described.

    A `search` looks in an item's `name`, and in those of its `other_names` that are text.
    `past` adds an item's samples to its description.
    """
    query = call.query(ListQuery)
    everything = chosen = list(items)
    if query.name:
        chosen = await _filtered(everything, name, query)
    if text := query.search.casefold():
        chosen = [e async for e in paced(chosen) if _mentions(text, name(e), *other_names(e))]
    path = query.sort.split(".")
    source = costly if costly and path[0] in costly.fields else None
    if query.sort:
        ranks = [_rank(row, path) async for row in _described(chosen, describe, source)]
        chosen = [item for _, item in sorted(zip(ranks, chosen, strict=True), key=itemgetter(0))]
    if query.sort_reverse:
        chosen = chosen[::-1]
    select = _selector(query.columns)
    shown = costly if costly and costly.is_shown(call) else None
    if call.is_part and ROWS_HEADER in call.request.headers:
        first = chosen if query.page is None else chosen[: query.page * query.page_size]
        ranked = _described(first, describe, shown or source, past)
        return streamed(_lines(ranked, select, query, [len(everything), len(chosen)]))
    if query.page is None:
        return streamed(
            chunks_of(select(row) async for row in _described(chosen, describe, shown, past))
        )
    counts, start = page_counts(query, len(everything), len(chosen)), query.first_index()
    on_page = chosen[start : start + query.page_size]
    page = (select(row) async for row in _described(on_page, describe, shown, past))
    if call.past.spans:  # With their samples, a page's items may take hundreds of megabytes.
        return streamed(page_chunks(page, counts))
    return {"items": [row async for row in page], **counts}


def page_counts(query: ListQuery, total: int, filtered: int) -> dict[str, int]:
    page, page_count = query.page or 1, -(-filtered // query.page_size)
    if page > max(1, page_count):
        problem = f"there is no page {page} of {filtered} items, {query.page_size} a page"
        raise Refusal(400, "page_out_of_range", problem)
    return {
        "item_count": min(query.page_size, filtered - query.first_index()),
        "filtered_count": filtered,
        "total_count": total,
        "page": page,
        "page_size": query.page_size,
        "page_count": page_count,
    }


async def rows(call: Call, described: Iterable[Json], name: str = "name") -> object:
    """A listing of what is already described."""
    return await listing(call, [row async for row in paced(described)], dict, itemgetter(name))


def vhost_in_view(call: Call, vhost: Scope) -> str | None:
    """Its name, for a search of several. In a list of one it would match every item."""
    return vhost.name if "vhost" not in call.path and _has_several(call) else None


def single(call: Call, described: Json) -> Json:
    return _selector(call.query(ListQuery).columns)(described)


def streamed(chunks: AsyncIterator[bytes]) -> web.Response:
    return web.Response(body=chunks, content_type=JSON_TYPE)


def json_array(values: Iterable[object]) -> AsyncIterator[bytes]:
    return chunks_of(paced(values))


def _has_several(call: Call) -> bool:
    return len(call.node.vhosts) > 1 or bool(call.node.placements.all)


async def _lines(
    ranked: AsyncIterator[Json], select: Callable[[Json], Json], query: ListQuery, counts: list[int]
) -> AsyncIterator[bytes]:
    """The counts, and then each row after what it is ordered by, and a tab."""
    chunk, path = bytearray(encode(counts) + b"\n"), query.sort.split(".")
    async for row in ranked:
        vhost = row.get("vhost") or row.get("queue", {}).get("vhost") or row.get("name", "")
        chunk += b"%b\t%b\n" % (encode([_rank(row, path), vhost]), encode(select(row)))
        if len(chunk) >= _CHUNK_BYTES:
            yield bytes(chunk)
            chunk.clear()
    yield bytes(chunk)


async def _described(
    items: list[T],
    describe: Callable[[T], Json],
    costly: Costly[T] | None,
    past: Callable[[T, Json], None] | None = None,
) -> AsyncIterator[Json]:
    async for item in paced(items):
        row = describe(item) | await costly.read(item) if costly else describe(item)
        if past is not None:
            past(item, row)
        yield row


async def page_chunks(items: AsyncIterator[object], counts: dict[str, int]) -> AsyncIterator[bytes]:
    yield b'{"items":'
    async for chunk in chunks_of(items):
        yield chunk
    yield b"," + encode(counts).removeprefix(b"{")


async def chunks_of(values: AsyncIterator[object]) -> AsyncIterator[bytes]:
    chunk, separator = bytearray(b"["), b""
    async for value in values:
        chunk += separator + encode(value)
        separator = b","
        if len(chunk) >= _CHUNK_BYTES:
            yield bytes(chunk)
            chunk.clear()
    yield bytes(chunk + b"]")


async def _filtered(items: list[T], name: Callable[[T], str], query: ListQuery) -> list[T]:
    if not query.use_regex:
        text = query.name.casefold()
        return [item async for item in paced(items) if text in name(item).casefold()]
    pattern = Pattern(query.name, ignore_case=True)
    chosen, spare_s = [], _SPARE_SEARCH_S
    async for item in paced(items):
        began = time.thread_time()
        if pattern.search(name(item)):
            chosen.append(item)
        spare_s += _SEARCH_S - (time.thread_time() - began)
        if spare_s < 0:
            raise bad_request("the regular expression takes too long to match: simplify it")
    return chosen


def _mentions(text: str, *names: object) -> bool:
    return any(isinstance(name, str) and text in name.casefold() for name in names)


def _rank(value: Any, path: list[str]) -> tuple[int, Any]:
    """Absent values come first, then numbers, then text."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    if value is None:
        return 0, 0
    return (1, value) if isinstance(value, (int, float)) else (2, str(value))


def _paths(columns: str) -> list[list[str]]:
    return [column.strip().split(".") for column in columns.split(",") if column.strip()]


def _selector(columns: str) -> Callable[[Json], Json]:
    paths = _paths(columns)
    return (lambda row: _select(row, paths)) if paths else (lambda row: row)


def _select(value: Any, paths: list[list[str]]) -> Any:
    if [] in paths or not isinstance(value, dict):
        return value
    keys = dict.fromkeys(path[0] for path in paths if path[0] in value)
    return {key: _select(value[key], [p[1:] for p in paths if p[0] == key]) for key in keys}
