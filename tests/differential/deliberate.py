"""The differences that are meant. Each has a row in docs/compatibility.md, and an example."""

from collections.abc import Callable
from typing import NamedTuple

from differential.player import deaths
from differential.steps import GET, consume, declare, publish, qos, settle, step
from support.amqp_wire import Field


class Deliberate(NamedTuple):
    """It has one of three ways to keep a difference from failing a run.

    `hides(seen, player)` removes it from what was seen, and `skips(step, player)` leaves out the
    step that would show it. The run goes on after those. `explains(difference)` ends the run.
    """

    case: str
    """The first cell of its row."""
    example: tuple
    hides: Callable | None = None
    skips: Callable | None = None
    explains: Callable | None = None


DELIBERATE = []


def _registrar(way):
    return lambda case, *example: lambda f: DELIBERATE.append(Deliberate(case, example, **{way: f}))


hides, skips, explains = map(_registrar, ("hides", "skips", "explains"))


def _arguments(step):
    return step.fields.get("arguments", {})


def _properties(step):
    return step.fields.get("properties", {})


def _messages(seen):
    kinds = ("got", "deliveries", "returned")
    return [each for subject, events in seen.items() if subject[0] in kinds for each in events]


def _is_quorum(arguments):
    return arguments.get("x-queue-type") == "quorum"


def _has_limit(arguments):
    return "x-max-length" in arguments or "x-max-length-bytes" in arguments


def _expires_at_once(step):
    return _properties(step).get("expiration") in ("0", "-0")


def _only_rabbitmq_refused(difference, *names):
    """Whether it refused one of these arguments, and Leveret refused nothing."""
    return difference.codes() == (None, 406) and any(name in difference.errors[1] for name in names)


def _drop_counts(seen, player, kind, *counts):
    for queue in player.queues(kind):
        replies = seen.get(("reply",), []) if player.subject == queue else []
        for event in seen.get(("queue", queue), []) + replies:
            for count in counts if isinstance(event, dict) else ():
                event.pop(count, None)


# Protocol.


@explains("Input that makes RabbitMQ fail internally", declare("stream", max_age="old"))
def _(difference):
    return difference.codes()[1] == 541


@explains(
    "A method with several faults",
    step(0, "basic.publish", exchange="missing", routing_key="", properties={"expiration": "soon"}),
)
def _(difference):
    return (difference.step.method, *difference.codes()) in {
        ("basic.publish", 406, 404),
        ("basic.publish", 406, 403),
        ("basic.consume", 540, 406),
        ("queue.bind", 404, 404),
        ("queue.bind", 404, 406),
        ("exchange.bind", 404, 406),
    }


@explains(
    "Committing a publish to a queue that has since been deleted",
    *(declare("classic"), step(0, "tx.select"), publish("a")),
    *(step(0, "queue.delete", queue="q0"), step(0, "tx.commit")),
)
def _(difference):
    return difference.codes() == (None, 506) and "not_found" in difference.errors[1]


@skips("`channel.flow` with `active=false`", step(0, "channel.flow", active=False))
def _(step, player):
    return step.method == "channel.flow" and not step.fields.get("active")


@skips("A `prefetch_size` other than 0", qos(0, prefetch_size=1))
def _(step, player):
    return step.fields.get("prefetch_size")


@explains(
    "A global prefetch limit that is set while a quorum queue or a stream is being consumed",
    *(declare("quorum"), consume(), publish("a"), qos(1, global_=True), publish("b")),
)
def _(difference):
    limited = {
        each.channel
        for each in difference.script
        if each.fields.get("global_") and each.fields.get("prefetch_count")
    }
    starts = [difference.consumers[each[1]] for each in difference.ours if each[0] == "deliveries"]
    queues = [difference.queues.get(s.fields["queue"], {}) for s in starts if s.channel in limited]
    return any(each.get("x-queue-type") in ("quorum", "stream") for each in queues)


@skips("A `CC` or `BCC` header with a void value", publish("a", headers={"CC": None}))
def _(step, player):
    headers = _properties(step).get("headers", {})
    return any(name in headers and headers[name] is None for name in ("CC", "BCC"))


@hides(
    "The order of headers, and how `expiration` is written",
    *(declare("classic"), publish("a", expiration="+600000"), GET),
)
def _(seen, player):
    for message in _messages(seen):
        if "expiration" in message:
            message["expiration"] = int(message["expiration"])


# Routing.


@skips(
    "An empty `alternate-exchange`",
    declare("classic"),
    step(
        0,
        "exchange.declare",
        exchange="x0",
        exchange_type="direct",
        arguments={"alternate-exchange": ""},
    ),
    step(0, "basic.publish", exchange="x0", routing_key="q0"),
)
def _(step, player):
    return _arguments(step).get("alternate-exchange") == ""


