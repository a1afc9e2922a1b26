"""The lists whose columns can be chosen, and closing the connections that they name.

A column is the API's field of the same name, unless it has a function here. One that the broker
has no figure for is empty, as in RabbitMQ.
"""

import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from ipaddress import ip_address
from typing import Any

from xxhash import xxh64_intdigest

from leveret.broker.cli import access, clients, topology
from leveret.broker.cli.api import NotFound
from leveret.broker.cli.output import warn
from leveret.broker.cli.rabbitmqctl.formats import Result, Table, Term, as_text, field_table
from leveret.broker.cli.rabbitmqctl.table import Ctl, Exit, Failure, command
from leveret.protocol.content.strings import to_bytes

Columns = Mapping[str, Callable[[Any], object] | None]


def _fields(names: str) -> dict[str, Callable[[Any], object] | None]:
    return dict.fromkeys(names.split())


def _pid(name: str | None) -> str | None:
    """It stands for Erlang's process id, as one word that is the same in every list."""
    return name and f"<leveret.{xxh64_intdigest(to_bytes(name))}.0>"


def _arguments(item: Any) -> Term:
    return field_table(dict(sorted(item["arguments"].items())))


def _queue_arguments(queue: Any) -> Term:
    return _arguments({"arguments": {"x-queue-type": queue["type"]} | queue["arguments"]})


def _policy(queue: Any) -> Term:
    pairs = sorted(queue["effective_policy_definition"].items())
    return Term(as_text([f'{{<<"{key}">>, {as_text(value)}}}' for key, value in pairs]), pairs)


def _states(vhost: Any) -> Term:
    states = vhost["cluster_state"]
    return Term(as_text([f"{{{node}, {state}}}" for node, state in states.items()]), states)


def _metadata(vhost: Any) -> object:
    return {key: value for key, value in vhost["metadata"].items() if value is not False}


def _host(text: str) -> object:
    try:
        address = ip_address(text)
    except ValueError:  # An end of a link, inside the broker.
        return text
    groups = [int(group, 16) for group in address.exploded.split(":")] if ":" in text else None
    return Term(text, groups or list(address.packed))


def _protocol(connection: Any) -> object:
    name = connection["protocol"]
    versions = {"AMQP 0-9-1": Term("{0,9,1}", [0, 9, 1]), "AMQP 1-0": Term("{1,0}", [1, 0])}
    return versions.get(str(name), name)


_VHOSTS = _fields("name description tags default_queue_type protected_from_deletion tracing") | {
    "cluster_state": _states,
    "metadata": _metadata,
}
_QUEUES = _fields(
    "name durable auto_delete policy operator_policy exclusive exclusive_consumer_pid "
    "exclusive_consumer_tag messages_ready messages_unacknowledged messages messages_ready_ram "
    "messages_unacknowledged_ram messages_ram messages_persistent message_bytes "
    "message_bytes_ready message_bytes_unacknowledged message_bytes_ram message_bytes_persistent "
    "head_message_timestamp disk_reads disk_writes consumers consumer_utilisation "
    "consumer_capacity memory state type online"
) | {
    "arguments": _queue_arguments,
    "effective_policy_definition": _policy,
    "pid": lambda queue: _pid(f"{queue['vhost']}\0{queue['name']}"),
    "owner_pid": lambda queue: _pid(queue.get("owner_pid_details", {}).get("name")),
    "leader": lambda queue: queue["node"],
    "members": lambda queue: queue.get("members", [queue["node"]]),
}
_QUEUE_BASICS = "name vhost node type arguments effective_policy_definition owner_pid_details"
_EXCHANGES = _fields("name type durable auto_delete internal policy") | {"arguments": _arguments}
_BINDINGS: Columns = {
    "source_name": lambda binding: binding["source"],
    "source_kind": lambda _: "exchange",
    "destination_name": lambda binding: binding["destination"],
    "destination_kind": lambda binding: binding["destination_type"],
    "routing_key": None,
    "arguments": _arguments,
}
_CONNECTIONS = _fields(
    "name port peer_port ssl ssl_protocol ssl_key_exchange ssl_cipher ssl_hash peer_cert_subject "
    "peer_cert_issuer peer_cert_validity state channels auth_mechanism user vhost container_id "
    "timeout frame_max channel_max recv_oct recv_cnt send_oct send_cnt send_pend connected_at"
) | {
    "pid": lambda connection: _pid(connection["name"]),
    "host": lambda connection: _host(connection["host"]),
    "peer_host": lambda connection: _host(connection["peer_host"]),
    "protocol": _protocol,
    "client_properties": lambda connection: field_table(connection["client_properties"]),
}
_CHANNELS = _fields(
    "name number user vhost transactional confirm consumer_count messages_unacknowledged "
    "messages_uncommitted acks_uncommitted messages_unconfirmed prefetch_count "
    "global_prefetch_count"
) | {
    "pid": lambda channel: _pid(channel["name"]),
    "connection": lambda channel: _pid(channel["connection_details"]["name"]),
}
_CONSUMERS: Columns = {
    "queue_name": lambda consumer: consumer["queue"]["name"],
    "channel_pid": lambda consumer: _pid(consumer["channel_details"].get("name")),
    **_fields("consumer_tag ack_required prefetch_count active activity_status"),
    "arguments": _arguments,
}


