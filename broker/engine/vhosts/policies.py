"""Policies: arguments given to queues and exchanges by a pattern on their names.

At most one policy and one operator policy apply to each, those of the highest priority. `KEYS` says
which argument each key stands for, and which value wins where there are several.
"""

from __future__ import annotations

from bisect import insort
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Final, NamedTuple, final

from leveret.broker.auth.patterns import check_pattern, compile_pattern
from leveret.broker.engine.arguments import rules
from leveret.broker.engine.arguments.options import QueueOptions, options_for
from leveret.broker.engine.arguments.queue_types import CLASSIC, QUORUM, STREAM, queue_type
from leveret.broker.engine.arguments.rules import Rule
from leveret.broker.engine.core import costs
from leveret.broker.engine.queues.queue import Queue
from leveret.broker.engine.vhosts.parameters import Component
from leveret.broker.engine.vhosts.topology_events import queue_event
from leveret.protocol.content.errors import precondition_failed
from leveret.protocol.content.tables import Table

if TYPE_CHECKING:
    from leveret.broker.engine.routing.exchange import Exchange
    from leveret.broker.engine.vhosts.vhost import VirtualHost

POLICY: Final = "policy"
OPERATOR_POLICY: Final = "operator_policy"
ARGUMENT: Final = "argument"

_INCOMPLETE: Final = "a policy needs a pattern, and a definition with some key"
_EXCHANGE: Final = "exchange"
_TARGETS: Final[dict[str, tuple[str, ...]]] = {
    "all": (_EXCHANGE, CLASSIC, QUORUM, STREAM),
    "exchanges": (_EXCHANGE,),
    "queues": (CLASSIC, QUORUM, STREAM),
    "classic_queues": (CLASSIC,),
    "quorum_queues": (QUORUM,),
    "streams": (STREAM,),
}


def lower(own: Any, given: Any, target: str) -> object:
    """A negative number means no limit, and so does an unchecked argument that is no number."""
    return given if not isinstance(own, int) or own < 0 or 0 <= given < own else own


def higher(own: Any, given: Any, target: str) -> object:
    return max(own, given)


def _shorter(own: Any, given: Any, target: str) -> object:
    return own if rules.AGE.allows(own) and rules.age_ms(own) <= rules.age_ms(given) else given


def argument_wins(own: Any, given: Any, target: str) -> object:
    return own


def policy_wins(own: Any, given: Any, target: str) -> object:
    return given


def _policy_wins_on_quorum(own: Any, given: Any, target: str) -> object:
    return given if target == QUORUM else own


class Key(NamedTuple):
    argument: str
    resolve: Callable[[Any, Any, str], object]
    """Chooses between the argument's value and the policies', for a type of queue or "exchange"."""
    overrule: Callable[[Any, Any, str], object] | None = None
    """Chooses between the policy's and the operator policy's. If None, the latter cannot set it."""


class Setting(NamedTuple):
    key: str
    offers: Table
    """The values of the ARGUMENT, the OPERATOR_POLICY and the POLICY, as far as they give one."""
    winner: str | None
    """Which of those is in force. None if the key means nothing to this queue or exchange."""


KEYS: Final = {
    "alternate-exchange": Key("alternate-exchange", argument_wins),
    "cache-size": Key("x-cache-size", argument_wins),
    "cache-ttl": Key("x-cache-ttl", argument_wins),
    "consumer-timeout": Key("x-consumer-timeout", lower),
    "dead-letter-exchange": Key("x-dead-letter-exchange", argument_wins),
    "dead-letter-routing-key": Key("x-dead-letter-routing-key", argument_wins),
    "dead-letter-strategy": Key("x-dead-letter-strategy", argument_wins),
    "delayed-retry-max": Key("x-delayed-retry-max", lower, lower),
    "delayed-retry-min": Key("x-delayed-retry-min", lower, higher),
    "delayed-retry-type": Key("x-delayed-retry-type", policy_wins, policy_wins),
    "delivery-limit": Key("x-delivery-limit", lower, lower),
    "expires": Key("x-expires", lower, lower),
    "history-age": Key("x-history-age", _shorter, _shorter),
    "history-bytes": Key("x-history-bytes", lower, lower),
    "max-age": Key("x-max-age", policy_wins),
    "max-length": Key("x-max-length", lower, lower),
    "max-length-bytes": Key("x-max-length-bytes", lower, lower),
    "message-deduplication": Key("x-message-deduplication", argument_wins),
    "message-ttl": Key("x-message-ttl", lower, lower),
    "overflow": Key("x-overflow", _policy_wins_on_quorum, policy_wins),
    "retry-delay": Key("x-retry-delay", argument_wins),
    "retry-max-delay": Key("x-retry-max-delay", argument_wins),
    "retry-multiplier": Key("x-retry-multiplier", argument_wins),
}
# Each names the upstreams of a queue or an exchange in its own way. `broker/links` acts on them.
_FEDERATION_KEYS: Final = (
    "federation-upstream",
    "federation-upstream-pattern",
    "federation-upstream-set",
)
# These tune RabbitMQ's storage, mirroring and placement, and mean nothing here.
_TUNING_KEYS: Final = (
    "ha-mode",
    "ha-params",
    "ha-promote-on-failure",
    "ha-promote-on-shutdown",
    "ha-sync-batch-size",
    "ha-sync-mode",
    "initial-cluster-size",
    "max-in-memory-bytes",
    "max-in-memory-length",
    "queue-leader-locator",
    "queue-master-locator",
    "queue-mode",
    "queue-version",
    "stream-filter-size-bytes",
    "stream-max-segment-size-bytes",
    "target-group-size",
)


