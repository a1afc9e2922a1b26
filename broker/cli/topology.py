"""`leveret queues`, `exchanges`, `bindings` and `policies`."""

from typing import Any

import click

from leveret.broker.cli.api import Api
from leveret.broker.cli.changes import delete, destroy, heed_warnings
from leveret.broker.cli.output import age, rate, report_done, report_list
from leveret.broker.cli.remote import definition_argument, pairs_option, remote, yes_option

_arguments = pairs_option("--arg", "arguments", "An argument.")
_transient = click.option("--transient", is_flag=True, help="Do not keep it over a restart.")
_FLAGS = ("durable", "exclusive", "auto_delete", "internal")
_WAITING = {"retrying": "messages_retrying", "dead letters": "messages_dlx"}
"""Columns that are shown only while some queue has such messages."""


def _flags(item: Any) -> list[str]:
    return [flag.replace("_", "-") for flag in _FLAGS if item.get(flag)]


@click.group(invoke_without_command=True)
@click.option(
    "--field", "fields", multiple=True, help="List only this field of the API. Repeatable."
)
@remote
def queues(api: Api, fields: tuple[str, ...]) -> None:
    """List queues, or add, purge or delete one."""
    if fields:
        listed = api.listing("queues", columns=",".join(fields))
        report_list(listed, {field: field for field in fields}, empty="No queues.")
        return
    listed = api.listing("queues")
    report_list(
        listed,
        {
            "vhost": "vhost",
            "name": "name",
            "type": "type",
            "ready": "messages_ready",
            "unacked": "messages_unacknowledged",
            **{
                title: field
                for title, field in _WAITING.items()
                if any(q.get(field) for q in listed)
            },
            "oldest": lambda queue: age(queue.get("oldest_message_age_ms")),
            "consumers": "consumers",
            "in/s": lambda queue: rate(queue, "publish"),
            "out/s": lambda queue: rate(queue, "deliver_get"),
            "policy": "policy",
            "flags": _flags,
        },
        empty="No queues. Add one with `leveret queues add NAME`.",
    )


@queues.command("add")
@click.argument("name")
@click.option("--type", "kind", help="classic, quorum or stream.")
@_transient
@_arguments
@yes_option
@remote
def add_queue(
    api: Api, name: str, kind: str | None, transient: bool, arguments: dict[str, Any], yes: bool
) -> None:
    """Declare a queue."""
    if kind:
        arguments["x-queue-type"] = kind
    path, body = ("queues", api.vhost, name), {"durable": not transient, "arguments": arguments}
    heed_warnings(api, *path, body=body, action=f"declare queue '{name}'", yes=yes)
    api.put(*path, body=body)
    report_done(f"Declared queue '{name}'.")


@queues.command("purge")
@click.argument("name")
@yes_option
@remote
def purge_queue(api: Api, name: str, yes: bool) -> None:
    """Discard a queue's messages, except those that are out with consumers."""
    path, subject = ("queues", api.vhost, name, "contents"), f"queue '{name}'"
    destroy(api, *path, action=f"purge {subject}", done=f"Purged {subject}.", yes=yes)


@queues.command("delete")
@click.argument("name")
@click.option("--if-empty", is_flag=True, help="Fail if it has ready messages.")
@click.option("--if-unused", is_flag=True, help="Fail if it has consumers.")
@yes_option
@remote
def delete_queue(api: Api, name: str, yes: bool, **conditions: bool) -> None:
    """Delete a queue and its messages."""
    path, subject = ("queues", api.vhost, name), f"queue '{name}'"
    only = [condition.replace("_", "-") for condition, is_set in conditions.items() if is_set]
    destroy(api, *path, action=f"delete {subject}", done=f"Deleted {subject}.", yes=yes, only=only)


@click.group(invoke_without_command=True)
@remote
def exchanges(api: Api) -> None:
    """List exchanges, or add or delete one."""
    report_list(
        api.listing("exchanges"),
        {
            "vhost": "vhost",
            "name": lambda exchange: exchange["name"] or "(default)",
            "type": "type",
            "policy": "policy",
            "flags": _flags,
        },
        empty="No exchanges.",
    )


@exchanges.command("add")
@click.argument("name")
@click.option("--type", "kind", default="direct", show_default=True, help="How it routes.")
@click.option("--internal", is_flag=True, help="Let only other exchanges publish to it.")
@_transient
@_arguments
@yes_option
@remote
def add_exchange(
    api: Api, name: str, kind: str, transient: bool, yes: bool, **fields: object
) -> None:
    """Declare an exchange."""
    path, body = ("exchanges", api.vhost, name), {"type": kind, "durable": not transient, **fields}
    heed_warnings(api, *path, body=body, action=f"declare exchange '{name}'", yes=yes)
    api.put(*path, body=body)
    report_done(f"Declared exchange '{name}'.")


