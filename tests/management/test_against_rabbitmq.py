"""The same requests to a real RabbitMQ and to Leveret, and definitions moved between them."""

from contextlib import closing
from functools import partial

import pytest

from support.amqp_client import Connection, unique
from support.cluster import patiently

pytestmark = pytest.mark.rabbitmq

MESSAGE = {"properties": {"priority": 1}, "payload": "订单", "payload_encoding": "string"}


def furnishing(name):
    """A virtual host and a user of this name, and some of everything."""
    ttl = {"message-ttl": 60_000}
    return [
        ("PUT", f"vhosts/{name}", {"description": "a shop"}),
        ("PUT", f"users/{name}", {"password": "pass wörd", "tags": "management"}),
        ("PUT", f"permissions/{name}/{name}", {"configure": "^a", "write": ".*", "read": ""}),
        ("PUT", f"topic-permissions/{name}/{name}", {"exchange": "x", "write": "a", "read": "b"}),
        ("PUT", f"vhost-limits/{name}/max-queues", {"value": 7}),
        ("PUT", f"exchanges/{name}/x", {"type": "topic", "durable": True}),
        ("PUT", f"queues/{name}/q", {"durable": True, "arguments": {"x-max-length": 5}}),
        ("PUT", f"queues/{name}/qq", {"durable": True, "arguments": {"x-queue-type": "quorum"}}),
        ("POST", f"bindings/{name}/e/x/q/q", {"routing_key": "a.#"}),
        ("POST", f"bindings/{name}/e/x/e/amq.fanout", {}),
        ("PUT", f"policies/{name}/p", {"pattern": "^q$", "definition": ttl, "priority": 2}),
        ("PUT", f"operator-policies/{name}/o", {"pattern": "^q$", "definition": ttl}),
    ]


def looking(name):
    paths = [
        "permissions/{0}/{0}",
        "topic-permissions/{0}/{0}",
        "vhost-limits/{0}",
        "policies/{0}",
        "operator-policies/{0}",
        "bindings/{0}/e/x/q/q",
        "exchanges/{0}/x/bindings/source?sort=destination",
        "queues/{0}/q/bindings",
        "exchanges/{0}?columns=name,type,durable,internal,auto_delete,arguments",
        "queues/{0}?page=1&page_size=1&columns=name,type,durable,exclusive,arguments",
        "users/{0}?columns=name,tags,hashing_algorithm",
    ]
    return [("GET", path.format(name), None) for path in paths]


def replies(api, requests):
    """The reasons for refusals are worded differently."""
    answers = [(request[:2], api.request(*request)) for request in requests]
    return [(what, a.status, a.body if a.status < 400 else a.body["error"]) for what, a in answers]


def test_replies_are_the_same(api, reference):
    name = unique("v")
    get = {"count": 2, "ackmode": "ack_requeue_false", "encoding": "auto"}
    requests = [
        *furnishing(name),
        *furnishing(name),
        *looking(name),
        ("POST", f"exchanges/{name}/x/publish", MESSAGE | {"routing_key": "a.b"}),
        ("POST", f"exchanges/{name}/x/publish", MESSAGE | {"routing_key": "b"}),
        ("POST", f"queues/{name}/q/get", get),
        ("PUT", f"queues/{name}/q", {"durable": False}),
        ("PUT", f"queues/{name}/amq.mine", {}),
        ("GET", f"queues/{name}/absent", None),
        ("GET", f"queues/{name}?page=3", None),
        ("GET", f"aliveness-test/{name}", None),
        ("GET", "health/checks/virtual-hosts", None),
        ("DELETE", f"bindings/{name}/e/x/q/q/a.%2523", None),
        ("DELETE", f"queues/{name}/q/contents", None),
        ("DELETE", f"queues/{name}/q", None),
        ("DELETE", f"queues/{name}/q", None),
        ("DELETE", f"users/{name}", None),
        ("DELETE", f"vhosts/{name}", None),
    ]
    assert replies(api, requests) == replies(reference, requests)


def test_protection_is_answered_the_same(api, reference):
    if "protected_from_deletion" not in reference.get("vhosts/%2F"):
        pytest.skip("this RabbitMQ is too old to protect a virtual host")
    name = unique("v")
    vhost, user = f"vhosts/{name}", f"users/{name}"
    look = ("GET", f"{vhost}?columns=protected_from_deletion", None)
    on, off = ((method, f"{vhost}/deletion/protection", None) for method in ("POST", "DELETE"))
    refused = [("DELETE", vhost, None), ("PUT", user, {"tags": ""}), ("DELETE", user, None)]
    protecting = [
        *(on, off, ("PUT", vhost, {"protected_from_deletion": True}), look, on, on, look),
        ("PUT", vhost, {"protected_from_deletion": False}),
        ("PUT", user, {"password": "p", "tags": "protected"}),
    ]
    assert replies(api, protecting) == replies(reference, protecting)
    for request in refused:
        ours, theirs = api.request(*request), reference.request(*request)
        assert (ours.status, ours.body) == (theirs.status, theirs.body)
    freeing = [off, off, look, ("DELETE", vhost, None)]
    assert replies(api, freeing) == replies(reference, freeing)


@pytest.mark.parametrize("direction", ["from RabbitMQ", "to RabbitMQ"])
def test_definitions_move_with_their_passwords(daemon, api, rabbitmq, reference, direction):
    name = unique("v")
    source, target, port = reference, api, daemon.port
    if direction == "to RabbitMQ":
        source, target, port = api, reference, rabbitmq.port
    for request in furnishing(name):
        assert source.request(*request).status < 300
    target.post("definitions", source.get("definitions"))
    assert replies(target, looking(name)) == replies(source, looking(name))
    Connection(f"amqp://{name}:pass%20w%C3%B6rd@127.0.0.1:{port}/{name}").handshake().close()


def test_samples_have_the_same_shape(rabbitmq, reference, api):
    name, kinds = unique("q"), ("lengths", "msg_rates", "data_rates", "node_stats")

    def shape(client, path, figure, kind):
        details = client.get(f"{path}?{kind}_age=60&{kind}_incr=5")
        for key in figure.split("."):
            details = details[0] if key == "0" else details.get(key, {})
        samples = details.get("samples", [])
        if len(samples) < 3:
            return None
        newest, second = samples[:2]
        step_ms = newest["timestamp"] - second["timestamp"]
        return sorted(details), sorted(newest), step_ms, newest["timestamp"] % step_ms

    for client in (reference, api):
        client.put(f"queues/%2F/{name}", {"durable": True})
        client.post("exchanges/%2F/amq.default/publish", MESSAGE | {"routing_key": name})
    figures = [
        (f"queues/%2F/{name}", "messages_details"),
        ("overview", "message_stats.publish_details"),
        ("vhosts/%2F", "recv_oct_details"),
        ("nodes", "0.mem_used_details"),
    ]
    with closing(Connection(rabbitmq.url).handshake()):
        for (path, figure), kind in zip(figures, kinds, strict=True):
            probes = [partial(shape, client, path, figure, kind) for client in (reference, api)]
            theirs, ours = (patiently(probe, figure) for probe in probes)
            assert ours == theirs
    too_many = "overview?lengths_age=501&lengths_incr=1"
    assert {each.request("GET", too_many).status for each in (reference, api)} == {400}