def _rule(argument: str) -> Rule:
    return rules.EXCHANGE_RULES.get(argument) or rules.QUEUE_RULES[argument]


def _takes(target: str, argument: str) -> bool:
    if target == _EXCHANGE:
        return argument in rules.EXCHANGE_RULES
    return argument in rules.QUEUE_RULES and target in rules.QUEUE_RULES[argument].queue_types


@final
class Policy:
    """Made from a parameter's value. Raises ChannelError if that is not a policy's."""

    def __init__(self, name: str, value: object) -> None:
        fields: Table = value if isinstance(value, dict) else {}
        pattern, definition = fields.get("pattern"), fields.get("definition")
        priority, apply_to = fields.get("priority", 0), fields.get("apply-to", "all")
        if not isinstance(pattern, str) or not isinstance(definition, dict):
            raise precondition_failed(_INCOMPLETE)
        if not isinstance(priority, int):
            raise precondition_failed("a policy's priority must be an integer")
        if not isinstance(apply_to, str) or apply_to not in _TARGETS:
            raise precondition_failed(f"apply-to must be one of {', '.join(_TARGETS)}")
        self.name = name
        self.pattern = compile_pattern(pattern)
        self.definition: Table = definition
        self.priority: int = priority
        self.targets = _TARGETS[apply_to]

    def rank(self) -> tuple[int, str]:
        """Of the policies that match, the one that sorts first by this applies."""
        return -self.priority, self.name


@final
class Policies:
    """Those of one virtual host, in force."""

    def __init__(self, vhost: VirtualHost) -> None:
        self._vhost = vhost
        self._ranked: dict[str, list[Policy]] = {POLICY: [], OPERATOR_POLICY: []}

    def supposing(self, component: str, policy: Policy) -> Policies:
        """As they would be with this one set. The copy is only for asking."""
        supposed = Policies(self._vhost)
        ranked = [each for each in self._ranked[component] if each.name != policy.name]
        insort(ranked, policy, key=lambda each: each.rank())
        supposed._ranked = self._ranked | {component: ranked}
        return supposed

    def match(self, component: str, name: str, target: str) -> Policy | None:
        """The policy or operator policy for a name. `target` is a type of queue, or "exchange"."""
        for policy in self._ranked[component]:
            if target in policy.targets and policy.pattern.search(name):
                return policy
        return None

    def matching(self, name: str, target: str) -> tuple[Policy | None, Policy | None]:
        """Its policy and its operator policy."""
        return self.match(POLICY, name, target), self.match(OPERATOR_POLICY, name, target)

    def definition(self, name: str, target: str) -> Table:
        """What the policy and the operator policy say together."""
        policy = self.match(POLICY, name, target)
        definition: Table = dict(policy.definition) if policy is not None else {}
        operator = self.match(OPERATOR_POLICY, name, target)
        if operator is not None:
            for key, value in operator.definition.items():
                overrule = KEYS[key].overrule if key in KEYS and key in definition else None
                definition[key] = overrule(definition[key], value, target) if overrule else value
        return definition

    def effective_arguments(self, name: str, target: str, own: Table) -> Table:
        arguments = dict(own)
        for key, value in self.definition(name, target).items():
            if key in KEYS and _takes(target, KEYS[key].argument):
                argument, resolve = KEYS[key].argument, KEYS[key].resolve
                chosen = resolve(own[argument], value, target) if argument in own else value
                arguments[argument] = chosen
        return arguments

    def settings(self, name: str, target: str, own: Table) -> list[Setting]:
        """For each key that its policies give, which value is in force, and why."""
        policy, operator = self.matching(name, target)
        arguments, settings = self.effective_arguments(name, target, own), []
        for key, given in self.definition(name, target).items():
            offers: Table = {}
            applies, value = key in _FEDERATION_KEYS, given
            if key in KEYS and _takes(target, argument := KEYS[key].argument):
                applies, value = True, arguments[argument]
                if argument in own:
                    offers[ARGUMENT] = own[argument]
            if operator is not None and key in operator.definition:
                offers[OPERATOR_POLICY] = operator.definition[key]
            if policy is not None and key in policy.definition:
                offers[POLICY] = policy.definition[key]
            winners = [source for source, offer in offers.items() if applies and offer == value]
            settings.append(Setting(key, offers, winners[0] if winners else None))
        return settings

    def options(self, name: str, own: Table) -> QueueOptions:
        """For a queue with this name and these arguments of its own."""
        return options_for(self.effective_arguments(name, queue_type(own), own))

    def apply_to_exchange(self, exchange: Exchange) -> None:
        if exchange.name:
            arguments = self.effective_arguments(exchange.name, _EXCHANGE, exchange.arguments)
            exchange.alternate = rules.text(arguments, "alternate-exchange")
            self._vhost.announce(exchange)

    def refresh(self, component: str, name: str) -> None:
        """Follow a change to one policy, which can affect only what it matched or now matches."""
        vhost, ranked = self._vhost, self._ranked[component]
        versions = [policy for policy in ranked if policy.name == name]
        if versions:
            ranked.remove(versions[0])
        values = vhost.parameters.of(component)
        if name in values:
            versions.append(Policy(name, values[name]))
            insort(ranked, versions[-1], key=lambda policy: policy.rank())
        for exchange in vhost.exchanges.values():
            if any(policy.pattern.search(exchange.name) for policy in versions):
                self.apply_to_exchange(exchange)
        vhost.routes.forget()
        vhost.scheduler.start(self._refresh_queues(versions))

    def _refresh_queues(self, versions: list[Policy]) -> Iterator[None]:
        """Queues that are alike share the work."""
        shared: dict[tuple[object, str], QueueOptions] = {}
        scheduler = self._vhost.scheduler
        self._vhost.parameters.hold_saves()
        for queue in scheduler.each(list(self._vhost.queues.values()), costs.PATTERN):
            if queue is None:
                yield
            elif not queue.deleted and any(each.pattern.search(queue.name) for each in versions):
                name, target = queue.name, queue.type.name
                sort = self.matching(name, target), repr(queue.arguments)
                if sort not in shared:
                    shared[sort] = self.options(name, queue.arguments)
                if self._vhost.shared.events.listener is not None:
                    self._tell_of_policy(queue, versions)
                queue.change_options(shared[sort])
                self._vhost.announce(queue)
                scheduler.budget -= costs.DEFINITION
        self._vhost.parameters.release_saves()

    def _tell_of_policy(self, queue: Queue, versions: list[Policy]) -> None:
        if not any(queue.type.name in each.targets for each in versions):
            return
        policy, operator = self.matching(queue.name, queue.type.name)
        if policy is None and operator is None:
            queue_event("queue.policy.cleared", queue)
        else:
            details: Table = {
                "policy": policy.name if policy else "",
                "operator_policy": operator.name if operator else "",
                "effective_policy_definition": self.definition(queue.name, queue.type.name),
            }
            queue_event("queue.policy.updated", queue, details)


