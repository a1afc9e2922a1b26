"""Why a message goes where it does, and which lately went nowhere."""

from itertools import chain, islice
from operator import itemgetter

from msgspec import Struct

from leveret.broker.auth.access import Access
from leveret.broker.auth.principal import READ
from leveret.broker.auth.questions import Unanswered
from leveret.broker.definitions.exporting import Json, to_json
from leveret.broker.engine.core.incidents import Unrouted
from leveret.broker.engine.routing.binding import Binding
from leveret.broker.engine.routing.explain import Hop, explain
from leveret.broker.management.http.asking import answered
from leveret.broker.management.http.call import Call
from leveret.broker.management.http.routes import ApiRoutes, Level
from leveret.broker.management.http.tables import Arguments, to_table
from leveret.broker.management.pacing import paced
from leveret.protocol.content.errors import ChannelError
from leveret.protocol.content.properties import Properties
from leveret.protocol.content.strings import split_address
from leveret.protocol.content.tables import decode_value

routes = ApiRoutes()

_BINDINGS_PER_HOP = 1000
_QUESTION_BYTES = 128 * 1024
"""A real message's headers must fit in a frame."""


class _Question(Struct):
    routing_key: str = ""
    headers: Arguments = None


@routes.post("/api/exchanges/{vhost}/{exchange}/explain", Level.MANAGEMENT, _QUESTION_BYTES)
async def explain_route(call: Call) -> object:
    """It shows nothing that a list of bindings does not, and so needs no more rights."""
    exchange, question = call.exchange(), call.body(_Question)
    hops, queues = explain(
        call.vhost().routes, exchange, question.routing_key, to_table(question.headers)
    )
    return {
        "routed": bool(queues),
        "internal": exchange.internal,
        "queues": [queue.name for queue in queues],
        "hops": [_describe_hop(hop) async for hop in paced(hops)],
    }


@routes.get("/api/unroutable", Level.MANAGEMENT)
@routes.get("/api/unroutable/{vhost}", Level.MANAGEMENT)
async def list_unroutable(call: Call) -> object:
    found = []
    async for vhost in paced(call.vhosts()):
        access = Access(call.user, vhost.name)
        async for each in paced(list(reversed(vhost.routes.unrouted))):
            exchange, routing_key = split_address(each.address)
            is_readable = await answered(_may_read, access, exchange, routing_key)
            found.append(
                {
                    "vhost": vhost.name,
                    "exchange": exchange,
                    "routing_key": routing_key,
                    "headers": _headers(each) if is_readable else None,
                    "at": each.time_ms,
                    "returned": each.returned,
                }
            )
    return sorted(found, key=itemgetter("at"), reverse=True)


def _may_read(access: Access, exchange: str, routing_key: str) -> bool:
    """Headers are part of a message, and are shown to those who could have bound a queue for it."""
    try:
        access.check(READ, "exchange", exchange)
        access.check_topic(READ, exchange, routing_key)
    except Unanswered:
        raise
    except ChannelError:
        return False
    return True


def _headers(unrouted: Unrouted) -> object:
    if not unrouted.properties:
        return None
    blind = {"BCC": decode_value(unrouted.blind_keys)} if unrouted.blind_keys else {}
    return to_json(Properties(unrouted.properties).headers() | blind)


def _describe_hop(hop: Hop) -> Json:
    bindings = chain(
        (_describe_binding(each, matched=True) for each in hop.matched),
        (_describe_binding(each, matched=False) for each in hop.unmatched),
    )
    shown = list(islice(bindings, _BINDINGS_PER_HOP))
    return {
        "exchange": hop.exchange.name,
        "type": hop.exchange.type_name,
        "via": hop.via,
        "missing_alternate": hop.missing_alternate,
        "bindings": shown,
        "omitted": len(hop.matched) + len(hop.unmatched) - len(shown),
    }


def _describe_binding(binding: Binding, *, matched: bool) -> Json:
    return {
        "destination": binding.destination.name,
        "destination_type": binding.destination.kind,
        "routing_key": binding.key,
        "arguments": to_json(binding.arguments),
        "matched": matched,
    }
