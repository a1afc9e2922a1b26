"""Copying definitions, less those that must not be copied and those that Leveret refuses."""

import json
import re
from typing import Any, NamedTuple

import click

from leveret.broker.auth import passwords
from leveret.broker.cli.api import REPORT, Api
from leveret.broker.cli.migrate.source import OWN_PREFIX, QueueId, Source, is_temporary, list_queues
from leveret.broker.definitions.importing import split_tags
from leveret.broker.definitions.schema import SECTIONS
from leveret.broker.links.components import COMPONENTS as LINKS

_REFUSAL = re.compile(r"definitions: (\w+)\[(\d+)\] ?(.*)", re.DOTALL)
"""An import is all or none, and names the first entry that it cannot take."""

Document = dict[str, Any]


class Plan(NamedTuple):
    document: Document
    preview: Any
    losses: list[str]
    """A sentence for each definition that will be missing or different."""


class Copier:
    def __init__(self, old: Source, new: Api, *, with_links: bool) -> None:
        self.export: Document = {}
        """The latest, as far as it concerns the chosen virtual hosts."""
        self._old = old
        self._new = new
        self._with_links = with_links
        self._seen: set[str] = set()

    def plan(self) -> Plan:
        """After the first time, only for what has been added or changed there since."""
        self.export = _within(self._old.get("definitions"), self._old.chosen_vhost)
        document, losses = self._select(self.export), []
        for section in SECTIONS:
            entries = {json.dumps([section, e], sort_keys=True): e for e in document[section]}
            document[section] = [e for text, e in entries.items() if text not in self._seen]
            self._seen.update(entries)
        for user in filter(self._would_lock_out, list(document["users"])):
            document["users"].remove(user)
            losses.append(
                f"User '{user['name']}' is your login here, so it keeps its password and tags."
            )
        preview = self._preview(document, losses)
        for entry in preview["skipped"]:
            place = f" in vhost '{entry['vhost']}'" if entry["vhost"] else ""
            losses.append(f"The {entry['kind']} '{entry['name']}'{place}: {entry['reason']}.")
        return Plan(document, preview, losses)

    def apply(self, plan: Plan) -> Any:
        return self._new.post("definitions", body=plan.document, headers=REPORT)

    def _select(self, export: Document) -> Document:
        live = list_queues(self._old)
        queues = {
            QueueId(q["vhost"], q["name"]): q for q in export["queues"] if not is_temporary(q)
        }
        chosen = {
            "vhosts": [self._with_default_type(vhost) for vhost in export["vhosts"]],
            # An export may leave out the type, which would then be the virtual host's default.
            "queues": [
                q | {"type": live[k]["type"]} if k in live else q for k, q in queues.items()
            ],
            "bindings": [
                each
                for each in export["bindings"]
                if each["destination_type"] != "queue"
                or (each["vhost"], each["destination"]) in queues
            ],
            "parameters": [
                each
                for each in _without_own(export["parameters"], "name")
                if self._with_links or each["component"] not in LINKS
            ],
            "policies": _without_own(export["policies"], "name"),
            "global_parameters": [
                each
                for each in _without_own(export["global_parameters"], "name")
                if each["name"] != "cluster_name"
            ],
            "users": _without_own(export["users"], "name"),
            "permissions": _without_own(export["permissions"], "user"),
        }
        return export | chosen

    def _with_default_type(self, vhost: Document) -> Document:
        """One with none of its own follows the node's setting, which no export has."""
        metadata, default = (
            vhost.get("metadata") or {},
            self._old.overview.get("default_queue_type"),
        )
        own = metadata.get("default_queue_type") or vhost.get("default_queue_type")
        if default is None or own not in (None, "undefined"):
            return vhost
        return vhost | {"metadata": metadata | {"default_queue_type": default}}

    def _would_lock_out(self, user: Document) -> bool:
        if self._new.token or user["name"] != self._new.user:
            return False
        algorithm = user.get("hashing_algorithm") or passwords.DEFAULT_ALGORITHM
        is_same = algorithm in passwords.ALGORITHMS.values() and passwords.matches(
            self._new.password, user["password_hash"], algorithm
        )
        return not (is_same and "administrator" in split_tags(user["tags"]))

    def _preview(self, document: Document, losses: list[str]) -> Any:
        """Take refused entries out of the document until the rest would be imported."""
        while True:
            try:
                return self._new.post("definitions-preview", body=document)
            except click.ClickException as error:
                refusal = _REFUSAL.search(error.message)
                if refusal is None:
                    raise
            section, index, why = refusal.groups()
            entry = document[section].pop(int(index))
            unbound = _drop_bindings(document, section, entry)
            also = f" Nor will its bindings ({unbound})." if unbound else ""
            losses.append(f"One of the {section.replace('_', ' ')} {why}.{also}")


def _without_own(entries: list[Document], field: str) -> list[Document]:
    return [each for each in entries if not each[field].startswith(OWN_PREFIX)]


def _within(export: Document, vhost: str | None) -> Document:
    export |= {section: export.get(section) or [] for section in SECTIONS}
    if vhost is None:
        return export
    if not any(each["name"] == vhost for each in export["vhosts"]):
        raise click.ClickException(f"RabbitMQ has no virtual host '{vhost}'")
    scoped = {name: [e for e in export[name] if e.get("vhost") == vhost] for name in SECTIONS}
    users = {each["user"] for each in scoped["permissions"] + scoped["topic_permissions"]}
    scoped["users"] = [each for each in export["users"] if each["name"] in users]
    scoped["vhosts"] = [each for each in export["vhosts"] if each["name"] == vhost]
    return export | scoped


def _drop_bindings(document: Document, section: str, entry: Document) -> int:
    if section not in ("exchanges", "queues"):
        return 0
    end, before = (section[:-1], entry["name"]), document["bindings"]
    document["bindings"] = [
        each
        for each in before
        if each["vhost"] != entry["vhost"]
        or end
        not in (("exchange", each["source"]), (each["destination_type"], each["destination"]))
    ]
    return len(before) - len(document["bindings"])
