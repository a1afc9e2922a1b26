"""What a command returns, and how each formatter prints it.

Unlike RabbitMQ's, they escape control characters, so that no name can add a row or a column.
"""

import csv
import io
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from leveret.broker.cli.output import aligned
from leveret.protocol.content.strings import printable

FORMATTERS = ("table", "json", "csv", "pretty_table")


class Term(NamedTuple):
    """A value that is spelt one way in text, and another in JSON."""

    text: str
    data: object


class Table(NamedTuple):
    columns: Sequence[str]
    rows: list[list[object]]
    has_headers: bool = True


class Report(NamedTuple):
    lines: list[str]
    data: object


class Advice(Report):
    """It is left out under --quiet."""


Result = Table | Report | str | None


def table(items: Iterable[Any], *columns: str) -> Table:
    return Table(columns, [[item.get(column) for column in columns] for item in items])


def compact(value: object, *, sort_keys: bool = True) -> str:
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"), sort_keys=sort_keys)
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else json.dumps(each)[1:-1] for each in text)


def field_table(fields: dict[str, Any]) -> Term:
    """As Erlang shows one. The API does not say how wide a client sent a number."""
    return Term(_erlang(fields), _typed(fields)[1])


def _erlang(value: object) -> str:
    match value:
        case dict():
            return f"[{','.join(f'{{{_erlang(k)},{_erlang(v)}}}' for k, v in value.items())}]"
        case list():
            return f"[{','.join(map(_erlang, value))}]"
        case None:
            return "undefined"
    return compact(value)


def _typed(value: object) -> list[object]:
    match value:
        case dict():
            return ["table", [[name, *_typed(item)] for name, item in value.items()]]
        case list():
            return ["array", [_typed(item) for item in value]]
        case None:
            return ["void", "undefined"]
        case bool():
            return ["bool", value]
        case int():
            return ["signedint" if -(1 << 31) <= value < 1 << 31 else "long", value]
    return ["double" if isinstance(value, float) else "longstr", value]


def as_text(value: object) -> str:
    match value:
        case Term():
            return value.text
        case None:
            return ""
        case bool():
            return str(value).lower()
        case list():
            return f"[{', '.join(map(as_text, value))}]"
        case dict():
            return f"#{{{', '.join(f'{k} => {as_text(v)}' for k, v in sorted(value.items()))}}}"
    return str(value)


def _as_data(value: object) -> object:
    return value.data if isinstance(value, Term) else "" if value is None else value


def text_lines(result: Result, formatter: str, *, with_headers: bool) -> Iterator[str]:
    match result:
        case str():
            yield printable(result)
        case Report():
            yield from map(printable, result.lines)
        case Table(columns, rows, has_headers) if rows:
            cells = [[printable(as_text(value)) for value in row] for row in rows]
            if formatter == "csv":
                yield from map(_csv_line, [columns, *cells])
            elif formatter == "pretty_table":
                yield from aligned([columns, *cells])
            else:
                headers = [columns] if with_headers and has_headers else []
                yield from map("\t".join, [*headers, *cells])


def _csv_line(cells: Sequence[str]) -> str:
    line = io.StringIO()
    csv.writer(line, quoting=csv.QUOTE_ALL, lineterminator="").writerow(cells)
    return line.getvalue()


def json_lines(result: Table | Report | str) -> Iterator[str]:
    match result:
        case str():
            yield compact({"message": result})
        case Report():
            yield from [] if result.data is None else [compact(result.data)]
        case Table(rows=[]):
            yield "[]"
        case Table(columns, rows):
            yield "["
            for number, row in enumerate(rows):
                item = dict(zip(columns, map(_as_data, row), strict=True))
                yield ("," if number else "") + compact(item, sort_keys=False)
            yield "]"
