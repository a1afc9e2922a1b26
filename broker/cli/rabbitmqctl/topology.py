"""Policies, parameters, definitions, and changes to queues and links."""

import sys
from pathlib import Path
from typing import Any

import click

from leveret.broker.cli import definitions, links, parameters, topology
from leveret.broker.cli.api import NoAnswer, NotFound
from leveret.broker.cli.output import warn
from leveret.broker.cli.rabbitmqctl.formats import Advice, Report, Result, Table, compact, table
from leveret.broker.cli.rabbitmqctl.node import local_name
from leveret.broker.cli.rabbitmqctl.table import (
    Ctl,
    Exit,
    Failure,
    command,
    json_object,
    json_value,
)

_POLICY = (
    '"{name}" for pattern "{pattern}" to "{definition}" with priority "{priority}" '
    'for vhost "{vhost}" ...'
)


@command("Setting policy " + _POLICY, no_vhost=Exit.DATA)
def set_policy(
    ctl: Ctl, name: str, pattern: str, definition: str, *, priority: int = 0, apply_to: str = "all"
) -> None:
    _set_policy(ctl, definition, name=name, pattern=pattern, priority=priority, apply_to=apply_to)


@command("Setting operator policy override " + _POLICY, no_vhost=Exit.DATA)
def set_operator_policy(
    ctl: Ctl, name: str, pattern: str, definition: str, *, priority: int = 0, apply_to: str = "all"
) -> None:
    fields = {"name": name, "pattern": pattern, "priority": priority, "apply_to": apply_to}
    _set_policy(ctl, definition, operator=True, **fields)


def _set_policy(ctl: Ctl, definition: str, **fields: object) -> None:
    ctl.run(topology.set_policy, definition=json_object(definition), yes=True, **fields)


@command('Clearing policy "{name}" on vhost "{vhost}" ...')
def clear_policy(ctl: Ctl, name: str) -> None:
    ctl.run(topology.delete_policy, name=name, yes=True)


@command('Clearing operator policy "{name}" on vhost "{vhost}" ...')
def clear_operator_policy(ctl: Ctl, name: str) -> None:
    ctl.run(topology.delete_policy, name=name, operator=True, yes=True)


@command('Listing policies for vhost "{vhost}" ...', no_vhost=Exit.DATA)
def list_policies(ctl: Ctl) -> Result:
    return _policies(ctl, operator=False)


@command('Listing operator policy overrides for vhost "{vhost}" ...', no_vhost=Exit.DATA)
def list_operator_policies(ctl: Ctl) -> Result:
    return _policies(ctl, operator=True)


def _policies(ctl: Ctl, *, operator: bool) -> Table:
    listed = ctl.run(topology.policies, operator=operator)
    rows = (each | {"definition": compact(each["definition"])} for each in listed)
    return table(rows, "vhost", "name", "pattern", "apply-to", "definition", "priority")


@command(
    'Setting runtime parameter "{name}" for component "{component}" to "{value}" '
    'in vhost "{vhost}" ...',
    no_vhost=Exit.DATA,
)
def set_parameter(ctl: Ctl, component: str, name: str, value: str) -> None:
    decoded = json_value(value)
    ctl.run(parameters.set_parameter, component=component, name=name, value=decoded, yes=True)


@command('Clearing runtime parameter "{name}" for component "{component}" on vhost "{vhost}" ...')
def clear_parameter(ctl: Ctl, component: str, name: str) -> None:
    ctl.run(parameters.delete_parameter, component=component, name=name, yes=True)


@command('Listing runtime parameters for vhost "{vhost}" ...', no_vhost=Exit.DATA)
def list_parameters(ctl: Ctl) -> Result:
    rows = (each | {"value": _value_of(each)} for each in ctl.run(parameters.parameters))
    return table(rows, "component", "name", "value")


def _value_of(parameter: Any) -> str:
    value = parameter["value"]
    if parameter["component"] != "operator_policy":
        return compact(value)
    order = "pattern", "definition", "priority", "apply-to"
    return compact({key: value[key] for key in order if key in value}, sort_keys=False)