@skips(
    "A float or a timestamp in a headers exchange",
    declare("classic"),
    step(0, "queue.bind", queue="q0", exchange="amq.match", arguments={"h": 1.0}),
    step(
        0, "basic.publish", exchange="amq.match", routing_key="", properties={"headers": {"h": 1}}
    ),
)
def _(step, player):
    sent = _properties(step).get("headers", {})
    bound = [pair for each in player.played for pair in _arguments(each).items()]
    return any(_is_matched_only_here(sent[name], wanted) for name, wanted in bound if name in sent)


def _is_matched_only_here(sent, wanted):
    one, other = (each.value if isinstance(each, Field) else each for each in (sent, wanted))
    is_timestamp = isinstance(sent, Field) and sent.tag == "T"
    return one == other and (is_timestamp or isinstance(one, float) != isinstance(other, float))


# Queues.


@explains(
    "An argument that has no effect on a queue or consumer of that type",
    declare("quorum", queue_master_locator="min-masters"),
)
def _(difference):
    tuning = "x-queue-master-locator", "x-queue-leader-locator", "x-stream-filter-size-bytes"
    is_from_stream = any(each.get("x-queue-type") == "stream" for each in difference.affected())
    return _only_rabbitmq_refused(difference, *tuning, *["x-priority"] * is_from_stream)


@skips(
    "An `x-max-priority` of 0",
    *(declare("classic", max_priority=0), publish("a"), publish("b", priority=1), GET),
)
def _(step, player):
    limits = [arguments.get("x-max-priority") for arguments in player.queues().values()]
    return _properties(step).get("priority") and 0 in limits


@skips(
    "Deleting a quorum queue or a stream with `if-empty` or `if-unused`",
    *(declare("quorum"), step(0, "queue.delete", queue="q0", if_empty=True)),
)
def _(step, player):
    is_conditional = step.fields.get("if_empty") or step.fields.get("if_unused")
    return is_conditional and player.queue_of(step) in player.queues("quorum") | player.queues(
        "stream"
    )


@explains(
    "A requeue into a full `drop-head` queue, while a consumer has room",
    *(declare("classic", max_length=0), consume(), publish("a"), settle("reject", requeue=True)),
)
def _(difference):
    ours, theirs = difference.first_messages()
    is_kept = ours.get("redelivered") and ours["body"] != theirs.get("body")
    return is_kept and any(_has_limit(each) for each in difference.affected())


@explains(
    "Which consumer gets the next message, after several were at their prefetch limit",
    *(declare("quorum"), qos(1), consume("c0"), consume("c1"), publish("a"), settle("ack")),
    *(publish("b"), publish("c"), settle("ack", held=-1, multiple=True), publish("d")),
)
def _(difference):
    bodies = [sorted(m["body"] for m in _messages(s)) for s in (difference.ours, difference.theirs)]
    consumers = [difference.consumers[s[1]] for s in difference.ours if s[0] == "deliveries"]
    ranks = {(each.fields["queue"], _arguments(each).get("x-priority", 0)) for each in consumers}
    return (
        bodies[0] == bodies[1]
        and len(consumers) > len(ranks)
        and any(each.fields.get("prefetch_count") for each in difference.script)
        and not any(each.get("x-single-active-consumer") for each in difference.affected())
    )


@explains(
    "Requeueing the messages of several consumers at once",
    *(declare("classic"), consume("c0"), consume("c1"), publish("a"), publish("b"), publish("c")),
    step(0, "basic.recover", requeue=True),
)
def _(difference):
    ours, theirs = difference.first_messages()
    methods = "basic.recover", "basic.nack", "tx.commit", "channel.close", "connection.close"
    return (
        difference.step.method in methods
        and all(each.get("redelivered") for each in (ours, theirs))
        and ours["body"] != theirs["body"]
    )


@explains(
    "A transaction that both publishes and requeues",
    *(declare("classic"), consume(), publish("a"), step(0, "tx.select"), publish("b")),
    *(settle("reject", requeue=True), step(0, "tx.commit")),
)
def _(difference):
    ours, theirs = difference.first_messages()
    is_overtaken = ours.get("redelivered") and theirs.get("redelivered") is False
    return difference.step.method == "tx.commit" and is_overtaken


@skips(
    "An expired message behind one of a higher priority",
    *(declare("classic", max_priority=1), publish("a", priority=1), publish("b", expiration="0")),
)
def _(step, player):
    return _expires_at_once(step) and any("x-max-priority" in a for a in player.queues().values())


# Quorum queues.


@skips(
    "Priorities on a quorum queue",
    *(declare("quorum"), publish("a", priority=1), publish("b", priority=2), GET),
)
def _(step, player):
    return _properties(step).get("priority", 4) != 4 and player.queues("quorum")


