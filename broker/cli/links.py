"""Shovels, federation upstreams, and the state of their links."""

from typing import Any
from urllib.parse import quote

import click

from leveret.broker.cli.api import Api
from leveret.broker.cli.changes import delete, heed_warnings
from leveret.broker.cli.output import report_done, report_list
from leveret.broker.cli.remote import definition_argument, remote, yes_option


def _end(shovel: Any, end: str) -> str:
    name = shovel.get(f"{end}_queue") or shovel.get(f"{end}_exchange")
    return f"{name} on {shovel[f'{end}_uri']}" if name else str(shovel[f"{end}_uri"])


def _problem(link: Any) -> object:
    waiting = (
        f"messages may wait in '{queue['name']}': {queue['error']}"
        for queue in link.get("former_queues", [])
        if queue["error"]
    )
    return link.get("reason") or link.get("error") or link.get("hindrance") or next(waiting, None)


def _delete(api: Api, component: str, name: str, subject: str, *, yes: bool) -> None:
    delete(api, subject, "parameters", component, api.vhost, name, yes=yes, is_routine=True)


@click.group(invoke_without_command=True)
@remote
def shovels(api: Api) -> None:
    """List shovels and their state, or set, restart or delete one."""
    report_list(
        api.listing("shovels"),
        {
            "vhost": "vhost",
            "name": "name",
            "state": "state",
            "from": lambda shovel: _end(shovel, "src"),
            "to": lambda shovel: _end(shovel, "dest"),
            "forwarded": "forwarded",
            "problem": _problem,
        },
        empty="No shovels. Add one with `leveret shovels set NAME KEY=VALUE...`.",
    )


@shovels.command("set")
@click.argument("name")
@definition_argument
@yes_option
@remote
def set_shovel(api: Api, name: str, definition: dict[str, Any], yes: bool) -> None:
    """Add or replace a shovel, such as: out src-queue=a dest-uri=amqps://HOST dest-queue=a

    An end with no URI is in this broker and virtual host.
    """
    here = f"amqp:///{quote(api.vhost, safe='')}"
    value = {"src-uri": here, "dest-uri": here} | definition
    path, body = ("parameters", "shovel", api.vhost, name), {"value": value}
    heed_warnings(api, *path, body=body, action=f"set shovel '{name}'", yes=yes)
    report_done(f"{api.set(*path, body=body)} shovel '{name}'.")


@shovels.command("restart")
@click.argument("name")
@remote
def restart_shovel(api: Api, name: str) -> None:
    """Have a shovel connect again now."""
    api.delete("shovels", "vhost", api.vhost, name, "restart")
    report_done(f"Restarted shovel '{name}'.")


@shovels.command("delete")
@click.argument("name")
@yes_option
@remote
def delete_shovel(api: Api, name: str, yes: bool) -> None:
    """Delete a shovel, and the queue that it keeps if it copies from an exchange."""
    _delete(api, "shovel", name, f"shovel '{name}'", yes=yes)


@click.group(invoke_without_command=True)
@remote
def federation(api: Api) -> None:
    """List federation links and their state, or set or delete an upstream or a set of them."""
    fields = ("upstream", "uri", "status", "forwarded")
    report_list(
        api.listing("federation-links"),
        {
            "vhost": "vhost",
            "type": "type",
            "name": lambda link: link[link["type"]],
            **{field: field for field in fields},
            "problem": _problem,
        },
        empty="No links. Add an upstream with `leveret federation set NAME uri=URI`, and a policy.",
    )


@federation.command("set")
@click.argument("name")
@definition_argument
@yes_option
@remote
def set_upstream(api: Api, name: str, definition: dict[str, Any], yes: bool) -> None:
    """Add or replace an upstream, such as: paris uri=amqps://HOST max-hops=2"""
    path, body = ("parameters", "federation-upstream", api.vhost, name), {"value": definition}
    heed_warnings(api, *path, body=body, action=f"set upstream '{name}'", yes=yes)
    done = api.set(*path, body=body)
    report_done(f"{done} upstream '{name}'. A policy with federation-upstream={name} uses it.")


@federation.command("delete")
@click.argument("name")
@yes_option
@remote
def delete_upstream(api: Api, name: str, yes: bool) -> None:
    """Delete an upstream, and the queues that its links keep there."""
    _delete(api, "federation-upstream", name, f"upstream '{name}'", yes=yes)


@federation.command("name")
@click.argument("name")
@remote
def name_site(api: Api, name: str) -> None:
    """Set the cluster name, by which other sites know this one. Do it before adding links."""
    api.put("cluster-name", body={"name": name})
    report_done(f"This site is now named '{name}'.")


@federation.command("group")
@click.argument("name")
@click.argument("upstreams", nargs=-1, required=True)
@remote
def set_upstream_set(api: Api, name: str, upstreams: tuple[str, ...]) -> None:
    """Add or replace an upstream set."""
    members = [{"upstream": upstream} for upstream in upstreams]
    path = "parameters", "federation-upstream-set", api.vhost, name
    done = api.set(*path, body={"value": members})
    report_done(f"{done} upstream set '{name}'.")


@federation.command("ungroup")
@click.argument("name")
@yes_option
@remote
def delete_upstream_set(api: Api, name: str, yes: bool) -> None:
    """Delete an upstream set."""
    _delete(api, "federation-upstream-set", name, f"upstream set '{name}'", yes=yes)
