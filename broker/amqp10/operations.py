"""What can be asked over the management link, as a table of methods and paths."""

from __future__ import annotations

import base64
import hashlib
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Final, NamedTuple, final
from urllib.parse import parse_qsl

from leveret.broker.auth.principal import Forbidden
from leveret.broker.auth.questions import Unanswered
from leveret.broker.engine.core import costs
from leveret.broker.engine.queues.queue import Queue
from leveret.broker.engine.routing.binding import Binding
from leveret.broker.engine.routing.exchange import TYPES
from leveret.protocol.amqp10 import encoding
from leveret.protocol.amqp10.addresses import check_name, escape, unescape
from leveret.protocol.amqp10.errors import Fault, invalid
from leveret.protocol.amqp10.fields import from_table
from leveret.protocol.content.errors import AmqpError, Reply
from leveret.protocol.content.tables import Table

if TYPE_CHECKING:
    from leveret.broker.amqp10.channel import Channel

_KINDS: Final = {"q": "queue", "e": "exchange"}


@final
class Request:
    def __init__(
        self, channel: Channel, method: str, target: str, body: Table, *, has_waited: bool
    ) -> None:
        self.channel = channel
        self.session = channel.session
        self.method = method
        self.path, _, self.query = target.partition("?")
        self.body = body
        self.has_waited = has_waited

    def fields(self, defaults: Table) -> dict[str, Any]:
        """The body's, each of which must have the type of its default."""
        for name, value in self.body.items():
            if name not in defaults or type(value) is not type(defaults[name]):
                raise invalid(f"the field '{name}' is unknown, or has the wrong type")
            if isinstance(value, str):
                check_name(value)
        return defaults | self.body

    def has_caught_up(self) -> bool:
        """Whether dead letters have left by the ways that are about to change."""
        return self.has_waited or self.session.vhost.catch_up(self.channel.release)


@final
class Response:
    def __init__(self, status: int, body: bytes = encoding.NULL, position: int = 0) -> None:
        self.status = status
        self.body = body
        self.position = position
        """How far the log must be committed before it is sent."""


class _Operation(NamedTuple):
    method: str
    path: str
    handler: Callable[..., Response | None]
    statuses: dict[Reply, int]
    """For errors. Any other is 400."""


def carry_out(request: Request) -> Response | None:
    """None if it must wait, and be tried again once the channel is released."""
    for method, path, handler, statuses in _OPERATIONS:
        match = re.fullmatch(path, request.path) if method == request.method else None
        if match is None:
            continue
        try:
            return handler(request, *[check_name(unescape(part)) for part in match.groups()])
        except (Forbidden, Unanswered):
            raise
        except AmqpError as error:
            usual = 403 if error.reply == Reply.ACCESS_REFUSED else 400
            is_malformed = isinstance(error, Fault)
            status = usual if is_malformed else statuses.get(error.reply, usual)
            return Response(status, encoding.string(error.reason))
    return Response(404, encoding.string(f"no operation {request.method} {request.path}"))


def _get_queue(request: Request, name: str) -> Response:
    queue = request.session.vhost.reply_queues.get(name) or request.session.look_up_queue(name)
    return Response(200, _describe_queue(request, queue))


def _declare_queue(request: Request, name: str) -> Response:
    if not name:
        raise invalid("a queue needs a name")
    given = request.fields(
        {"durable": True, "exclusive": False, "auto_delete": False, "arguments": {}}
    )
    is_new = name not in request.session.vhost.queues
    done = request.session.declare_queue(name, given.pop("arguments"), **given)
    return Response(201 if is_new else 200, _describe_queue(request, done.value), done.position)


def _purge_queue(request: Request, name: str) -> Response | None:
    queue = request.session.queue_to_read(name)
    if not (request.has_waited or queue.catch_up(request.channel.release)):
        return None
    done = request.session.purge_queue(name)
    return Response(200, _record({"message_count": encoding.ulong(done.value)}), done.position)


def _delete_queue(request: Request, name: str) -> Response:
    done = request.session.delete_queue(name, if_unused=False, if_empty=False)
    return Response(200, _record({"message_count": encoding.ulong(done.value)}), done.position)


def _declare_exchange(request: Request, name: str) -> Response:
    flags = {"durable": True, "auto_delete": False, "internal": False}
    given = request.fields({"type": "direct", "arguments": {}, **flags})
    kind, arguments = given.pop("type"), given.pop("arguments")
    if kind not in TYPES:
        raise invalid(f"unknown exchange type '{kind}'")
    done = request.session.declare_exchange(name, kind, arguments, **given)
    return Response(204, position=done.position)


def _delete_exchange(request: Request, name: str) -> Response | None:
    if not request.has_caught_up():
        return None
    return Response(204, position=request.session.delete_exchange(name, if_unused=False).position)