@explains(
    "Requeueing to a quorum queue",
    *(declare("quorum"), publish("a"), publish("b"), GET, GET),
    *(settle("reject", held=1, requeue=True), settle("reject", requeue=True), GET),
)
def _(difference):
    ours, theirs = difference.first_messages()
    quorum = [each for each in difference.affected() if _is_quorum(each)]
    if ours.get("body") == theirs.get("body"):
        # Only counts differ: the order decides whether an expired message is at the front.
        is_shared = len(difference.consumers) > 1
        is_count = ours | {"message_count": 0} == theirs | {"message_count": 0}
        has_expired = any(map(_expires_at_once, difference.script))
        return quorum and is_shared and is_count and has_expired and not any(difference.codes())
    # A dead letter's count is hidden.
    marks = [
        {"x-delivery-count", "x-death"} & {*each.get("headers", ())} for each in (ours, theirs)
    ]
    is_unlimited = any(each.get("x-delivery-limit") == -1 for each in quorum)
    is_counted = any("x-delivery-count" in each for each in marks)
    if all(marks):
        return is_counted or (quorum and any(s.fields.get("requeue") for s in difference.script))
    return is_counted and is_unlimited


@explains(
    "A consumer of higher priority that leaves before it has become the single active one",
    *(declare("quorum", single_active_consumer=True), consume("c0"), publish("a")),
    consume("c1", arguments={"x-priority": 5})._replace(channel=1),
    *(step(1, "channel.close"), publish("b")),
)
def _(difference):
    ours, theirs = difference.first_messages()
    return (
        ours
        and not theirs
        and any("x-priority" in _arguments(each) for each in difference.consumers.values())
        and any(_is_quorum(a) and a.get("x-single-active-consumer") for a in difference.affected())
    )


@explains(
    "The message count in `basic.get-ok` from a quorum queue",
    *(declare("quorum"), publish("a"), publish("b", expiration="0"), GET),
)
def _(difference):
    ours, theirs = difference.first_messages()
    return (
        any(map(_is_quorum, difference.affected()))
        and any(map(_expires_at_once, difference.script))
        and ours.get("message_count", 0) < theirs.get("message_count", 0)
        and ours | {"message_count": 0} == theirs | {"message_count": 0}
    )


@explains(
    "A quorum queue's length limit under `reject-publish`",
    *(declare("quorum", max_length=1, overflow="reject-publish"), publish("a"), publish("b")),
)
def _(difference):
    queues = difference.affected() or difference.queues.values()  # It may be only the confirm.
    return not any(difference.codes()) and any(
        _is_quorum(each) and _has_limit(each) and each.get("x-overflow") == "reject-publish"
        for each in queues
    )


@hides("The consumer count of a quorum queue", declare("quorum"), publish("a"), GET)
def _(seen, player):
    _drop_counts(seen, player, "quorum", "consumer_count")


@explains(
    "Closing a connection with consumers of one queue on several channels",
    *(declare("quorum"), publish("a"), consume("c0")._replace(channel=1), consume("c1")),
    *(step(1, "basic.recover", requeue=False), GET),
)
def _(difference):
    headers = (each.get("headers", {}) for each in difference.first_messages())
    ours, theirs = (each.get("x-delivery-count") for each in headers)
    channels = {each.channel for each in difference.consumers.values()}
    has_no_ack = any(each.fields.get("no_ack") for each in difference.consumers.values())
    is_lost = (
        difference.step.method == "connection.close"
        and (has_no_ack or any("x-delivery-limit" in each for each in difference.affected()))
        and all(
            subject[0] == "queue" and _has_more(difference, subject) for subject in difference.ours
        )
    )
    return len(channels) > 1 and (is_lost or (ours and theirs and ours.value < theirs.value))


def _has_more(difference, queue):
    ours, theirs = (seen[queue] for seen in (difference.ours, difference.theirs))
    counts = [each["message_count"] for each in ours + theirs if isinstance(each, dict) and each]
    return len(counts) == 2 and counts[0] > counts[1]


# Dead letters.


@explains(
    "The count that a purge or a deletion answers with",
    declare(
        "quorum",
        dead_letter_exchange="missing",
        dead_letter_strategy="at-least-once",
        overflow="reject-publish",
    ),
    *(publish("a"), GET, settle("reject"), step(0, "queue.purge", queue="q0")),
)
def _(difference):
    return (
        difference.step.method in ("queue.purge", "queue.delete")
        and [*difference.ours] == [("reply",)]
        and any(
            (each.get("x-dead-letter-strategy"), each.get("x-overflow"))
            == ("at-least-once", "reject-publish")
            for each in difference.affected()
        )
    )


