"""The command's options, and all that it prints."""

import math
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import click

from leveret.broker.cli.api import Api
from leveret.broker.cli.migrate import steering
from leveret.broker.cli.migrate.caveats import caveats
from leveret.broker.cli.migrate.copying import Copier
from leveret.broker.cli.migrate.progress import Progress, Row, Stage, State
from leveret.broker.cli.migrate.shovels import Shovels
from leveret.broker.cli.migrate.source import Source, list_queues
from leveret.broker.cli.output import aligned, report, report_done, wants_json
from leveret.broker.cli.remote import confirm, remote, yes_option
from leveret.broker.management.wording import counted
from leveret.protocol.content.strings import printable

_COUNTS_EVERY_S = 5
_MOST_ROWS = 20
_UNFINISHED = "the shovels carry on; run the command again to finish, or with --stop to end them"


@click.command()
@click.argument("rabbitmq_url")
@click.option("--dry-run", is_flag=True, help="Say what would not carry over, and change nothing.")
@click.option("--links", is_flag=True, help="Copy RabbitMQ's shovels and upstreams too.")
@click.option("--amqp-uri", help="Where Leveret reaches RabbitMQ.  [default: the URL's host]")
@click.option(
    "--rabbitmq-ca-file",
    type=click.Path(path_type=Path),
    help="The authority to trust for RABBITMQ_URL.",
)
@click.option(
    "--quiet-period",
    type=click.FloatRange(0.1, 86400),
    default=15,
    show_default=True,
    metavar="SECONDS",
    help="How long RabbitMQ must stay empty and unused.",
)
@click.option(
    "--timeout", type=click.FloatRange(0), metavar="SECONDS", help="Fail if not done by then."
)
@click.option("--stop", is_flag=True, help="End an unfinished migration. What has moved stays.")
@yes_option
@remote
def migrate(
    api: Api,
    rabbitmq_url: str,
    dry_run: bool,
    links: bool,
    amqp_uri: str | None,
    rabbitmq_ca_file: Path | None,
    quiet_period: float,
    timeout: float | None,
    stop: bool,
    yes: bool,
) -> None:
    """Take over a live RabbitMQ's definitions and messages, and say when to switch its clients.

    RABBITMQ_URL is its management port, such as http://admin@rabbit:15672. You can interrupt the
    command, and run it again.
    """
    if stop and dry_run:
        raise click.UsageError("give --stop or --dry-run, not both")
    old = Source(rabbitmq_url, api.chosen_vhost, rabbitmq_ca_file)
    if old.is_same_as(api):
        raise click.UsageError(f"{old.address} and {api.address} are the same broker")
    shovels = Shovels(old, api, amqp_uri)
    if stop:
        steering.stop(old, shovels)
        report_done("Stopped the migration. What had not moved is still on RabbitMQ.")
        return

    if not dry_run and not any(node.get("db_dir") for node in api.get("nodes")):
        raise click.ClickException(
            f"{api.address} keeps nothing on disk, so a restart would lose all that had moved; "
            "start it with a data folder, and without in_memory"
        )

    copier = Copier(old, api, with_links=links)
    plan = copier.plan()
    notes = list(caveats(old, copier.export, list_queues(old), with_links=links))
    if old.address.startswith("https:") and not shovels.uses_tls:
        notes.append("The messages move without TLS, unless you give --amqp-uri an amqps URI.")
    _say(_listed("Be aware:", notes), _listed("These will not carry over:", plan.losses))
    summary = {"notes": notes, "losses": plan.losses, "definitions": plan.preview}
    if dry_run:
        report(summary, [f"Dry run. The definitions would be {_outcome(plan.preview)}."])
        return
    if plan.losses:
        confirm(f"migrate without {counted(len(plan.losses), 'definition')}", yes=yes)
    _say([f"Copied the definitions: {_outcome(copier.apply(plan))}."])

    pilot = steering.Steering(old, api, copier, shovels)
    try:
        stage, progress = _watch(
            pilot.follow(quiet_period), math.inf if timeout is None else timeout
        )
    except KeyboardInterrupt:
        _say([f"Interrupted: {_UNFINISHED}."])
        raise
    except click.ClickException as error:
        raise click.ClickException(f"{error.message}. Meanwhile {_UNFINISHED}") from None
    summary |= {
        "losses": plan.losses + pilot.losses,
        "stage": stage.value,
        "queues": [row._asdict() | {"state": row.state.name.lower()} for row in progress.rows],
    }
    report(summary, [*_table(progress.rows), _counts(progress), progress.advice(stage)])
    if stage is not Stage.DONE:
        raise click.ClickException(f"the migration is not done: {_UNFINISHED}")


def _watch(looks: Iterator[tuple[Stage, Progress]], timeout_s: float) -> tuple[Stage, Progress]:
    """Give the advice when it changes, and the counts now and then while they do."""
    started_s = shown_s = time.monotonic()
    advice: list[str] = []
    counts = ""
    while True:
        stage, progress = next(looks)
        now_s = time.monotonic()
        if stage is Stage.DONE or now_s - started_s >= timeout_s:
            return stage, progress
        latest = [progress.advice(stage), *_obstacles(progress.rows)]
        if latest != advice:
            _say(advice := latest)
        if _counts(progress) != counts and (not counts or now_s - shown_s >= _COUNTS_EVERY_S):
            counts, shown_s = _counts(progress), now_s
            _say(_table([row for row in progress.rows if row.left]), [counts])


def _obstacles(rows: list[Row]) -> list[str]:
    found = [row for row in rows if row.state in (State.STUCK, State.FULL, State.UNMOVED)][
        :_MOST_ROWS
    ]
    return [f"  '{r.queue}' in vhost '{r.vhost}': {r.problem or r.state.value}" for r in found]


def _table(rows: list[Row]) -> list[str]:
    """The busiest queues."""
    rows = sorted(rows, key=lambda row: (-row.left, -row.moved))[:_MOST_ROWS]
    cells = [(r.vhost, r.queue, r.moved, r.left, r.problem or r.state.value) for r in rows]
    return aligned([("VHOST", "QUEUE", "MOVED", "LEFT", "STATE"), *cells]) if rows else []


def _counts(progress: Progress) -> str:
    return f"Moved {counted(progress.moved(), 'message')}, with {progress.left():,} left."


def _outcome(result: Any) -> str:
    added, changed = len(result["added"]), len(result["changed"])
    return f"{added:,} added, {changed:,} changed and {result['unchanged']:,} unchanged"


def _listed(heading: str, sentences: list[str]) -> list[str]:
    return [heading, *(f"- {sentence}" for sentence in sentences)] if sentences else []


def _say(*parts: Iterable[str]) -> None:
    """Under --json, standard output is kept for the result."""
    for lines in parts:
        for line in lines:
            click.echo(printable(line), err=wants_json())
