"""Putting each of RabbitMQ's built-in features to use, through its HTTP API."""

import hashlib
from base64 import b64encode

from support.rabbitmq import PLUGINS as USUAL_PLUGINS

PLUGINS = (
    *USUAL_PLUGINS,
    "rabbitmq_event_exchange",
    "rabbitmq_random_exchange",
    "rabbitmq_recent_history_exchange",
)

_SALT = b"salt"
_LOCATORS = ("client-local", "balanced", "random", "least-leaders", "min-masters")
_DEAD_LETTERS = {"dead-letter-exchange": "fanout", "dead-letter-routing-key": "dead"}
_LIMITS = {"max-length": 100, "max-length-bytes": 10**6, "message-ttl": 10**7, "expires": 10**9}
_IN_MEMORY = {"max-in-memory-length": 10, "max-in-memory-bytes": 1000}
_CLASSIC = _DEAD_LETTERS | _LIMITS | {"queue-mode": "lazy", "queue-version": 2}
_CLASSIC |= {"overflow": "reject-publish-dlx", "consumer-timeout": 600_000}
_QUORUM = _DEAD_LETTERS | _LIMITS | _IN_MEMORY | {"delivery-limit": 5}
_QUORUM |= {"overflow": "reject-publish", "dead-letter-strategy": "at-least-once"}
_STREAM = {"max-age": "7D", "max-length-bytes": 10**9, "initial-cluster-size": 1}
_STREAM |= {"stream-max-segment-size-bytes": 10**7, "stream-filter-size-bytes": 32}


def _arguments(kind, keys, **more):
    named = {f"x-{key}": value for key, value in keys.items()}
    return named | {"x-queue-type": kind} | {k.replace("_", "-"): v for k, v in more.items()}


