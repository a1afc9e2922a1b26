"""The filters of a source, with which a consumer picks among the messages of a stream."""

from collections.abc import Callable
from typing import Final, final

from leveret.protocol.amqp10 import descriptors, encoding, values
from leveret.protocol.amqp10.errors import invalid, unsupported
from leveret.protocol.amqp10.sections import PROPERTY_NAMES
from leveret.protocol.amqp10.sql import Candidate, are_equal, comparable, parse_sql
from leveret.protocol.amqp10.values import Values, first_value
from leveret.protocol.content.strings import to_text
from leveret.protocol.content.tables import Table, Timestamp

_MAX_FIELDS: Final = 16
_MAX_FILTERS: Final = 16
_MAX_BYTES: Final = 16384
_STARTS: Final = (Timestamp, int, str)

Test = Callable[[Candidate], object]


@final
class Filters:
    """One that the broker does not know is left out of those in effect. Raises Fault."""

    def __init__(self, desired: bytes) -> None:
        self.arguments: Table = {}
        """What a consumer of AMQP 0-9-1 would say with its arguments."""
        self.tests: list[Test] = []
        """A message must pass them all."""
        self.size_bytes = len(desired)
        self.names: list[str] = []
        self._has_sql = False
        self._in_effect: list[bytes] = []
        if len(desired) > _MAX_BYTES:
            raise invalid(f"a source's filters may take at most {_MAX_BYTES} bytes")
        entries = first_value(desired).items(values.MAP)
        if entries.left > 2 * _MAX_FILTERS:
            raise invalid(f"a source may have at most {_MAX_FILTERS} filters")
        while entries.advance():
            key, name = entries.raw(), to_text(entries.content())
            entries.advance()
            # Some of RabbitMQ's own filters are sent with their descriptor as the key.
            is_bare = entries.descriptor == descriptors.NONE
            if self._add(
                descriptors.BY_SYMBOL.get(name, 0) if is_bare else entries.descriptor, entries
            ):
                self.names.append(name)
                self._in_effect += [key, entries.raw()]

    def selects(self) -> bool:
        """Whether it keeps any message from the consumer."""
        return bool(self.tests) or "x-stream-filter" in self.arguments

    def in_effect(self) -> bytes:
        return encoding.map_of(self._in_effect) if self._in_effect else encoding.NULL

    def _add(self, kind: int, value: Values) -> bool:
        if kind == descriptors.STREAM_OFFSET:
            is_time = value.type == values.TIMESTAMP
            start = Timestamp(max(0, value.integer()) // 1000) if is_time else value.simple()
            self.arguments["x-stream-offset"] = start if isinstance(start, _STARTS) else None
        elif kind == descriptors.STREAM_FILTER:
            self.arguments["x-stream-filter"] = _texts(value)
        elif kind == descriptors.STREAM_MATCH_UNFILTERED:
            self.arguments["x-stream-match-unfiltered"] = value.simple() is True
        elif kind in (descriptors.PROPERTIES_FILTER, descriptors.APPLICATION_PROPERTIES_FILTER):
            self.tests += _field_tests(value, is_application=kind != descriptors.PROPERTIES_FILTER)
        elif kind == descriptors.SQL_FILTER:
            if self._has_sql:
                raise invalid("a source may have only one SQL filter")
            self._has_sql = True
            self.tests.append(parse_sql(to_text(value.content()) if value.is_text() else ""))
        elif kind == descriptors.JMS_SELECTOR and value.content().strip():
            raise unsupported("JMS selectors")
        else:
            return False
        return True


def _texts(value: Values) -> list[object]:
    if value.is_text():
        return [to_text(value.content())]
    items: Values = value.items(values.ARRAY if value.type == values.ARRAY else values.LIST)
    texts: list[object] = []
    while items.advance():
        if not items.is_text():
            raise invalid("the values of a stream filter must be strings")
        texts.append(to_text(items.content()))
    return texts


def _field_tests(value: Values, *, is_application: bool) -> list[Test]:
    entries, tests = value.items(values.MAP), []
    if entries.left > 2 * _MAX_FIELDS:
        raise invalid(f"a filter may compare at most {_MAX_FIELDS} properties")
    while entries.left:
        name = to_text(entries.next_text() or b"")
        entries.advance()
        if not (is_application or name in PROPERTY_NAMES):
            raise invalid(f"a filter names '{name}', which is no property")
        if entries.type >= values.LIST or entries.type == values.DECIMAL:
            raise invalid(f"a filter cannot compare '{name}' with a decimal or a compound value")
        tests.append(_field_test(name, _matcher(entries), is_application=is_application))
    return tests


def _field_test(name: str, matches: Callable[[object], bool], *, is_application: bool) -> Test:
    def test(message: Candidate) -> bool:
        fields = message.application_properties if is_application else message.properties
        return name in fields and matches(comparable(fields[name]))

    return test


def _matcher(reference: Values) -> Callable[[object], bool]:
    """A null matches anything. A string may begin with &p: for a prefix, or &s: for a suffix."""
    wanted = comparable(reference.simple())
    if wanted is None:
        return lambda _: True
    if reference.type == values.STRING and isinstance(wanted, str) and wanted.startswith("&"):
        affix = wanted[3:]
        if wanted.startswith("&p:"):
            return lambda found: isinstance(found, str) and found.startswith(affix)
        if wanted.startswith("&s:"):
            return lambda found: isinstance(found, str) and found.endswith(affix)
        if not wanted.startswith("&&"):
            raise invalid(f"the filter '{wanted}' must begin with &p: or &s:, or && for one &")
        wanted = wanted[1:]
    return lambda found: are_equal(found, wanted)
