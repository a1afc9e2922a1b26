"""The shovels that move the messages, and the users that they run as.

They run in the broker, so nothing is given back or left waiting if the command ends. Everything
here can be done twice, and is found again by its name.

A virtual host's policymakers can read its shovels, so these never hold the administrator's login.
Each virtual host has a user of its own at both brokers, with no rights elsewhere.
"""

import secrets
import time
from collections.abc import Collection
from typing import Any
from urllib.parse import quote, urlsplit

import click

from leveret.broker.cli.api import Api
from leveret.broker.cli.migrate.source import OWN_PREFIX, QueueId, Queues, Source, short_hash
from leveret.broker.links.link import fitted
from leveret.broker.links.uris import Uri, parse_uris
from leveret.protocol.content.strings import to_bytes

_WIND_DOWN_S = 5
_BROKEN_LINK_S = 60
"""Long enough for RabbitMQ to miss a connection's heartbeats."""


class Shovels:
    def __init__(self, old: Source, new: Api, amqp_uri: str | None) -> None:
        self._old = old
        self._new = new
        self._prefix = f"migrate {old.tag} "
        self._offsets_name = f"{OWN_PREFIX}{old.tag}"
        self._user_prefix = f"{OWN_PREFIX}{old.tag}-"
        given = _check_uri(amqp_uri or old.amqp_uri())
        self.uses_tls = given.uses_tls
        self._uri = urlsplit(given.text)
        self._has_own_login = "@" in self._uri.netloc or given.query.auth_mechanism == "external"
        # Only an administrator's link may show a certificate, or log in as guest.
        needs_administrator = self._has_own_login or given.query.certfile is not None
        self._tags = ["impersonator", *["administrator"] * needs_administrator]

    def statuses(self) -> dict[QueueId, Any]:
        return {
            QueueId(each["vhost"], each["src_queue"]): each
            for each in self._new.filtered("shovels")
            if each["name"].startswith(self._prefix) and "src_ready" in each
        }

    def other_connections(self) -> list[Any]:
        """RabbitMQ's, but for those of these shovels."""
        return self._connections(own=False)

    def start(self, queues: Queues, here: Queues) -> None:
        """One that runs as it should is left running."""
        existing = {
            QueueId(each["vhost"], each["value"].get("src-queue")): each["value"]
            for each in self._new.get("parameters", "shovel")
            if each["name"].startswith(self._prefix)
        }
        offsets = self._offsets()
        document: dict[str, list[Any]] = {"users": [], "permissions": [], "parameters": []}
        uris = {}
        for vhost in {key.vhost for key in queues}:
            earlier = next((v["src-uri"] for k, v in existing.items() if k.vhost == vhost), "")
            uris[vhost] = self._admit(vhost, urlsplit(str(earlier)).password)
            user = self._user(vhost)
            document["users"].append({"name": user, "password_hash": "", "tags": self._tags})
            rights = {"configure": "", "write": ".*", "read": ""}
            document["permissions"].append({"user": user, "vhost": vhost, **rights})
        for key, queue in queues.items():
            value = _definition(key, queue["type"], uris[key.vhost])
            if key in existing:
                value["src-consumer-args"] = existing[key].get("src-consumer-args", {})
            elif key in offsets and here[key].get("messages"):  # Or else that copy is gone.
                value["src-consumer-args"] = {"x-stream-offset": offsets[key]}
            document["parameters"].append(
                {
                    "component": "shovel",
                    "vhost": key.vhost,
                    "name": fitted(self._prefix + key.name),
                    "value": value,
                    "defined_by": self._user(key.vhost),
                }
            )
        self._new.post("definitions", body=document)

    def stop(self, statuses: dict[QueueId, Any], sources: Collection[QueueId]) -> None:
        """Note how far each stream has been copied, if it is still among the `sources`."""
        before = self._offsets()
        reached = {k: s["src_offset"] for k, s in statuses.items() if s["src_offset"] is not None}
        offsets = {
            k: at for k, at in (before | reached).items() if k in sources or k not in statuses
        }
        if offsets != before:
            value = [key._asdict() | {"offset": offset} for key, offset in offsets.items()]
            self._new.put("global-parameters", self._offsets_name, body={"value": value})
        for key, status in statuses.items():
            self._new.delete("parameters", "shovel", key.vhost, status["name"])

    def disconnect(self) -> None:
        """Remove their users, and return once RabbitMQ has seen the last of the stopped shovels."""
        vhost = self._old.chosen_vhost
        prefix = self._user_prefix if vhost is None else self._user(vhost)
        # Deleting a user would cut off its shovels as they wait for their last confirms.
        self._await_disconnection(_WIND_DOWN_S)
        for api in (self._new, self._old):
            for user in api.get("users"):
                if user["name"].startswith(prefix):
                    api.delete("users", user["name"])
        if not self._await_disconnection(_BROKEN_LINK_S):
            raise click.ClickException(
                "RabbitMQ still has connections of the migration's shovels; close them there, and "
                "run the command with --stop"
            )

    def _await_disconnection(self, patience_s: float) -> bool:
        deadline_s = time.monotonic() + patience_s
        while self._connections(own=True):
            if time.monotonic() > deadline_s:
                return False
            time.sleep(0.1)
        return True

    def _connections(self, *, own: bool) -> list[Any]:
        """RabbitMQ's statistics are seconds behind, so they only tell which are the shovels'."""
        titled = set()
        if self._has_own_login:
            for each in self._old.get("connections", columns="name,client_properties"):
                title = dict(each.get("client_properties") or {}).get("connection_name")
                if str(title).startswith(f"shovel '{self._prefix}"):
                    titled.add(each["name"])
        return [
            each
            for each in self._old.get("connections", disable_stats="true")
            if self._old.chosen_vhost in (None, each.get("vhost"))
            and own
            == (each["name"] in titled or str(each.get("user")).startswith(self._user_prefix))
        ]

    def _user(self, vhost: str) -> str:
        return self._user_prefix + short_hash(vhost)

    def _admit(self, vhost: str, password: str | None) -> str:
        """Let the shovels into a virtual host of RabbitMQ's, and return their URI."""
        uri = self._uri._replace(path="/" + _quoted(vhost))
        if not self._has_own_login:
            user = self._user(vhost)
            if not (password or "").startswith(OWN_PREFIX):
                password = OWN_PREFIX + secrets.token_urlsafe(24)
            self._old.put("users", user, body={"password": password, "tags": ""})
            # Some releases ask for `configure` even to count a queue's messages.
            rights = {"configure": ".*", "write": "^$", "read": ".*"}
            self._old.put("permissions", vhost, user, body=rights)
            uri = uri._replace(netloc=f"{user}:{password}@{uri.netloc}")
        return uri.geturl()

    def _offsets(self) -> dict[QueueId, int]:
        stored = {each["name"]: each["value"] for each in self._new.get("global-parameters")}
        entries = stored.get(self._offsets_name, [])
        return {QueueId(each["vhost"], each["name"]): each["offset"] for each in entries}


def _definition(key: QueueId, kind: str, source_uri: str) -> dict[str, Any]:
    return {
        "migrate": True,
        "src-uri": source_uri,
        "src-queue": key.name,
        "src-queue-args": {"x-queue-type": kind},
        "src-predeclared": True,
        "src-consumer-args": {},
        "dest-uri": f"amqp:///{_quoted(key.vhost)}",
        "dest-queue": key.name,
        "dest-predeclared": True,
    }


def _quoted(vhost: str) -> str:
    return quote(to_bytes(vhost), safe="")


def _check_uri(text: str) -> Uri:
    try:
        [uri] = parse_uris(text, "")
    except ValueError as error:
        raise click.UsageError(f"in --amqp-uri: {error}") from None
    if uri.vhost or not uri.host:
        raise click.UsageError("--amqp-uri takes a host, and no virtual host")
    return uri
