"""Every route that changes something leaves an entry in the audit log.

A new route fails here until it is in one of the two tables.
"""

import re
from typing import NamedTuple
from urllib.parse import quote
from urllib.request import urlopen

import pytest

from leveret.broker.links.pauses import PAUSE_AT_START
from leveret.broker.management.app import ROUTES
from support.amqp_client import eventually
from support.ports import free_ports

SECRET = "hunter2"
RIGHTS = dict.fromkeys(("configure", "write", "read"), ".*")
POLICY = {"pattern": "^none$", "definition": {"max-length": 1}}
USER = {"password": SECRET, "tags": ""}
NAMES = {"vhost": "v", "user": "u", "queue": "q", "exchange": "x", "name": "p", "key": "k"}
NAMES |= {"limit": "max-connections", "component": "federation-upstream"}

CHANGES_NOTHING = re.compile(r".*(preview|/explain|/matches|/rebalance/|/start/|/feature-flags/)")
ORDINARY_TRAFFIC = {"POST /api/exchanges/{vhost}/{exchange}/publish", "POST /api/auth/check"}


class Change(NamedTuple):
    action: str
    body: object = None
    names: dict = {}  # noqa: RUF012
    """For the path, in place of those of things that exist. A function gets the `Scene`."""


def importing():
    return Change("definitions.imported", {"queues": [{"vhost": "v", "name": "new"}]})


def connection(scene):
    return scene.api.get("connections")[0]["name"]


def federation_link(scene):
    policy = {"pattern": "^x$", "definition": {"federation-upstream": "p"}}
    scene.api.put("policies/v/federated", policy)
    return eventually(lambda: scene.api.get("federation-links"), "a link")[0]["id"]


def first_message(scene):
    return scene.api.get("queues/v/q/messages")["messages"][0]["id"]


def remembering_queue(scene):
    scene.api.put("queues/v/remembering", {"arguments": {"x-history-age": "1h"}})
    return "remembering"


def stalled_job(scene):
    scene.broker.block_publishers()
    return scene.api.post("queues/v/q/move", {"destination": "other"})["id"]


def offline_session(scene):
    def leave_one(runtime):
        host = runtime.node.mqtt.of(runtime.node.vhosts["v"])
        host.add_session("device", is_persistent=True).detach()

    scene.broker._apply(leave_one)
    return "device"


def restored_vhost(scene):
    def ask_for_pauses(runtime):
        for key, value in PAUSE_AT_START.items():
            runtime.store.define(key, value)

    scene.broker._apply(ask_for_pauses)
    scene.broker.restart()
    return "v"


def resuming():
    return Change("link.resumed", None, {"vhost": restored_vhost})


