"""What an operator should hear before a change: the ways in which it would lose messages later.

The UI and the command show these sentences as they are. A preview has a route of its own, and is
no flag on the change's, since a broker that did not know the flag would make the change.
"""

from collections.abc import Iterator

from leveret.broker.definitions.exporting import Json
from leveret.broker.engine.arguments.options import QueueOptions
from leveret.broker.engine.arguments.rules import UNSET, text
from leveret.broker.engine.core.resource import Resource
from leveret.broker.engine.messages.lazy_properties import LazyProperties
from leveret.broker.engine.queues.queue import Queue
from leveret.broker.engine.routing.binding import Binding
from leveret.broker.engine.routing.exchange import Exchange
from leveret.broker.engine.vhosts.policies import KEYS, Policy
from leveret.broker.engine.vhosts.vhost import VirtualHost, host_of
from leveret.broker.links.definitions import read_shovel
from leveret.broker.links.uris import parse_uris
from leveret.broker.management.impact.losses import Loss
from leveret.broker.management.pacing import paced
from leveret.broker.management.wording import counted, duration, named
from leveret.protocol.content.properties import Properties
from leveret.protocol.content.tables import Table

_NO_PROPERTIES = Properties().encode()
_MOST_TARGETS = 5
_DEAD_LETTER_EXCHANGE = "x-dead-letter-exchange"

_Way = set[Resource | Binding]
"""The exchanges, bindings and queues that a message might pass or reach."""


async def of_deletion(loss: Loss, target: object = None) -> Json:
    """`target` is what the request names, which its sender needs no warning of."""
    described = loss.describe()
    gone: _Way = {*loss.queues, *loss.exchanges, *loss.bindings}
    vhosts = dict.fromkeys(host_of(each) for each in gone if isinstance(each, Resource))
    vhosts |= dict.fromkeys(host_of(binding.source) for binding in loss.bindings)
    warnings = []
    if names := [exchange.name for exchange in loss.exchanges if exchange is not target]:
        warnings.append(
            f"This removes the last binding of auto-delete {named('exchange', names)}, "
            "which will be deleted too."
        )
    if names := [queue.name for each in vhosts for queue in await _dead_lettering(each, gone)]:
        warnings.append(
            f"Dead letters from {named('queue', names)} come this way. "
            "They will be lost or held up, unless another queue takes them."
        )
    exchanges = [each for vhost in vhosts for each in vhost.exchanges.values() if each not in gone]
    if names := [e.name async for e in paced(exchanges) if _alternate_of(e) in gone]:
        warnings.append(
            f"This removes the alternate exchange of {named('exchange', names)}. "
            "Messages that match no binding there will be dropped or returned."
        )
    return described | {"warnings": warnings}


def of_move(destination: Queue) -> Iterator[str]:
    queue, options = f"Queue '{destination.name}'", destination.options
    is_passed_on = _reaches_a_queue(_way_of_dead_letters(destination))
    fate = "dead-letters" if is_passed_on else "discards"
    if options.ttl_ms != UNSET:
        yield f"{queue} {fate} each message once it has been there for {duration(options.ttl_ms)}."
    if options.drops_head:
        yield f"{queue} {fate} its oldest messages when it holds more than {_room(options)}."
    if options.expires_ms != UNSET:
        unused = duration(options.expires_ms)
        yield f"{queue} is deleted, with its messages, once it has not been used for {unused}."
    if destination.owner is not None:
        yield f"{queue} is exclusive: it is deleted, with its messages, when its connection closes."
    elif destination.auto_delete:
        yield f"{queue} is deleted, with its messages, when its last consumer leaves."


async def of_replay(source: Queue, died_in: str | None) -> list[str]:
    """Its messages are not read. Unless a filter says where they died, they are taken to be from
    the queues that dead-letter into it.
    """
    vhost = host_of(source)
    if died_in is not None:
        return list(of_move(vhost.queues[died_in])) if died_in in vhost.queues else []
    targets = await _dead_lettering(vhost, {source})
    risky = [warnings async for each in paced(targets) if (warnings := list(of_move(each)))]
    shown = [warning for warnings in risky[:_MOST_TARGETS] for warning in warnings]
    if rest := risky[_MOST_TARGETS:]:
        shown.append(f"Messages may also expire or be dropped in {counted(len(rest), 'queue')}.")
    return shown


def of_arguments(vhost: VirtualHost, arguments: Table) -> Iterator[str]:
    """For those of a queue or an exchange."""
    name = text(arguments, _DEAD_LETTER_EXCHANGE)
    key = text(arguments, "x-dead-letter-routing-key")
    until = "Dead letters will be lost or held up until"
    if name is not None and name not in vhost.exchanges:
        yield f"The dead-letter exchange '{name}' does not exist. {until} it does."
    elif name is not None and not _reaches_a_queue(_way(vhost, name, key)):
        by_key = "" if key is None else f" by the key '{key}'"
        exchange = name or "amq.default"
        yield f"The dead-letter exchange '{exchange}' leads to no queue{by_key}. {until} it does."
    name = text(arguments, "alternate-exchange")
    if name is not None and name not in vhost.exchanges:
        yield (
            f"The alternate exchange '{name}' does not exist. "
            "Messages that match no binding will be dropped or returned until it does."
        )


