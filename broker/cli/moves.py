"""`leveret move`, `replay` and `jobs`."""

import sys
import time
from collections.abc import Iterator
from typing import Any

import click

from leveret.broker.cli.api import Api
from leveret.broker.cli.changes import heed_warnings
from leveret.broker.cli.output import report, report_done, report_list
from leveret.broker.cli.progress import showing_progress
from leveret.broker.cli.remote import remote, yes_option
from leveret.broker.cli.searching import filter_options
from leveret.broker.management.wording import counted

_POLL_S = 0.1
_VERBS = {"move": "Moving", "replay": "Replaying", "rewind": "Rewinding"}

_count = click.option("--count", "-n", type=click.IntRange(1), help="Only the first so many.")
_ids = click.option("--id", "ids", multiple=True, help="Only the message with this id. Repeatable.")
_allow_transient = click.option(
    "--allow-transient", is_flag=True, help="Let stored messages go to a transient queue."
)


@click.command()
@click.argument("source")
@click.argument("destination")
@_count
@_ids
@_allow_transient
@yes_option
@remote
@filter_options
def move(api: Api, source: str, yes: bool, **order: object) -> None:
    """Move a queue's ready messages to another. Fails if any had to stay."""
    follow_job(api, _start(api, source, "move", order, yes=yes))


@click.command()
@click.argument("queue")
@_count
@_ids
@_allow_transient
@yes_option
@remote
@filter_options
def replay(api: Api, queue: str, yes: bool, **order: object) -> None:
    """Send dead letters back to the queues they died in. Fails if any had to stay."""
    follow_job(api, _start(api, queue, "replay", order, yes=yes))


def _start(api: Api, source: str, kind: str, order: dict[str, object], *, yes: bool) -> Any:
    chosen = {"ids": order.pop("ids"), "filter": order.pop("conditions")}
    order |= {name: value for name, value in chosen.items() if value}
    path = "queues", api.vhost, source, kind
    heed_warnings(api, *path, body=order, action=f"{kind} the messages in '{source}'", yes=yes)
    return api.post(*path, body=order)


def follow_job(api: Api, job: Any) -> None:
    """Show progress until the job ends. An interrupt cancels it."""
    try:
        job = _await_end(api, job)
    except KeyboardInterrupt:
        api.delete("jobs", str(job["id"]))
        job = _await_end(api, job)
    report(job, _describe_end(job))
    if job["state"] != "done":
        raise click.ClickException(job["error"] or f"the {job['kind']} was cancelled")
    if job["refused"] or job["skipped"]:
        sys.exit(1)


def _await_end(api: Api, job: Any) -> Any:
    with showing_progress(_VERBS[job["kind"]]) as progress:
        while job["state"] == "running":
            time.sleep(_POLL_S)
            job = api.get("jobs", str(job["id"]))
            done = sum(job.get(count, 0) for count in ("passed", "moved", "refused", "skipped"))
            note = f"waiting, as the broker is {job['waiting']}" if job["waiting"] else ""
            progress.show(done, job["total"] + job.get("passed", 0), note)
    return job


def _describe_end(job: Any) -> Iterator[str]:
    moved = counted(job["moved"], "message")
    if job["kind"] == "move":
        yield f"Moved {moved} from '{job['source']}' to '{job['destination']}'."
    elif job["kind"] == "rewind":
        yield f"Copied {moved} from the history of '{job['source']}' to '{job['destination']}'."
    else:
        yield f"Replayed {moved} from '{job['source']}'."
    for reason, count in job["reasons"].items():
        yield f"Left {counted(count, 'message')}: {reason}."


@click.group(invoke_without_command=True)
@remote
def jobs(api: Api) -> None:
    """List moves and replays, or cancel one."""
    fields = ("id", "kind", "vhost", "source", "destination", "state")
    progress = ("total", "moved", "refused", "skipped", "error")
    report_list(
        api.filtered("jobs"),
        {field: field for field in (*fields, *progress)},
        empty="No moves or replays.",
    )


@jobs.command("cancel")
@click.argument("job", metavar="ID")
@remote
def cancel_job(api: Api, job: str) -> None:
    """Stop a move or a replay. What has moved stays moved."""
    api.delete("jobs", job)
    report_done(f"Cancelled job {job}.")