def _bind(request: Request) -> Response | None:
    kind = "queue" if "destination_queue" in request.body else "exchange"
    given = request.fields(
        {"source": "", f"destination_{kind}": "", "binding_key": "", "arguments": {}}
    )
    ends = given["source"], kind, given[f"destination_{kind}"]
    done = request.session.bind(
        *ends, given["binding_key"], given["arguments"], request.channel.release
    )
    return Response(204, position=done.position) if done.value.is_bound() else None


def _unbind(
    request: Request, source: str, letter: str, destination: str, key: str, digest: str
) -> Response | None:
    if not request.has_caught_up():
        return None
    ends, arguments = (source, _KINDS[letter], destination, key), {}
    if digest:
        found = [each for each in _bindings(request, *ends) if _digest(each) == digest]
        if not found:
            return Response(204, position=request.session.vhost.catalog.position)
        arguments = found[0].arguments
    return Response(204, position=request.session.unbind(*ends, arguments).position)


def _list_bindings(request: Request) -> Response:
    query = dict(parse_qsl(request.query[:4096], keep_blank_values=True, errors="surrogateescape"))
    letter = "q" if "dstq" in query else "e"
    if not {"src", "key", f"dst{letter}"} <= query.keys():
        raise invalid("the query needs src, key, and dstq or dste")
    found = _bindings(request, query["src"], _KINDS[letter], query[f"dst{letter}"], query["key"])
    request.channel.scheduler.budget -= costs.METHOD * len(found)
    return Response(200, encoding.list_of([_describe_binding(each) for each in found]))


def _bindings(request: Request, source: str, kind: str, name: str, key: str) -> list[Binding]:
    vhost = request.session.vhost
    request.session.check_binding(source, kind, name, key)
    destination = vhost.queues.get(name) if kind == "queue" else vhost.exchanges.get(name)
    bindings = [] if destination is None else vhost.bindings_to(destination)
    vhost.scheduler.budget -= len(bindings) // costs.ROUTING_STEPS_PER_UNIT
    return [each for each in bindings if each.source.name == source and each.key == key]


def _describe_queue(request: Request, queue: Queue) -> bytes:
    """Whichever node a client reaches holds the queue, so none gains by looking for another."""
    node = request.channel.connection.hub.cluster_name()
    return _record(
        {
            "name": encoding.string(queue.name),
            "vhost": encoding.string(queue.vhost.name),
            "type": encoding.string(queue.type.name),
            "durable": encoding.boolean(queue.durable),
            "auto_delete": encoding.boolean(queue.auto_delete),
            "exclusive": encoding.boolean(queue.owner is not None),
            "arguments": from_table(queue.arguments),
            "message_count": encoding.ulong(queue.reported_count()),
            "consumer_count": encoding.uint(len(queue.consumers.all)),
            "leader": encoding.string(node),
            "replicas": encoding.strings([node]),
        }
    )


def _describe_binding(binding: Binding) -> bytes:
    source, to = binding.source.name, binding.destination
    ends = f"src={escape(source)};dst{to.kind[0]}={escape(to.name)}"
    location = f"/bindings/{ends};key={escape(binding.key)};args={_digest(binding)}"
    texts = {"source": source, f"destination_{to.kind}": to.name, "binding_key": binding.key}
    fields = {
        name: encoding.string(text) for name, text in (texts | {"location": location}).items()
    }
    return _record(fields | {"arguments": from_table(binding.arguments)})


def _digest(binding: Binding) -> str:
    raw = binding.sorted_arguments
    return base64.urlsafe_b64encode(hashlib.sha256(raw).digest()[:12]).decode() if raw else ""


def _record(fields: dict[str, bytes]) -> bytes:
    return encoding.map_of(
        [part for name in fields for part in (encoding.string(name), fields[name])]
    )


_NAME: Final = "([^/;]*)"
_MISSING: Final = {Reply.NOT_FOUND: 404}
_CONFLICT: Final = {Reply.PRECONDITION_FAILED: 409}
_OPERATIONS: Final = [
    _Operation("GET", "/queues/([^/]*)", _get_queue, _MISSING),
    _Operation("PUT", "/queues/([^/]*)", _declare_queue, _CONFLICT),
    _Operation("DELETE", "/queues/([^/]*)", _delete_queue, {}),
    _Operation("DELETE", "/queues/([^/]*)/messages", _purge_queue, _MISSING),
    _Operation("PUT", "/exchanges/([^/]*)", _declare_exchange, _CONFLICT),
    _Operation("DELETE", "/exchanges/([^/]*)", _delete_exchange, {}),
    _Operation("GET", "/bindings", _list_bindings, {}),
    _Operation("POST", "/bindings", _bind, {}),
    _Operation(
        "DELETE", f"/bindings/src={_NAME};dst([eq])={_NAME};key={_NAME};args={_NAME}", _unbind, {}
    ),
]