def _check_policy(vhost: VirtualHost, name: str, value: object) -> None:
    if isinstance(value, dict) and isinstance(value.get("pattern"), str):
        check_pattern(value["pattern"])
    definition = Policy(name, value).definition
    if not definition:
        raise precondition_failed(_INCOMPLETE)
    if len([key for key in _FEDERATION_KEYS if key in definition]) > 1:
        raise precondition_failed(f"a policy may set only one of {', '.join(_FEDERATION_KEYS)}")
    for key, setting in definition.items():
        if key in _FEDERATION_KEYS:
            rules.check_arguments({key: rules.STRING}, {key: setting}, f"policy '{name}'")
            if key == "federation-upstream-pattern":
                check_pattern(str(setting))
        elif key in KEYS:
            rule = _rule(KEYS[key].argument)
            rules.check_arguments({key: rule}, {key: setting}, f"policy '{name}'")
        elif key not in _TUNING_KEYS:
            raise precondition_failed(f"'{key}' is not a recognised policy setting")
    _check_delayed_retry(definition)


def _check_delayed_retry(definition: Table) -> None:
    least_ms = rules.number(definition, "delayed-retry-min")
    if definition.get("delayed-retry-type", "disabled") != "disabled" and least_ms == rules.UNSET:
        raise precondition_failed("a policy that sets delayed-retry-type needs delayed-retry-min")
    if rules.number(definition, "delayed-retry-max", least_ms) < least_ms:
        raise precondition_failed("delayed-retry-max cannot be less than delayed-retry-min")


def _check_operator_policy(vhost: VirtualHost, name: str, value: object) -> None:
    _check_policy(vhost, name, value)
    for key in Policy(name, value).definition:
        if key in _FEDERATION_KEYS or (key in KEYS and KEYS[key].overrule is None):
            raise precondition_failed(f"an operator policy cannot set '{key}'")


def _policy_changed(vhost: VirtualHost, name: str) -> None:
    vhost.policies.refresh(POLICY, name)


def _operator_policy_changed(vhost: VirtualHost, name: str) -> None:
    vhost.policies.refresh(OPERATOR_POLICY, name)


COMPONENTS: Final = {
    POLICY: Component(_check_policy, _policy_changed, event="policy"),
    OPERATOR_POLICY: Component(
        _check_operator_policy, _operator_policy_changed, event="operator.policy"
    ),
}
