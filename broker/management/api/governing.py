"""What a policy governs, and which of its values give way to an argument or an operator policy."""

from operator import attrgetter

from leveret.broker.definitions.exporting import Json, to_json
from leveret.broker.engine.core.resource import Resource
from leveret.broker.engine.queues.queue import Queue
from leveret.broker.engine.vhosts.policies import POLICY, Policies, Policy
from leveret.broker.engine.vhosts.vhost import host_of
from leveret.broker.management.http.call import Call
from leveret.broker.management.http.listing import listing, vhost_in_view
from leveret.broker.management.pacing import paced


async def matches(call: Call, component: str, policy: Policy) -> object:
    """A listing of all that it matches. Those that it governs come first."""
    vhost = call.vhost()
    policies = vhost.policies.supposing(component, policy)
    resources: list[Resource] = [*vhost.queues.values(), *vhost.exchanges.values()]
    winners: dict[Resource, Policy] = {}
    async for each in paced(sorted(resources, key=attrgetter("name"))):
        if each.name and _target(each) in policy.targets and policy.pattern.search(each.name):
            winners[each] = policies.match(component, each.name, _target(each)) or policy

    def describe(resource: Resource) -> Json:
        is_governed = winners[resource] is policy
        settings = _settings(policies, resource) if is_governed else []
        return {
            "kind": resource.kind,
            "name": resource.name,
            "outranked_by": None if is_governed else winners[resource].name,
            "policy_settings": [each for each in settings if component in each["offers"]],
        }

    return await listing(call, sorted(winners, key=lambda e: winners[e] is not policy), describe)


def policy_settings(resource: Resource) -> list[Json]:
    """No policy applies to the default exchange."""
    return _settings(host_of(resource).policies, resource) if resource.name else []


def other_names(call: Call, resource: Resource) -> list[str | None]:
    """Those that a list shows of a queue or an exchange, for a search."""
    vhost = vhost_in_view(call, resource.vhost)
    if not resource.name:
        return [vhost, "amq.default"]
    policy = host_of(resource).policies.match(POLICY, resource.name, _target(resource))
    return [vhost, None if policy is None else policy.name]


def _target(resource: Resource) -> str:
    return resource.type.name if isinstance(resource, Queue) else "exchange"


def _settings(policies: Policies, resource: Resource) -> list[Json]:
    settings = policies.settings(resource.name, _target(resource), resource.arguments)
    return [{"key": e.key, "offers": to_json(e.offers), "winner": e.winner} for e in settings]
