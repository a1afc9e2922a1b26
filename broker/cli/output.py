"""Printing. All of it passes through here, so that no client's text can drive the terminal."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

import click
from wcwidth import wcswidth

from leveret.protocol.content.strings import printable

JSON_FLAG = "leveret.json"
CAPTURE = "leveret.capture"
"""A list in the context, which takes what would be printed, for a command that runs another."""

Columns = Mapping[str, str | Callable[[Any], object]]
"""By heading: the name of a field, or a function of the item."""


def wants_json() -> bool:
    return bool(click.get_current_context().meta.get(JSON_FLAG))


def report(data: object, lines: Iterable[str]) -> None:
    """Print the data under --json, and otherwise the lines."""
    if (captured := click.get_current_context().meta.get(CAPTURE)) is not None:
        captured.append(data)
    elif wants_json():
        click.echo(json.dumps(data, indent=2))
    else:
        for line in lines:
            click.echo(printable(line))


def report_done(sentence: str) -> None:
    report({"status": "ok"}, [sentence])


def warn(sentence: str) -> None:
    click.echo(f"Warning: {printable(sentence)}", err=True)


def report_list(items: Sequence[Any], columns: Columns, *, empty: str) -> None:
    report(items, table(items, columns) if items else [empty])


def table(items: Iterable[Any], columns: Columns) -> list[str]:
    rows = [
        [item.get(field) if isinstance(field, str) else field(item) for field in columns.values()]
        for item in items
    ]
    return aligned([[heading.upper() for heading in columns], *rows])


def aligned(rows: Sequence[Sequence[object]]) -> list[str]:
    """Columns of numbers are aligned to the right, and others to the left."""
    columns = [_padded(column) for column in zip(*rows, strict=True)]
    return ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]


def _padded(column: Sequence[object]) -> list[str]:
    cells = [printable(as_text(value)) for value in column]
    widths = [wcswidth(cell) for cell in cells]
    widest = max(widths)
    is_numeric = all(type(value) in (int, float) or value is None for value in column[1:])
    return [
        " " * (widest - width) + cell if is_numeric else cell + " " * (widest - width)
        for cell, width in zip(cells, widths, strict=True)
    ]


def as_text(value: object) -> str:
    match value:
        case None:
            return "-"
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}"
        case float():
            return f"{value:,.1f}"
        case list():
            return ", ".join(map(as_text, value))
        case dict():
            return " ".join(f"{name}={_as_json(item)}" for name, item in value.items())
    return str(value)


def age(age_ms: int | None) -> str | None:
    """In its two largest units, such as 3h05m."""
    if age_ms is None:
        return None
    minutes, seconds = divmod(age_ms // 1000, 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days}d{hours:02}h"
    if hours:
        return f"{hours}h{minutes:02}m"
    return f"{minutes}m{seconds:02}s" if minutes else f"{seconds}s"


def local_time(time_ms: int) -> str:
    return f"{datetime.fromtimestamp(time_ms / 1000).astimezone():%Y-%m-%d %H:%M:%S}"


def _as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def rate(item: Any, counter: str) -> float:
    """A rate a second. The API leaves out those of counters that have never moved."""
    return float(item.get("message_stats", {}).get(f"{counter}_details", {}).get("rate", 0))
