"""Bindings. In a path, each is told from others between the same two ends by `properties_key`."""

import base64
import hashlib
from collections.abc import Callable, Iterable
from urllib.parse import quote

from aiohttp import web
from msgspec import Struct

from leveret.broker.definitions.exporting import Json, binding_entry, to_json
from leveret.broker.engine.core.resource import Declaration, Resource
from leveret.broker.engine.queues.queue import Queue
from leveret.broker.engine.routing.binding import Binding
from leveret.broker.engine.routing.exchange import Exchange
from leveret.broker.engine.vhosts.vhost import host_of
from leveret.broker.management.http.call import Call
from leveret.broker.management.http.listing import listing, single
from leveret.broker.management.http.replies import not_found
from leveret.broker.management.http.routes import ApiRoutes, Level
from leveret.broker.management.http.tables import Arguments, to_table
from leveret.broker.management.impact import previews
from leveret.broker.management.impact.losses import Loss
from leveret.broker.management.pacing import paced
from leveret.protocol.content.errors import ChannelError, Reply
from leveret.protocol.content.strings import short_string, to_bytes

routes = ApiRoutes()

_TO_QUEUE = "/api/bindings/{vhost}/e/{exchange}/q/{queue}"
_TO_EXCHANGE = "/api/bindings/{vhost}/e/{exchange}/e/{destination}"

_Shown = Binding | Queue
"""A queue stands for its binding to the default exchange, which the engine has no object for."""


class _Request(Struct):
    routing_key: str = ""
    arguments: Arguments = None


@routes.get("/api/bindings", Level.MANAGEMENT)
@routes.get("/api/bindings/{vhost}", Level.MANAGEMENT)
async def list_bindings(call: Call) -> object:
    exchanges = [v.exchanges[name] for v in call.vhosts() for name in sorted(v.exchanges)]
    return await _listing(call, [b async for each in paced(exchanges) for b in _outgoing(each)])


@routes.get("/api/exchanges/{vhost}/{exchange}/bindings/source", Level.MANAGEMENT)
async def list_outgoing(call: Call) -> object:
    return await _listing_if_any(call, lambda: _outgoing(call.exchange()))


@routes.get("/api/exchanges/{vhost}/{exchange}/bindings/destination", Level.MANAGEMENT)
async def list_incoming(call: Call) -> object:
    return await _listing_if_any(call, lambda: call.vhost().bindings_to(call.exchange()))


@routes.get("/api/queues/{vhost}/{queue}/bindings", Level.MANAGEMENT)
async def list_for_queue(call: Call) -> object:
    return await _listing_if_any(
        call, lambda: [call.queue(), *call.vhost().bindings_to(call.queue())]
    )


@routes.get(_TO_QUEUE, Level.MANAGEMENT)
@routes.get(_TO_EXCHANGE, Level.MANAGEMENT)
async def list_between(call: Call) -> object:
    return await _listing_if_any(call, lambda: _between(call))


@routes.post(_TO_QUEUE, Level.MANAGEMENT)
@routes.post(_TO_EXCHANGE, Level.MANAGEMENT)
async def bind(call: Call) -> object:
    session, wanted, destination = call.session(), call.body(_Request), _destination(call)
    short_string(wanted.routing_key)
    binding = session.bind(
        call.exchange_name(),
        destination.kind,
        destination.name,
        wanted.routing_key,
        to_table(wanted.arguments),
    ).value
    key = _properties_key(binding)
    location = f"{quote(destination.name, safe='')}/{quote(key, safe='')}"
    return web.Response(status=201, headers={"Location": location})


@routes.get(_TO_QUEUE + "/{key}", Level.MANAGEMENT)
@routes.get(_TO_EXCHANGE + "/{key}", Level.MANAGEMENT)
async def show_binding(call: Call) -> object:
    return single(call, _describe(_find(call)))


@routes.delete(_TO_QUEUE + "/{key}", Level.MANAGEMENT)
@routes.delete(_TO_EXCHANGE + "/{key}", Level.MANAGEMENT)
async def unbind(call: Call) -> object:
    await call.catch_up(call.vhost())
    session, binding = call.session(), _as_binding(_find(call))
    source, destination = binding.source, binding.destination
    loss = Loss.of_binding(binding)
    loss.check(call)
    session.unbind(source.name, destination.kind, destination.name, binding.key, binding.arguments)
    return loss.answer(call)


@routes.get(_TO_QUEUE + "/{key}/preview", Level.MANAGEMENT)
@routes.get(_TO_EXCHANGE + "/{key}/preview", Level.MANAGEMENT)
async def preview_unbinding(call: Call) -> object:
    return await previews.of_deletion(Loss.of_binding(_as_binding(_find(call))))


async def _listing(call: Call, bindings: Iterable[_Shown]) -> object:
    return await listing(call, bindings, _describe, lambda b: _as_binding(b).destination.name)


async def _listing_if_any(call: Call, find: Callable[[], Iterable[_Shown]]) -> object:
    """As in RabbitMQ, what does not exist has no bindings, so that tools can tidy up after it."""
    try:
        bindings = find()
    except ChannelError as error:
        if error.reply != Reply.NOT_FOUND:
            raise
        bindings = []
    return await _listing(call, bindings)


def _outgoing(exchange: Exchange) -> Iterable[_Shown]:
    return exchange.live_bindings() if exchange.name else host_of(exchange).queues.values()


def _destination(call: Call) -> Resource:
    return call.queue() if "queue" in call.path else call.exchange("destination")


def _between(call: Call) -> list[_Shown]:
    source, destination = call.exchange(), _destination(call)
    if not source.name and isinstance(destination, Queue):
        return [destination]
    return [
        binding for binding in call.vhost().bindings_to(destination) if binding.source is source
    ]


def _find(call: Call) -> _Shown:
    """Clients that do not list bindings first send a bare routing key, which will do too."""
    key, candidates = call.path["key"], [_as_binding(each) for each in _between(call)]
    found = [each for each in candidates if _properties_key(each) == key]
    found += [each for each in candidates if each.key == key and not each.arguments]
    if not found:
        raise not_found(f"no binding with the properties key '{key}'")
    return found[0]


def _as_binding(shown: _Shown) -> Binding:
    if isinstance(shown, Binding):
        return shown
    # A listing may outlast the virtual host, and so its default exchange.
    default = host_of(shown).exchanges.get("") or Exchange(
        shown.vhost, Declaration("", {}), "direct"
    )
    return Binding(default, shown, shown.name, {})


def _properties_key(binding: Binding) -> str:
    key = quote(to_bytes(binding.key), safe="").replace("~", "%7E")
    if not binding.arguments:
        return key or "~"
    digest = hashlib.blake2b(binding.sorted_arguments, digest_size=9).digest()
    return f"{key}~{base64.urlsafe_b64encode(digest).decode()}"


def _describe(shown: _Shown) -> Json:
    binding = _as_binding(shown)
    place = {"vhost": binding.source.vhost.name, "properties_key": _properties_key(binding)}
    return binding_entry(binding) | {"arguments": to_json(binding.arguments)} | place