def _chosen(words: Iterable[str], known: Columns, usual: str) -> list[str]:
    names = list(dict.fromkeys(" ".join(words).replace(",", " ").split())) or usual.split()
    if unknown := [name for name in names if name not in known]:
        raise Failure(Exit.USAGE, f"there is no column '{unknown[0]}', only {', '.join(known)}")
    return names


def _table(items: Iterable[Any], known: Columns, names: list[str]) -> Table:
    readers = [(name, known[name]) for name in names]
    rows = [[read(item) if read else item.get(name) for name, read in readers] for item in items]
    return Table(names, rows)


def _in_vhost(ctl: Ctl, listing: Any, **parameters: object) -> Any:
    """For RabbitMQ it is no error if there is no such virtual host."""
    try:
        return ctl.run(listing, **parameters)
    except NotFound as error:
        warn(error.message)
        return []


@command("Listing vhosts ...")
def list_vhosts(ctl: Ctl, *columns: str) -> Result:
    return _table(ctl.run(access.vhosts), _VHOSTS, _chosen(columns, _VHOSTS, "name"))


def _listing_queues(timeout: float | None, **_: object) -> str:
    return f"Timeout: {timeout or 60.0} seconds ...\n" + "Listing queues for vhost {vhost} ..."


@command(_listing_queues)
def list_queues(
    ctl: Ctl, *columns: str, online: bool = False, offline: bool = False, local: bool = False
) -> Result:
    """While the broker answers, every queue is online, and on the node that answers."""
    names = _chosen(columns, _QUEUES, "name messages")
    queues = _in_vhost(ctl, topology.queues, fields=(*_QUEUE_BASICS.split(), *names))
    return _table([] if offline and not (online or local) else queues, _QUEUES, names)


@command("Listing exchanges for vhost {vhost} ...")
def list_exchanges(ctl: Ctl, *columns: str) -> Result:
    names = _chosen(columns, _EXCHANGES, "name type")
    return _table(_in_vhost(ctl, topology.exchanges), _EXCHANGES, names)


@command("Listing bindings for vhost {vhost}...")
def list_bindings(ctl: Ctl, *columns: str) -> Result:
    names = _chosen(columns, _BINDINGS, " ".join(_BINDINGS))
    return _table(_in_vhost(ctl, topology.bindings, implicit=True), _BINDINGS, names)


@command("Listing connections ...")
def list_connections(ctl: Ctl, *columns: str) -> Result:
    names = _chosen(columns, _CONNECTIONS, "user peer_host peer_port state")
    return _table(ctl.run_globally(clients.connections), _CONNECTIONS, names)


@command("Listing channels ...")
def list_channels(ctl: Ctl, *columns: str) -> Result:
    names = _chosen(columns, _CHANNELS, "pid user consumer_count messages_unacknowledged")
    return _table(ctl.run_globally(clients.channels), _CHANNELS, names)


@command("Listing consumers in vhost {vhost} ...")
def list_consumers(ctl: Ctl, *columns: str) -> Result:
    """Its columns keep their own order, whichever they are named in."""
    usual = " ".join(name for name in _CONSUMERS if name != "activity_status")
    names = sorted(_chosen(columns, _CONSUMERS, usual), key=list(_CONSUMERS).index)
    return _table(_in_vhost(ctl, clients.consumers), _CONSUMERS, names)


@command("Closing connection {connection}, reason: {reason}...")
def close_connection(ctl: Ctl, connection: str, reason: str) -> None:
    listed = ctl.run_globally(clients.connections)
    named = [each for each in listed if connection in (each["name"], _pid(each["name"]))]
    if not named:
        warn(f"there is no connection {connection}")
    _close(ctl, named, reason)


@command("Closing connections of user {user}, reason: {reason}...")
def close_all_user_connections(ctl: Ctl, user: str, reason: str) -> None:
    listed = ctl.run_globally(clients.connections)
    _close(ctl, [each for each in listed if each["user"] == user], reason)


def _closing_all(is_global: bool, limit: int, **_: object) -> str:
    scope = "(across all vhosts)" if is_global else "in vhost {vhost}"
    return f"Closing {limit or 'all'} connections {scope}" + ", reason: {reason}..."


@command(_closing_all)
def close_all_connections(
    ctl: Ctl, reason: str, *, is_global: bool = False, limit: int = 0, per_connection_delay: int = 0
) -> Result:
    run = ctl.run_globally if is_global else ctl.run
    listed = run(clients.connections)[: limit or None]
    _close(ctl, listed, reason, per_connection_delay / 1000)
    return f"Closed {len(listed)} connections"


def _close(ctl: Ctl, connections: list[Any], reason: str, delay_s: float = 0) -> None:
    for connection in connections:
        with suppress(NotFound):  # It has gone by itself.
            ctl.run(clients.close_connection, name=connection["name"], reason=reason, yes=True)
        time.sleep(delay_s)