async def of_policy(
    vhost: VirtualHost, component: str, name: str, policy: Policy | None
) -> list[str]:
    """For setting a policy, or with None for deleting it. Policies do not add up, so either can
    hand a queue or an exchange to another that lacks what it has now.
    """
    others = [(n, value) for n, value in vhost.parameters.of(component).items() if n != name]
    ranked = [Policy(*each) async for each in paced(others)] + ([policy] if policy else [])
    ranked.sort(key=Policy.rank)

    def before_and_after(resource: Resource, target: str) -> tuple[Policy | None, Policy | None]:
        matching = (p for p in ranked if target in p.targets and p.pattern.search(resource.name))
        return vhost.policies.match(component, resource.name, target), next(matching, None)

    trimmed, unguarded, unlinked = [], [], []
    async for queue in paced(list(vhost.queues.values())):
        before, after = map(_given_by, before_and_after(queue, queue.type.name))
        if after != before and _trims(after, queue):
            trimmed.append(queue.name)
        if _DEAD_LETTER_EXCHANGE in before.keys() - after.keys() - queue.arguments.keys():
            unguarded.append(queue.name)
    async for exchange in paced([each for each in vhost.exchanges.values() if each.name]):
        was, will_be = map(_is_federating, before_and_after(exchange, "exchange"))
        if was and not will_be:
            unlinked.append(exchange.name)

    warnings = list(of_arguments(vhost, _given_by(policy)))
    if trimmed:
        warnings.append(
            f"The length limit will be below what is in {named('queue', trimmed)}. "
            "The oldest messages there will be dropped or dead-lettered at once."
        )
    if unguarded:
        warnings.append(
            f"This takes the dead-letter exchange from {named('queue', unguarded)}. "
            "Messages that are rejected or expire there will be discarded."
        )
    if unlinked:
        warnings.append(
            f"This ends the federation of {named('exchange', unlinked)}. "
            "The messages that wait upstream will be deleted."
        )
    return warnings


def of_shovel(vhost: VirtualHost, value: object) -> Iterator[str]:
    """A URI that names no virtual host means `/`, wherever the shovel is defined."""
    shovel = read_shovel(value)
    for verb, given in (("takes from", shovel.src_uri), ("delivers to", shovel.dest_uri)):
        for uri in parse_uris(given, "/"):
            if not uri.host and uri.vhost != vhost.name:
                yield f"This shovel {verb} virtual host '{uri.vhost}', and not '{vhost.name}'."


def _given_by(policy: Policy | None) -> Table:
    definition = {} if policy is None else policy.definition
    return {KEYS[key].argument: value for key, value in definition.items() if key in KEYS}


def _is_federating(policy: Policy | None) -> bool:
    return policy is not None and any(key.startswith("federation-") for key in policy.definition)


def _trims(given: Table, queue: Queue) -> bool:
    """Of two length limits the lower applies, so the queue's own can only make it worse."""
    limits = {key: value for key, value in given.items() if key.startswith("x-max-length")}
    if modes := [each["x-overflow"] for each in (queue.arguments, given) if "x-overflow" in each]:
        kind = queue.type.name
        limits["x-overflow"] = KEYS["overflow"].resolve(modes[0], modes[-1], kind)
    options = QueueOptions(limits)
    return options.drops_head and options.is_exceeded_by(queue.ready_count(), queue.ready_bytes())


def _room(options: QueueOptions) -> str:
    limits = {"message": options.max_length, "byte": options.max_bytes}
    return " or ".join(counted(most, unit) for unit, most in limits.items() if most != UNSET)


async def _dead_lettering(vhost: VirtualHost, through: _Way) -> list[Queue]:
    """The other queues whose dead letters might pass or reach any of these."""
    found, passes = [], dict[tuple[str | None, str | None], bool]()
    async for queue in paced(list(vhost.queues.values())):
        address = queue.options.dead_letter_exchange, queue.options.dead_letter_key
        if address not in passes:
            passes[address] = not through.isdisjoint(_way_of_dead_letters(queue))
        if passes[address] and queue not in through:
            found.append(queue)
    return found


def dead_letter_targets(queue: Queue) -> list[Queue]:
    """Those that its dead letters might reach."""
    return [each for each in _way_of_dead_letters(queue) if isinstance(each, Queue)]


def _way_of_dead_letters(queue: Queue) -> _Way:
    name, key = queue.options.dead_letter_exchange, queue.options.dead_letter_key
    return set() if name is None else _way(host_of(queue), name, key)


def _way(vhost: VirtualHost, exchange: str, key: str | None) -> _Way:
    """With no key, a message may have any."""
    way: _Way = set()
    pending: list[Resource | None] = [vhost.exchanges.get(exchange)]
    while pending:
        reached = pending.pop()
        if reached is None or reached in way:
            continue
        way.add(reached)
        if isinstance(reached, Exchange) and not reached.name:
            pending.append(vhost.queues.get(key or ""))
        elif isinstance(reached, Exchange):
            bindings, may_match_none = _possible_matches(reached, key)
            way.update(bindings)
            pending += [binding.destination for binding in bindings]
            if may_match_none:
                pending.append(_alternate_of(reached))
    return way


def _possible_matches(exchange: Exchange, key: str | None) -> tuple[list[Binding], bool]:
    found: list[Binding] = []
    lazy = LazyProperties(_NO_PROPERTIES)
    if key is not None:
        exchange.router.match(key, lazy, found)
    if key is None or not lazy.is_cacheable:  # It differs between messages.
        return exchange.live_bindings(), True
    return found, not found


def _alternate_of(exchange: Exchange) -> Exchange | None:
    return (
        None if exchange.alternate is None else host_of(exchange).exchanges.get(exchange.alternate)
    )


def _reaches_a_queue(way: _Way) -> bool:
    return any(isinstance(each, Queue) for each in way)
