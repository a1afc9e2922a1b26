"""RabbitMQ's feature flags and deprecated features, as far as they name what a client can use."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from leveret.broker.definitions.exporting import Json
from leveret.broker.engine.vhosts.policies import OPERATOR_POLICY, POLICY
from leveret.broker.management.api.connections import connections
from leveret.broker.management.http.call import Call
from leveret.broker.management.http.listing import rows
from leveret.broker.management.http.replies import bad_request
from leveret.broker.management.http.routes import ApiRoutes, Level
from leveret.broker.management.monitoring.monitor import queues_of
from leveret.broker.management.pacing import paced

routes = ApiRoutes()

_PROVIDER = {"provided_by": "leveret", "doc_url": ""}
_FLAGS = {
    "detailed_queues_endpoint": "The route /api/queues/detailed",
    "drop_unroutable_metric": "Counts of unroutable messages that were dropped",
    "empty_basic_get_metric": "Counts of gets that found nothing",
    "implicit_default_bindings": "Each queue is bound to the default exchange by its name",
    "quorum_queue": "Queues of the type quorum",
    "rabbit_exchange_type_local_random": "Exchanges of the type x-local-random",
    "stream_filtering": "Consuming from a stream with x-stream-filter",
    "stream_queue": "Queues of the type stream",
    "user_limits": "Limits on a user's connections and channels",
    "virtual_host_metadata": "Descriptions, tags and default queue types of virtual hosts",
}
"""None can be turned off. RabbitMQ's other flags concern its own nodes and files."""


class _Deprecated(NamedTuple):
    about: str
    is_used: Callable[[Call], Awaitable[bool]]
    is_removed: bool = False


async def _has_transient_queue(call: Call) -> bool:
    async for queue in paced(queues_of(call.vhosts())):
        if not queue.durable and queue.owner is None:
            return True
    return False


async def _has_global_prefetch(call: Call) -> bool:
    async for connection in paced(await connections(call)):
        if any(channel.deliveries.global_prefetch.count for channel in connection.list_channels()):
            return True
    return False


async def _has_master_locator(call: Call) -> bool:
    async for queue in paced(queues_of(call.vhosts())):
        if "x-queue-master-locator" in queue.arguments:
            return True
    return await _has_policy_key(call, "queue-master-locator")


async def _has_policy_key(call: Call, key: str) -> bool:
    async for vhost in paced(call.vhosts()):
        for component in (POLICY, OPERATOR_POLICY):
            policies = vhost.parameters.of(component).values()
            if any(isinstance(each, dict) and key in each["definition"] for each in policies):
                return True
    return False


_DEPRECATED = {
    "classic_queue_mirroring": _Deprecated(
        "Policies with ha-mode, which has no effect",
        lambda call: _has_policy_key(call, "ha-mode"),
        is_removed=True,
    ),
    "global_qos": _Deprecated("A prefetch limit for a whole channel", _has_global_prefetch),
    "queue_master_locator": _Deprecated("The old name of the leader locator", _has_master_locator),
    "transient_nonexcl_queues": _Deprecated(
        "Queues that are neither durable nor exclusive", _has_transient_queue
    ),
}


@routes.get("/api/feature-flags", Level.MANAGEMENT)
async def list_flags(call: Call) -> object:
    always = {"state": "enabled", "stability": "required", **_PROVIDER}
    return await rows(call, [{"name": name, "desc": _FLAGS[name], **always} for name in _FLAGS])


@routes.put("/api/feature-flags/{name}/enable", Level.ADMINISTRATOR)
async def enable_flag(call: Call) -> None:
    if call.path["name"] not in _FLAGS:
        raise bad_request(f"unsupported feature flag '{call.path['name']}'")


@routes.get("/api/deprecated-features", Level.MANAGEMENT)
async def list_deprecated(call: Call) -> object:
    return await rows(call, map(_describe, _DEPRECATED))


@routes.get("/api/deprecated-features/used", Level.MANAGEMENT)
async def list_deprecated_in_use(call: Call) -> object:
    """In the virtual hosts and connections that the user can see."""
    used = [name for name, feature in _DEPRECATED.items() if await feature.is_used(call)]
    return await rows(call, map(_describe, used))


def _describe(name: str) -> Json:
    feature = _DEPRECATED[name]
    return {
        "name": name,
        "desc": feature.about,
        "deprecation_phase": "removed" if feature.is_removed else "permitted_by_default",
        "state": "denied" if feature.is_removed else "permitted",
        **_PROVIDER,
    }
