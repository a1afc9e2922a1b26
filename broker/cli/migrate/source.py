"""The broker that is migrated from, as its management API shows it."""

import hashlib
import os
import sys
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlencode, urlsplit

import click

from leveret.broker.cli.api import Api
from leveret.broker.server.setting_types import read_secret
from leveret.protocol.content.strings import printable, to_bytes

PASSWORD_VARIABLE = "RABBITMQ_PASSWORD"
OWN_PREFIX = "leveret-migrate-"
"""Of the names of the users, policies and global parameters that a migration makes."""
_QUEUE_COLUMNS = (
    "vhost,name,type,durable,auto_delete,exclusive,arguments,policy,operator_policy,"
    "effective_policy_definition,consumers,messages,messages_dlx,messages_retrying,state,node"
)


class QueueId(NamedTuple):
    vhost: str
    name: str


Queues = dict[QueueId, Any]


def list_queues(api: Api) -> Queues:
    """Only the list for all virtual hosts is open to an administrator with no permissions."""
    listed = {QueueId(q["vhost"], q["name"]): q for q in api.get("queues", columns=_QUEUE_COLUMNS)}
    return {key: queue for key, queue in listed.items() if api.chosen_vhost in (None, key.vhost)}


def recount(api: Api, queues: Queues) -> Queues:
    """Ask the queues themselves, which costs more than their statistics, but is fresher."""
    totals = {"disable_stats": "true", "enable_queue_totals": "true"}
    counts = {
        QueueId(each["vhost"], each["name"]): {"messages": each["messages"]}
        for each in api.get("queues", columns="vhost,name,messages", **totals)
        if isinstance(each.get("messages"), int)
    }
    return {key: queue | counts.get(key, {}) for key, queue in queues.items()}


def is_temporary(queue: Any) -> bool:
    """It lasts only as long as its clients do. Consuming from it could delete it."""
    return bool(queue.get("exclusive") or queue["auto_delete"] or queue["name"].startswith("amq."))


def setting(queue: Any, key: str) -> Any:
    """What its arguments or else its policies say."""
    policy = queue.get("effective_policy_definition") or {}
    return (queue["arguments"] or {}).get(f"x-{key}", policy.get(key))


def short_hash(text: str) -> str:
    return hashlib.sha256(to_bytes(text)).hexdigest()[:8]


class Source(Api):
    login_advice = (
        f"give an administrator in the URL, with a password there or in {PASSWORD_VARIABLE}"
    )
    trust_option = "--rabbitmq-ca-file"
    absence_advice = "check RABBITMQ_URL, and that the management plugin is enabled"

    def __init__(self, url: str, vhost: str | None, ca_file: Path | None) -> None:
        super().__init__(url, vhost=vhost, ca_file=ca_file)
        if not urlsplit(url).password:
            self.password = _password_of_environment() or self.password or self._ask()
        self.overview = self.get("overview")
        parameters = {each["name"]: each["value"] for each in self.get("global-parameters")}
        identity = parameters.get("internal_cluster_id") or self.overview["cluster_name"]
        self.tag = short_hash(str(identity))
        """It tells this broker's migration from any other's, whichever node the URL names."""

    def get(self, *path: str, **query: object) -> Any:
        try:
            return super().get(*path, **query)
        except click.ClickException as error:
            raise click.ClickException(f"in reading from RabbitMQ: {error.message}") from None

    def is_same_as(self, other: Api) -> bool:
        theirs = other.get("overview")
        marks = ("product_name", "node", "cluster_name", "listeners")
        return all(self.overview.get(mark) == theirs.get(mark) for mark in marks)

    def amqp_uri(self) -> str:
        """A guess: the URL's host and authority, and the port that the node listens on."""
        url = urlsplit(self.address)
        ports = {
            each["protocol"]: each["port"]
            for each in self.overview.get("listeners", [])
            if each["node"] == self.overview["node"]
        }
        host = f"[{url.hostname}]" if ":" in str(url.hostname) else url.hostname
        if "amqp/ssl" in ports and (url.scheme == "https" or "amqp" not in ports):
            trust = (
                f"?{urlencode({'cacertfile': self._ca_file.resolve()})}" if self._ca_file else ""
            )
            return f"amqps://{host}:{ports['amqp/ssl']}{trust}"
        return f"amqp://{host}:{ports.get('amqp', 5672)}"

    def _ask(self) -> str:
        if not sys.stdin.isatty():
            raise click.UsageError(f"set {PASSWORD_VARIABLE} to the password of '{self.user}'")
        prompt = printable(f"Password of '{self.user}' on RabbitMQ")
        return str(click.prompt(prompt, hide_input=True, err=True))


def _password_of_environment() -> str | None:
    password, twin = os.environ.get(PASSWORD_VARIABLE), f"{PASSWORD_VARIABLE}_FILE"
    file = os.environ.get(twin)
    if password and file:
        raise click.UsageError(f"{PASSWORD_VARIABLE} and {twin} exclude each other")
    return read_secret(Path(file), twin) if file else password