CHANGES = {
    "PUT users/{user}": Change("user.password.changed", {"password": SECRET + "!"}),
    "DELETE auth/cache": Change("logins.cache.cleared"),
    "DELETE users/{user}": Change("user.deleted"),
    "POST users/bulk-delete": Change("user.deleted", {"users": ["u"]}),
    "PUT user-limits/{user}/{limit}": Change("user.limits.set", {"value": 7}),
    "DELETE user-limits/{user}/{limit}": Change("user.limits.set"),
    "PUT permissions/{vhost}/{user}": Change("permission.created", RIGHTS | {"write": ""}),
    "DELETE permissions/{vhost}/{user}": Change("permission.deleted"),
    "PUT topic-permissions/{vhost}/{user}": Change(
        "topic.permission.created", {"exchange": "x", "read": "", "write": ""}
    ),
    "DELETE topic-permissions/{vhost}/{user}": Change("topic.permission.deleted"),
    "DELETE topic-permissions/{vhost}/{user}/{exchange}": Change("topic.permission.deleted"),
    "PUT vhosts/{vhost}": Change("vhost.changed", {"description": "new"}),
    "DELETE vhosts/{vhost}": Change("vhost.deleted"),
    "POST vhosts/{vhost}/deletion/protection": Change("vhost.changed"),
    "DELETE vhosts/{vhost}/deletion/protection": Change("vhost.changed", None, {"vhost": "kept"}),
    "PUT vhost-limits/{vhost}/{limit}": Change("vhost.limits.set", {"value": 7}),
    "DELETE vhost-limits/{vhost}/{limit}": Change("vhost.limits.cleared"),
    "PUT policies/{vhost}/{name}": Change("policy.set", POLICY | {"priority": 1}),
    "DELETE policies/{vhost}/{name}": Change("policy.cleared"),
    "PUT operator-policies/{vhost}/{name}": Change("operator.policy.set", POLICY | {"priority": 1}),
    "DELETE operator-policies/{vhost}/{name}": Change("operator.policy.cleared"),
    "PUT parameters/{component}/{vhost}/{name}": Change(
        "parameter.set", {"value": {"uri": f"amqp://u:{SECRET}@127.0.0.1:1"}}
    ),
    "DELETE parameters/{component}/{vhost}/{name}": Change("parameter.cleared"),
    "PUT global-parameters/{name}": Change("global.parameter.set", {"value": SECRET}),
    "DELETE global-parameters/{name}": Change("global.parameter.cleared"),
    "PUT cluster-name": Change("global.parameter.set", {"name": "ours"}),
    "POST definitions": importing(),
    "POST definitions/{vhost}": importing(),
    "POST all-configuration": importing(),
    "DELETE paused-links": resuming(),
    "DELETE paused-links/{vhost}": resuming(),
    "DELETE paused-links/{vhost}/{component}/{name}": resuming(),
    "POST backup": Change("backup.started", {}),
    "DELETE reset": Change("rates.reset"),
    "DELETE reset/{node}": Change("rates.reset"),
    "DELETE auth/attempts/{node}": Change("logins.reset"),
    "DELETE auth/attempts/{node}/source": Change("logins.reset"),
    "DELETE connections/{connection}": Change(
        "connection.closed", None, {"connection": connection}
    ),
    "DELETE connections/username/{user}": Change("connection.closed"),
    "DELETE mqtt-sessions/{vhost}/{client_id}": Change(
        "mqtt_session.ended", None, {"client_id": offline_session}
    ),
    "DELETE shovels/vhost/{vhost}/{name}": Change("parameter.cleared"),
    "DELETE shovels/vhost/{vhost}/{name}/restart": Change("link.restarted"),
    "DELETE federation-links/vhost/{vhost}/{id}/{node}/restart": Change(
        "link.restarted", None, {"id": federation_link}
    ),
    "PUT exchanges/{vhost}/{exchange}": Change(
        "exchange.created", {"type": "direct", "durable": False}, {"exchange": "new"}
    ),
    "DELETE exchanges/{vhost}/{exchange}": Change("exchange.deleted"),
    "POST bindings/{vhost}/e/{exchange}/q/{queue}": Change("binding.created", {}),
    "POST bindings/{vhost}/e/{exchange}/e/{destination}": Change(
        "binding.created", {}, {"destination": "amq.topic"}
    ),
    "DELETE bindings/{vhost}/e/{exchange}/q/{queue}/{key}": Change("binding.deleted"),
    "DELETE bindings/{vhost}/e/{exchange}/e/{destination}/{key}": Change(
        "binding.deleted", None, {"destination": "amq.topic"}
    ),
    "PUT queues/{vhost}/{queue}": Change("queue.created", {"durable": False}, {"queue": "new"}),
    "DELETE queues/{vhost}/{queue}": Change("queue.deleted"),
    "DELETE queues/{vhost}/{queue}/contents": Change("queue.purged"),
    "POST queues/{vhost}/{queue}/get": Change(
        "messages.taken", {"count": 1, "ackmode": "ack_requeue_false"}
    ),
    "POST queues/{vhost}/{queue}/move": Change("messages.moved", {"destination": "other"}),
    "POST queues/{vhost}/{queue}/replay": Change("messages.replayed", {}),
    "DELETE queues/{vhost}/{queue}/messages/{id}": Change(
        "messages.deleted", None, {"id": first_message}
    ),
    "POST queues/{vhost}/{queue}/import": Change("messages.imported", {"payload": ""}),
    "POST queues/{vhost}/{queue}/rewind": Change(
        "messages.rewound", {"since": "1h"}, {"queue": remembering_queue}
    ),
    "DELETE jobs/{job}": Change("job.cancelled", None, {"job": stalled_job}),
}