_QUEUES = {
    "plain": {},
    "classic": _arguments("classic", _CLASSIC, x_max_priority=5, x_single_active_consumer=True),
    "quorum": _arguments(
        "quorum", _QUORUM, x_quorum_initial_group_size=1, x_quorum_target_group_size=1
    ),
    "unlimited": _arguments("quorum", {"delivery-limit": -1}),
    "stream": _arguments("stream", _STREAM),
    "odd": {"ratio": 0.5, "list": [1, "two", []], "table": {"empty": {}}, "死信": True},
    **{f"led-{each}": {"x-queue-leader-locator": each} for each in _LOCATORS},
    **{f"mastered-{each}": {"x-queue-master-locator": each} for each in _LOCATORS},
    **{
        f"quorum-{each}": _arguments("quorum", {"queue-leader-locator": each}) for each in _LOCATORS
    },
    **{f"governed-{kind}": _arguments(kind, {}) for kind in ("classic", "quorum", "stream")},
}
_EXCHANGES = {
    "direct": {"alternate-exchange": "fanout"},
    "fanout": {},
    "headers": {},
    "topic": {},
    "x-consistent-hash": {"hash-header": "customer"},
    "x-local-random": {},
    "x-random": {},
    "x-recent-history": {"x-recent-history-length": 5},
}
_BINDINGS = (
    ("direct/q/plain", "key", {}),
    ("direct/e/topic", "order.new", {}),
    ("topic/q/quorum", "order.*", {}),
    ("topic/q/stream", "#", {}),
    ("headers/q/classic", "", {"x-match": "any-with-x", "x-region": "east", "size": 3}),
    ("x-consistent-hash/q/plain", "10", {}),
    ("x-local-random/q/plain", "", {}),
    ("x-random/q/plain", "", {}),
    ("x-recent-history/q/plain", "", {}),
    ("amq.topic/e/internal", "audit.#", {}),
    ("internal/q/odd", "", {}),
    ("amq.rabbitmq.trace/q/odd", "#", {}),
)
_POLICIES = {
    "classic": ("^governed", "classic_queues", _CLASSIC),
    "quorum": ("^governed", "quorum_queues", _QUORUM | {"target-group-size": 1}),
    "stream": ("^governed", "streams", _STREAM | {"queue-leader-locator": "least-leaders"}),
    "alternate": ("^(?!amq\\.)head", "exchanges", {"alternate-exchange": "fanout"}),
    "by-name": ("^topic$", "exchanges", {"federation-upstream": "east"}),
    "by-pattern": ("^direct$", "all", {"federation-upstream-pattern": "^ea"}),
    "by-set": ("^plain$", "queues", {"federation-upstream-set": "both"}),
    # Not for a governed queue. RabbitMQ cannot merge a policy's locator with an operator policy's,
    # and the queue crashes when it first reports its statistics.
    "located": ("^odd$", "classic_queues", {"queue-master-locator": "min-masters"}),
}
_HALVES = {key: limit // 2 for key, limit in _LIMITS.items()} | {"overflow": "drop-head"}
_CEILINGS = {
    "classic_queues": _HALVES | {"queue-version": 2, "queue-master-locator": "client-local"},
    "quorum_queues": _HALVES | _IN_MEMORY | {"delivery-limit": 3, "target-group-size": 1},
    "streams": {"max-length-bytes": 10**8},
}

_HERE, _THERE = "amqp:///shop", "amqp:///east"
_SECURE = (
    "amqps://app:secret@rabbitmq.invalid/east?verify=verify_none&server_name_indication=disable"
    "&depth=2&heartbeat=5&connection_timeout=5000&channel_max=8&frame_max=8192"
    "&customize_hostname_check=https&auth_mechanism=external&auth_mechanism=plain"
)
_UPSTREAMS = {
    "east": {
        "uri": _THERE,
        "exchange": "amq.topic",
        "queue": "plain",
        "consumer-tag": "fed",
        "prefetch-count": 10,
        "reconnect-delay": 5,
        "max-hops": 2,
        "ack-mode": "on-publish",
        "expires": 3_600_000,
        "message-ttl": 60_000,
        "trust-user-id": True,
        "resource-cleanup-mode": "never",
        "queue-type": "quorum",
        "bind-nowait": True,
        "channel-use-mode": "single",
    },
    "spare": {"uri": _THERE},
    "unused": {"uri": [_SECURE]},  # No policy names it, so nothing connects to it.
}
_SHOVELS = {
    "from-the-form": {
        "src-protocol": "amqp091",
        "src-uri": _HERE,
        "src-queue": "outbox",
        "dest-protocol": "amqp091",
        "dest-uri": _HERE,
        "dest-queue": "inbox",
        "src-queue-args": {},
        "dest-queue-args": {},
        "src-consumer-args": {},
        "dest-publish-properties": {},
        "src-delete-after": "never",
        "ack-mode": "on-confirm",
    },
    "in-full": {
        "src-uri": [_HERE],
        "src-queue": "full-out",
        "src-prefetch-count": 5,
        "src-queue-args": {"x-queue-type": "quorum"},
        "src-consumer-args": {"x-priority": 1},
        "dest-uri": [_HERE],
        "dest-exchange": "direct",
        "dest-exchange-key": "key",
        "dest-add-forward-headers": True,
        "dest-add-timestamp-header": True,
        "dest-publish-properties": {"delivery_mode": 2, "content_type": "text/plain"},
        "src-delete-after": 1000,
        "reconnect-delay": 3,
        "dest-predeclared": True,
    },
    "old-names": {
        "src-uri": _THERE,
        "src-exchange": "amq.topic",
        "src-exchange-key": "#",
        "dest-uri": _HERE,
        "dest-queue": "inbox",
        "prefetch-count": 5,
        "delete-after": "never",
        "add-forward-headers": True,
        "add-timestamp-header": True,
        "publish-properties": {},
    },
    "local": {
        "src-protocol": "local",
        "src-uri": _HERE,
        "src-queue": "local-out",
        "dest-protocol": "local",
        "dest-uri": _HERE,
        "dest-queue": "inbox",
    },
}


def use_every_feature(api):
    _add_access(api)
    for name, arguments in _QUEUES.items():
        api.put(f"queues/shop/{name}", {"durable": True, "arguments": arguments})
    api.put("queues/shop/passing", {"durable": False, "auto_delete": True})
    api.put("queues/east/plain", {"durable": True})
    for kind, arguments in _EXCHANGES.items():
        api.put(f"exchanges/shop/{kind}", {"type": kind, "durable": True, "arguments": arguments})
    api.put("exchanges/shop/internal", {"type": "fanout", "durable": True, "internal": True})
    for ends, key, arguments in _BINDINGS:
        api.post(f"bindings/shop/e/{ends}", {"routing_key": key, "arguments": arguments})
    api.put("queues/%2F/events", {"durable": True})
    api.post("bindings/%2F/e/amq.rabbitmq.event/q/events", {"routing_key": "user.#"})
    _add_parameters(api)
    _add_policies(api)


def _add_access(api):
    shop = {"description": "The shop", "tags": "live,eu", "default_queue_type": "classic"}
    api.put("vhosts/shop", shop)
    api.put("vhosts/east", {"default_queue_type": "quorum"})
    api.post("vhosts/shop/deletion/protection")
    api.put("vhost-limits/shop/max-queues", {"value": 500})
    api.put("vhost-limits/shop/max-connections", {"value": -1})
    api.add_user("clerk", "management,policymaker,monitoring,impersonator,own", "shop", "^(?!amq)")
    api.put("topic-permissions/shop/clerk", {"exchange": "topic", "write": "^order", "read": ""})
    api.put("user-limits/clerk/max-connections", {"value": 10})
    api.put("user-limits/clerk/max-channels", {"value": 100})
    api.put("users/certified", {"password_hash": "", "tags": ""})
    for name in ("md5", "sha512"):  # Each is its own password.
        salted = _SALT + hashlib.new(name, _SALT + name.encode()).digest()
        hashed = {"password_hash": b64encode(salted).decode(), "tags": "management"}
        api.put(f"users/{name}", hashed | {"hashing_algorithm": f"rabbit_password_hashing_{name}"})


def _add_parameters(api):
    api.put("cluster-name", {"name": "west"})
    api.put("global-parameters/owners", {"value": {"team": ["a", "b"], "none": {}}})
    for name, value in _UPSTREAMS.items():
        api.put(f"parameters/federation-upstream/shop/{name}", {"value": value})
    both = [{"upstream": "east", "max-hops": 1}, {"upstream": "spare"}]
    api.put("parameters/federation-upstream-set/shop/both", {"value": both})
    api.put("parameters/federation-upstream-set/shop/none", {"value": []})
    for name, value in _SHOVELS.items():
        api.put(f"parameters/shovel/shop/{name}", {"value": value})


def _add_policies(api):
    for priority, (name, (pattern, target, definition)) in enumerate(_POLICIES.items()):
        policy = {"pattern": pattern, "apply-to": target, "definition": definition}
        api.put(f"policies/shop/{name}", policy | {"priority": priority - 1})
    for target, definition in _CEILINGS.items():
        ceiling = {"pattern": "^governed", "apply-to": target, "definition": definition}
        api.put(f"operator-policies/shop/{target}", ceiling)
