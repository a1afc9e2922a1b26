"""A queue's history, for a test, which may see and rewind any."""

from leveret.broker.auth.passwords import Password
from leveret.broker.auth.users import administrator
from leveret.broker.engine.history.search import Query
from leveret.broker.engine.messages.filters import MessageFilter
from leveret.broker.engine.operations.looking_back import HistoryEvent
from leveret.broker.engine.operations.moves import RUNNING
from leveret.broker.engine.operations.rewind import Rewind
from leveret.broker.engine.operations.session import Session
from leveret.broker.engine.vhosts.vhost import VirtualHost
from leveret.broker.server.looking_back import look_up
from leveret.broker.server.runtime import Runtime
from leveret.protocol.content.errors import ChannelError

_ADVICE = "declare it with x-history-age, or set a policy with history-age"


async def events(runtime: Runtime, vhost: str, query: Query) -> list[HistoryEvent]:
    """All of them, however many."""
    found: list[HistoryEvent] = []
    while True:
        try:
            part = await look_up(runtime, _find(runtime, vhost), query, lambda _: True)
        except ChannelError as error:
            raise ValueError(error.reason) from None
        if not part.histories:
            subject = "no queue" if query.queue is None else f"no queue {query.queue!r}"
            raise LookupError(f"{subject} in vhost {vhost!r} keeps a history: {_ADVICE}")
        found += part.events()
        if not part.search.cursor:
            return found
        query = query._replace(after=part.search.cursor)


async def rewind(
    runtime: Runtime, vhost: str, queue: str, destination: str | None, wanted: MessageFilter
) -> int:
    """It is the test's own doing, so no alarm holds it up."""
    user = administrator("test", Password(), vhost, loopback_only=True)
    session = Session(_find(runtime, vhost), user)
    if (source := session.vhost.queues.get(queue)) is not None and source.owner is not None:
        session.owner = source.owner
    try:
        job = Rewind(session, queue, destination, lambda: "", wanted, allow_transient=True)
    except ChannelError as error:
        raise LookupError(error.reason) from None
    await runtime.until(lambda: job.state != RUNNING)
    return job.moved


def _find(runtime: Runtime, vhost: str) -> VirtualHost:
    if vhost not in runtime.node.vhosts:
        raise LookupError(f"no vhost {vhost!r}")
    return runtime.node.vhosts[vhost]
