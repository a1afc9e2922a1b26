"""Lists whose rows come from every shard. If one does not answer, neither does the list."""

from collections.abc import AsyncIterator, Callable
from functools import reduce
from typing import Any

import msgspec

from leveret.broker.definitions.exporting import Json
from leveret.broker.management.http.call import Call
from leveret.broker.management.http.listing import (
    ROWS_HEADER,
    ListQuery,
    chunks_of,
    page_chunks,
    page_counts,
    rows,
    streamed,
)
from leveret.broker.management.http.routes import Handler
from leveret.broker.management.sharding.asking import agreed, all_shards, ask, target_of
from leveret.broker.management.sharding.sums import added


async def merged(call: Call, _: Handler) -> object:
    """Each shard filters and sorts its own rows, so few are in memory here at once."""
    query = call.query(ListQuery)
    parts = await agreed(await ask(call, all_shards(call), headers={ROWS_HEADER: "1"}))
    streams = [part.lines() for part in parts]
    counts = [msgspec.json.decode(await anext(each)) for each in streams]
    ordered = _in_order(streams, is_reversed=query.sort_reverse)
    if query.page is None:
        return streamed(chunks_of(ordered))
    described = page_counts(query, *map(sum, zip(*counts, strict=True)))
    return streamed(page_chunks(_page(ordered, query), described))


def joined(order: Callable[[Json], Any]) -> Callable[[Call, Handler], Any]:
    """For a short list that takes no query."""

    async def join(call: Call, _: Handler) -> object:
        parts = await agreed(await ask(call, all_shards(call)))
        return sorted([row for part in parts for row in await part.json()], key=order)

    return join


def folded(name: str, *more_keys: str) -> Callable[[Call, Handler], Any]:
    """For a short list in which rows with the same keys add up."""

    async def fold(call: Call, _: Handler) -> object:
        parts = await ask(call, all_shards(call), target_of(call, *ListQuery.__struct_fields__))
        groups: dict[tuple[object, ...], list[Json]] = {}
        for part in await agreed([each for each in parts if each.status != 404] or parts):
            for row in await part.json():
                groups.setdefault(tuple(row[key] for key in (name, *more_keys)), []).append(row)
        return await rows(call, [reduce(added, group) for group in groups.values()], name)

    return fold


async def _in_order(
    streams: list[AsyncIterator[bytes]], *, is_reversed: bool
) -> AsyncIterator[msgspec.Raw]:
    heads: dict[AsyncIterator[bytes], tuple[Any, bytes]] = {}

    async def advance(stream: AsyncIterator[bytes]) -> None:
        if line := await anext(stream, None):
            order, _, row = line.partition(b"\t")
            heads[stream] = msgspec.json.decode(order), row
        else:
            heads.pop(stream, None)

    for stream in streams:
        await advance(stream)
    while heads:
        stream = (max if is_reversed else min)(heads, key=lambda each: heads[each][0])
        yield msgspec.Raw(heads[stream][1])
        await advance(stream)


async def _page(ordered: AsyncIterator[msgspec.Raw], query: ListQuery) -> AsyncIterator[object]:
    place = -query.first_index()
    async for row in ordered:
        if place >= query.page_size:
            return
        if place >= 0:
            yield row
        place += 1
