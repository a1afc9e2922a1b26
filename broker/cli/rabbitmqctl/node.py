"""Health checks, and the state of the node and of its cluster."""

import time
from contextlib import suppress
from typing import Any

import click

from leveret.broker import RABBITMQ_VERSION
from leveret.broker.cli import status as leveret_status
from leveret.broker.cli.api import NoAnswer
from leveret.broker.cli.local import local_settings
from leveret.broker.cli.output import warn
from leveret.broker.cli.ping import check_broker
from leveret.broker.cli.rabbitmqctl.formats import Report, Result, table
from leveret.broker.cli.rabbitmqctl.table import Ctl, Exit, Failure, command

_CHECK_S = 5.0
_STATUS_S = 2.0
_STARTUP_S = 300.0
_POLL_S = 0.2


def local_name() -> str:
    return local_settings().name_of_node()


def _check(ctl: Ctl, timeout_s: float = _CHECK_S, **options: bool) -> str:
    return check_broker(local_settings(), ctl.timeout_s or timeout_s, **options)


@command("Will ping this machine's broker ...")
def ping(ctl: Ctl) -> Result:
    _check(ctl)
    return "Ping succeeded"


@command(aliases=("is_running", "check_port_connectivity", "check_virtual_hosts"))
def check_running(ctl: Ctl) -> Result:
    """Listeners and virtual hosts start and stop with the broker's one process."""
    return _check(ctl)


@command(aliases=("check_local_alarms", "node_health_check"))
def check_alarms(ctl: Ctl) -> Result:
    return _check(ctl, alarms=True)


@command(aliases=("wait",))
def await_startup(ctl: Ctl, pid_file: str = "", *, pid: str = "") -> None:
    """The broker's answer says all that its process id would."""
    _check(ctl, _STARTUP_S, wait=True)


@command("Status of this machine's broker ...")
def status(ctl: Ctl) -> Result:
    """It is used as a health check, so it passes on a follower that has no leader to ask."""
    verdict = _check(ctl)
    try:
        facts = Ctl(ctl.vhost, _STATUS_S).run(leveret_status.status)
    except NoAnswer as error:
        warn(error.message)
        return verdict
    overview = facts["overview"]
    (node,) = (each for each in facts["nodes"] if each["name"] == overview["node"])
    totals = overview["object_totals"]
    data = {
        **{key: overview[key] for key in ("product_name", "product_version", "rabbitmq_version")},
        "pid": int(node["os_pid"]),
        "uptime": node["uptime"] // 1000,
        "alarms": _alarms(overview),
        "memory": {"total": {"rss": node["mem_resident"], "allocated": node["mem_used"]}},
        "vm_memory_high_watermark_limit": node["mem_limit"],
        "disk_free": node["disk_free"],
        "disk_free_limit": node["disk_free_limit"],
        "listeners": [each | {"interface": each["ip_address"]} for each in overview["listeners"]],
        "totals": {"connection_count": totals["connections"], "queue_count": totals["queues"]},
    }
    runtime = [
        f"OS PID: {data['pid']}",
        f"Uptime (seconds): {data['uptime']}",
        f"RabbitMQ version: {overview['rabbitmq_version']}",
        f"Product: {overview['product_name']} {overview['product_version']}",
        f"Node name: {node['name']}",
    ]
    listeners = "Interface: {interface}, port: {port}, protocol: {protocol}"
    sections = {
        "Runtime": runtime,
        "Alarms": overview["alarms"],
        "Totals": [
            f"Connection count: {totals['connections']}",
            f"Queue count: {totals['queues']}",
        ],
        "Listeners": [listeners.format_map(each) for each in data["listeners"]],
    }
    return Report(_lines(sections), data)


HEALTH_CHECKS = ping, check_running, check_alarms, await_startup, status
"""They change nothing and need no control socket, so they take any name for this machine's node."""


