"""Exchanges."""

from functools import partial

from msgspec import Struct, field

from leveret.broker.definitions.exporting import Json
from leveret.broker.engine.routing.exchange import Exchange
from leveret.broker.management.api.governing import other_names, policy_settings
from leveret.broker.management.api.queue_figures import describe_resource
from leveret.broker.management.api.queues import current_resource
from leveret.broker.management.http.call import Call
from leveret.broker.management.http.listing import listing, single
from leveret.broker.management.http.replies import stored
from leveret.broker.management.http.routes import ApiRoutes, Level
from leveret.broker.management.http.tables import Arguments, to_table
from leveret.broker.management.impact import previews
from leveret.broker.management.impact.losses import Loss
from leveret.broker.management.monitoring.figures import by_partner, figures
from leveret.broker.management.monitoring.rates import TRAFFIC

routes = ApiRoutes()


class _ExchangeBody(Struct):
    type: str
    durable: bool = True
    auto_delete: bool = False
    internal: bool = False
    arguments: Arguments = None


class _ExchangeConditions(Struct):
    if_unused: bool = field(default=False, name="if-unused")


@routes.get("/api/exchanges", Level.MANAGEMENT)
@routes.get("/api/exchanges/{vhost}", Level.MANAGEMENT)
async def list_exchanges(call: Call) -> object:
    exchanges = [v.exchanges[name] for v in call.vhosts() for name in sorted(v.exchanges)]
    describe, names = partial(_describe, call), partial(other_names, call)
    return await listing(call, exchanges, describe, other_names=names, past=call.past.of_exchange)


@routes.get("/api/exchanges/{vhost}/{exchange}", Level.MANAGEMENT)
async def show_exchange(call: Call) -> object:
    exchange = call.exchange()
    current = current_resource("exchange", exchange.name, exchange)
    described = _describe(call, exchange) | by_partner("incoming", "outgoing")
    described["policy_settings"] = policy_settings(exchange)
    call.past.of_exchange(exchange, described)
    return current.show(single(call, described))


@routes.put("/api/exchanges/{vhost}/{exchange}", Level.MANAGEMENT)
async def declare_exchange(call: Call) -> object:
    session, name, wanted = call.session(), call.exchange_name(), call.body(_ExchangeBody)
    current = current_resource("exchange", name, session.vhost.exchanges.get(name))
    current.check(call)
    session.declare_exchange(
        name,
        wanted.type,
        to_table(wanted.arguments),
        durable=wanted.durable,
        auto_delete=wanted.auto_delete,
        internal=wanted.internal,
    )
    return stored(is_new=current.is_absent)


@routes.post("/api/exchanges/{vhost}/{exchange}/preview", Level.MANAGEMENT)
async def preview_declaration(call: Call) -> object:
    vhost, arguments = call.session().vhost, to_table(call.body(_ExchangeBody).arguments)
    name = call.exchange_name()
    current_resource("exchange", name, vhost.exchanges.get(name)).check(call)
    return {"warnings": list(previews.of_arguments(vhost, arguments))}


@routes.delete("/api/exchanges/{vhost}/{exchange}", Level.MANAGEMENT)
async def delete_exchange(call: Call) -> object:
    await call.catch_up(call.vhost())
    session, only, exchange = call.session(), call.query(_ExchangeConditions), call.exchange()
    current_resource("exchange", exchange.name, exchange).check(call)
    loss = Loss.of_exchange(exchange)
    loss.check(call)
    session.delete_exchange(exchange.name, if_unused=only.if_unused)
    return loss.answer(call)


@routes.get("/api/exchanges/{vhost}/{exchange}/preview", Level.MANAGEMENT)
async def preview_deletion(call: Call) -> object:
    return await previews.of_deletion(Loss.of_exchange(call.exchange()), call.exchange())


def _describe(call: Call, exchange: Exchange) -> Json:
    described = describe_resource(exchange, "exchange")
    described |= {"type": exchange.type_name, "internal": exchange.internal}
    if exchange.delay_queue is not None:
        described["messages_delayed"] = exchange.delay_queue.ready_count()
    if exchange.recent_history is not None:
        described["messages_in_history"] = exchange.recent_history.count()
    traffic = exchange.traffic
    if (traffic.publish or call.past.covers_traffic) and not call.wanted_stats.disable_stats:
        rates = dict(zip(TRAFFIC, call.context.rates.of(traffic, len(TRAFFIC)), strict=True))
        described["message_stats"] = figures(
            ("publish_in", "publish_out"),
            (traffic.publish, traffic.publish_out),
            (rates["publish"], rates["publish_out"]),
        )
    return described
