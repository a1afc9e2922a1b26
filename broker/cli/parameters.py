"""`leveret limits`, `parameters` and `global-parameters`."""

from typing import Any

import click

from leveret.broker.cli.api import Api
from leveret.broker.cli.changes import delete, heed_warnings
from leveret.broker.cli.output import report_done, report_list
from leveret.broker.cli.remote import definition_argument, parse_json, remote, yes_option

_of_user = click.option("--of-user", metavar="NAME", help="A user's, and not the virtual host's.")
_value = click.argument("value", type=parse_json, metavar="JSON")


def _holder(api: Api, user: str | None) -> tuple[tuple[str, str], str]:
    """The path of some limits, and whose they are."""
    if user is None:
        return ("vhost-limits", api.vhost), f"virtual host '{api.vhost}'"
    return ("user-limits", user), f"user '{user}'"


@click.group(invoke_without_command=True)
@remote
def limits(api: Api) -> None:
    """List the limits of virtual hosts and users, or set or delete some."""
    report_list(
        api.listing("vhost-limits") + api.get("user-limits"),
        {"vhost": "vhost", "user": "user", "limits": "value"},
        empty="No limits. Add one with `leveret limits set max-connections=100`.",
    )


@limits.command("set")
@definition_argument
@_of_user
@remote
def set_limits(api: Api, definition: dict[str, Any], of_user: str | None) -> None:
    """Set these limits, and keep the others."""
    path, holder = _holder(api, of_user)
    for name, value in definition.items():
        api.put(*path, name, body={"value": value})
    report_done(f"Set the limits of {holder}.")


@limits.command("delete")
@click.argument("names", nargs=-1, metavar="[KEY...]")
@_of_user
@remote
def delete_limits(api: Api, names: tuple[str, ...], of_user: str | None) -> None:
    """Delete these limits, or all of them."""
    path, holder = _holder(api, of_user)
    for name in names or [name for each in api.get(*path) for name in each["value"]]:
        api.delete(*path, name)
    report_done(f"Deleted the limits of {holder}.")


@click.group(invoke_without_command=True)
@remote
def parameters(api: Api) -> None:
    """List runtime parameters, such as shovels and upstreams, or set or delete one."""
    fields = ("vhost", "component", "name", "value")
    report_list(
        api.filtered("parameters"), {field: field for field in fields}, empty="No parameters."
    )


@parameters.command("set")
@click.argument("component")
@click.argument("name")
@_value
@yes_option
@remote
def set_parameter(api: Api, component: str, name: str, value: object, yes: bool) -> None:
    """Add or replace a parameter."""
    path, body = ("parameters", component, api.vhost, name), {"value": value}
    heed_warnings(api, *path, body=body, action=f"set {component} '{name}'", yes=yes)
    report_done(f"{api.set(*path, body=body)} {component} '{name}'.")


@parameters.command("delete")
@click.argument("component")
@click.argument("name")
@yes_option
@remote
def delete_parameter(api: Api, component: str, name: str, yes: bool) -> None:
    """Delete a parameter, and any queues that its link keeps."""
    path = "parameters", component, api.vhost, name
    delete(api, f"{component} '{name}'", *path, yes=yes, is_routine=True)


@click.group("global-parameters", invoke_without_command=True)
@remote
def global_parameters(api: Api) -> None:
    """List the parameters of the whole broker, or set or delete one."""
    columns = {"name": "name", "value": "value"}
    report_list(api.get("global-parameters"), columns, empty="No global parameters.")


@global_parameters.command("set")
@click.argument("name")
@_value
@remote
def set_global_parameter(api: Api, name: str, value: object) -> None:
    """Add or replace a global parameter."""
    done = api.set("global-parameters", name, body={"value": value})
    report_done(f"{done} global parameter '{name}'.")


@global_parameters.command("delete")
@click.argument("name")
@remote
def delete_global_parameter(api: Api, name: str) -> None:
    """Delete a global parameter."""
    api.delete("global-parameters", name)
    report_done(f"Deleted global parameter '{name}'.")