@command("Cluster status of this machine's broker ...")
def cluster_status(ctl: Ctl) -> Result:
    facts = ctl.run(leveret_status.status)
    overview = facts["overview"]
    followers = [node for node in facts["nodes"] if node.get("role") == "follower"]
    short = [(node["name"], each) for node in followers for each in _alarms_of(node)]
    data = {
        "cluster_name": overview["cluster_name"],
        "disk_nodes": [node["name"] for node in facts["nodes"]],
        "ram_nodes": [],
        "running_nodes": [node["name"] for node in facts["nodes"] if node["running"]],
        "alarms": _alarms(overview) + [_alarm(*each) for each in short],
        "partitions": {},
    }
    sections = {
        "Basics": [f"Cluster name: {overview['cluster_name']}"],
        "Disk Nodes": data["disk_nodes"],
        "Running Nodes": data["running_nodes"],
        "Alarms": overview["alarms"] + [f"{resource}, on node {name}" for name, resource in short],
        "Network Partitions": [],
    }
    return Report(_lines(sections), data)


def _alarms(overview: Any) -> list[object]:
    return [_alarm(overview["node"], resource) for resource in overview["alarms"]]


def _alarms_of(node: Any) -> list[str]:
    fields = {"memory": "mem_alarm", "disk": "disk_free_alarm"}
    return [resource for resource, field in fields.items() if node.get(field)]


def _alarm(node: str, resource: str) -> object:
    return {"type": "resource_limit", "node": node, "resource": resource}


def _lines(sections: dict[str, Any]) -> list[str]:
    blocks = ([title, "", *(lines or ["(none)"]), ""] for title, lines in sections.items())
    return [line for block in blocks for line in block][:-1]


@command("Will wait for at least {count} nodes to join the cluster.")
def await_online_nodes(ctl: Ctl, count: str) -> None:
    """A follower counts once it is in sync."""
    wanted = click.IntRange(1)(count)
    deadline = time.monotonic() + (ctl.timeout_s or _STARTUP_S)
    while True:
        with suppress(NoAnswer):  # There may be no leader yet.
            nodes = ctl.run(leveret_status.status)["nodes"]
            if sum(node["running"] and node.get("in_sync", True) for node in nodes) >= wanted:
                return
        if time.monotonic() > deadline:
            raise Failure(Exit.SOFTWARE, f"timed out, with fewer than {wanted} nodes in sync")
        time.sleep(_POLL_S)


@command("Asking if there is an active listener on port {port} ...")
def check_port_listener(ctl: Ctl, port: str) -> Result:
    ctl.api.get("health", "checks", "port-listener", port)
    return f"A listener for port {port} is running."


@command("Asking if there is an active listener for protocol {protocol} ...")
def check_protocol_listener(ctl: Ctl, protocol: str) -> Result:
    ctl.api.get("health", "checks", "protocol-listener", protocol)
    return f"A listener for protocol {protocol} is running."


@command("Listing feature flags ...")
def list_feature_flags(ctl: Ctl) -> Result:
    return table(ctl.api.get("feature-flags"), "name", "state")


def _enabling(flag: str, **_: object) -> str:
    return (
        "Enabling all feature flags ..." if flag == "all" else 'Enabling feature flag "{flag}" ...'
    )


@command(_enabling)
def enable_feature_flag(ctl: Ctl, flag: str, *, opt_in: bool = False) -> None:
    """All that there are, are always on."""
    if flag not in ["all", *(each["name"] for each in ctl.api.get("feature-flags"))]:
        raise Failure(Exit.USAGE, f"this is Leveret, which has no feature flag '{flag}'")


@command()
def version(ctl: Ctl) -> Result:
    return RABBITMQ_VERSION


@command("Stopping this machine's broker ...", aliases=("shutdown",))
def stop(ctl: Ctl, pid_file: str = "", *, wait: bool = False) -> None:
    """It always waits, so that a script can start the broker again."""
    ctl.api.stop_broker()
