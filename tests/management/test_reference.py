"""Every route and field of the HTTP reference that RabbitMQ serves, compared with RabbitMQ's.

reference.toml lists the differences. One that is not listed fails, and so does a stale entry.
"""

import json
import re
import time
import tomllib
from collections import defaultdict
from contextlib import closing
from copy import deepcopy
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import quote

import pytest

from support.amqp_client import Connection, eventually, unique
from support.management import Management

pytestmark = pytest.mark.rabbitmq

KNOWN = tomllib.loads(Path(__file__).with_name("reference.toml").read_text())
METHODS = ("GET", "PUT", "DELETE", "POST")
# Its reference is silent on these, or on their parameters.
UNLISTED = """
    version feature-flags deprecated-features deprecated-features/used healthchecks/node
    healthchecks/node/{node} nodes/{node}/memory/relative nodes/{node}?memory=true
    aliveness-test/{vhost} shovels/{links} shovels/vhost/{links}/{shovel}
    health/checks/metadata-store/initialized health/checks/metadata-store/initialized/with-data
    health/checks/reached-target-cluster-size health/checks/protocol-listener/amqp,mqtt
    health/checks/quorum-queues-without-elected-leaders/all-vhosts/
    health/checks/quorum-queues-without-elected-leaders/vhost/{vhost}/pattern/a
    queues/{vhost}/quorum queues/{vhost}/stream queues/{vhost}/exclusive
    queues/{vhost}?page=1&page_size=2&name=^(?!q)&use_regex=true
    queues/{vhost}?disable_stats=true&enable_queue_totals=true
    overview?disable_stats=true exchanges/{vhost}?disable_stats=true
"""
# What `name` stands for, by the path's first segment.
NAMES = {
    **dict.fromkeys(("parameters", "federation-links"), "shovel"),
    **dict.fromkeys(("policies", "operator-policies", "global-parameters"), "vhost"),
    **{f"{kind}s": kind for kind in ("node", "connection", "exchange", "queue", "vhost", "user")},
    **dict.fromkeys(("user-limits", "vhost-limits"), "limit"),
}
BODY = {
    **dict.fromkeys(("configure", "write", "read", "pattern", "routing_key", "payload"), ""),
    "exchange": "x",
    "type": "direct",
    "value": 1,
    "definition": {"max-length": 1},
    "count": 1,
    "ackmode": "ack_requeue_true",
    "encoding": "auto",
    "properties": {},
    "payload_encoding": "string",
    "action": "sync",
}
STATISTICS_S = 80