class Scene:
    """A broker that has one of everything."""

    def __init__(self, broker, api):
        self.broker, self.api = broker, api
        nowhere = f"amqp://u:{SECRET}@127.0.0.1:{free_ports()}"
        shovel = {"src-uri": nowhere, "src-queue": "a", "dest-uri": nowhere, "dest-queue": "b"}
        parameters = {
            "shovel": shovel,
            "federation-upstream": {"uri": nowhere},
            "operator_policy": POLICY,
        }
        ends = {"queue": "q", "exchange": "amq.topic"}
        in_vhost = {
            "permissions": [{"user": user} | RIGHTS for user in ("guest", "u")],
            "topic_permissions": [{"user": "u", "exchange": "x", "read": ".*", "write": ".*"}],
            "policies": [{"name": "p"} | POLICY],
            "parameters": [
                {"component": c, "name": "p", "value": v} for c, v in parameters.items()
            ],
            "exchanges": [{"name": "x", "type": "direct"}],
            "queues": [{"name": "q"}, {"name": "other"}],
            "bindings": [
                {"source": "x", "destination_type": kind, "destination": name, "routing_key": "k"}
                for kind, name in ends.items()
            ],
        }
        limits = {"limits": {"max-connections": 9}}
        definitions = {
            "users": [{"name": "u"} | USER | limits],
            "vhosts": [{"name": "v"} | limits, {"name": "kept", "protected_from_deletion": True}],
            "global_parameters": [{"name": "p", "value": 1}],
            **{key: [{"vhost": "v"} | each for each in rows] for key, rows in in_vhost.items()},
        }
        api.post("definitions", definitions)
        broker.connect("u", SECRET, "v").channel(confirm=True).put("q", "message")


def names_of(routes):
    return [f"{route.method} {route.path}" for route in routes if route.method != "GET"]


def test_every_route_is_accounted_for():
    changing = {name for name in names_of(ROUTES) if not CHANGES_NOTHING.match(name)}
    changing -= {"POST /api/backup/tickets", "PUT /api/vhosts/{vhost}/shard"}  # Tested apart.
    assert {name.replace("/api/", "") for name in changing - ORDINARY_TRAFFIC} == CHANGES.keys()


def test_a_ticket_downloads_a_backup_in_its_users_name(embedded, api):
    ticket = api.add_user("ops", "administrator").post("backup/tickets")["ticket"]
    with urlopen(f"{embedded.management_url}/api/backup/tickets/{ticket}") as download:
        download.read()
    [entry] = api.get("audit?action=backup.started")["entries"]
    assert (entry["user"], entry["address"], ticket in str(entry)) == ("ops", "127.0.0.1", False)


@pytest.mark.parametrize("route", CHANGES)
def test_a_change_has_its_entry(embedded, api, route):
    (method, path), (action, body, names) = route.split(), CHANGES[route]
    scene = Scene(embedded, api)
    names = NAMES | {"node": api.get("overview")["node"]} | names
    names = {key: name(scene) if callable(name) else name for key, name in names.items()}
    path = path.format_map({key: quote(name, safe="") for key, name in names.items()})
    [last] = api.get("audit?limit=1")["entries"]
    answer = api.request(method, path, body)
    assert answer.status < 300, answer.body

    def added():
        entries = api.get(f"audit?action={action}")["entries"]
        return [each for each in entries if each["id"] > last["id"]]

    entry, *more = eventually(added, action)
    assert len(more) == (action == "link.resumed" and "{name}" not in route)  # It has two links.
    assert (entry["user"], entry["via"], entry["address"]) == ("guest", "http", "127.0.0.1")
    assert SECRET not in str(api.get("audit"))
    level = next(r.level for r in ROUTES if f"{r.method} {r.path}" == route.replace(" ", " /api/"))
    assert level.name == "ADMINISTRATOR" or entry["category"] != "administration"
