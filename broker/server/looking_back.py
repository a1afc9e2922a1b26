"""Looking into history from a coroutine."""

from collections.abc import Callable

from leveret.broker.engine.history.search import Query
from leveret.broker.engine.operations.looking_back import LookUp
from leveret.broker.engine.vhosts.vhost import VirtualHost
from leveret.broker.server.runtime import Runtime


async def look_up(
    runtime: Runtime, vhost: VirtualHost, query: Query, may_read: Callable[[str], bool]
) -> LookUp:
    """Returns it done. Clients are served between its slices."""
    found = LookUp(vhost, query, may_read)
    try:
        await runtime.until(lambda: found.search.is_done)
    finally:
        found.search.cancel()
    return found
