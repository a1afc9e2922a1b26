"""`leveret rates`."""

import time
from typing import Any

import click

from leveret.broker.cli.api import Api
from leveret.broker.cli.output import local_time, report_list
from leveret.broker.cli.remote import remote

_SPANS = {
    "1m": (60, 4),
    "10m": (600, 30),
    "1h": (3600, 180),
    "8h": (28800, 1200),
    "24h": (86400, 3600),
}
"""Each one's age and step, in seconds."""
_DEPTHS = {"ready": "messages_ready", "unacked": "messages_unacknowledged"}
_RATES = {"in/s": "publish", "out/s": "deliver_get", "acked/s": "ack"}


@click.command()
@click.argument("queue", required=False)
@click.option("--span", type=click.Choice(list(_SPANS)), default="10m", show_default=True)
@remote
def rates(api: Api, queue: str | None, span: str) -> None:
    """Show the past depths and rates of a queue, of the chosen virtual host, or of the broker."""
    age_s, step_s = _SPANS[span]
    query = {"lengths_age": age_s, "lengths_incr": step_s, "brief": "true"}
    query |= {"msg_rates_age": age_s, "msg_rates_incr": step_s}
    if queue is not None:
        subject = api.get("queues", api.vhost, queue, **query)
    elif api.chosen_vhost is not None:
        subject = api.get("vhosts", api.chosen_vhost, **query)
    else:
        subject = api.get("overview", **query)
    now_ms = time.time_ns() // 1_000_000
    columns = {field: field for field in (*_DEPTHS, *_RATES)}
    report_list(
        rows_of(subject.get("queue_totals", subject), subject["message_stats"], step_s),
        {"time": lambda row: local_time(min(row["time"], now_ms)), **columns},
        empty="No samples.",
    )


def rows_of(totals: Any, stats: Any, step_s: int) -> list[dict[str, float | None]]:
    """Oldest first. A rate is the average of the step that ends at its time, if that is known.

    The last row has the depths of now, as its step has yet to end.
    """
    depths = {title: _by_time(totals, field) for title, field in _DEPTHS.items()}
    counts = {title: _by_time(stats, field) for title, field in _RATES.items()}
    times = sorted(depths["ready"])
    rows = []
    for before_ms, time_ms in zip([0, *times], times, strict=False):
        row: dict[str, float | None] = {"time": time_ms}
        row |= {title: values[time_ms] for title, values in depths.items()}
        elapsed_s = (time_ms - before_ms) / 1000
        for title, values in counts.items():
            is_known = 0 < elapsed_s <= step_s and before_ms in values and time_ms in values
            row[title] = (values[time_ms] - values[before_ms]) / elapsed_s if is_known else None
        rows.append(row)
    return rows


def _by_time(figures: Any, name: str) -> dict[int, int]:
    return {each["timestamp"]: each["sample"] for each in figures[f"{name}_details"]["samples"]}
