"""The state of shovels and federation links. They are defined through `parameters.py`."""

import hashlib
from datetime import UTC, datetime
from typing import TypeVar

from leveret.broker.definitions.exporting import Json
from leveret.broker.links.components import SHOVEL
from leveret.broker.links.exchange_federation import ExchangeLink
from leveret.broker.links.federation import FederationLink
from leveret.broker.links.link import Link, LinkState
from leveret.broker.links.queue_federation import QueueLink
from leveret.broker.links.shovel import Shovel
from leveret.broker.management.api import link_passwords
from leveret.broker.management.http.call import Call
from leveret.broker.management.http.listing import rows
from leveret.broker.management.http.replies import not_authorised, not_found
from leveret.broker.management.http.routes import ApiRoutes, Level

routes = ApiRoutes()

L = TypeVar("L", bound=Link)

_SHOVEL = "/api/shovels/vhost/{vhost}/{name}"


@routes.get("/api/shovels", Level.MANAGEMENT)
@routes.get("/api/shovels/{vhost}", Level.MANAGEMENT)
async def list_shovels(call: Call) -> object:
    return await rows(call, [_describe_shovel(call, each) for each in _visible(call, Shovel)])


@routes.get(_SHOVEL, Level.MANAGEMENT)
async def show_shovel(call: Call) -> object:
    """With its definition, for those who could read that as a parameter."""
    shovel = _shovel(call)
    described = _describe_shovel(call, shovel) | {"component": SHOVEL}
    may_read = Level.POLICYMAKER.admits(call.user) and call.user.may_enter(shovel.vhost.name)
    if may_read or Level.ADMINISTRATOR.admits(call.user):
        described["value"] = link_passwords.shown(
            call, shovel.vhost.parameters, SHOVEL, shovel.name
        )
    return described


@routes.delete(_SHOVEL, Level.POLICYMAKER)
async def delete_shovel(call: Call) -> None:
    call.vhost().parameters.delete(SHOVEL, _shovel(call).name)


@routes.delete(_SHOVEL + "/restart", Level.POLICYMAKER)
async def restart_shovel(call: Call) -> None:
    _restart(call, _shovel(call))


@routes.get("/api/federation-links", Level.MANAGEMENT)
@routes.get("/api/federation-links/{vhost}", Level.MANAGEMENT)
async def list_federation_links(call: Call) -> object:
    links = _federation_links(call)
    return await rows(call, [_describe_federation(call, each) for each in links])


@routes.get("/api/federation-links/state/down", Level.MANAGEMENT)
@routes.get("/api/federation-links/{vhost}/state/down", Level.MANAGEMENT)
async def list_federation_links_that_are_down(call: Call) -> object:
    links = [each for each in _federation_links(call) if each.state is not LinkState.RUNNING]
    return await rows(call, [_describe_federation(call, each) for each in links])


@routes.delete("/api/federation-links/vhost/{vhost}/{id}/{node}/restart", Level.POLICYMAKER)
async def restart_federation_link(call: Call) -> None:
    link = next((e for e in _federation_links(call) if _id(e) == call.path["id"]), None)
    if link is None:
        raise not_found(f"no federation link '{call.path['id']}'")
    _restart(call, link)


def _restart(call: Call, link: Shovel | FederationLink) -> None:
    call.context.links.restart(link)
    call.audit("link.restarted", vhost=link.vhost.name, name=link.name)


def _visible(call: Call, kind: type[L]) -> list[L]:
    """Those who can define links may watch them too, though RabbitMQ asks for monitoring."""
    if not (call.sees_all or Level.POLICYMAKER.admits(call.user)):
        raise not_authorised("links are shown to the tags monitoring and policymaker")
    vhosts = set(call.vhosts())
    links = call.context.links
    return [link for link in links if isinstance(link, kind) and link.vhost in vhosts]


def _federation_links(call: Call) -> list[FederationLink]:
    return [*_visible(call, ExchangeLink), *_visible(call, QueueLink)]


def _shovel(call: Call) -> Shovel:
    for shovel in _visible(call, Shovel):
        if shovel.name == call.path["name"]:
            return shovel
    raise not_found(f"no shovel '{call.path['name']}' in vhost '{call.path['vhost']}'")


def _id(link: FederationLink) -> str:
    names = link.labels().values()
    return hashlib.sha256(ascii(list(names)).encode()).hexdigest()[:8]


def _describe(call: Call, link: Link) -> Json:
    return {
        "node": call.context.node_name,
        "vhost": link.vhost.name,
        "timestamp": f"{datetime.fromtimestamp(link.since_s, UTC):%Y-%m-%d %H:%M:%S}",
        "forwarded": link.relay.forwarded,
        "pending": link.pending,
        "hindrance": link.relay.hindrance,
        "last_error": link.last_error,
        "last_error_at": link.failed_s and int(link.failed_s * 1000),
        "retrying": link.state is LinkState.DOWN and link.config.delay_s > 0,
        "failures": link.failures,
        "defined_by": link.config.author,
        "former_queues": [
            {"name": queue.name, "uri": queue.uri.shown, "error": link.own_queues.error_of(queue)}
            for queue in link.own_queues.former
        ],
    }


def _source_uri(link: Link) -> str:
    intake = link.relay.intake
    return (intake.source.uri if intake else link.config.sources[0]).shown


def _describe_shovel(call: Call, shovel: Shovel) -> Json:
    destination = shovel.relay.destination
    described = _describe(call, shovel) | {
        "name": shovel.name,
        "type": "dynamic",
        "blocked_status": "blocked" if shovel.relay.hindrance else "running",
        "state": "flow" if shovel.relay.hindrance else shovel.state.value,
        "src_protocol": "amqp091",
        "src_uri": _source_uri(shovel),
        "dest_protocol": "amqp091",
        "dest_uri": (destination.uri if destination else shovel.config.destinations[0]).shown,
    }
    if shovel.state is LinkState.DOWN:
        described |= {"state": "terminated", "reason": shovel.last_error}
    ends = {key.replace("-", "_"): name for key, name in shovel.ends().items()}
    return described | ends | shovel.progress()


def _describe_federation(call: Call, link: FederationLink) -> Json:
    kind = link.resource.kind
    described = _describe(call, link) | {
        "id": _id(link),
        "type": kind,
        kind: link.resource.name,
        "upstream": link.name,
        f"upstream_{kind}": link.source_name,
        "uri": _source_uri(link),
        "status": link.state.value,
        "local_channel": {
            "messages_unconfirmed": link.pending,
            "message_stats": {
                "publish": link.relay.forwarded + link.pending,
                "confirm": link.relay.forwarded,
            },
        },
    }
    if link.state is LinkState.DOWN:
        described |= {"status": "error", "error": link.last_error}
    return described