@hides(
    "A dead letter from one quorum queue to another",
    *(declare("quorum", dead_letter_exchange=""), publish("a"), GET, settle("reject"), GET),
)
def _(seen, player):
    for message in _messages(seen) if player.queues("quorum") else ():
        if "x-death" in message.get("headers", {}):
            message["headers"].pop("x-delivery-count", None)
            message["redelivered"] = None


@hides(
    "The `CC` header, when `x-dead-letter-routing-key` is set",
    declare("classic", dead_letter_exchange="", dead_letter_routing_key="q0"),
    *(publish("a", headers={"CC": ["other"]}), GET, settle("reject"), GET),
)
def _(seen, player):
    if any(
        "x-dead-letter-routing-key" in each.fields.get("arguments", {}) for each in player.played
    ):
        for message in _messages(seen):
            if "x-death" in message.get("headers", {}):
                message["headers"].pop("CC", None)


@hides(
    "`routing-keys` in `x-death`, when `BCC` repeats the routing key",
    declare("classic", dead_letter_exchange="", dead_letter_routing_key="q1"),
    step(0, "queue.declare", queue="q1", arguments={"x-dead-letter-exchange": ""}),
    *(publish("a", headers={"BCC": ["q1"]}), GET, settle("reject")),
    *(step(0, "basic.get", queue="q1"), step(0, "basic.get", queue="q1"), settle("reject", held=1)),
    step(0, "basic.get", queue="q1"),
)
def _(seen, player):
    blind = {
        each.fields.get("body"): _properties(each).get("headers", {}).get("BCC")
        for each in player.played
    }
    for message in _messages(seen):
        for death in deaths(message) if blind.get(message["body"]) else ():
            keys = death["routing-keys"].value
            keys[:] = [key for key in keys if key.value not in blind[message["body"]]]


@explains(
    "An `x-dead-letter-routing-key` over 255 bytes",
    declare("classic", dead_letter_exchange="", dead_letter_routing_key="k" * 256),
)
def _(difference):
    return difference.codes() == (406, None) and "at most 255 bytes" in difference.errors[0]


@skips(
    "`at-least-once` with `drop-head`",
    declare("quorum", dead_letter_exchange="missing", dead_letter_strategy="at-least-once"),
    *(publish("a"), GET, settle("reject"), step(0, "queue.purge", queue="q0")),
)
def _(step, player):
    strategy, overflow = map(_arguments(step).get, ("x-dead-letter-strategy", "x-overflow"))
    return strategy == "at-least-once" and overflow != "reject-publish"


@explains(
    "A message that has expired and also overflows its queue",
    declare("classic", message_ttl=0, max_length=0, dead_letter_exchange="amq.fanout"),
    step(0, "queue.declare", queue="q1"),
    step(0, "queue.bind", queue="q1", exchange="amq.fanout"),
    *(publish("a"), step(0, "basic.get", queue="q1")),
)
def _(difference):
    ours, theirs = (
        [death["reason"].value for death in deaths(each)] for each in difference.first_messages()
    )
    return ("expired", "maxlen") in zip(ours, theirs, strict=False)


@skips(
    "A client republishes a message with its `x-death` header",
    declare("classic", dead_letter_exchange=""),
    *(publish("a", headers={"x-first-death-queue": "earlier"}), GET, settle("reject"), GET),
)
def _(step, player):
    has_history = any("death" in name for name in _properties(step).get("headers", {}))
    return has_history and any("x-dead-letter-exchange" in a for a in player.queues().values())


# Streams.


@hides("The message and consumer counts of a stream", declare("stream"), qos(1), consume())
def _(seen, player):
    _drop_counts(seen, player, "stream", "message_count", "consumer_count")


@hides(
    "The properties of a message from a stream",
    *(declare("stream"), qos(1), consume(), publish("a")),
)
def _(seen, player):
    for tag, consumer in player.consumers.items():
        if consumer.fields["queue"] in player.queues("stream"):
            for message in seen.get(("deliveries", tag), ()):
                kept = {name: message[name] for name in ("body", "exchange", "routing_key")}
                kept["offset"] = message["headers"]["x-stream-offset"]
                message.clear()
                message.update(kept)


@skips(
    "Stream retention",
    *(declare("stream", max_length_bytes=1), publish("a"), publish("b"), qos(2)),
    consume(arguments={"x-stream-offset": "first"}),
)
def _(step, player):
    return _arguments(step).get("x-queue-type") == "stream" and _has_limit(_arguments(step))


@skips(
    "An offset past the end of a stream",
    *(declare("stream"), qos(1), consume(arguments={"x-stream-offset": 5}), publish("a")),
)
def _(step, player):
    offset = _arguments(step).get("x-stream-offset")
    is_number = type(offset) is int or (isinstance(offset, Field) and offset.tag in "bBsuil")
    is_stream = player.queue_of(step) in player.queues("stream")
    return is_stream and is_number and getattr(offset, "value", offset) > 0