@exchanges.command("delete")
@click.argument("name")
@yes_option
@remote
def delete_exchange(api: Api, name: str, yes: bool) -> None:
    """Delete an exchange, its bindings, and any messages that it is delaying."""
    delete(api, f"exchange '{name}'", "exchanges", api.vhost, name, yes=yes)


@click.group(invoke_without_command=True)
@click.option("--implicit", is_flag=True, help="Also list those of the default exchange.")
@remote
def bindings(api: Api, implicit: bool) -> None:
    """List bindings, or add or delete one."""
    report_list(
        [binding for binding in api.listing("bindings") if implicit or binding["source"]],
        {
            "vhost": "vhost",
            "source": "source",
            "kind": "destination_type",
            "destination": "destination",
            "key": "routing_key",
            "arguments": "arguments",
        },
        empty="No bindings. Add one with `leveret bindings add EXCHANGE QUEUE KEY`.",
    )


_to_exchange = click.option("--to-exchange", is_flag=True, help="The destination is an exchange.")


def _between(api: Api, source: str, destination: str, to_exchange: bool) -> list[str]:
    return ["bindings", api.vhost, "e", source, "e" if to_exchange else "q", destination]


@bindings.command("add")
@click.argument("source")
@click.argument("destination")
@click.argument("key", default="")
@_to_exchange
@_arguments
@remote
def add_binding(api: Api, key: str, arguments: dict[str, Any], **ends: Any) -> None:
    """Bind a queue, or another exchange, to an exchange."""
    api.post(*_between(api, **ends), body={"routing_key": key, "arguments": arguments})
    report_done(f"Bound '{ends['destination']}' to '{ends['source']}'.")


@bindings.command("delete")
@click.argument("source")
@click.argument("destination")
@click.argument("key", default="")
@_to_exchange
@_arguments
@yes_option
@remote
def delete_binding(api: Api, key: str, arguments: dict[str, Any], yes: bool, **ends: Any) -> None:
    """Delete the binding with this key and these arguments."""
    path = _between(api, **ends)
    for binding in api.get(*path):
        if (binding["routing_key"], binding["arguments"]) == (key, arguments):
            path.append(binding["properties_key"])
            subject = f"'{ends['destination']}' from '{ends['source']}'"
            action, done = f"unbind {subject}", f"Unbound {subject}."
            destroy(api, *path, action=action, done=done, yes=yes, is_routine=True)
            return
    raise click.ClickException("there is no such binding; `leveret bindings` lists them")


_operator = click.option(
    "--operator", is_flag=True, help="Operator policies, which cap the others."
)


def _policies(operator: bool) -> str:
    """The option may stand before a sub-command too."""
    group = click.get_current_context().parent
    return (
        "operator-policies" if operator or (group and group.params.get("operator")) else "policies"
    )


@click.group(invoke_without_command=True)
@_operator
@remote
def policies(api: Api, operator: bool) -> None:
    """List policies, or set or delete one."""
    fields = ("vhost", "name", "pattern", "apply-to", "priority", "definition")
    report_list(
        api.listing(_policies(operator)),
        {field: field for field in fields},
        empty="No policies. Add one with `leveret policies set NAME PATTERN KEY=VALUE`.",
    )


@policies.command("set")
@click.argument("name")
@click.argument("pattern")
@definition_argument
@click.option("--apply-to", default="all", show_default=True, help="queues, exchanges or all.")
@click.option("--priority", default=0, help="Of the policies that match, the highest applies.")
@_operator
@yes_option
@remote
def set_policy(
    api: Api, name: str, apply_to: str, operator: bool, yes: bool, **fields: object
) -> None:
    """Add or replace a policy, such as: ttl '^logs' message-ttl=60000"""
    path, body = (_policies(operator), api.vhost, name), {"apply-to": apply_to, **fields}
    heed_warnings(api, *path, body=body, action=f"set policy '{name}'", yes=yes)
    report_done(f"{api.set(*path, body=body)} policy '{name}'.")


@policies.command("delete")
@click.argument("name")
@_operator
@yes_option
@remote
def delete_policy(api: Api, name: str, operator: bool, yes: bool) -> None:
    """Delete a policy."""
    path = _policies(operator), api.vhost, name
    heed_warnings(api, *path, action=f"delete policy '{name}'", yes=yes)
    api.delete(*path)
    report_done(f"Deleted policy '{name}'.")