@command('Setting global runtime parameter "{name}" to "{value}" ...')
def set_global_parameter(ctl: Ctl, name: str, value: str) -> None:
    ctl.run(parameters.set_global_parameter, name=name, value=json_value(value))


@command('Clearing global runtime parameter "{name}" ...')
def clear_global_parameter(ctl: Ctl, name: str) -> None:
    ctl.run(parameters.delete_global_parameter, name=name)


@command("Listing global runtime parameters ...")
def list_global_parameters(ctl: Ctl) -> Result:
    listed = ctl.run(parameters.global_parameters)
    return table((each | {"value": compact(each["value"])} for each in listed), "name", "value")


@command("Setting cluster name to {name} ...")
def set_cluster_name(ctl: Ctl, name: str) -> None:
    ctl.run(links.name_site, name=name)


@command("Purging queue '{queue}' in vhost '{vhost}' ...")
def purge_queue(ctl: Ctl, queue: str) -> None:
    try:
        ctl.run(topology.purge_queue, name=queue, yes=True)
    except NotFound as error:
        raise Failure(Exit.DATA, error.message) from None


def _deleting_queue(if_empty: bool, if_unused: bool, **_: object) -> str:
    conditions = ["if queue is empty "] * if_empty + ["if queue is unused "] * if_unused
    return "Deleting queue '{queue}' on vhost '{vhost}' " + "and ".join(conditions) + "..."


@command(_deleting_queue)
def delete_queue(
    ctl: Ctl, queue: str, *, if_empty: bool = False, if_unused: bool = False, force: bool = False
) -> Result:
    """No queue is protected here, so --force has nothing to overcome."""
    conditions = {"if_empty": if_empty, "if_unused": if_unused}
    try:
        loss = ctl.run(topology.delete_queue, name=queue, yes=True, **conditions)
    except NotFound as error:
        raise Failure(Exit.USAGE, error.message) from None
    return f"Queue was successfully deleted with {loss['counts'].get('ready', 0)} ready messages"


def _exporting(file: str, **_: object) -> str:
    return "" if file == "-" else 'Exporting definitions in JSON to a file at "{file}" ...'


@command(_exporting)
def export_definitions(ctl: Ctl, file: str, *, file_format: str = "json") -> Result:
    ctl.run_globally(definitions.export_definitions, file=file)
    return Report([], None) if file == "-" else None


def _importing(file: str, **_: object) -> str:
    source = "standard input" if file == "-" else 'a file at "{file}"'
    return f"Importing definitions in JSON from {source} ..."


@command(_importing)
def import_definitions(ctl: Ctl, file: str = "-", *, file_format: str = "json") -> Result:
    try:
        with sys.stdin.buffer if file == "-" else Path(file).open("rb") as stream:
            outcome = ctl.run_globally(definitions.import_definitions, file=stream)
    except OSError as error:
        raise Failure(Exit.DATA, f"cannot read {file}: {error.strerror}") from None
    except NoAnswer:
        raise
    except click.ClickException as error:
        raise Failure(Exit.DATA, error.message) from None
    for skipped in outcome["skipped"]:
        warn(f"skipped {skipped['kind']} '{skipped['name']}': {skipped['reason']}")
    return Advice(
        ["Successfully imported the definitions."], {"node": local_name(), "result": "ok"}
    )


@command("Listing shovels ...")
def shovel_status(ctl: Ctl) -> Result:
    columns = "vhost", "name", "type", "state", "src_uri", "dest_uri", "forwarded", "reason"
    return table(ctl.run_globally(links.shovels), *columns)


@command("Restarting dynamic Shovel {name} in virtual host {vhost}")
def restart_shovel(ctl: Ctl, name: str) -> None:
    ctl.run(links.restart_shovel, name=name)


@command("Deleting shovel {name} in vhost {vhost}")
def delete_shovel(ctl: Ctl, name: str) -> None:
    ctl.run(links.delete_shovel, name=name, yes=True)


@command("Listing federation links ...")
def federation_status(ctl: Ctl) -> Result:
    columns = "id", "vhost", "type", "exchange", "queue", "upstream", "uri", "status", "error"
    return table(ctl.run_globally(links.federation), *columns)