class Scene:
    """A virtual host with some of everything, on either broker."""

    def __init__(self, broker, name):
        self.api = api = Management(broker.management_port)
        self.name = name
        ttl, rights = {"message-ttl": 600_000}, {"configure": ".*", "write": ".*", "read": ".*"}
        api.put(f"vhosts/{name}", {"description": "a shop", "tags": "a,b"})
        api.put(f"users/{name}", {"password": name, "tags": "management"})
        api.put(f"users/{name}.idle", {"password": name, "tags": "management"})
        api.put(f"permissions/{name}/{name}", rights)
        api.put(f"topic-permissions/{name}/{name}", {"exchange": "x", "write": "", "read": ""})
        api.put(f"global-parameters/{name}", {"value": {"a": 1}})
        for limits in (f"user-limits/{name}", f"vhost-limits/{name}"):
            api.put(f"{limits}/max-connections", {"value": 70})
        for kind in ("policies", "operator-policies"):
            api.put(f"{kind}/{name}/{name}", {"pattern": "^classic$", "definition": ttl})
        self.client = Connection(f"amqp://{name}:{name}@127.0.0.1:{broker.port}/{name}").handshake()
        self._add_traffic(self.client.channel(confirm=True))
        self._add_links(f"{name}.links", broker.port)
        (connection,) = eventually(lambda: api.get(f"connections/username/{name}"), "the client")
        self.parts = {
            **dict.fromkeys(("vhost", "user", "username", "plaintext-password"), name),
            "exchange": "x",
            "source": "x",
            "destination": "amq.topic",
            "queue": "classic",
            "component": "shovel",
            "shovel": "s",
            "props": "k",
            "limit": "max-connections",
            "within": "1",
            "unit": "days",
            "protocols": "amqp",
            "port": str(broker.port),
            "links": f"{name}.links",
            "node": api.get("overview")["node"],
            "connection": connection["name"],
            "channel": f"{connection['name']} (1)",
        }

    def _add_traffic(self, channel):
        channel.exchange("fanout", name="x", durable=True)
        channel.link("x", "amq.topic", "k")
        channel.queue({"x-queue-type": "classic"}, "exclusive", exclusive=True)
        channel.queue({"x-queue-type": "classic"}, "transient")
        channel.qos(1)
        for kind in ("classic", "quorum", "stream"):
            limit = {"x-delivery-limit": 5} if kind == "quorum" else {}
            channel.bind(
                channel.queue({"x-queue-type": kind, **limit}, kind, durable=True), "x", "k"
            )
        for stamp in (1234, 1235, 1236):
            channel.publish("x", "k", "abc", delivery_mode=2, timestamp=stamp)
        for kind in ("classic", "quorum"):
            channel.consume(kind, consumer_tag=kind)
        channel.deliveries(2)

    def _add_links(self, name, port):
        """They have a virtual host to themselves, as each broker's links are built differently."""
        api, uri = self.api, f"amqp://guest:guest@127.0.0.1:{port}/{name}"
        api.put(f"vhosts/{name}")
        for queue in ("from", "to"):
            arguments = {"x-queue-type": "classic"}
            api.put(f"queues/{name}/{queue}", {"durable": True, "arguments": arguments})
        ends = {"src-uri": uri, "src-queue": "from", "dest-uri": uri, "dest-queue": "to"}
        api.put(f"parameters/shovel/{name}/s", {"value": ends})
        upstream = {"uri": uri, "exchange": "amq.direct"}
        api.put(f"parameters/federation-upstream/{name}/u", {"value": upstream})
        federated = {"pattern": "^amq.fanout$", "definition": {"federation-upstream": "u"}}
        api.put(f"policies/{name}/federated", federated | {"apply-to": "exchanges"})

    def close(self):
        self.client.close()
        self.api.delete(f"vhosts/{self.name}.links")
        self.api.delete(f"users/{self.name}.idle")
        for kind in ("vhosts", "users", "global-parameters"):
            self.api.delete(f"{kind}/{self.name}")

    def path(self, template, **other_parts):
        parts = self.parts | other_parts
        return re.sub(r"{(.+?)}", lambda match: quote(parts[match[1]], safe=""), template)

    def ask(self, method, template, body=None, **other_parts):
        """The answer, with the node's name and addresses made the same on both brokers."""
        answer = self.api.request(method, self.path(template, **other_parts), body)
        text = json.dumps(self._own(answer.body)).replace(self.parts["node"], "NODE")
        return answer._replace(body=json.loads(re.sub(r"127\.0\.0\.1:\d+", "ADDRESS", text)))

    def _own(self, body):
        """Other tests may have left things on RabbitMQ."""
        if not isinstance(body, list):
            return body
        return [each for each in body if each.get("vhost", self.name).startswith(self.name)]


def documented_routes(api):
    """Each method and path in the table of RabbitMQ's own reference page."""
    page = api.get("/api/index.html")
    rows = re.findall(
        r"<tr>\s*((?:<td>X?</td>\s*){4})<td class=\"path\">(.*?)</td>", page, re.DOTALL
    )
    assert len(rows) > 80
    for marks, cell in rows:
        for path in re.findall(r"/api/([^\s<]*(?:<i>.+?</i>[^\s<]*)*)", cell):
            template = re.sub(r"<i>(.+?)</i>", r"{\1}", path)
            template = template.replace("{name}", f"{{{NAMES.get(path.split('/')[0], 'name')}}}")
            if path.startswith(("parameters", "federation-links")):
                template = template.replace("{vhost}", "{links}")
            is_marked = [mark == "X" for mark in re.findall(r"<td>(X?)</td>", marks)]
            yield from ((m, template) for m, is_on in zip(METHODS, is_marked, strict=True) if is_on)


