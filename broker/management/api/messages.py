"""Publishing a message, and taking some from a queue."""

import asyncio
import base64
from typing import Annotated, Literal

from msgspec import Meta, Struct

from leveret.broker.definitions.exporting import Json
from leveret.broker.engine.queues.base import LOGGED, REFUSED, REPEATED, BaseQueue
from leveret.broker.engine.queues.delivery import ACK, REJECT, REQUEUE, resolve_all
from leveret.broker.engine.queues.get_consumer import GetConsumer
from leveret.broker.engine.queues.queue import Queue
from leveret.broker.management.http.bodies import ReplyShare
from leveret.broker.management.http.call import Call
from leveret.broker.management.http.listing import json_array, streamed
from leveret.broker.management.http.payloads import Payloads
from leveret.broker.management.http.replies import Refusal, bad_request, report, wants_report
from leveret.broker.management.http.routes import ApiRoutes, Level
from leveret.broker.management.http.tables import Arguments, encode_properties
from leveret.broker.management.pacing import paced
from leveret.broker.management.wording import named
from leveret.protocol.content.properties import MAX_PROPERTIES_BYTES, Summary
from leveret.protocol.content.strings import make_address
from leveret.storage.formats.message import Message
from leveret.storage.sizes import MIB

routes = ApiRoutes()

_PUBLISH_BYTES = 16 * MIB
_GET_COUNT = 10_000
_GET_BYTES = 32 * MIB
"""A get ends early once it has this many messages or this much, or memory is short."""

_OUTCOMES = {
    "ack_requeue_true": REQUEUE,
    "reject_requeue_true": REQUEUE,
    "ack_requeue_false": ACK,
    "reject_requeue_false": REJECT,
}


class _Publish(Struct):
    routing_key: str
    payload: str
    payload_encoding: Literal["string", "base64"] = "string"
    properties: Arguments = None


class _Get(Struct):
    count: Annotated[int, Meta(ge=0)]
    ackmode: str
    encoding: Literal["auto", "base64"] = "auto"
    truncate: Annotated[int, Meta(ge=0)] | None = None


@routes.post("/api/exchanges/{vhost}/{exchange}/publish", Level.MANAGEMENT, _PUBLISH_BYTES)
async def publish(call: Call) -> object:
    """Like a confirm, the answer waits until a persistent message is on disk."""
    session, hub = call.session(), call.runtime.hub
    vhost, message, summary = session.vhost, _message(call), Summary()
    summary.scan(message.properties)
    check_alarm(call)
    producer = session.producer
    outcomes = producer.enqueue_each(message, producer.admit(message, summary))
    await call.runtime.until(lambda: not producer.is_fanning_out())
    queues = {queue: outcome for queue, outcome in outcomes.items() if not queue.is_recent_history}
    if any(outcome & LOGGED for outcome in outcomes.values()):
        await call.runtime.commit(vhost.store.barrier())
    await call.runtime.until(lambda: hub.alarms.reason or not producer.is_ahead_of_disk())
    described = _describe_outcomes(queues)
    is_partial = len(described["refused"]) < len(queues)
    if described["refused"] and not (is_partial and wants_report(call.request)):
        scope = " to every queue" if is_partial else ""
        raise bad_request(f"Unable to publish message{scope}. {described['summary']}")
    if wants_report(call.request):
        return report(described)
    return {"routed": bool(queues)}


@routes.post("/api/queues/{vhost}/{queue}/get", Level.MANAGEMENT)
async def get(call: Call) -> object:
    queue, wanted = call.session().queue_to_read(call.path["queue"]), call.body(_Get)
    if wanted.ackmode not in _OUTCOMES:
        raise bad_request(f"ackmode must be one of {', '.join(_OUTCOMES)}")
    if not queue.options.allows_get():
        raise bad_request("a quorum queue with a single active consumer does not support get")
    getter, outcome = GetConsumer(queue), REQUEUE
    try:
        await _take(getter, min(wanted.count, _GET_COUNT))
        if call.request.transport is not None:  # Else the client has gone, and would lose them.
            outcome = _OUTCOMES[wanted.ackmode]
    finally:
        is_done = resolve_all(queue.host, getter.deliveries, outcome, lambda: None)
    if outcome != REQUEUE and getter.messages:
        action = "messages.taken" if outcome == ACK else "messages.rejected"
        call.audit(action, vhost=queue.vhost.name, name=queue.name, messages=len(getter.messages))
    await call.runtime.until(lambda: is_done or getter.unacked == 0)
    await call.runtime.commit(queue.vhost.store.barrier() if queue.stored else 0)
    payloads = Payloads()
    described = (_describe(wanted, payloads, *each) for each in getter.messages)
    return streamed(payloads.fill(json_array(described)))


def check_alarm(call: Call) -> None:
    if reason := call.runtime.hub.alarms.reason:
        raise Refusal(503, "service_unavailable", f"publishers are blocked: {reason}")


def check_size(call: Call, message: Message) -> None:
    size, limit = len(message.body), call.runtime.hub.limits.max_message_bytes
    if size > limit:
        raise bad_request(f"message size {size} is larger than configured max size {limit}")
    if len(message.properties) > MAX_PROPERTIES_BYTES:
        raise bad_request(
            f"the properties do not fit in a frame: they take over {MAX_PROPERTIES_BYTES} bytes"
        )


def _message(call: Call) -> Message:
    given = call.body(_Publish)
    body, properties = given.payload.encode(), encode_properties(given.properties)
    if given.payload_encoding == "base64":
        try:
            body = base64.b64decode(b"".join(body.split()), validate=True)
        except ValueError:
            raise bad_request("the payload is not base64") from None
    address = make_address(call.exchange_name(), given.routing_key)
    message = Message(address, properties, body, call.node.scheduler.now_ms)
    check_size(call, message)
    return message


def _describe_outcomes(outcomes: dict[BaseQueue, int]) -> Json:
    refused = [queue.name for queue, outcome in outcomes.items() if outcome & REFUSED]
    repeated = [queue.name for queue, outcome in outcomes.items() if outcome & REPEATED]
    takers = [queue for queue, outcome in outcomes.items() if not outcome & (REFUSED | REPEATED)]
    queued = [queue.name for queue in takers if isinstance(queue, Queue)]
    is_delayed = len(queued) < len(takers)
    sentences = [f"Published to {named('queue', queued)}."] if queued else []
    if is_delayed:
        sentences.append("It waits in a delayed exchange.")
    if repeated:
        sentences.append(f"Dropped as a repeat by {named('queue', repeated)}.")
    if refused:
        sentences.append(f"Refused by full {named('queue', refused)}.")
    return {
        "routed": bool(outcomes),
        "queued": queued,
        "delayed": is_delayed,
        "repeated": repeated,
        "refused": refused,
        "summary": " ".join(sentences) or "No queue took the message.",
    }


async def _take(getter: GetConsumer, count: int) -> None:
    queue, may_retry = getter.queue, asyncio.Event()
    share = ReplyShare(queue.vhost.memory)
    async for taken in paced(range(count)):
        while not queue.deleted and not queue.get(getter, may_retry.set):
            await may_retry.wait()
            may_retry.clear()
        share.grow_to(getter.unacked_bytes)
        if getter.unacked == taken or getter.unacked_bytes >= _GET_BYTES or share.is_used_up():
            return


def _describe(
    wanted: _Get, payloads: Payloads, message: Message, redelivered: bool, remaining: int
) -> Json:
    described = payloads.describe(message, wanted.truncate, as_base64=wanted.encoding == "base64")
    return described | {"redelivered": redelivered, "message_count": remaining}
