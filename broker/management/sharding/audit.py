"""The audit logs of all shards as one, newest first. Its cursor is theirs, joined by dashes."""

from functools import reduce

from leveret.broker.definitions.exporting import Json
from leveret.broker.engine.core.scope import IDS_PER_SHARD
from leveret.broker.management.http.call import Call
from leveret.broker.management.http.replies import bad_request
from leveret.broker.management.http.routes import Handler
from leveret.broker.management.sharding.asking import agreed, all_shards, ask
from leveret.broker.management.sharding.sums import added

_USUAL_LIMIT = 100


async def list_entries(call: Call, _: Handler) -> object:
    url, shards = call.request.rel_url, all_shards(call)
    cursors = url.query["cursor"].split("-") if url.query.get("cursor") else [""] * len(shards)
    if len(cursors) != len(shards):
        raise bad_request("invalid query string: that cursor is not one of this broker's")
    pages: list[Json] = []
    for number, cursor in zip(shards, cursors, strict=True):
        target = url.update_query(cursor=cursor).raw_path_qs.removeprefix(call.prefix())
        [part] = await agreed(await ask(call, [number], target))
        pages.append(await part.json())
    entries, taken = _newest(pages, int(url.query.get("limit") or _USUAL_LIMIT))
    has_more = any(
        page["cursor"] or n < len(page["entries"]) for page, n in zip(pages, taken, strict=True)
    )
    cursors = [_cursor_after(page, count) for page, count in zip(pages, taken, strict=True)]
    return {
        "entries": entries,
        "cursor": "-".join(cursors) if has_more else None,
        "categories": [
            _coverage(each) for each in zip(*(p["categories"] for p in pages), strict=True)
        ],
    }


def _newest(pages: list[Json], limit: int) -> tuple[list[Json], list[int]]:
    """Also says how many are from each. They end where a shard has more than it has sent."""
    entries: list[Json] = []
    taken = [0] * len(pages)
    while len(entries) < limit:
        heads = {n: page["entries"][taken[n] :][:1] for n, page in enumerate(pages)}
        times = {number: head[0]["time"] for number, head in heads.items() if head}
        if not times or any(pages[n]["cursor"] and not head for n, head in heads.items()):
            break
        number = max(times, key=times.__getitem__)
        [entry] = heads[number]
        entries.append(entry | {"id": number * IDS_PER_SHARD + entry["id"], "shard": number})
        taken[number] += 1
    return entries, taken


def _cursor_after(page: Json, count: int) -> str:
    is_used_up = count == len(page["entries"])
    return str(page["cursor"] if is_used_up and page["cursor"] else page["marks"][count])


def _coverage(parts: tuple[Json, ...]) -> Json:
    since = max((each["complete_since"] or 0 for each in parts), default=0)
    total: Json = reduce(added, parts)
    return total | {"complete_since": since or None}
