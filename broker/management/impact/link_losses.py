"""What goes with a shovel or an upstream: the messages in the queues that its links keep.

Those queues may be at another broker, so each is asked as the link would, and with its rights.
"""

import asyncio

from pamqp.commands import Queue

from leveret.broker.links.client import LinkError
from leveret.broker.links.components import SHOVEL, UPSTREAM, UPSTREAM_SET
from leveret.broker.links.federation import FederationLink
from leveret.broker.links.link import Link
from leveret.broker.links.record import SourceQueue
from leveret.broker.links.shovel import Shovel
from leveret.broker.management.http.call import Call
from leveret.broker.management.impact.losses import Loss

_ANSWER_S = 3


async def of_parameter(call: Call, component: str, name: str) -> tuple[Loss, list[str]]:
    """For deleting it. The warnings say what could not be counted."""
    vhost, loss, warnings = call.vhost(), Loss(), []
    links = [
        link
        for link in call.context.links
        if link.vhost is vhost and link.config.cleans_up and _ends_with(link, component, name)
    ]
    for link in links:
        if link.spares_its_source():
            continue
        try:
            async with asyncio.timeout(_ANSWER_S):
                await _count(link, loss)
        except (LinkError, TimeoutError) as error:
            warnings.append(
                f"The messages that wait for {link.config.title} cannot be counted "
                f"({str(error) or 'timed out'}). They are deleted too, if their queue is reached."
            )
            break  # Each of an upstream's links could take as long.
    return loss, warnings


def _ends_with(link: Link, component: str, name: str) -> bool:
    if isinstance(link, FederationLink) and component == UPSTREAM_SET:
        return link.choice.set_name == name
    if isinstance(link, FederationLink):
        return (component, name) == (UPSTREAM, link.name)
    return isinstance(link, Shovel) and (component, name) == (SHOVEL, link.name)


async def _count(link: Link, loss: Loss) -> None:
    queues: list[SourceQueue] = link.own_queues.former
    if link.config.has_own_queue:
        if link.own_queues.current is None:
            raise LinkError("it has not reached its source")
        queues.append(link.own_queues.current)
    for queue in queues:
        async with link.own_queues.connect(queue) as source:
            status = await source.call(Queue.Declare, queue=queue.name, passive=True)
        loss.counts.update(queues=1, ready=status.message_count)
        if status.consumer_count:  # Otherwise what the link holds is among the ready ones.
            loss.counts["unacknowledged"] += link.pending
