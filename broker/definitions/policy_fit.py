"""Where a policy from RabbitMQ would cost messages here.

RabbitMQ passes over a whole policy for a queue whose type does not take one of its keys, and goes
on to the next. Leveret applies the keys that fit.
"""

from leveret.broker.engine.arguments.queue_types import CLASSIC, QUORUM, STREAM
from leveret.broker.engine.vhosts.policies import OPERATOR_POLICY, POLICY, Policy
from leveret.broker.engine.vhosts.vhost import VirtualHost
from leveret.protocol.content.errors import precondition_failed

_LIMITS = {"expires", "max-length", "message-ttl"}
_OF_CLASSIC = {"queue-master-locator", "queue-mode", "ha-mode", "ha-params", "ha-sync-mode"}
_OF_CLASSIC |= {"ha-promote-on-failure", "ha-promote-on-shutdown"}
_OF_QUORUM = {"dead-letter-strategy", "delivery-limit", "target-group-size"}
_OF_QUORUM |= {"max-in-memory-bytes", "max-in-memory-length"}
_OF_STREAMS = {"initial-cluster-size", "max-age", "stream-max-segment-size-bytes"}
_NOT_OF_STREAMS = _LIMITS | {"dead-letter-exchange", "dead-letter-routing-key", "overflow"}

_UNFIT = {
    CLASSIC: _OF_QUORUM | _OF_STREAMS,
    QUORUM: _OF_CLASSIC | _OF_STREAMS,
    STREAM: _OF_CLASSIC | _OF_QUORUM | _NOT_OF_STREAMS,
}
_DISCARDING = {
    CLASSIC: _LIMITS | {"max-length-bytes"},
    QUORUM: _LIMITS | {"max-length-bytes", "delivery-limit"},
    STREAM: {"max-age", "max-length-bytes"},
}


def check_policies(vhost: VirtualHost, queue: str, kind: str) -> None:
    """Raises ChannelError if one would drop messages, or hide another, as it did not before."""
    for component in (POLICY, OPERATOR_POLICY):
        policy = vhost.policies.match(component, queue, kind)
        if policy is None or not (unfit := policy.definition.keys() & _UNFIT[kind]):
            continue
        if discarding := policy.definition.keys() & _DISCARDING[kind]:
            effect = f"its {min(discarding)} would apply"
        elif hidden := _fitting(vhost, component, queue, kind):
            effect = f"it would hide '{hidden}'"
        else:
            continue
        raise precondition_failed(
            f"RabbitMQ applies no {component.replace('_', ' ')} with {min(unfit)} to a {kind} "
            f"queue, but here '{policy.name}' matches this one and {effect}; narrow its apply-to "
            "or its pattern, or remove that key"
        )


def _fitting(vhost: VirtualHost, component: str, queue: str, kind: str) -> str | None:
    for name, value in vhost.parameters.of(component).items():
        policy = Policy(name, value)
        fits = kind in policy.targets and not policy.definition.keys() & _UNFIT[kind]
        if fits and policy.pattern.search(queue):
            return name
    return None
