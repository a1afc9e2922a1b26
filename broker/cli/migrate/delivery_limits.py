"""Keeping a delivery limit on RabbitMQ from dropping the messages that are under way.

When a shovel's connection ends, a quorum queue counts a failed delivery for each message that it
had sent, and drops one that was at its limit. So such a queue is moved only if its dead letters are
sure to reach another queue, or once a policy has lifted its limit. Policies do not add up, so that
one is a copy of the policy that it hides. No policy can lift a limit that is an argument.
"""

import json
import re
from collections import defaultdict
from typing import Any

import click

from leveret.broker.cli.migrate.source import (
    OWN_PREFIX,
    QueueId,
    Queues,
    Source,
    is_temporary,
    setting,
    short_hash,
)

_KEY = "delivery-limit"
_DEFAULT = 20
_LIFTED = 1_000_000_000
"""With -1, RabbitMQ would put a message that comes back behind all the others."""
_COLLECTIONS = {"policy": "policies", "operator_policy": "operator-policies"}
"""By the field in which a queue names its own."""
_POLICY_COLUMNS = "vhost,name,policy,operator_policy,effective_policy_definition"
_NAMES_PER_POLICY = 50
"""RabbitMQ bounds the size of a pattern."""

_FIXED = (
    "its x-delivery-limit could drop a message if the link broke; on RabbitMQ, let its consumers "
    "empty it, or give it a fanout dead-letter exchange with a queue that has no length limit"
)


class DeliveryLimits:
    def __init__(self, old: Source) -> None:
        self._old = old
        self._prefix = f"{OWN_PREFIX}{old.tag}-"

    def at_risk(self, there: Queues) -> Queues:
        """Those that could drop a message, with the policies that they have at this moment."""
        if not any(queue["type"] == "quorum" for queue in there.values()):
            return {}
        # The statistics that `there` has are seconds old.
        fresh = self._old.get("queues", disable_stats="true", columns=_POLICY_COLUMNS)
        policies = {QueueId(each["vhost"], each["name"]): each for each in fresh}
        there = {key: queue | policies.get(key, {}) for key, queue in there.items()}
        limited = {key: queue for key, queue in there.items() if _is_limited(queue)}
        if all(setting(queue, "dead-letter-exchange") is None for queue in limited.values()):
            return limited
        routes = _SureRoutes(self._old, there)
        return {key: queue for key, queue in limited.items() if not routes.keep_dead_letters(key)}

    def lift(self, there: Queues, wanted: Queues) -> dict[QueueId, str]:
        """Make the `wanted` safe to move, and say why each of those that still are not."""
        risky = {key: queue for key, queue in self.at_risk(there).items() if key in wanted}
        why = "RabbitMQ does not yet report that its delivery limit is lifted"
        # An older RabbitMQ names a queue's policies only once it has statistics.
        if due := {k: q for k, q in risky.items() if "policy" in q and not has_fixed_limit(q)}:
            try:
                for field in _COLLECTIONS:
                    self._hide(field, due)
            except click.ClickException as error:  # Some sites forbid changes to operator policies.
                why = f"RabbitMQ refuses to lift its delivery limit: {error.message}"
            risky = {key: queue for key, queue in self.at_risk(there).items() if key in wanted}
        return {key: _FIXED if has_fixed_limit(q) else why for key, q in risky.items()}

    def restore(self) -> None:
        """Call it once no message is under way."""
        for collection in _COLLECTIONS.values():
            for policy in self._old.filtered(collection):
                if policy["name"].startswith(self._prefix):
                    self._old.delete(collection, policy["vhost"], policy["name"])

    def _hide(self, field: str, queues: Queues) -> None:
        """An ordinary policy is enough, unless an operator policy sets the limit."""
        collection = _COLLECTIONS[field]
        policies = {(each["vhost"], each["name"]): each for each in self._old.get(collection)}
        priority = 1 + max((each["priority"] for each in policies.values()), default=0)
        alike = defaultdict(list)
        for key, queue in queues.items():
            alike[key.vhost, queue[field]].append(re.escape(key.name))
        for (vhost, name), names in alike.items():
            hidden = policies.get((vhost, name), {}).get("definition", {})
            if field == "operator_policy" and _KEY not in hidden:
                continue
            definition = hidden | {_KEY: _LIFTED}
            for first in range(0, len(names), _NAMES_PER_POLICY):
                pattern = f"^(?:{'|'.join(names[first : first + _NAMES_PER_POLICY])})$"
                body = {"pattern": pattern, "apply-to": "queues", "definition": definition}
                own_name = self._prefix + short_hash(json.dumps(body))
                self._old.put(collection, vhost, own_name, body=body | {"priority": priority})


class _SureRoutes:
    """Those that a dead letter takes whatever its own routing key and headers."""

    def __init__(self, old: Source, there: Queues) -> None:
        self._there = there
        exchanges = old.get("exchanges", disable_stats="true", columns="vhost,name,type")
        self._types = {(each["vhost"], each["name"]): each["type"] for each in exchanges}
        self._bindings = defaultdict(list)
        for each in old.get("bindings"):
            if each["destination_type"] == "queue":
                self._bindings[each["vhost"], each["source"]].append(each)

    def keep_dead_letters(self, key: QueueId) -> bool:
        queue = self._there[key]
        exchange = key.vhost, setting(queue, "dead-letter-exchange")
        kind, routing_key = self._types.get(exchange), setting(queue, "dead-letter-routing-key")
        keys = {"direct": [routing_key], "topic": [routing_key, "#"]}.get(str(kind), [])
        return any(
            _keeps_all(self._there.get(QueueId(key.vhost, each["destination"])))
            for each in self._bindings[exchange]
            if each["destination"] != key.name and (kind == "fanout" or each["routing_key"] in keys)
        )


def has_fixed_limit(queue: Any) -> bool:
    return _binds((queue["arguments"] or {}).get(f"x-{_KEY}"))


def _is_limited(queue: Any) -> bool:
    if queue["type"] != "quorum":
        return False
    if "effective_policy_definition" not in queue:
        return True
    own = (queue["arguments"] or {}).get(f"x-{_KEY}")
    given = (queue["effective_policy_definition"] or {}).get(_KEY)
    return any(map(_binds, [each for each in (own, given) if isinstance(each, int)] or [_DEFAULT]))


def _binds(limit: object) -> bool:
    return isinstance(limit, int) and 0 <= limit < _LIFTED


def _keeps_all(queue: Any) -> bool:
    if queue is None or is_temporary(queue):
        return False
    return all(setting(queue, key) is None for key in ("max-length", "max-length-bytes"))