def fields(value, path="", found=None):
    """The values at each path, those of a list's items together."""
    found = defaultdict(set) if found is None else found
    if isinstance(value, dict) and value:
        for key, item in value.items():
            fields(item, f"{path}.{key}", found)
    elif isinstance(value, list) and value:
        for item in value:
            fields(item, path, found)
    else:  # Erlang writes an empty object as an empty list.
        found[path].add(() if value in ({}, []) else value)
    return found


def kinds(values):
    return {float if type(each) is int else type(each) for each in values} - {type(None), tuple}


class Comparison:
    """Collects the differences that reference.toml does not list."""

    def __init__(self):
        self.unlisted = []
        self.used = set()

    def is_listed(self, table, subject):
        found = {(table, p) for p in patterns(table) if fnmatchcase(subject, p)}
        self.used |= found
        return bool(found)

    def note(self, table, subject, detail):
        if not self.is_listed(table, subject):
            self.unlisted.append(f"{table}: {subject}: {detail}")

    def answers(self, subject, ours, theirs):
        if ours.status != theirs.status:
            self.note("statuses", subject, f"{ours.status}, not {theirs.status} {theirs.body}")
        elif ours.status == 404 or ours.status // 100 == 2 or ours.status == 503:
            self.bodies(subject, fields(ours.body), fields(theirs.body))
        elif ours.body["error"] != theirs.body["error"]:
            self.note("statuses", subject, f"{ours.body}, not {theirs.body}")

    def bodies(self, subject, ours, theirs):
        """Values are compared only where the route shows nothing but the scene."""
        is_own = re.search(r"{(vhost|user|username|connection|channel)}", subject)
        for path, values in theirs.items():
            field = f"{subject} {path}"
            if path not in ours:
                is_filled = values == {()} and any(each.startswith(f"{path}.") for each in ours)
                if not is_filled and (is_own or not self.is_listed("chosen_by_clients", field)):
                    self.note("absent", field, values)
            elif kinds(ours[path]) and kinds(values) and not kinds(ours[path]) & kinds(values):
                self.note("types", field, f"{ours[path]}, not {values}")
            elif is_own and (ours[path] ^ values) - {None, ""}:
                self.note("values", field, f"{ours[path]}, not {values}")

    def stale(self, *tables):
        return [(t, p) for t in tables for p in patterns(t) if (t, p) not in self.used]


def patterns(table):
    return [pattern for group in KNOWN[table] for pattern in group["match"]]


@pytest.fixture
def scenes(daemon, rabbitmq, reference):
    name = unique("v")
    with closing(Scene(daemon, name)) as ours, closing(Scene(rabbitmq, name)) as theirs:
        yield ours, theirs


def test_every_route_and_field(scenes, reference):
    # The stream protocol and its plugin are on neither broker.
    documented = [each for each in documented_routes(reference) if "stream/" not in each[1]]
    readings = [path for method, path in documented if method == "GET"] + UNLISTED.split()
    refusals = compare_refusals(scenes, documented)

    def differences():
        comparison = deepcopy(refusals)
        for template in readings:
            answers = (scene.ask("GET", template) for scene in scenes)
            comparison.answers(f"GET {template}", *answers)
        stale = [f"stale: {each}" for each in comparison.stale("statuses", "absent")]
        return comparison.unlisted + stale

    # RabbitMQ's figures lag. Until all have come, a listed difference may not show either.
    deadline = time.monotonic() + STATISTICS_S
    while (found := differences()) and time.monotonic() < deadline:
        time.sleep(2)
    assert not found, "\n".join(found)


def compare_refusals(scenes, routes):
    """Each route, with each thing that it names absent in turn."""
    comparison = Comparison()
    for method, template in routes:
        subjects = re.findall(
            r"{(vhost|links|user|node|queue|exchange|connection|channel)}", template
        )
        for part in subjects:
            if (
                method == "PUT"
                and template.endswith(f"{{{part}}}")
                and "permissions" not in template
            ):
                continue  # That would make it.
            body = BODY if method in ("PUT", "POST") else None
            answers = (scene.ask(method, template, body, **{part: "absent"}) for scene in scenes)
            comparison.answers(f"{method} {template} without the {part}", *answers)
    return comparison
